"""Learning is not resolving, and going back to an earlier regime is no fault."""

from collections import Counter
from functools import cache

import numpy as np
import pytest

from streamer import Detector
from streamer.engine.tuning import MAX_REGIMES
from tests.streams import PROBE, START, events, machine, records, story

QUICK = {"warmup": 500, "lasting_seconds": 600}
OPENED, CHANGED = ("opened", "fan"), ("baseline_changed", None)
RECOVERED, REBASELINED = ("closed", "recovered"), ("closed", "rebaselined")


def shifted(count, *spans, memory=0.0, **more):
    """One record a second, with fan higher by an amount in each (start, end, amount)."""
    columns = machine(count, memory=memory)
    for start, end, amount in spans:
        columns["fan"][start:end] += amount
    return records(columns, ts=START + np.arange(count), **more)


def hosts(count, number):
    return [f"h{row % number}" for row in range(count)]


def with_stops(count, period, length):
    columns, is_off = machine(count), np.arange(count) % period >= period - length
    random = np.random.default_rng(1)
    for name, level, noise in (("load", 0, 0.1), ("temp", 20, 0.3), ("fan", 0, 1)):
        columns[name][is_off] = random.normal(level, noise, is_off.sum())
    return records(columns, ts=START + np.arange(count))


def rows(result, kind):
    return [event.source.row for event in events(result, kind)]


def pages(result):
    return [it for it in story(result) if it != CHANGED]


@pytest.mark.parametrize("memory", [0, 0.95])
def test_a_gross_fault_stays_open_until_its_repair_which_pages_nobody(memory):
    stream, detector = shifted(8000, (1000, 5000, 400), memory=memory), Detector(**QUICK)
    before = detector.process(stream[:5000])
    assert story(before) == [OPENED, CHANGED] and detector.status().open_incidents == 1

    after = Detector.from_bytes(detector.to_bytes()).process(stream[5000:])
    assert story(after) == [CHANGED, RECOVERED]
    (closed,), (opened,) = events(after, "closed"), events(before, "opened")
    assert (closed.incident, closed.dedup_key) == (opened.incident, opened.dedup_key)
    assert closed.source.row < 5100 and closed.first.source.row == 1000
    assert after.flagged[100:].mean() < 0.01


def test_a_sensor_that_is_dead_for_most_of_a_day_is_one_incident_each_time():
    columns, noise = machine(90_000), np.random.default_rng(1).normal(0, 0.05, 90_000)
    for dead in (slice(3000, 75_000), slice(88_000, 89_000)):
        columns["temp"][dead] = noise[dead]
    result = Detector().process(records(columns, ts=START + np.arange(90_000)))

    assert pages(result) == [("opened", "temp"), RECOVERED] * 2
    assert rows(result, "opened") == [3000, 88_000] and 75_000 < rows(result, "closed")[0] < 75_100


def test_noise_that_was_learned_recovers_though_the_new_model_has_no_objection():
    stream, noise = shifted(7000), np.random.default_rng(1).normal(0, 600, 7000)
    for row in range(1000, 5000):
        stream[row]["fan"] += noise[row]
    result = Detector(**QUICK).process([*stream, stream[-1] | {"fan": stream[-1]["fan"] + 400}])

    assert story(result) == [OPENED, CHANGED, CHANGED, RECOVERED, OPENED]
    assert 5000 < rows(result, "closed")[0] < 5400


@pytest.mark.parametrize(("time", "seconds"), [("ts", 4000), ("none", 3456)])
def test_a_change_for_good_is_rebaselined_in_time_and_both_regimes_are_then_normal(time, seconds):
    stream = shifted(12_000, (1000, 7000, 400), (9000, 11_000, 400))
    result = Detector(**QUICK, time=time, standing_seconds=seconds).process(stream)

    assert story(result) == [OPENED, CHANGED, REBASELINED, CHANGED, CHANGED, CHANGED]
    assert 5000 <= rows(result, "closed")[0] < 5300


def test_an_accept_ends_a_standing_incident_and_a_hold_keeps_it():
    stream, detector = shifted(9000, (1000, 9000, 400)), Detector(**QUICK, standing_seconds=4000)
    detector.process(stream[:4000])
    detector.accept(["mode"])
    detector.accept(["fan"])
    detector.hold(["fan"])
    assert not events(detector.process(stream[4000:8000]), "closed")

    detector.accept(["fan"])
    detector = Detector.from_bytes(detector.to_bytes())
    assert story(detector.process(stream[8000:8001])) == [REBASELINED]
    assert detector.process(stream[8001:]).alerts == [] and not detector.status().open_incidents


