"""A seeded fleet of pumps, each with its own level, and its way onto partitions."""

import json

import numpy as np

from streamer.connectors.kafka.seam import Outgoing
from tests.service.pumps import START


def fleet(devices, minutes, first=0, shifts=None):
    """One record a minute from each device. `shifts` adds to the `fan` of some, by number."""
    random = np.random.default_rng([1, first])
    levels = np.random.default_rng(0).normal(0, 5, devices)
    for minute in range(first, first + minutes):
        for device in range(devices):
            load = random.uniform(20, 80)
            temp = 30 + levels[device] + load / 2 + random.normal()
            fan = 1000 + 20 * temp + random.normal(0, 20) + (shifts or {}).get(device, 0)
            values = {"load": round(load, 2), "temp": round(temp, 2), "fan": round(fan)}
            time = START + 60 * (minute + device / devices)
            yield device, {"ts": time, "device": f"d{device}", **values}


def send(group, records, partition_of):
    group.cluster.sender.send(
        [
            Outgoing(group.topic, None, json.dumps(record).encode(), (), partition_of(device))
            for device, record in records
        ]
    )
