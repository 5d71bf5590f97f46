"""Kills, freezes, stops and adds workers and restarts the broker, while records keep coming.

The long run: python -m tests.service.faults --faults 100 [--client confluent-kafka] [--seed N]
"""

import argparse
import json
import random
import re
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from threading import Event

import numpy as np

from streamer.errors import TransportError
from tests.broker import Broker
from tests.service.cluster import CLIENTS, Cluster, wait_for
from tests.service.page_checks import check_pages
from tests.service.pumps import by_id, pumps
from tests.service.workers import QUICK_GROUP, SESSION_SECONDS, Group

PARTITIONS = 6
ROUND_RECORDS = 50  # per partition, ten times a second
DRIFT_RECORDS = 9000
FLAGS = ["--from-beginning", "--snapshot-seconds=2", *QUICK_GROUP]
EAGER_COMPACTION = {
    "cleanup.policy": "compact",
    "segment.ms": "2000",
    "min.cleanable.dirty.ratio": "0.01",
    "delete.retention.ms": "5000",
}
FAULTS = ["kill", "join", "freeze", "stop", "restart broker"]


def feed(address, topic, stop, partitions=PARTITIONS):
    """Pumps with a probe now and then, a lasting change of `fan`, and some rubbish."""
    with Cluster(address) as cluster:
        for first in count(0, ROUND_RECORDS):
            if stop.wait(0.1) and first > DRIFT_RECORDS * 1.5:
                return
            shift = 400 * ((first + 6000) // DRIFT_RECORDS % 2)
            for partition in range(partitions):
                probes = range(700 + 31 * partition, first + ROUND_RECORDS, 230)
                records = pumps(ROUND_RECORDS, first, partition, probes, shift)
                while True:
                    try:
                        cluster.produce(topic, records + [b"{"] * (first % 1000 == 0), partition)
                        break
                    except TransportError:
                        time.sleep(0.5)


class Storm:
    def __init__(self, broker, group, seed):
        self.broker, self.group, self.random = broker, group, random.Random(seed)
        self.everyone, self.running = [], []
        self.done = Counter()
        self.add()
        self.add()

    def add(self):
        self.running.append(self.group.process(*FLAGS))
        self.everyone.append(self.running[-1])

    def strike(self, fault):
        """Half of the faults wait until all partitions run. The others hit a group in flux."""
        self.running[0].until_ready()
        if self.random.random() < 0.5:
            self.running[-1].until(self.all_partitions_run)
        time.sleep(self.random.uniform(0, 2))
        for worker in self.running:
            worker.assert_running()
        victim = self.random.choice(self.running)
        if fault == "join" and len(self.running) == 3:
            fault = "kill"
        if fault == "join":
            self.add()
        elif fault == "freeze":
            victim.process.send_signal(signal.SIGSTOP)
            time.sleep(SESSION_SECONDS + self.random.uniform(1, 4))
            victim.process.send_signal(signal.SIGCONT)
        elif fault == "restart broker":
            for worker in self.running:  # one that cannot connect at its start rightly gives up
                worker.until(lambda it=worker: it.get("/healthz")[0])
            self.broker.stop(self.random.choice([signal.SIGTERM, signal.SIGKILL]))
            self.broker.start()
        else:
            code = victim.end(signal.SIGKILL if fault == "kill" else signal.SIGTERM)
            assert code <= 0, victim.describe()
            self.running.remove(victim)
            if len(self.running) < 2:
                self.add()
        self.done[fault] += 1

    def all_partitions_run(self):
        owned = [len(worker.samples("restore_seconds")) for worker in self.running]
        return all(owned) and sum(owned) == PARTITIONS

    def restore_seconds(self):
        logs = "".join(worker.describe() for worker in self.everyone)
        return [float(each) for each in re.findall(r"running, ([\d.]+) s after assignment", logs)]


def weather(broker, client, faults, seed):
    """Suffer the faults, then compare with an undisturbed worker on the same topic."""
    with Cluster(broker.address, client) as cluster, Group(cluster, PARTITIONS) as group:
        cluster.topic(4, group.names.state_topic, EAGER_COMPACTION)
        with ThreadPoolExecutor(1) as thread:
            stop = Event()
            feeding = thread.submit(feed, broker.address, group.topic, stop)
            try:
                storm = Storm(broker, group, seed)
                for fault in faults:
                    storm.strike(fault)
            finally:
                stop.set()
            feeding.result()
        storm.running[0].until_ready()
        storm.running[0].until(group.caught_up)
        storm.running[0].until(storm.all_partitions_run)
        storm.running[0].until(group.paged)
        for worker in storm.running:
            worker.end(signal.SIGKILL)
        return against_calm(group, group.topic) | check_pages(group) | timing(storm)


def against_calm(group, topic):
    """Compare the events of a topic of wide records with those of one undisturbed worker."""
    with Group(group.cluster, topics=[topic]) as calm:
        worker = calm.process("--from-beginning")
        wait_for(calm.caught_up, 600, worker.describe)
        expected = by_id(calm.events())
        letters, expected_letters = (
            {(it.headers["streamer.partition"], it.headers["streamer.offset"]) for it in messages}
            for messages in (each.cluster.read(each.names.dead_letters) for each in (group, calm))
        )
    published = [it for it in group.events() if it["source"]["topic"] == topic]
    ids = {event["id"] for event in published}
    return {
        "messages": sum(group.cluster.ends(topic).values()),
        "events": dict(Counter(event["type"] for event in expected.values())),
        "lost": len(expected.keys() - ids),
        "differ": sum(expected.get(event["id"]) != event for event in published),
        "repeats": len(published) - len(ids),
        "dead letters": len(expected_letters),
        "dead letters lost or extra": len(expected_letters ^ letters),
    }


def timing(storm):
    seconds = storm.restore_seconds()
    median, p99, worst = np.percentile(seconds, [50, 99, 100]).round(2).tolist()
    return {
        "faults": dict(storm.done),
        "restores": len(seconds),
        "restore seconds": {"median": median, "p99": p99, "max": worst},
    }


def main(weather=weather, description=__doc__):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--client", choices=CLIENTS, default=CLIENTS[0])
    parser.add_argument("--seed", type=int, default=1)
    given = parser.parse_args()
    faults = random.Random(given.seed).choices(FAULTS, [5, 4, 4, 5, 1], k=given.faults)
    with Broker() as broker:
        print(json.dumps(weather(broker, given.client, faults, given.seed), indent=2))


if __name__ == "__main__":
    main()
