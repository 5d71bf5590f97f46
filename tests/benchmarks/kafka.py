"""Speed, latency and memory of `streamer run` against a real broker, beside a plain river loop.

Usage: python -m tests.benchmarks.kafka STREAMS_FOLDER [--only PART ...]   (Linux)
"""

import argparse
import json
import os
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import cycle, islice
from pathlib import Path
from threading import Event

import numpy as np
import pyarrow.parquet
from kafka import KafkaConsumer, TopicPartition
from river import anomaly, preprocessing

from streamer.connectors.kafka.seam import Outgoing, Partition
from streamer.service.state.ledger import current_ledgers
from tests.benchmarks.windows import peer_of_events, peer_of_metrics
from tests.broker import Broker
from tests.service.cluster import CLIENTS, Cluster, wait_for
from tests.service.workers import Group
from tests.windows.topics import encoded, metrics, orders

STREAMS = ["omi-1", "machine-1-6"]  # 19 and 38 fields
NORMAL_ROWS = 5000  # each stream begins with as many that are free of anomalies
LEAD_IN = 10_000  # records that a partition has seen before anything is measured
PEER_MESSAGES = 90_000
START_MS = 1_700_000_000_000
DEFAULTS = ["--from-beginning", "--warmup=2000", "--silence=30s"]
DEFAULTS += ["--kafka-options=session.timeout.ms=120000"]


def load(folder, name, steady):
    """A stream's rows as JSON. The steady kind is its normal rows, shuffled so as not to drift."""
    table = pyarrow.parquet.read_table(folder / "servers" / f"{name}.parquet")
    rows = table.drop_columns("label").to_pylist()
    if steady:
        rows = [rows[index] for index in np.random.default_rng(0).permutation(NORMAL_ROWS)]
    return [json.dumps({k: round(v, 6) for k, v in row.items()}).encode() for row in rows]


def fill(cluster, topic, values, count):
    """Add `count` messages to each partition: the values over and over, dated a second apart."""
    for partition, end in cluster.ends(topic).items():
        for first in range(end, end + count, 10_000):
            offsets = range(first, min(first + 10_000, end + count))
            cluster.sender.send(
                [
                    Outgoing(
                        topic,
                        None,
                        values[at % len(values)],
                        (),
                        partition[1],
                        START_MS + 1000 * at,
                    )
                    for at in offsets
                ]
            )


def cpu_seconds(worker):
    fields = Path(f"/proc/{worker.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def peak_megabytes(worker):
    status = Path(f"/proc/{worker.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s+(\d+)", status)[1]) / 1024


def started(group, client, values, *flags, workers=1, lead_in=LEAD_IN):
    """Workers that are past their warm-up, and have the partitions evenly."""
    running = [group.process(*DEFAULTS, "--client", client, *flags) for _ in range(workers)]
    share = len(group.cluster.ends(group.topic)) // workers
    for worker in running:
        worker.until(lambda it=worker: len(it.samples("restore_seconds")) == share)
    fill(group.cluster, group.topic, values, lead_in)
    wait_for(group.caught_up, 300)
    return running


def work_off(group, workers, values, count):
    """Wall and CPU seconds for a backlog, which is produced while the workers are frozen."""
    for worker in workers:
        worker.process.send_signal(signal.SIGSTOP)
    fill(group.cluster, group.topic, values, count)
    began, cpu = time.monotonic(), sum(map(cpu_seconds, workers))
    for worker in workers:
        worker.process.send_signal(signal.SIGCONT)
    wait_for(group.caught_up, 900)
    return time.monotonic() - began, sum(map(cpu_seconds, workers)) - cpu


def consumed(cluster, topic, count):
    with KafkaConsumer(bootstrap_servers=cluster.address, auto_offset_reset="earliest") as consumer:
        consumer.assign([TopicPartition(topic, 0)])
        yield from (message.value for message in islice(consumer, count))


