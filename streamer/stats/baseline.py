"""Everything that is learned from one window, and the order in which it is learned."""

from dataclasses import dataclass

import numpy as np

from streamer.stats import daily, merit, scales
from streamer.stats.compiled import Array, Floats
from streamer.stats.densities import CATEGORICAL, Densities, Sample, learn_densities
from streamer.stats.lanes import WIDTH
from streamer.stats.mixture import OWN
from streamer.stats.monitor import Yardstick, measure
from streamer.stats.placement import lay_out
from streamer.stats.preparation import (
    AMOUNT,
    CATEGORY,
    COUNTER,
    DAY,
    EFFECT,
    NUMBER,
    SLOTS_PER_DAY,
    TRACK,
    Layout,
    prepare_all,
)
from streamer.stats.robust import means
from streamer.stats.structure import Structure, learn_structure

_CATEGORY_FLOOR = 0.01
_OWN_WINDOW = 50  # an entity with this many rows takes its level from the window alone


@dataclass(frozen=True)
class Rows:
    """A window of encoded records, in order."""

    fields: Array  # FIELD, with kind, kinds and novelty filled in
    is_known: Array  # per field: it was learned before, and keeps its rate's unit and its knee
    values: Floats  # (rows, fields)
    times: Floats
    entities: Array  # small whole numbers
    repairs: Floats  # (rows, fields) amounts to use in place of the true ones, or NaN
    tracks: Array  # (entities, fields) TRACK: the levels known from before
    diary: daily.Diary | None  # from before, too


@dataclass(frozen=True)
class Baseline:
    layout: Layout
    densities: Densities
    yardstick: Yardstick
    follows_time: Array  # per field
    strength: Floats
    sufficiency: Floats


@dataclass(frozen=True)
class Learned:
    baseline: Baseline
    structure: Structure
    tracks: Array  # the entities as the window leaves them
    shift: Floats  # how far the levels known from before have moved
    diary: daily.Diary
    amounts: Floats  # (rows, fields)