def test_a_fault_on_top_pages_and_its_end_does_not_resolve_the_page_that_stands():
    result = Detector(**QUICK).process(shifted(6000, (1000, 6000, 400), (5000, 5010, 900)))
    first, second = events(result, "opened")
    (closed,) = events(result, "closed")

    assert second.source.row == 5000 and second.fields[0].name == "fan"
    assert closed.dedup_key == second.dedup_key != first.dedup_key


@pytest.mark.parametrize(("second_ends", "closings"), [(7000, [7000, 9000]), (9000, [9000, 9000])])
def test_two_changes_in_a_row_each_end_with_their_own_repair(second_ends, closings):
    stream = shifted(10_000, (1000, 9000, 400), (4000, second_ends, 900))
    result = Detector(**QUICK).process(stream)

    assert pages(result) == [OPENED, OPENED, RECOVERED, RECOVERED]
    assert rows(result, "closed") == pytest.approx(closings, abs=100)


def test_a_field_recovers_while_another_has_moved_on():
    pressure = np.random.default_rng(1).normal(size=11_000) + 20 * (np.arange(11_000) >= 4000)
    detector = Detector(**QUICK)
    result = detector.process(shifted(11_000, (1000, 7000, 400), pressure=pressure))

    assert pages(result) == [OPENED, ("opened", "pressure"), RECOVERED]
    assert events(result, "closed")[0].fields[0].name == "fan"
    assert detector.status().open_incidents == 1


def test_a_younger_fault_that_a_relearn_takes_in_does_not_seem_to_recover():
    pressure = np.random.default_rng(1).normal(size=6000) + 20 * (np.arange(6000) >= 1000)
    stream = shifted(6000, (1100, 5000, 400), (1700, 1703, 4000), pressure=pressure)
    result = Detector(**QUICK).process(stream)

    assert 1700 in rows(result, "opened") and rows(result, "baseline_changed")[0] < 2500
    (recovered,) = [it for it in events(result, "closed") if it.reason == "recovered"]
    assert recovered.fields[0].name == "fan" and 5000 < recovered.source.row < 5400


def test_a_glimpse_of_the_earlier_regime_resolves_nothing():
    result = Detector(**QUICK).process(shifted(7000, (1000, 7000, 400), (5000, 5005, -400)))

    assert story(result) == [OPENED, CHANGED]


def test_a_counter_that_returns_to_its_rate_has_recovered():
    rates = np.random.default_rng(1).normal(100, 5, 7000).round()
    rates[1000:5000] += 300
    result = Detector(**QUICK).process(shifted(7000, sent_total=rates.cumsum()))

    assert pages(result) == [("opened", "sent_total"), RECOVERED]
    assert 5000 < rows(result, "closed")[0] < 5100


@pytest.mark.parametrize("time", ["ts", "none"])
def test_one_device_with_new_levels_recovers_and_pages_for_the_same_fault_again(time):
    stream = shifted(10_000, host=hosts(10_000, 5))
    for record in stream[1003:6000:5] + stream[9003::5]:
        record["fan"] += 400
    detector = Detector(**QUICK, key="host", time=time)
    first = detector.process(stream[:5000])
    second = Detector.from_bytes(detector.to_bytes()).process(stream[5000:9500])

    assert story(first) == [OPENED, CHANGED] and story(second) == [CHANGED, RECOVERED, OPENED]
    assert {event.key for event in first.alerts + second.alerts} == {"h3"}
    assert 6000 < rows(second, "closed")[0] < 6300


def test_a_fleet_recovers_but_for_the_device_that_is_still_at_fault():
    stream = shifted(12_000, (1000, 5000, 400), host=hosts(12_000, 10))
    for record in stream[5003:10_000:10]:
        record["fan"] += 400
    result = Detector(**QUICK, key="host").process(stream)

    assert Counter(pages(result)) == {OPENED: 10, RECOVERED: 10}
    *others, last = events(result, "closed")
    assert all(5000 < it.source.row < 5700 for it in others)
    assert last.key == "h3" and 10_000 < last.source.row < 10_700


