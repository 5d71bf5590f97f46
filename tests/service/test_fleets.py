"""A fleet that is spread over partitions starts, and changes its baseline, as one."""

import time

from streamer.service import commit
from tests.service.fleets import fleet, send
from tests.service.workers import Group
from tests.windows.topics import encoded, metrics


def opened(group):
    return [it for it in group.events() if it["type"] == "opened"]


def test_thin_partitions_start_from_the_whole_backlog_and_keep_it_over_a_restart(group):
    options = {"from_beginning": False, "warmup": None, "key": "device"}
    with Group(group.cluster, partitions=24) as thin:
        send(thin, fleet(48, 20), lambda device: device % 24)  # 40 records each
        thin.catch_up(**options)
        send(thin, fleet(48, 4, first=20), lambda device: device % 24)
        send(thin, fleet(48, 3, first=24, shifts={5: 300, 30: -300}), lambda device: device % 24)
        thin.catch_up(**options)
        assert sorted(it["key"] for it in opened(thin)) == ["d30", "d5"]
        assert thin.saved_detector(5).describe()[0].learned_from == 48 * 20


def test_a_partition_of_one_device_is_not_odd_for_its_own_level(group):
    def unnamed(records):
        return ((device, it | {"device": None}) for device, it in records)

    with Group(group.cluster, partitions=8) as thin:
        send(thin, unnamed(fleet(8, 70)), int)
        thin.catch_up(from_beginning=False, warmup=None)
        send(thin, unnamed(fleet(8, 3, first=70, shifts={2: 300})), int)
        send(thin, unnamed(fleet(8, 200, first=73)), int)
        thin.catch_up(warmup=None)
        sources = [it["source"] for it in opened(thin)]
        assert [(it["partition"], it["offset"]) for it in sources] == [(2, 70)]


def test_single_metrics_are_left_to_the_lanes(group, caplog):
    with Group(group.cluster, partitions=2) as thin:
        for partition in range(2):
            thin.produce(map(encoded, metrics(ticks=20, devices=3)), partition)
        thin.catch_up(from_beginning=False, warmup=None)
    assert "alerts begin" in caplog.text
    assert "whole topic" not in caplog.text


def test_a_quiet_partition_takes_a_new_baseline_when_the_busy_one_does(group):
    def place(device):
        return int(device >= 30)

    shifts = dict.fromkeys(range(33), 90)
    with Group(group.cluster, partitions=2) as uneven:
        send(uneven, fleet(33, 250), place)
        with uneven.worker(key="device") as worker:
            for minute in range(250, 450, 25):
                send(uneven, fleet(33, 25, minute, shifts), place)
                worker.until(uneven.caught_up)
            worker.until(lambda: uneven.ledger(1).last_command)
            worker.until(lambda: not worker.metric("open_incidents"))
        send(uneven, fleet(33, 100, 450, shifts), place)
        uneven.catch_up(key="device")
        quiet = [it for it in uneven.events() if it["source"]["partition"] == 1]
        told = [(it["type"], it["reason"]) for it in quiet if it["type"] != "updated"]
        assert told == [("opened", None)] * 3 + [("closed", "rebaselined")] * 3
        types = [it["type"] for it in uneven.pages()]
        assert types.count("baseline_changed") == 1
        assert types.count("opened") == types.count("closed")


def test_a_large_state_is_saved_only_once_as_much_has_come(group, monkeypatch):
    monkeypatch.setattr(commit, "SMALL_BYTES", 0)
    group.names = group.names.model_copy(update={"snapshot_seconds": 0.05})
    with group.worker(key="device") as worker:
        send(group, fleet(3000, 1), lambda _: 0)
        worker.until(lambda: group.caught_up() and worker.metric("snapshots_total"))
        time.sleep(1)  # for one that is under way
        saved = worker.metric("snapshots_total", outcome="saved")
        for minute in range(1, 6):
            send(group, fleet(2, 1, minute), lambda _: 0)
            worker.until(group.caught_up)
        assert worker.metric("snapshots_total", outcome="saved") == saved
        send(group, fleet(3000, 1, 6), lambda _: 0)
        worker.until(lambda: worker.metric("snapshots_total", outcome="saved") > saved)
