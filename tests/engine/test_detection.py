"""Faults are found, and clean streams stay quiet."""

import numpy as np
import pytest

from streamer import Detector
from tests.streams import PROBE, START, events, machine, network, records, series, story


@pytest.mark.parametrize("rate", [1e-3, 1e-4])
@pytest.mark.parametrize("memory", [0, 0.9])
@pytest.mark.parametrize("fields", [4, 50])
def test_clean_streams_are_flagged_at_the_rate_asked_for(fields, memory, rate):
    detector = Detector(false_alarm_rate=rate)
    result = detector.process(network(402_000, fields, seed=fields, memory=memory))

    assert rate / 2 <= result.flagged[2000:].mean() <= rate * 2
    assert len(events(result, "opened")) <= 4  # ten per million
    assert not any(detector.status().relearns.values())


@pytest.mark.parametrize("memory", [0, 0.99])
def test_a_busy_stream_keeps_to_one_false_incident_a_day(memory):
    columns = machine(1_000_000, seed=5, memory=memory)
    times = START + np.arange(1_000_000) / 100
    detector = Detector()
    result = detector.process(
        np.column_stack([columns[name] for name in ("load", "temp", "fan")] + [times])
    )

    assert detector.describe()[0].time_source == "x3"
    assert result.alerts == []
    assert not any(detector.status().relearns.values())


def test_a_larger_budget_allows_more_incidents():
    values = network(200_000, 4)
    few, many = (len(events(Detector(alert_budget=b).process(values), "opened")) for b in (1, 200))

    assert few <= 2
    assert 10 < many <= 400


@pytest.mark.parametrize("memory", [0, 0.95])
@pytest.mark.parametrize("in_warmup", [0, 20])
def test_a_probe_does_not_become_normal(in_warmup, memory):
    stream = records(machine(3000, memory=memory))
    for row in np.random.default_rng(0).choice(2000, in_warmup, replace=False):
        stream[row] = PROBE
    stream[2500] = stream[2502] = PROBE
    detector = Detector()
    result = detector.process(
        stream
        + [
            PROBE
            | {
                "load": 25 + row % 7 / 10,
                "temp": 65 + row % 3 / 10,
                "fan": 1850 + row % 5,
                "mode": stream[row]["mode"],
            }
            for row in range(2000)
        ]
    )

    assert result.flagged[[2500, 2502]].all()
    assert result.flagged[3000:].all()
    assert story(result, 2200) == [("opened", "temp"), ("closed", "recovered"), ("opened", "temp")]
    assert detector.blankets["load"] == ["temp"]


@pytest.mark.parametrize("share", [0.04, 0.1, 0.3])
def test_a_minority_regime_is_normal_and_hides_nothing(share):
    columns = machine(20_000)
    is_boosted = np.random.default_rng(1).random(20_000) < share
    result = Detector().process([*records(columns, fan=columns["fan"] + 1500 * is_boosted), PROBE])

    # So large a regime leaves the fan little to say on which end of the broken relation is wrong.
    causes = ["temp", "load"] if share > 0.2 else ["temp"]
    assert story(result) in [[("opened", cause)] for cause in causes]
    assert result.flagged[2000:].mean() < 0.003


@pytest.mark.parametrize("share", [0.01, 0.03])
def test_a_rare_mode_with_its_own_level_is_normal(share):
    columns = machine(20_000)
    is_rare = np.random.default_rng(1).random(20_000) < share
    mode = np.where(is_rare, "purge", columns["mode"])
    result = Detector().process(
        [*records(columns, mode=mode, fan=columns["fan"] + 1500 * is_rare), PROBE]
    )

    assert story(result, 2200) == [("opened", "temp")]
    assert len(events(result, "opened")) <= 3  # it is new at first


