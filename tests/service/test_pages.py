"""The pages stage in a group: against a real broker, a real Alertmanager and local receivers."""

import json
import signal
import time
from datetime import UTC, datetime

import pytest

from streamer.cli import main
from streamer.connectors.notify.settings import NotifySettings
from streamer.service.outbox import Outbox
from streamer.service.pages import courier, ownership
from streamer.service.state.documents import Delivered
from streamer.service.state.ledger import current_ledgers
from tests.receivers import PROGRAM, Inbox, alertmanager, firing
from tests.service.cluster import CLIENTS, Cluster, wait_for
from tests.service.pumps import pumps
from tests.service.workers import QUICK_GROUP, Group

TOKEN = "s3cr3t-t0ken"


def fault(count, first, seed=0, size=400):
    return pumps(count, first, seed, fan_shift=size)


def story(group):
    return [
        it["reason"] or it["type"] for it in group.pages() if it["type"] in ("opened", "closed")
    ]


def settle(worker, group):
    worker.until(lambda: group.caught_up() and group.paged())


@pytest.fixture
def quick(monkeypatch):
    for name in ("COMMIT_SECONDS", "TICK_SECONDS"):
        monkeypatch.setattr(ownership, name, 0.05)
    monkeypatch.setattr(courier, "GATHER_SECONDS", 0)
    monkeypatch.setattr(courier, "LONGEST_RETRY_SECONDS", 0.1)


@pytest.fixture
def tell(group, capsys, quick):
    """Runs a command for the group. Gives its exit code, its output and what it said."""

    def run(*arguments):
        with pytest.raises(SystemExit) as end:
            main([*arguments, *group.flags])
        return end.value.code, *capsys.readouterr()

    return run


def test_one_alert_fires_survives_the_kill_of_its_owner_and_resolves(cluster, need):
    need(PROGRAM)
    with (
        Group(cluster, 2) as group,
        Inbox() as routed,
        Inbox() as hook,
        alertmanager(routed) as url,
    ):
        flags = ["--from-beginning", "--alertmanager", url, *QUICK_GROUP]
        secret = {"STREAMER_NOTIFY": f"{hook.url}/{TOKEN}"}
        workers = [group.process(*flags, variables=secret) for _ in range(2)]
        for worker in workers:
            worker.until(lambda it=worker: len(it.samples("restore_seconds")) == 1)
        for partition in (0, 1):
            group.produce(pumps(1000, seed=partition) + fault(100, 1000, partition), partition)
        (alert,) = workers[0].until(lambda: firing(url))
        assert alert["labels"].items() >= {"severity": "warning", "field": "fan"}.items()
        assert alert["annotations"]["summary"].startswith("fan is ")
        settle(workers[0], group)
        wait_for(lambda: hook.posts and is_noted(group, "webhook-1"))

        survivor, owner = sorted(workers, key=lambda it: it.metric("pages_owner"))
        assert owner.metric("pages_transactional") == 1
        owner.end(signal.SIGKILL)
        group.produce(pumps(300, 1100), 0)
        survivor.until(lambda: survivor.metric("open_pages", severity="warning") == 1)
        settle(survivor, group)
        assert [it["reason"] for it in group.events() if it["type"] == "closed"] == ["recovered"]
        (again,) = survivor.until(lambda: [it for it in firing(url) if it != alert])
        assert (again["fingerprint"], again["startsAt"]) == (
            alert["fingerprint"],
            alert["startsAt"],
        )

        group.produce(pumps(300, 1100, seed=1), 1)
        survivor.until(lambda: len(routed.posts) == len(hook.posts) == 2 and not firing(url))
        assert [it["status"] for it in routed.posts] == ["firing", "resolved"]
        assert [it["type"] for it in hook.posts] == ["opened", "closed"]
        assert story(group) == ["opened", "recovered"]
        said = "".join(worker.describe() for worker in workers)
        assert said.count(" opened (warning): fan is") == said.count(" closed (warning)") == 1
        assert TOKEN not in said + survivor.get("/metrics")[1]


