"""The traffic of raw events."""

import numpy as np
import pytest

from streamer import Pipeline
from tests.windows.topics import START, during, events_of, opened, orders, second


def story(events):
    return [(it.type, it.kind) for it in events if it.type in ("opened", "closed")]


def merged(*streams):
    return sorted((it for stream in streams for it in stream), key=lambda it: it["ts"])


@pytest.mark.parametrize(("rate", "seconds"), [(150, 300), (40, 900), (0.5, 40_000)])
@pytest.mark.parametrize("factor", [0.2, 2])
def test_a_step_of_the_rate_is_one_page_that_closes(rate, seconds, factor):
    start, end = 0.6 * seconds, 0.75 * seconds
    events = events_of(orders(seconds, rate, pace=during(start, end, factor, 1)))
    assert story(events) == [("opened", "traffic"), ("closed", "traffic")]
    found = events[0].fields[0]
    assert start < second(events[0]) < start + seconds / 30 and second(events[-1]) > end
    assert found.name == "rate" and found.expected == pytest.approx(rate, rel=0.15)
    assert "events a second" in events[0].summary


def test_a_share_that_rises_is_one_page_in_percent():
    (page,) = opened(events_of(orders(900, failing=during(500, 700, 0.1, 0.02))))
    found = page.fields[0]
    assert (found.name, list(found.given)) == ("outcome=failed", ["rate"])
    assert found.low <= found.expected <= found.high < found.value
    assert found.expected == pytest.approx(2, rel=0.3) and 500 < second(page) < 530


def test_direction_applies_to_traffic():
    assert not opened(
        events_of(orders(600, pace=during(400, 500, 2, 1)), direction={"rate": "down"})
    )


