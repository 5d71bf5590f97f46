"""Fleets of any size, whose devices differ in level and in spread."""

import numpy as np
import pandas as pd
import pytest

from streamer import Detector
from tests.streams import START, events, series, story

FIELDS = ["flow", "pressure", "power"]


def meters(devices, rounds, shuffled=False, spreads=0.0, memory=0.0, seed=0):
    """A round every five minutes. `unit` is a device's spread of pressure given flow."""
    random = np.random.default_rng(seed)
    flow, *noise = (series(random, (rounds, devices), memory) for _ in FIELDS)
    pressure = 3 * flow + noise[0]
    unit = np.exp(spreads * random.normal(size=devices))
    values = np.stack([flow, pressure, pressure - noise[1]], axis=-1) * unit[:, None]
    values += random.normal(500, 40, (devices, len(FIELDS)))
    table = pd.DataFrame(values.reshape(-1, len(FIELDS)), columns=FIELDS)
    table = table.assign(meter=np.tile([f"m{it}" for it in range(devices)], rounds))
    table = table.assign(unit=np.tile(unit, rounds), turn=table.index // devices)
    if shuffled:
        table = table.iloc[np.argsort(table.turn + 3 * random.random(len(table)))]
        table = table.reset_index(drop=True)
    return table.assign(ts=START + table.index * 300 / devices)


def watch(table, **settings):
    return Detector(key="meter", **settings).process(table.drop(columns=["unit", "turn"]))


@pytest.mark.parametrize(
    ("devices", "rounds", "shuffled", "spreads"),
    [
        (10, 900, False, 0.8),
        (150, 150, True, 1.2),
        (3000, 40, False, 0),
        (3000, 50, True, 0.7),
        (40_000, 12, True, 0),
    ],
)
def test_a_broken_relation_is_found_in_quiet_and_in_noisy_devices(
    devices, rounds, shuffled, spreads
):
    table = meters(devices, rounds, shuffled, spreads)
    faulty = [f"m{it}" for it in range(0, devices, devices // 5)]
    rows = table.meter.isin(faulty) & (table.turn >= rounds - 3)
    table.loc[rows, "pressure"] += 12 * table.unit[rows]
    result = watch(table)

    pages = events(result, "opened")
    assert sorted(it.key for it in pages if rows[it.source.row]) == sorted(faulty)
    assert len(pages) <= len(faulty) + 2
    assert not events(result, "baseline_changed")


def test_keys_that_hardly_recur_raise_nothing():
    random = np.random.default_rng(5)
    table = pd.DataFrame(random.normal(size=(20_000, 12))).add_prefix("x")
    table["meter"] = [f"m{it}" for it in random.integers(0, 60_000, len(table))]
    result = Detector(key="meter").process(table)

    assert not result.alerts
    assert result.flagged.mean() < 0.002


def test_a_change_in_a_large_fleet_is_relearned_with_what_is_known_of_each_device():
    table = meters(2500, 60, spreads=0.5)
    table.loc[table.turn >= 25, "power"] += 60
    rows = (table.meter == "m7") & (table.turn == 59)
    table.loc[rows, "flow"] += 10 * table.unit[rows]
    result = watch(table, standing_seconds=0)

    (change,) = events(result, "baseline_changed")
    late = [it for it in events(result, "opened") if it.source.row > change.source.row]
    assert [it.name for it in change.changes] == ["power"]
    assert [(it.key, it.fields[0].name) for it in late] == [("m7", "flow")]


def test_restarts_change_nothing_while_a_large_fleet_is_being_learned():
    table = meters(1200, 12, True, 0.5).drop(columns=["unit", "turn"])
    whole, detector, parts = Detector(key="meter").process(table), Detector(key="meter"), []
    for start in range(0, len(table), 700):
        parts.append(detector.process(table[start : start + 700]).score)
        detector = Detector.from_bytes(detector.to_bytes())

    assert detector.describe()[0].learned_from != detector.settings.warmup
    np.testing.assert_array_equal(np.concatenate(parts), whole.score)


@pytest.mark.parametrize("lost", [None, "ERR"])
def test_a_field_that_one_device_loses_is_an_incident_of_that_device(lost):
    table = meters(20, 700).astype({"power": object})
    rows = (table.meter == "m3") & table.turn.between(200, 599)
    table.loc[rows, "power"] = lost
    result = watch(table)

    assert story(result) == [("opened", "power"), ("closed", "recovered")]
    opened, closed = events(result, "opened", "closed")
    assert (opened.key, table.turn[opened.source.row] // 20) == ("m3", 10)
    assert opened.summary.startswith(
        "power is missing" if lost is None else "power is not a usable"
    )
    assert opened.fields[0].value is opened.fields[0].expected is None
    assert table.turn[closed.source.row] >= 600


def test_a_field_that_a_device_never_had_or_that_all_lose_is_no_incident():
    table = meters(20, 400)
    table.loc[table.meter.isin(["m3", "m4"]), "flow"] = None
    table.loc[table.turn >= 300, "power"] = None

    assert story(watch(table)) == [("schema_changed", None)]


@pytest.mark.parametrize(("devices", "away"), [(6, 12), (300, 12), (6, 400)])
def test_a_device_that_sends_its_backlog_raises_nothing(devices, away):
    table = meters(devices, 600 + away if devices < 100 else 60, memory=0.8)
    rates = np.random.default_rng(1).normal(900, 30, len(table))
    table["litres_total"] = pd.Series(rates).groupby(table.meter).cumsum().round()
    back = table.turn.max() - 20
    is_held = (table.meter == "m2") & table.turn.between(back - away, back)
    sent = table.ts.where(~is_held, table.ts[is_held].max())

    result = watch(table.iloc[np.argsort(sent, kind="stable")])

    assert "m2" not in [event.key for event in result.alerts]
    assert len(events(result, "opened")) <= 1


def test_a_field_that_flickers_in_its_last_digit_hides_no_wear():
    random = np.random.default_rng(2)

    def engine(number, wear):
        age = np.linspace(0, 1, 150)[:, None]
        values = random.normal(size=(150, 10)) + random.normal(0, 1.5, 10) + wear * age**6
        table = pd.DataFrame(300 + values).add_prefix("s")
        return table.assign(meter=f"e{number}", seal=7.25 + 0.05 * (random.random(150) < 0.05))

    detector = Detector(key="meter").fit(pd.concat(engine(it, 0) for it in range(20)))
    worn = detector.process(pd.concat(engine(it, 8 * (it % 2)) for it in range(20, 50)))

    assert {it.key for it in events(worn, "opened")} == {f"e{it}" for it in range(21, 50, 2)}


@pytest.mark.parametrize(("devices", "shuffled"), [(60, False), (400, True)])
def test_a_mild_shift_of_a_whole_fleet_pages_as_it_begins(devices, shuffled):
    table = meters(devices, 56, shuffled)
    table["power"] += 5 * (table.turn >= 50)
    opened = events(watch(table), "opened")

    assert {table.turn[it.source.row] for it in opened[:5]} <= {50, 51}
    assert len({it.key for it in opened}) >= 30  # enough for a page that calls it wide