def is_noted(group, receiver):
    """Whether the state says that it got a page. Until then, a crash repeats that page."""
    noted = group.state().find(ownership.DELIVERED, Delivered).values()
    return any(it.positions[receiver][1] >= 0 for it in noted)


@pytest.mark.parametrize("client", CLIENTS)
def test_a_kill_between_publishing_and_committing_repeats_no_page(broker, client):
    with Cluster(broker, client) as cluster, Group(cluster) as group:
        group.produce(pumps(1000, probes={700, 900}))
        hampered = {"module": "tests.service.hampered", "variables": {"DIE": "in a transaction"}}
        victim = group.process("--from-beginning", *QUICK_GROUP, **hampered)
        assert victim.process.wait(120) == -signal.SIGKILL
        with group.worker() as worker:
            settle(worker, group)
        assert story(group) == ["opened", "recovered"] * 2
        assert cluster.read(group.names.alerts_topic)[0].offset > 0  # after the aborted ones


def test_a_receiver_that_is_down_delays_nothing_and_loses_nothing(group, quick, caplog):
    group.produce(pumps(1000, probes={700, 900}))
    with Inbox() as down, Inbox() as up:
        down.status = 503
        notify = NotifySettings(notify=f"{down.url}/{TOKEN}, json://{up.address}/{TOKEN}")
        with group.worker(notify=notify) as worker:
            settle(worker, group)
            worker.until(lambda: worker.metric("notifications_pending", receiver="webhook-1") == 4)
            worker.until(lambda: worker.metric("notifications_total", outcome="failed") > 1)
            worker.until(lambda: worker.metric("notifications_total", outcome="sent") == 4)
            worker.until_ready()
        down.status = 200
        with group.worker(notify=notify) as worker:
            worker.until(lambda: len(down.posts) == 4)
    assert [it["id"] for it in down.posts] == [it["id"] for it in group.pages()]
    assert [it["type"] for it in up.posts] == ["warning", "success"] * 2
    assert "cannot notify webhook-1: it answers with HTTP status 503" in caplog.text
    assert TOKEN not in caplog.text


def test_listing_closing_and_calling_normal(group, tell):
    code, _, said = tell("incidents")
    assert code == 1 and "has never run" in said
    group.produce(pumps(1000) + fault(50, 1000))
    with group.worker() as worker:
        settle(worker, group)
        (page,) = json.loads(tell("incidents", "--json")[1])
        assert page["incident"] == group.pages()[0]["incident"]
        _, row = tell("incidents")[1].splitlines()
        assert row.split()[:2] == [page["incident"][:8], "warning"] and "fan is" in row
        assert tell("incidents", "close", "ffffffff")[0] == 1
        assert tell("incidents", "close", row.split()[0]) == (0, "", "Closed.\n")
        assert tell("incidents") == (0, "", "Nothing is open.\n")
        assert tell("incidents", "normal", page["dedup_key"])[0] == 0
    group.produce(
        pumps(1000, 1050) + fault(50, 2050) + pumps(1000, 2100) + fault(9, 3100, size=1500)
    )
    with group.worker() as worker:
        settle(worker, group)
    assert [it["type"] for it in group.events()].count("opened") == 3
    assert story(group) == ["opened", "dismissed", "opened"]
    assert group.pages()[-1]["source"]["offset"] >= 3100
    assert "called normal" in tell("mute", "list")[1]


def test_a_mute_outlives_a_restart_teaches_nothing_and_what_outlasts_it_pages(group, tell):
    lasting = {"lasting_records": 500, "lasting_seconds": 0}
    group.produce(pumps(1000))
    group.catch_up(**lasting)
    code, name, said = tell("mute", "--field", "fan", "--for", "2h", "--wait", "0")
    assert code == 0 and "as soon as a worker" in said
    group.produce(fault(3000, 1000))
    for _ in range(2):
        with group.worker(**lasting) as worker:
            settle(worker, group)
    assert {it["type"] for it in group.events()} == {"opened", "updated"} and not group.pages()
    assert [it["id"] for it in json.loads(tell("mute", "list", "--json")[1])] == [name.strip()]
    with group.worker(**lasting) as worker:
        assert tell("mute", "lift", name.strip()) == (0, "", "Lifted.\n")
        worker.until(lambda: story(group) == ["opened"] and not worker.metric("baseline_held"))