def learn_baseline(rows: Rows) -> Learned:
    fields, entities = rows.fields.copy(), rows.entities
    is_category = fields["kind"] == CATEGORY
    width = -(-len(fields) // WIDTH) * WIDTH
    amounts, last = _amounts(fields, rows, width)
    scales.fit_stuck(fields, amounts, entities)

    numbers = np.where(is_category, np.nan, amounts)
    fields["knee"] = np.where(rows.is_known, fields["knee"], scales.find_knees(numbers, entities))
    bent = fields["knee"] > 0
    numbers[:, bent] = np.arcsinh(numbers[:, bent] / fields["knee"][bent])
    diary = rows.diary or _first_diary(numbers, rows)
    profile, follows_time = daily.find_profile(diary)
    profile *= scales.with_related(follows_time, numbers)
    slots = np.nan_to_num(rows.times % DAY / DAY * SLOTS_PER_DAY).astype(np.intp) % SLOTS_PER_DAY
    numbers -= profile[slots] * np.isfinite(rows.times)[:, None]

    tracks, shift = _carried_levels(rows.tracks, numbers, entities)
    fields["has_levels"] |= scales.find_levels(numbers, entities)
    floors, rests = scales.fit_scales(fields, numbers, entities, tracks)
    plain = fields.copy()
    plain["kind"] = NUMBER
    plain_layout = Layout(plain, np.zeros(0, EFFECT), np.zeros(0, np.float32), profile)
    masked = np.where(is_category, np.nan, amounts)
    points = prepare_all(plain_layout, masked, rows.times, entities, tracks, width)[0]
    for name in ("last", "last_time", "run"):
        tracks[name] = last[name]

    kept = _telling_rows(points[:, : len(fields)], amounts, is_category)
    table = np.where(is_category, amounts, points[:, : len(fields)])[kept]
    table[:, is_category] = np.where(table[:, is_category] < 0, np.nan, table[:, is_category])
    in_order = np.argsort(entities[kept], kind="stable")
    structure = learn_structure(table[in_order], is_category)
    layout, points, columns = lay_out(fields, profile, table, structure, width)

    column_floors = np.full(points.shape[1], scales.LEAST_VARIANCE)
    column_floors[: len(fields)] = np.where(is_category, _CATEGORY_FLOOR, floors)
    column_floors[width] = 1
    holds = np.zeros(points.shape[1], np.int8)
    holds[: len(fields)] = np.where(is_category, CATEGORICAL, rests)
    holds[width + 2 :] = holds[layout.effects["field"]]
    sizes = np.zeros(width, np.int64)
    sizes[: len(fields)] = np.minimum(structure.blanket_sizes(), OWN)
    states = _rare_states(amounts[kept], is_category, rests)
    sample = Sample(points, entities[kept], len(fields), states, holds, column_floors, columns, sizes)
    densities, held_out = learn_densities(sample)
    usable = np.array([field not in structure.sources for field in range(len(fields))])
    baseline = Baseline(
        layout,
        densities,
        measure(densities.groups, points, len(fields)),
        follows_time,
        (merit.strengths(densities.groups, points, held_out) * (sizes > 0))[: len(fields)],
        merit.sufficiencies(densities.groups, points, sizes, usable),
    )
    return Learned(baseline, structure, tracks, shift, diary, amounts)


def _amounts(fields: Array, rows: Rows, width: int) -> tuple[Floats, Array]:
    """The values with counters as rates, and the tracks that this leaves. Chooses the rates' unit."""

    def with_rates(per_second: Array | bool) -> tuple[Floats, Array]:
        fields["per_second"] = per_second
        plain = np.zeros_like(fields)
        plain["kind"] = np.where(fields["kind"] == COUNTER, COUNTER, NUMBER)
        plain["per_second"], plain["scale"] = per_second, 1
        profile = np.zeros((SLOTS_PER_DAY, len(fields)))
        layout = Layout(plain, np.zeros(0, EFFECT), np.zeros(0, np.float32), profile)
        tracks = np.zeros(rows.tracks.shape, TRACK)
        notes = prepare_all(layout, rows.values, rows.times, rows.entities, tracks, width)[1]
        return notes[:, AMOUNT], tracks

    per_second = fields["per_second"].copy()
    if (is_open := (fields["kind"] == COUNTER) & ~rows.is_known).any():
        steadier = scales.steadier_per_second(with_rates(True)[0], with_rates(False)[0])
        per_second[is_open] = steadier[is_open]
    amounts, tracks = with_rates(per_second)
    return np.where(np.isnan(rows.repairs), amounts, rows.repairs), tracks


def _first_diary(numbers: Floats, rows: Rows) -> daily.Diary:
    diary = daily.blank_diary(numbers.shape[1])
    if np.isfinite(rows.times).any():
        inside = scales.within_entities(numbers, rows.entities)
        daily.write(diary, rows.times, inside, float(np.nanmax(rows.times)))
    return diary


def _carried_levels(known: Array, numbers: Floats, entities: Array) -> tuple[Array, Floats]:
    """Keep the levels of entities that the window shows too little of, moved as the fleet moved."""
    tracks = np.zeros(known.shape, TRACK)
    shift = means(np.where(known["count"][entities] > 0, numbers - known["level"][entities], np.nan))
    is_thin = np.bincount(entities, minlength=len(known))[:, None] < _OWN_WINDOW
    tracks["count"] = known["count"] * is_thin
    tracks["level"] = (known["level"] + shift) * (tracks["count"] > 0)
    return tracks, shift


def _telling_rows(points: Array, amounts: Floats, is_category: Array) -> Array:
    """Leave out each entity's first record, and a record repeated over and over."""
    is_first = (np.isnan(points) & ~np.isnan(amounts))[:, ~is_category].any(axis=1)
    changed = np.append(True, (np.nan_to_num(np.diff(amounts, axis=0)) != 0).any(axis=1))
    index = np.arange(len(points))
    is_echo = index - np.maximum.accumulate(index * changed) >= 8
    for kept in (~is_first & ~is_echo, ~is_first):
        if kept.sum() >= max(len(points) / 50, 15) and (kept.mean() > 0.1 or not is_echo.any()):
            return np.asarray(kept)
    return np.ones(len(points), bool)


def _rare_states(amounts: Floats, is_category: Array, rests: Array) -> list[Array]:
    """The rows of each rare category, and of each resting field's rare departures."""
    states = []
    for field in np.flatnonzero(is_category | rests):
        column = amounts[:, field]
        distinct, counts = np.unique(column[~np.isnan(column)], return_counts=True)
        if is_category[field]:
            states += [np.flatnonzero(column == kind) for kind in distinct]
        elif len(distinct):
            states.append(np.flatnonzero(np.abs(column - distinct[counts.argmax()]) > 0))
    return [rows for rows in states if 3 <= len(rows) < 0.04 * len(amounts)]