@pytest.mark.parametrize(
    ("least", "begins"), [("50%", 400), ("150%", 500), ("60", 500), ("900%", 0)]
)
def test_a_step_pages_when_it_passes_its_least_change(least, begins):
    def pace(at):
        return during(400, 600, 1, 0.5)(at) * during(500, 600, 1.6, 1)(at)

    pages = opened(events_of(orders(700, rate=80, pace=pace), min_change={"rate": least}))
    assert [second(it) // 50 * 50 for it in pages] == [begins] * bool(begins)


@pytest.mark.parametrize(
    ("rules", "least"),
    [
        ({"direction": {"*": "down"}}, None),
        ({"min_change": {"events per *": "9000", "rate": "9000", "shop=*": "100"}}, None),
        ({"min_change": {"events per shop": "100"}}, 100),
    ],
)
def test_the_same_rules_apply_to_surges(rules, least):
    flood = [it | {"shop": "s9"} for it in orders(100, rate=80, first=400, seed=1)]
    pages = opened(events_of(merged(orders(600), flood), **rules))
    surges = [it.fields[0].departure for it in pages if it.key]
    assert [least <= it < 1.5 * least for it in surges] == [True] * bool(least)


def test_numbers_that_all_grow_a_little_page():
    events = orders(900)
    for event in events:
        event["total"] *= 1.7 if 500 < event["ts"] - START < 700 else 1
    (page,) = opened(events_of(events))
    assert page.fields[0].name.startswith("total") and 500 < second(page) < 530


@pytest.mark.parametrize("key", [None, "shop"])
def test_a_sender_that_floods_is_one_page_and_the_rest_stays_watched(key):
    flood = [it | {"shop": "s9"} for it in orders(250, rate=80, first=400, seed=1)]
    usual = orders(900, failing=during(550, 600, 0.2, 0.02))
    pages = opened(events_of(merged(usual, flood), key=key))
    assert [(it.key, it.fields[0].name) for it in pages] == [
        ("s9", "events per key") if key else ("shop=s9", "events per shop"),
        (None, "outcome=failed"),
    ]
    assert 400 <= second(pages[0]) < 403


@pytest.mark.parametrize(("rate", "seconds"), [(0.02, 400_000), (30, 1000)])
def test_a_card_that_pays_sixty_times_in_a_minute(rate, seconds):
    random, usual = np.random.default_rng(0), orders(seconds, rate)
    cards = random.integers(round(rate * 86400 / 3), size=len(usual))
    usual = [
        {"ts": it["ts"], "card": f"c{card}", "total": it["total"]}
        for it, card in zip(usual, cards, strict=True)
    ]
    burst = [
        it | {"ts": START + 0.8 * seconds + n, "card": "c7"} for n, it in enumerate(usual[:60])
    ]
    events = events_of(merged(usual, burst), key="card")
    assert [(it.key, it.kind) for it in opened(events)] == [("c7", "traffic")]
    assert events[-1].reason == "recovered"


def test_senders_that_always_come_in_bursts_are_quiet():
    random, usual = np.random.default_rng(0), orders(1500, 20)
    visits = [
        usual[n] | {"ts": START + start + n / 10, "shop": f"visitor-{start}"}
        for start in random.uniform(0, 1490, 300).tolist()
        for n in range(random.integers(5, 40))
    ]
    assert not [it for it in opened(events_of(merged(usual, visits))) if it.kind == "traffic"]


@pytest.mark.parametrize("seed", range(2))
def test_a_daily_wave_is_quiet_from_the_first_day(seed):
    def wave(times):
        return 1 + 0.8 * np.sin(2 * np.pi * times / 86400 + 2 * seed)

    events = events_of(orders(2 * 86400, rate=0.4, seed=seed, pace=wave))
    assert not [it for it in opened(events) if it.kind != "value"]


def test_an_outage_is_a_silence_and_nothing_else():
    events = events_of(orders(900, pace=during(500, 600, 0, 1)))
    assert story(events) == [("opened", "silence"), ("closed", "silence")]


def test_records_at_a_steady_pace_have_no_traffic_and_nor_does_interval_none():
    steady = [it | {"ts": START + n} for n, it in enumerate(orders(100))]
    for records, settings in ((steady, {}), (orders(100), {"interval": "none"})):
        pipeline = Pipeline(**settings)
        pipeline.process(records)
        assert len(pipeline.notes) == 1 and "as they come" in pipeline.notes[0]


def test_a_secret_that_surges_is_named_by_its_digest():
    usual = [it | {"shop": f"{it['shop']}@example.org"} for it in orders(600)]
    flood = [it | {"shop": "s9@example.org"} for it in orders(30, rate=80, first=400, seed=1)]
    events = events_of(merged(usual, flood))
    assert opened(events)[0].key.startswith("shop=***")
    assert not any("example.org" in it.model_dump_json() for it in events)


def test_a_value_that_was_too_rare_to_be_watched_is_named_when_it_rises():
    random, events = np.random.default_rng(5), orders(700)
    for event, chance in zip(events, random.random(len(events)), strict=True):
        if chance < (0.06 if 500 < event["ts"] - START < 600 else 0.0005):
            event["outcome"] = "timeout"
    (page,) = [it for it in opened(events_of(events)) if second(it) > 500]
    assert page.fields[0].name == "outcome=(other)" and page.summary.endswith("mostly timeout")


def test_office_hours_page_on_the_first_day_only_and_a_dip_within_them_still_does():
    def pace(times):
        hours = during(9, 17, 2, 0.2)(times % 86400 / 3600)
        return hours * during(3.5 * 86400, 3.55 * 86400, 0.1, 1)(times)

    pages = [
        it for it in opened(events_of(orders(4 * 86400, 0.1, pace=pace))) if it.kind == "traffic"
    ]
    assert [round(second(it) / 86400, 1) for it in pages] == [0.4, 3.5]


def test_one_odd_event_of_a_busy_topic_still_pages_at_once():
    events = orders(400)
    events[-50]["total"] = 10**7
    (page,) = opened(events_of(events))
    assert (page.kind, page.source.row) == ("value", len(events) - 50)
    assert page.fields[0].name == "total"


def test_an_identifier_that_surges_is_named():
    usual = [it | {"shop": f"once-{n}"} for n, it in enumerate(orders(500))]
    flood = [it | {"shop": "once-7"} for it in orders(60, rate=1, first=400, seed=1)]
    assert [it.key for it in opened(events_of(merged(usual, flood)))] == ["shop=once-7"]
