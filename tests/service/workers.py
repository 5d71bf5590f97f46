"""Runs workers for tests: on a thread, which starts quickly, or as `streamer run`."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from pathlib import Path
from threading import Event

from prometheus_client.parser import text_string_to_metric_families

from streamer import Detector
from streamer.cli.models import new_detector
from streamer.connectors.formats import FormatSettings
from streamer.errors import TransportError
from streamer.service.alerts import ENTRY_HEADER
from streamer.service.launch import run_worker
from streamer.service.settings import ServiceSettings
from streamer.service.state.ledger import current_ledgers
from streamer.service.state.store import StateStore
from streamer.settings import DetectorSettings
from streamer.windows.reader import Reader
from streamer.windows.settings import WindowSettings
from tests.broker import free_port
from tests.service.cluster import unique, wait_for
from tests.service.pumps import WARMUP

ROOT = Path(__file__).parents[2]
SESSION_SECONDS = 3  # so that a group soon gives up on a dead worker
QUICK_GROUP = [f"--kafka-options=session.timeout.ms={SESSION_SECONDS}000,heartbeat.interval.ms=300"]
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def fetch(url):
    """The status and the text, or 0 if nothing listens."""
    try:
        with DIRECT.open(url, timeout=30) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as refusal:
        return refusal.code, refusal.read().decode()
    except OSError:
        return 0, ""


def streamer(*arguments, module="streamer.cli", variables=None, **options):
    command = [sys.executable, "-m", module, *map(str, arguments)]
    environment = {**os.environ, "PYTHONPATH": str(ROOT), **(variables or {})}
    return subprocess.Popen(command, env=environment, text=True, **options)


def finished(*arguments, **options):
    """Run a command to its end: the exit code, standard output and standard error."""
    with streamer(*arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options) as process:
        try:
            output, errors = process.communicate(timeout=180)
        finally:
            process.kill()
    return process.returncode, output, errors


class Endpoints:
    def __init__(self):
        self.port = free_port()

    def get(self, path):
        return fetch(f"http://127.0.0.1:{self.port}{path}")

    def samples(self, name, **labels):
        lines = [it for it in self.get("/metrics")[1].splitlines() if f"streamer_{name}" in it]
        return [
            sample
            for family in text_string_to_metric_families("\n".join(lines))
            for sample in family.samples
            if sample.name == f"streamer_{name}" and labels.items() <= sample.labels.items()
        ]

    def metric(self, name, **labels):
        return sum(sample.value for sample in self.samples(name, **labels))

    def until(self, check):
        return wait_for(lambda: self.assert_running() or check(), describe=self.describe)

    def until_ready(self):
        self.until(lambda: self.get("/readyz")[0] == 200)

    def until_unready(self, reason):
        self.until(lambda: reason in self.get("/readyz")[1])
        assert (self.get("/readyz")[0], self.get("/healthz")[0]) == (503, 200)

    def describe(self):
        return self.get("/readyz")[1]


class Threaded(Endpoints):
    job = None

    def assert_running(self):
        assert not self.job.done(), self.job.result()


class Process(Endpoints):
    def __init__(self, arguments, **options):
        super().__init__()
        self._log = tempfile.TemporaryFile("a+")  # noqa: SIM115
        arguments = ["run", *arguments, "--metrics-port", self.port, "--log-format", "json"]
        self.process = streamer(*arguments, stderr=self._log, **options)

    def assert_running(self):
        assert self.process.poll() is None, self.describe()

    def describe(self):
        return os.pread(self._log.fileno(), 1 << 24, 0).decode()

    @property
    def log(self):
        return [json.loads(line) for line in self.describe().splitlines()]

    def end(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return self.process.wait(60)

    def close(self):
        self.end(signal.SIGKILL)
        self._log.close()


class Group(ExitStack):
    """A consumer group on topics of its own. Its processes end with it."""

    def __init__(self, cluster, partitions=1, topics=None):
        super().__init__()
        self.cluster = cluster
        self.topics = topics or [cluster.topic(partitions)]
        self.topic = self.topics[0]
        self.names = ServiceSettings(
            topic=self.topics, alerts_topic=unique("alerts"), group=unique("group")
        )
        self._reader = self.enter_context(closing(cluster.client.reader(self.names.group_id)))

    @cached_property
    def _pages_reader(self):
        return self.enter_context(closing(self.cluster.client.reader(self.names.pages_group)))

    @contextmanager
    def worker(
        self, from_beginning=True, model=None, formats=None, notify=None, windows=None, **detector
    ):
        """A worker on a thread. It stops cleanly when the block ends."""
        worker, stop = Threaded(), Event()
        own = {"from_beginning": from_beginning, "model": model, "metrics_port": worker.port}
        settings = DetectorSettings(**{"warmup": WARMUP, **detector})
        with ThreadPoolExecutor(1) as thread:
            worker.job = thread.submit(
                run_worker,
                self.cluster.settings,
                formats or FormatSettings(),
                self.names.model_copy(update=own),
                lambda: new_detector(settings, model),
                stop,
                notify,
                windows or WindowSettings(silence="none"),
            )
            try:
                yield worker
            finally:
                stop.set()
            worker.job.result()

    def process(self, *arguments, **options):
        """`streamer run`, with the kernels compiled beforehand so that it need not."""
        Detector.compile()
        names = [*self.flags, "--topic", ",".join(self.topics)]
        names += ["--alerts-topic", self.names.alerts_topic, "--warmup", WARMUP]
        names += ["--silence", "none"]  # else a slow test would find its topic silent
        return self.enter_context(closing(Process([*names, *arguments], **options)))

    @property
    def flags(self):
        kafka = self.cluster.settings
        return [
            "--brokers",
            kafka.brokers,
            "--client",
            kafka.client,
            "--group",
            self.names.group_id,
        ]

    def produce(self, records, partition=0):
        return self.cluster.produce(self.topic, records, partition)

    def committed(self, partition):
        commit = self._reader.committed(partition)
        return commit.offset if commit else -1

    def caught_up(self):
        try:
            ends = [each for topic in self.topics for each in self.cluster.ends(topic).items()]
            return all(self.committed(partition) == end for partition, end in ends)
        except TransportError:  # after a broker's restart, our own clients take a moment too
            return False

    def catch_up(self, **options):
        """Run a worker until it has done all there is to do."""
        with self.worker(**options) as worker:
            partitions = sum(len(self.cluster.ends(topic)) for topic in self.topics)
            worker.until(lambda: len(worker.samples("restore_seconds")) == partitions)
            worker.until_ready()
            worker.until(lambda: self.caught_up() and not worker.metric("lag_messages"))

    def events(self):
        """Those of the detectors, with any repeats."""
        messages = self.cluster.read(self.names.incidents_topic)
        return [json.loads(it.value) for it in messages if ENTRY_HEADER not in it.headers]

    def pages(self):
        """What the alerts topic holds now."""
        return self.cluster.events(self.names.alerts_topic)

    def paged(self):
        """Whether the pages stage has published all that it has been handed."""
        partition = self.names.incidents_partition
        commit, end = self._pages_reader.committed(partition), self.cluster.ends(partition.topic)
        return (commit.offset if commit else 0) == end[partition]

    def windowed(self):
        """A check of whether the lanes have read all that the windows topic holds now."""
        ends = self.cluster.ends(self.names.windows_topic).items()
        reader = self.enter_context(closing(self.cluster.client.reader(self.names.windows_group)))
        return lambda: all((reader.committed(at) or [0])[0] >= end for at, end in ends)

    def state(self):
        cluster = self.cluster
        state = StateStore(self.names.state_topic, cluster.admin, cluster.reader, cluster.sender)
        state.refresh()
        return state

    def ledger(self, partition=0):
        return current_ledgers(self.state())[f"{self.topic}/{partition}"]

    def saved_detector(self, partition=0):
        return Reader.from_bytes(self.state().read(self.ledger(partition).snapshots[-1])).detector
