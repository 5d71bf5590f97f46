"""The commands of docs/first-topic.md work as they are written, and end in Alertmanager."""

import re
import shlex
from contextlib import ExitStack, closing

from tests.receivers import PROGRAM, Inbox, alertmanager, firing
from tests.service.cluster import unique
from tests.service.workers import ROOT, Process, finished


def test_the_commands_in_their_order(cluster, tmp_path, monkeypatch, need):
    need(PROGRAM)
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs/first-topic.md").read_text().replace("localhost:9092", cluster.address)
    page = page.replace("pumps", unique("pumps")).replace(
        "topic alerts", f"topic {unique('alerts')}"
    )
    commands = [shlex.split(line) for line in re.findall(r"^streamer (.*)", page, re.M)]
    assert {name for name, *_ in commands} == {
        "demo",
        "replay",
        "run",
        "learn",
        "incidents",
        "mute",
        "baseline",
    }
    with ExitStack() as stack:
        worker, url = None, stack.enter_context(alertmanager(stack.enter_context(Inbox())))
        for name, *arguments in commands:
            if name == "run":
                assert worker is None or worker.end() == 0
                given = [it.replace("http://localhost:9093", url) for it in arguments]
                worker = stack.enter_context(closing(Process(given)))
                worker.until(lambda it=worker: it.metric("warmup_progress_ratio") == 1)
                worker.until(lambda it=worker: it.metric("lag_messages") == 0)
            else:
                code, _, said = finished(name, *arguments)
                # No record came after the `accept`, so there may be nothing to roll back.
                assert code == 0 or "no earlier baseline" in said, said
        wanted = {"alertname": "StreamerPage", "key": "pump-3", "field": "temp"}.items()
        worker.until(lambda: any(wanted <= it["labels"].items() for it in firing(url)))
    assert list(tmp_path.glob("*.html"))