def test_a_planned_mute_begins_and_ends_by_the_clock_alone(group, tell):
    group.produce(pumps(1000))
    with group.worker() as worker:
        settle(worker, group)
        tell("mute", "--from", _in(3600), "--for", "1h")
        group.produce(pumps(200, 1000, probes={1001}))
        worker.until(lambda: story(group) == ["opened", "recovered"])
        began = time.time()
        tell("mute", "--from", _in(0), "--for", "4s")
        group.produce(fault(20, 1200))
        worker.until(lambda: len(story(group)) == 3)
    assert time.time() - began > 4


def _in(seconds):
    return datetime.fromtimestamp(time.time() + seconds, UTC).isoformat()


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (["mute"], "--for 2h"),
        (["mute", "--for", "2"], "such as 90s"),
        (["mute", "--for", "1h", "--from", "tonight"], "--from: expected"),
        (["mute", "--for", "1h", "--from", "2001-01-01"], "ended already"),
        (["mute", "--for", "1h", "--key", ""], "cannot be empty"),
        (["mute", "lift"], "needs an ID"),
        (["incidents", "close"], "needs an ID"),
        (["baseline", "hold", "--key", "a"], "only `accept`"),
    ],
)
def test_a_wrong_command_is_refused_before_anything_is_sent(arguments, reason, capsys):
    with pytest.raises(SystemExit, match="2"):
        main([*arguments, "--topic", "pumps"])
    assert reason in capsys.readouterr().err


def test_accept_with_a_key(group, tell):
    records = [it | {"pump": f"pump-{n % 2}"} for n, it in enumerate(pumps(2000))]
    for record in records[1000::2]:
        record["fan"] += 400
    group.produce(records[:1200])
    with group.worker(key="pump") as worker:
        settle(worker, group)
        assert "no incident is open" in tell("baseline", "accept", "--key", "pump-1")[2]
        assert tell("baseline", "accept", "--key", "pump-0")[0] == 0
        group.produce(records[1200:])
        settle(worker, group)
    assert story(group) == ["opened", "rebaselined"]


def test_without_a_snapshot_the_pages_are_rebuilt_from_the_incidents_topic(group, quick):
    group.produce(pumps(1000, probes={700}) + fault(50, 1000))
    group.catch_up()
    assert str(group.names.incidents_partition) in current_ledgers(group.state())
    group.cluster.produce(group.names.incidents_topic, [b"rubbish", None, {"type": "melted"}])
    ledger = current_ledgers(state := group.state())[str(group.names.incidents_partition)]
    state.put(
        f"ledger/{group.names.incidents_partition}/{ledger.owner}",
        ledger.model_copy(update={"snapshots": [], "serial": ledger.serial + 1}),
    )
    group.produce(pumps(300, 1050))
    group.catch_up()
    assert story(group) == ["opened", "recovered"] * 2


def test_incidents_from_before_the_pages_stage_resolve_together_and_open_no_second_page(
    cluster, quick, monkeypatch
):
    with Group(cluster, 2) as group:
        for partition in (0, 1):
            group.produce(pumps(1000, seed=partition) + fault(50, 1000, partition), partition)
        with monkeypatch.context() as patch:  # so that the incidents topic hears nothing of them
            patch.setattr(Outbox, "add", lambda *_: None)
            group.catch_up()
        for partition, expected in enumerate([[], ["recovered"]]):
            with group.worker() as worker:
                worker.until(lambda: worker.metric("open_pages") == 1)
                settle(worker, group)
                group.produce(pumps(300, 1050, seed=partition), partition)
                settle(worker, group)
            assert story(group) == expected
        assert group.pages()[-1]["dedup_key"] == group.events()[0]["dedup_key"]
