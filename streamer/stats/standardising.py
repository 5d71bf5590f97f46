"""Learn a window's rates, daily profile, levels and scales, and take them out of it."""

from dataclasses import dataclass

import numpy as np

from streamer.stats import daily, scales
from streamer.stats.compiled import Array, Floats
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
class Standardised:
    fields: Array  # FIELD
    amounts: Floats  # (rows, fields) in the user's units, with counters as rates
    positions: Array  # (rows, fields); NaN for categories
    floors: Floats  # per field: its least variance
    rests: Array  # per field: it mostly has one value
    profile: Floats
    follows_time: Array
    diary: daily.Diary
    tracks: Array  # the entities as the window leaves them
    shift: Floats  # how far the levels known from before have moved


def standardise(rows: Rows) -> Standardised:
    fields, entities = rows.fields.copy(), rows.entities
    amounts, last = _amounts(fields, rows)
    scales.fit_stuck(fields, amounts, entities)

    measured = np.where(fields["kind"] == CATEGORY, np.nan, amounts)
    fields["knee"] = np.where(rows.is_known, fields["knee"], scales.find_knees(measured, entities))
    numbers, bent = measured.copy(), fields["knee"] > 0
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
    points = prepare_all(_bare(plain, profile), measured, rows.times, entities, tracks)[0]
    for name in ("last", "last_time", "run"):
        tracks[name] = last[name]
    positions = points[:, : len(fields)]
    return Standardised(
        fields, amounts, positions, floors, rests, profile, follows_time, diary, tracks, shift
    )


def _bare(fields: Array, profile: Floats) -> Layout:
    return Layout(fields, np.zeros(0, EFFECT), np.zeros(0, np.float32), profile)


def _amounts(fields: Array, rows: Rows) -> tuple[Floats, Array]:
    """The values with counters as rates, whose unit is chosen here, and the tracks after them."""

    def with_rates(per_second: Array | bool) -> tuple[Floats, Array]:
        fields["per_second"] = per_second
        plain = np.zeros_like(fields)
        plain["kind"] = np.where(fields["kind"] == COUNTER, COUNTER, NUMBER)
        plain["per_second"], plain["scale"] = per_second, 1
        layout = _bare(plain, np.zeros((SLOTS_PER_DAY, len(fields))))
        tracks = np.zeros(rows.tracks.shape, TRACK)
        notes = prepare_all(layout, rows.values, rows.times, rows.entities, tracks)[1]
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
    shift = means(
        np.where(known["count"][entities] > 0, numbers - known["level"][entities], np.nan)
    )
    is_thin = np.bincount(entities, minlength=len(known))[:, None] < _OWN_WINDOW
    tracks["count"] = known["count"] * is_thin
    tracks["level"] = (known["level"] + shift) * (tracks["count"] > 0)
    return tracks, shift