@pytest.mark.parametrize("changes", [{"ignore": ["fan"]}, {"key": "mode"}, {"split_by": "mode"}])
def test_other_settings_close_what_stands(changes):
    detector = Detector(**QUICK)
    (opened,) = events(detector.process(shifted(4000, (1000, 4000, 400))), "opened")
    (closed,) = detector.reconfigure(Detector(**QUICK, **changes).settings)

    assert (closed.incident, closed.reason) == (opened.incident, "reconfigured")
    assert not detector.status().open_incidents


def test_an_eviction_closes_what_stands():
    stream = shifted(5000, (1000, 5000, 400), host=hosts(5000, 3))
    detector = Detector(**QUICK, key="host")
    opened = events(detector.process(stream[:4000]), "opened")
    detector.reconfigure(Detector(**QUICK, key="host", max_entities=1).settings)
    closed = events(detector.process(stream[4002::3]), "closed")

    assert len(opened) == 3 and {it.reason for it in closed} == {"evicted"}
    assert len(closed) + detector.status().open_incidents == 3


@pytest.mark.parametrize(("period", "length"), [(6000, 3000), (10_000, 5000), (3000, 1500)])
def test_a_machine_that_is_often_off_is_learned_in_three_turns(period, length):
    stream = with_stops(8 * period, period, length)
    stream[-length - 500] |= PROBE
    stream[-500]["temp"] = 30.0
    result = Detector(warmup=1400).process(stream)

    *turns, probe, warm = events(result, "opened")
    assert [it.source.row // period for it in turns] == [0, 1, 2]
    assert (probe.source.row, warm.source.row) == (len(stream) - length - 500, len(stream) - 500)


@pytest.mark.parametrize(("period", "length"), [(1500, 20), (6000, 300)])
def test_a_fault_that_recurs_briefly_keeps_paging(period, length):
    result = Detector(**QUICK).process(with_stops(10 * period, period, length))

    assert rows(result, "opened") == list(range(period - length, 10 * period, period))


def test_faults_that_differ_are_no_regime():
    spans = [(2000 * turn + 1000, 2000 * turn + 1600, 300 * (-2) ** turn) for turn in range(5)]
    result = Detector(**QUICK).process(shifted(13_000, *spans, (11_000, 11_600, 4800)))

    assert pages(result) == [OPENED, RECOVERED] * 6


def test_only_a_few_regimes_are_remembered():
    spans = [(start, 20_000, 400) for start in range(1000, 17_000, 2500)]
    detector = Detector(**QUICK, standing_seconds=0)
    result = detector.process(shifted(20_000, *spans))

    assert pages(result) == [OPENED, REBASELINED] * len(spans)
    assert len(detector._state.streams[""].policy.regimes.earlier) == MAX_REGIMES


@cache
def restless(devices):
    """A lasting fault and its repair, then the same state again and again."""
    turns = [(start, start + 500, 400) for start in range(4500, 9000, 1200)]
    return shifted(9500, (1000, 3500, 400), *turns, host=hosts(9500, devices))


@pytest.mark.parametrize("devices", [1, 3])
def test_cuts_restarts_and_single_records_change_nothing(devices):
    stream, (whole, cut, single) = restless(devices), (Detector(**QUICK, key="host") for _ in "abc")
    expected, parts, scores = whole.process(stream), [], []
    for start in range(0, len(stream), 173):
        parts.append(cut.process(stream[start : start + 173]))
        cut = Detector.from_bytes(cut.to_bytes())
    for record in stream:
        scores.append(single.score_one(record))
        single.learn_one(record)

    assert any("recurring" in event.summary for event in expected.alerts)
    assert [event for part in parts for event in part.alerts] == expected.alerts
    np.testing.assert_array_equal(np.concatenate([it.score for it in parts]), expected.score)
    np.testing.assert_array_equal(scores, expected.score)
    assert len(events(expected, "opened")) == len(events(expected, "closed"))


@pytest.mark.parametrize("length", [100, 600, 1500])
def test_a_slow_way_back_to_an_earlier_baseline_pages_nobody(length):
    columns = machine(6000 + length)
    columns["fan"][1000:] += np.interp(np.arange(5000 + length), [3000, 3000 + length], [400, 0])
    stream = records(columns, ts=START + np.arange(6000 + length))

    assert pages(Detector(warmup=500, lasting_seconds=1500).process(stream)) == [OPENED, RECOVERED]
