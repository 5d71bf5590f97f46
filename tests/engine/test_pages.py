"""What the person on call reads: one page for each fault, in words that are true."""

import re

import numpy as np
import pytest

from streamer import Detector
from tests.streams import PROBE, START, events, machine, records, series, story


def said(summary):
    """The quantity that a summary shows, and the two ends of its usual range."""
    number = r"(-?[\d.]+(?:e[-+]?\d+)?)"
    found = re.search(rf"{number}(?: per \w+)?, (?:usually|expected) {number} to {number}", summary)
    return [float(each) for each in found.groups()]


@pytest.mark.parametrize("seed", range(3))
def test_a_fall_in_noise_opens_an_incident_that_says_so(seed):
    random = np.random.default_rng(seed)
    noise = random.normal(size=4000) * np.where(np.arange(4000) < 3000, 2, 0.1)
    result = Detector().process(records(machine(4000, seed + 10), pressure=50 + noise))

    (opened,) = events(result, "opened")
    assert 3000 < opened.source.row < 3400 and opened.fields[0].name == "pressure"
    value, low, _ = said(opened.summary)
    assert "noise" in opened.summary and value < low


@pytest.mark.parametrize("memory", [0, 0.9])
def test_a_gross_spike_does_not_hide_a_moderate_fault_just_after_it(memory):
    level = series(np.random.default_rng(9), 3200, memory)
    level[3000], level[3003] = 1e4, 8
    result = Detector().process(records(machine(3200, memory=memory), level=level))

    assert result.flagged[[3000, 3003]].all()
    assert list(result.top_field[[3000, 3003]]) == ["level", "level"]


def test_a_far_larger_fault_supersedes_a_slight_incident_of_the_same_field():
    level = np.random.default_rng(9).normal(size=4000)
    level[3000:3600] += 4
    level[3400:3600] += 500
    result = Detector().process(records(machine(4000), level=level))

    opened = ("opened", "level")
    assert story(result) == [opened, ("closed", "superseded"), opened, ("closed", "recovered")]
    assert events(result, "opened")[1].source.row == 3400


@pytest.mark.parametrize("memory", [0, 0.9])
@pytest.mark.parametrize(
    "fault",
    [
        lambda values: values + 30,
        lambda values: values - 5,
        lambda values: values * 6,
        lambda values: values * 0.02,
        lambda values: values + 3 * (-1) ** np.arange(len(values)),
    ],
    ids=["gross", "shifted", "noisy", "quiet", "ringing"],
)
def test_a_page_shows_a_quantity_that_lies_outside_its_range(fault, memory):
    level = series(np.random.default_rng(2), 4000, memory)
    level[3000:] = fault(level[3000:])
    result = Detector().process(records(machine(4000, memory=memory), level=level))

    first = events(result, "opened")[0]
    value, low, high = said(first.summary)
    assert first.fields[0].name == "level" and not low < value < high


def test_gauges_that_seldom_move_neither_page_for_a_small_step_nor_hide_a_fault():
    random, columns = np.random.default_rng(4), machine(5000)
    for gauge in range(8):
        moves = random.normal(0, 4096, 5000) * (random.random(5000) < 0.004)
        columns[f"slab{gauge}"] = 9e7 + np.cumsum(moves).round()
    columns["workers"] = np.repeat([64, 65], 2500)
    columns["slab3"][4000:] *= 1.5
    stream = records(columns)
    stream[3500] |= PROBE
    pages = events(Detector().process(stream), "opened")

    assert [(it.source.row, it.fields[0].name) for it in pages] == [(3500, "temp"), (4000, "slab3")]


def test_a_slow_excursion_that_returns_at_one_size_soon_stops_paging():
    random = np.random.default_rng(6)
    values = random.normal(size=(4500, 3))
    for start in range(2200, 4500, 400):
        values[start : start + 40, 1] += 2.6

    assert len(events(Detector().process(values), "opened")) <= 2