@pytest.mark.parametrize("kinds", [2, 12])
@pytest.mark.parametrize("seed", range(3))
def test_curves_and_categories_are_relations_too(seed, kinds):
    random = np.random.default_rng(seed)
    speed, gear = random.uniform(-3, 3, 4000), random.integers(kinds, size=4000)
    levels = random.permutation(kinds) * 15
    stream = records(
        {
            "speed": speed,
            "drag": speed**2 + random.normal(0, 0.3, 4000),
            "gear": [f"g{each}" for each in gear],
            "torque": levels[gear] + random.normal(size=4000),
            "noise": random.normal(size=4000),
        }
    )
    stream[3000] |= {"speed": 0.1, "drag": 7.0}
    stream[3500] |= {"gear": "g0", "torque": float(levels[1])}
    detector = Detector()
    opened = events(detector.process(stream), "opened")

    assert detector.blankets == {
        "speed": ["drag"],
        "drag": ["speed"],
        "gear": ["torque"],
        "torque": ["gear"],
        "noise": [],
    }
    assert [event.source.row for event in opened] == [3000, 3500]
    assert opened[0].fields[0].name in ("drag", "speed")
    assert opened[1].fields[0].name == "torque" and opened[1].fields[0].given == {"gear": "g0"}


def test_a_broken_relation_between_categories_is_flagged():
    random = np.random.default_rng(0)
    city = random.integers(12, size=3000)
    stream = records(
        {
            "city": [f"c{c}" for c in city],
            "zone": [f"z{c % 4}" for c in city],
            "size": random.normal(size=3000),
        }
    )
    result = Detector().process([*stream, {"city": "c0", "zone": "z1", "size": 0}])

    assert result.flagged[-1] and result.top_field[-1] in ("city", "zone")


@pytest.mark.parametrize("memory", [0, 0.95])
def test_values_far_out_in_line_with_each_other_alert(memory):
    far = {"load": 300.0, "temp": 180.0, "fan": 4600.0, "mode": "auto"}
    (alert,) = Detector().process([*records(machine(3000, memory=memory)), far]).alerts

    assert not alert.fields[0].low <= alert.fields[0].value <= alert.fields[0].high


def test_one_odd_field_is_found_among_many():
    values = np.random.default_rng(0).normal(size=(3000, 200))
    values[2500, 17] = 12
    detector = Detector()
    result = detector.process(values)

    assert story(result) == [("opened", "x17"), ("closed", "recovered")]
    assert sum(map(len, detector.blankets.values())) <= 8


@pytest.mark.parametrize("memory", [0, 0.95])
def test_weak_evidence_adds_up(memory):
    columns = machine(4000, memory=memory)
    columns["fan"][3000:3400] += 70
    result = Detector().process(records(columns))

    assert [kind for kind, _ in story(result)] == ["opened", "closed"]
    opened, closed = events(result, "opened", "closed")
    assert 3000 <= opened.source.row < 3100 and 3400 < closed.source.row < 3700
    assert result.flagged[3450:].mean() < 0.01


def test_a_second_fault_gets_its_own_incident():
    pressure = series(np.random.default_rng(1), 5000)
    columns = machine(5000)
    columns["fan"][3000:4500] += 400
    pressure[3500:4000] += 15
    result = Detector().process(records(columns, pressure=pressure))

    first, second, second_closed, first_closed = events(result, "opened", "closed")
    assert [event.fields[0].name for event in (first, second)] == ["fan", "pressure"]
    assert first.incident == first_closed.incident != second.incident == second_closed.incident
    assert (first_closed.first.source.row, first_closed.last.source.row) == (3000, 4499)
    assert first_closed.count == 1500 and first_closed.worst.p_value <= first.p_value
    assert 1 <= sum(event.incident == first.incident for event in events(result, "updated")) <= 4


def test_a_flapping_fault_does_not_flood():
    stream = records(machine(12_000))
    stream[2000::80] = [PROBE] * len(stream[2000::80])

    assert len(events(Detector().process(stream), "opened")) <= 4


def test_alerts_by_record_are_one_per_flagged_record():
    stream = records(machine(9000))
    stream[2500:2503] = [PROBE] * 3
    result = Detector(alerts="records").process(stream)

    assert {event.type for event in result.alerts} == {"anomaly"}
    assert [event.source.row for event in result.alerts] == np.flatnonzero(result.flagged).tolist()
    assert len({event.id for event in result.alerts}) == len(result.alerts)


@pytest.mark.parametrize("seed", range(6))
def test_the_first_record_of_a_slow_series_is_no_jump(seed):
    assert Detector().process(records(machine(2200, seed, memory=0.99))).alerts == []
