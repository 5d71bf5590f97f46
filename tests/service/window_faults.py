"""The storm of `faults.py`, on all stages: topics of single metrics, raw events and wide records.

The long run: python -m tests.service.window_faults --faults 100 [--client C] [--seed N]
"""

import json
import random
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import count
from threading import Event

import numpy as np

from streamer import Detector
from streamer.connectors.kafka.seam import Outgoing
from streamer.errors import TransportError
from streamer.records.batch import Batch, objects
from streamer.service.background import Background
from streamer.service.lanes import LaneStage, blank_lanes
from streamer.windows import tables
from streamer.windows.parcels import Parcel
from streamer.windows.settings import WindowSettings
from tests.service.cluster import Cluster
from tests.service.faults import EAGER_COMPACTION, PARTITIONS, Storm, against_calm, main, timing
from tests.service.faults import feed as feed_wide
from tests.service.page_checks import check_pages
from tests.service.pumps import WARMUP, by_id
from tests.service.workers import QUICK_GROUP, Group
from tests.windows.topics import during, encoded, metrics, orders

DEVICES, ROUND_TICKS, LEAST_ROUNDS = 6, 5, 200
# A broker's restart stalls the feed, which must pass for neither a silence nor lateness.
SETTINGS = {"lateness": "10m", "silence": "10m"}


class WindowStorm(Storm):
    def add(self):
        flags = ["--from-beginning", "--snapshot-seconds=2", *QUICK_GROUP]
        self.running.append(
            self.group.process(*flags, *(f"--{k}={v}" for k, v in SETTINGS.items()))
        )
        self.everyone.append(self.running[-1])


def feed(address, topics, stop):
    """Every message goes to a partition by chance. Both topics have a fault now and then."""
    chance = random.Random(0)
    with Cluster(address) as cluster:
        for first in count(0, ROUND_TICKS):
            if stop.wait(0.1) and first > ROUND_TICKS * LEAST_ROUNDS:
                return
            broken = range(first, first + ROUND_TICKS * (first > 400 and first % 150 == 0))
            pace = during(0, np.inf, 0.1 if first % 400 >= 380 else 1, 1)
            batches = (
                metrics(ticks=ROUND_TICKS, first=first, devices=DEVICES, broken=broken),
                orders(5 * ROUND_TICKS, rate=4, first=5 * first, pace=pace),
            )
            messages = [
                Outgoing(topic, None, encoded(it), (), chance.randrange(PARTITIONS // 3))
                for topic, batch in zip(topics, batches, strict=True)
                for it in batch
            ]
            while True:
                try:
                    cluster.sender.send(messages)
                    break
                except TransportError:
                    time.sleep(0.5)


def weather(broker, client, faults, seed):
    """Suffer the faults. Then count the rows in the windows topic, and score them undisturbed."""
    with Cluster(broker.address, client) as cluster:
        topics = [cluster.topic(PARTITIONS // 3) for _ in range(3)]
        with Group(cluster, topics=topics) as group, ThreadPoolExecutor(2) as threads:
            cluster.topic(4, group.names.state_topic, EAGER_COMPACTION)
            stop = Event()
            feeding = [
                threads.submit(feed, broker.address, topics[:2], stop),
                threads.submit(feed_wide, broker.address, topics[2], stop, PARTITIONS // 3),
            ]
            try:
                storm = WindowStorm(broker, group, seed)
                for fault in faults:
                    storm.strike(fault)
            finally:
                stop.set()
            for each in feeding:
                each.result()
            worker = storm.running[0]
            worker.until(group.caught_up)
            worker.until(storm.all_partitions_run)
            time.sleep(6)  # for each partition to be found drained, and its last rows to be let out
            worker.until(group.windowed())
            worker.until(group.paged)
            for each in storm.running:
                each.end(signal.SIGKILL)
            wide = {"wide records": against_calm(group, topics[2])}
            wide["commands"] = len(cluster.read(group.names.commands_topic))
            return _compare(group) | wide | check_pages(group) | timing(storm)


def _compare(group):
    template, events, rows, late = Detector(warmup=WARMUP), [], Counter(), 0
    messages = group.cluster.read(group.names.windows_topic)
    for partition in {it.partition for it in messages}:
        with closing(Background("learning")) as learning:
            blank = blank_lanes(template.settings, WindowSettings(**SETTINGS))
            stage = LaneStage(learning, template.to_bytes(), blank)
            parcels = [
                tables.load(Parcel, it.value) for it in messages if it.partition == partition
            ]
            events += stage.process(
                Batch((), np.zeros((len(parcels), 0)), {"parcel": objects(parcels)})
            )
        for (topic, number), lane in stage.lanes.items():
            rows[topic, bool(number)] += lane.rows * (topic in group.topics[:2])
            late += lane.late
    sent = {topic: sum(group.cluster.ends(topic).values()) for topic in group.topics[:2]}
    wanted = Counter({(topic, False): count for topic, count in sent.items()})
    wanted[group.topics[0], True] = sent[group.topics[0]]
    expected = by_id(json.loads(event.model_dump_json()) for event in events)
    published = [
        it
        for it in group.events()
        if it["kind"] != "value" or it["source"]["topic"] == group.topics[0]
    ]
    ids = {event["id"] for event in published}
    return {
        "messages": sum(sent.values()),
        "rows lost": (wanted - rows).total(),
        "rows doubled": (rows - wanted).total(),
        "rows late": late,
        "opened": dict(Counter(it["kind"] for it in expected.values() if it["type"] == "opened")),
        "lost": len(expected.keys() - ids),
        "differ": sum(expected.get(event["id"]) != event for event in published),
        "repeats": len(published) - len(ids),
    }


if __name__ == "__main__":
    main(weather, __doc__)