def river_rate(cluster, values, count=60_000):
    """The usual hand-written loop: kafka-python, `json.loads`, and half-space trees."""
    topic = cluster.topic()
    fill(cluster, topic, values, count + 1000)
    model = preprocessing.MinMaxScaler() | anomaly.HalfSpaceTrees(seed=0)
    for number, value in enumerate(consumed(cluster, topic, count + 1000)):
        if number == 1000:
            began = time.process_time()
        record = json.loads(value)
        model.score_one(record)
        model.learn_one(record)
    return count / (time.process_time() - began)


def throughput(cluster, folder, count=300_000):
    for name in STREAMS:
        river = river_rate(cluster, load(folder, name, steady=True))
        print(f"{name}: river loop {river:,.0f} records per CPU-second")
        for client in CLIENTS:
            for steady in (True, False):
                values = load(folder, name, steady)
                with Group(cluster) as group:
                    workers = started(group, client, values)
                    rate = count / work_off(group, workers, values, count)[1]
                    kind, relearns = (
                        "steady" if steady else "whole",
                        workers[0].metric("relearns_total"),
                    )
                print(
                    f"  {client}, {kind}: {rate:,.0f}, {rate / river:.1f}x, {relearns:.0f} relearns"
                )


def shapes(cluster, _, count=600_000):
    """Single metrics and raw events from their first message, on one partition."""
    topics = {
        "single metrics": (metrics(ticks=count // 90, devices=30), peer_of_metrics),
        "raw events": (orders(count / 40), peer_of_events),
    }
    for name, (messages, peer) in topics.items():
        values, topic = list(map(encoded, messages)), cluster.topic()
        fill(cluster, topic, values, PEER_MESSAGES)
        began = time.process_time()
        peer(consumed(cluster, topic, PEER_MESSAGES))
        theirs = PEER_MESSAGES / (time.process_time() - began)
        print(f"{name}: the loop {theirs:,.0f} messages per CPU-second")
        for client in CLIENTS:
            with Group(cluster) as group:
                (worker,) = started(group, client, values, lead_in=0)
                cpu = cpu_seconds(worker)
                work_off(group, [worker], values, len(values))
                time.sleep(3)  # for the last rows to be let out
                wait_for(group.windowed())
                rate = len(values) / (cpu_seconds(worker) - cpu)
                peak = f"peak {peak_megabytes(worker):.0f} MB"
            print(f"  {client}: {rate:,.0f}, {rate / theirs:.1f}x, {peak}", flush=True)


def _receive(cluster, topic, stop):
    """When each event arrived, by the offset that raised it."""
    arrived = {}
    reader = cluster.client.member(f"{topic}-listener", None)
    with closing(reader):
        reader.assign(Partition(topic, 0), 0)
        while not stop.is_set():
            for messages in reader.poll(0.1).values():
                now = time.monotonic()
                arrived |= {json.loads(it)["source"]["offset"]: now for it in messages.values}
    return arrived


def _delays(group, bursts, gap):
    """Milliseconds from just before a record is produced until its event is read."""
    cluster, sent, stop = group.cluster, {}, Event()
    with ThreadPoolExecutor(1) as thread:
        receiving = thread.submit(_receive, cluster, group.names.alerts_topic, stop)
        began = time.monotonic() + 1
        for number, burst in enumerate(bursts):
            time.sleep(max(0, began + number * gap - time.monotonic()))
            now = time.monotonic()
            sent |= dict.fromkeys(cluster.produce(group.topic, burst), now)
        rate = len(sent) / (time.monotonic() - began)
        time.sleep(2)
        stop.set()
        arrived = receiving.result()
    delays = [1000 * (at - sent[offset]) for offset, at in arrived.items() if offset in sent]
    median, p99 = np.percentile(delays, [50, 99])
    return f"median {median:.0f} ms, p99 {p99:.0f} ms over {len(delays)} events at {rate:,.0f}/s"


def _bursts(values, seconds):
    stream = cycle(values)
    return (list(islice(stream, 100)) for _ in range(100 * seconds))


def latency(cluster, folder, seconds=20):
    values = load(folder, STREAMS[1], steady=True)
    strange = json.dumps(dict.fromkeys(json.loads(values[0]), 50)).encode()
    flags = ["--alerts=records", "--false-alarm-rate=0.005"]
    for client in CLIENTS:
        for extra in ([], ["--relearn-every=50000", "--lasting-seconds=0"]):
            with Group(cluster) as group:
                (worker,) = started(group, client, values, *flags, *extra, lead_in=0)
                _delays(group, _bursts(values, 3), 0.01)  # the warm-up, at the same pace
                waits, cpu = worker.metric("learn_waits_total"), cpu_seconds(worker)
                delays = _delays(group, _bursts(values, seconds), 0.01)
                busy = (cpu_seconds(worker) - cpu) / seconds
                waits = worker.metric("learn_waits_total") - waits
                relearns = f"{worker.metric('relearns_total'):.0f} relearns, {waits:.0f} waits"
                print(f"{client}: {delays}; {relearns}; {busy:.0%} of a core")
                if not extra:
                    print(f"  lone records: {_delays(group, [[strange]] * 20, 0.7)}")


def footprint(cluster, folder, count=80_000, idle_seconds=20):
    values = load(folder, STREAMS[1], steady=True)
    for client in CLIENTS:
        with Group(cluster, partitions=12) as group:
            (worker,) = started(group, client, values)
            work_off(group, [worker], values, count)
            worker.until(lambda it=worker: not it.metric("unsaved_messages") or time.sleep(2))
            cpu = cpu_seconds(worker)
            time.sleep(idle_seconds)
            idle = (cpu_seconds(worker) - cpu) / idle_seconds
            size = len(group.state().read(group.ledger().snapshots[-1])) / 1e6
            print(
                f"{client}: 12 partitions of 38 fields: peak {peak_megabytes(worker):.0f} MB, ",
                end="",
            )
            print(f"idle {idle:.1%} of a core, snapshots of {size:.1f} MB")


def scaling(cluster, folder, count=300_000):
    values = load(folder, STREAMS[0], steady=True)
    for client in CLIENTS:
        for number in (1, 2):
            with Group(cluster, partitions=4) as group:
                workers = started(group, client, values, workers=number)
                wall, cpu = work_off(group, workers, values, count)
            rates = f"{4 * count / wall:,.0f} a second, {4 * count / cpu:,.0f} per CPU-second"
            print(f"{client}, {number} worker(s): {rates}")


def shutdown(cluster, folder, partitions=256):
    """SIGTERM while every partition is warmed up and has something to commit and to save."""
    values = load(folder, STREAMS[0], steady=True)
    for client in CLIENTS:
        with Group(cluster, partitions) as group:
            fill(cluster, group.topic, values, 2100)
            worker = group.process(*DEFAULTS, "--client", client, "--snapshot-seconds=3600")
            ends = cluster.ends(group.topic)
            wait_for(lambda it=worker: time.sleep(2) or _scored(it) == 100 * partitions, 900)
            cluster.sender.send([Outgoing(group.topic, None, values[0], (), at[1]) for at in ends])
            worker.until(lambda it=worker: _scored(it) == 101 * partitions)
            peak, began = peak_megabytes(worker), time.monotonic()
            code, seconds = worker.end(), time.monotonic() - began
            ledgers = current_ledgers(group.state()).values()
            saved = sum(it.snapshots[-1].offset == 2101 for it in ledgers)
            committed = sum(group.committed(at) == 2101 for at in ends)
            print(
                f"{client}: {partitions} partitions, peak {peak:.0f} MB; exit {code} after "
                f"{seconds:.1f} s, with {committed} committed and {saved} saved"
            )


def _scored(worker):
    return worker.metric("records_total", outcome="scored")


def main():
    parts = {
        part.__name__: part for part in (throughput, shapes, latency, footprint, scaling, shutdown)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("streams", type=Path, help="the folder that holds servers/")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    given = parser.parse_args()
    for name in given.only:
        print(f"== {name}", flush=True)
        with Broker() as broker, Cluster(broker.address) as cluster:
            parts[name](cluster, given.streams)


if __name__ == "__main__":
    main()
