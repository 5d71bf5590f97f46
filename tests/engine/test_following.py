"""What a partition makes of a change that has lasted in another."""

from dataclasses import replace

import numpy as np
import pytest

from streamer import Detector
from streamer.records.batch import concat
from streamer.records.conversion import to_batches
from streamer.records.scope import Origin
from tests.service.fleets import fleet

DEVICES, CALM = 4, 200
ORIGIN = Origin(topic="pumps", seconds=4000)


def feed(detector, first, minutes, shift):
    """`shift` gives the change of `fan`, record by record."""
    records = [it | {"fan": it["fan"] + shift()} for _, it in fleet(DEVICES, minutes, first)]
    return detector.process(replace(concat(to_batches(records)), topic="pumps")).alerts


def changed(shift):
    detector = Detector(key="device", warmup=500, lasting_records=3000)
    feed(detector, 0, CALM, lambda: 0)
    feed(detector, CALM, 70, shift)
    assert detector.status().open_incidents >= DEVICES
    return detector


def test_a_gross_change_stands_until_it_ends_and_hides_no_further_fault():
    detector = changed(lambda: 400)
    assert detector.follow(["fan"], ORIGIN) == []
    detector = Detector.from_bytes(detector.to_bytes())
    twin = Detector.from_bytes(detector.to_bytes())
    assert feed(detector, CALM + 70, 100, lambda: 400) == []
    ended = [it.reason for it in feed(detector, CALM + 170, 100, lambda: 0) if it.incident]
    assert ended == ["recovered"] * DEVICES
    assert [it.type for it in feed(twin, CALM + 70, 1, lambda: 650)] == ["opened"] * DEVICES


def test_more_noise_gets_no_new_levels_but_an_early_relearn():
    random = np.random.default_rng(0)
    detector = changed(noise := lambda: random.normal(0, 150))
    alone = Detector.from_bytes(detector.to_bytes())
    assert detector.follow(["fan"], ORIGIN) == []
    for each in (detector, alone):
        feed(each, CALM + 70, 350, noise)
    assert [it.status().relearns["adopted"] for it in (detector, alone)] == [1, 0]


@pytest.mark.parametrize(
    ("fields", "origin", "held"),
    [
        (["load"], ORIGIN, []),
        (["fan"], ORIGIN, ["fan"]),
        (["fan"], Origin(topic="other", seconds=4000), []),
        (["fan"], Origin(topic="pumps", seconds=86_400), []),  # it is busy enough by itself
        (["fan"], Origin(topic="pumps", seconds=20_000), []),  # its fault is a later one
    ],
)
def test_what_it_is_not_about_stays_as_it_is(fields, origin, held):
    detector = changed(lambda: 400)
    if held:
        detector.hold(held)
    before = detector.to_bytes()
    assert detector.follow(fields, origin) == []
    assert detector.to_bytes() == before