def test_a_lasting_small_break_of_a_relation_pages_soon():
    columns = machine(3030)
    columns["fan"][3000:] += 70

    assert story(Detector().process(records(columns))) == [("opened", "fan")]


def test_a_field_that_bursts_now_and_then_pages_only_for_a_larger_burst():
    random, columns = np.random.default_rng(8), machine(12_000)
    columns["flush"] = random.normal(100, 1, 12_000)
    columns["flush"][150::400] += random.uniform(40, 60, 30)
    columns["flush"][11_000] += 5000
    result = Detector(warmup=2000).process(records(columns))

    assert result.flagged[2150::400].all()
    *usual, larger = (it.source.row for it in events(result, "opened"))
    assert len(usual) <= 3 and larger == 11_000  # of 25 bursts


def test_fields_that_only_follow_a_faulty_one_join_its_incident():
    random, load = np.random.default_rng(9), np.clip(np.arange(6000) - 3000, 0, None) / 100
    load += random.normal(20, 2, 6000)
    temp = 30 + load / 2 + random.normal(size=6000)
    columns = {"load": load, "temp": temp, "fan": random.normal(1000 + 20 * temp, 20)}

    assert len(events(Detector(policy="hold").process(records(columns)), "opened")) == 1


def test_among_many_bursty_fields_a_blip_does_not_page_but_a_lasting_fault_does():
    random = np.random.default_rng(10)
    values = random.normal(size=(3600, 120))
    values += 14 * (random.random(values.shape) < 0.0004)
    values[3500:, 7] += 6
    pages = events(Detector(warmup=2000).process(values), "opened")

    assert len(pages) <= 2 and pages[-1].fields[0].name == "x7"
    assert 3500 <= pages[-1].source.row < 3530


def with_bursts(count):
    """A machine beside a field that bursts now and then, as some field of a real system does."""
    random, columns = np.random.default_rng(11), machine(count)
    columns["flush"] = random.normal(100, 1, count)
    columns["flush"][150::400] += 50
    return columns


@pytest.mark.parametrize(("length", "pages"), [(1, [0, 2]), (10, [0, 1, 2, 3])])
def test_among_bursts_a_spike_pages_again_only_after_a_while_and_a_fault_each_time(length, pages):
    columns, starts = with_bursts(4000), np.arange(2210, 3800, 400)
    columns["queue"] = np.random.default_rng(12).normal(10, 1, 4000)
    for start in starts:
        columns["queue"][start : start + length] = 40
    result = Detector(warmup=2000).process(records(columns))

    opened = [it for it in events(result, "opened") if it.fields[0].name == "queue"]
    assert result.flagged[starts].all()
    assert [it.source.row // 10 for it in opened] == (starts[pages] // 10).tolist()


def test_an_hourly_fault_that_returns_after_a_day_is_no_flap():
    values, starts = np.random.default_rng(13).normal(size=1200), np.arange(700, 900, 30)
    values[starts] += 40
    table = records({"errors": values}, ts=START + 3600 * np.arange(1200))
    result = Detector(warmup=600).process(table)

    assert set(starts) <= {it.source.row for it in events(result, "opened")}


def test_the_fields_of_a_stop_fail_together_though_some_show_it_later():
    random, columns = np.random.default_rng(14), machine(3400)
    for name, (value, noise) in {"load": (0, 0.1), "temp": (20, 0.3), "fan": (0, 1)}.items():
        columns[name][3000:] = random.normal(value, noise, 400)
    result = Detector().process(records(columns, ts=START + np.arange(3400)))

    assert [it.source.row for it in events(result, "opened")] == [3000]


@pytest.mark.parametrize("seed", range(5))
def test_one_value_eight_deviations_out_pages(seed):
    amounts = np.random.default_rng(seed).normal(50, 2, 3001)
    amounts[3000] = 66

    assert story(Detector().process(records({"amount": amounts})), 3000) == [("opened", "amount")]
