"""Learn a training set's rates, profile, trends, levels and scales, and take them out of it."""

from dataclasses import dataclass

import numpy as np

from streamer.engine import tuning
from streamer.engine.features import fleets, scales
from streamer.engine.features.daily import DailyMeans
from streamer.engine.features.encoding import (
    CATEGORY,
    COUNTER,
    DAY,
    EFFECT,
    NUMBER,
    SLOT,
    TRACK,
    Encoding,
    encode_all,
    own_variance,
)
from streamer.engine.features.robust import centre_and_spread, means
from streamer.engine.features.seasons import Seasons, find_seasons
from streamer.engine.features.trends import still_holds, trend_of_rows
from streamer.engine.jit import Array, Floats

CARRIED = (
    "per_second",
    "knee",
    "has_levels",
    "is_positive",
    "slope",
)  # of FIELD: what a relearn takes over


@dataclass(frozen=True)
class Rows:
    """A training set as numbers, in order."""

    fields: Array  # FIELD, with kind, kinds and novelty filled in
    is_known: Array  # per field: it was learned before, and keeps its rate's unit and its knee
    values: Floats  # (rows, fields)
    times: Array  # TIME
    entities: Array  # small whole numbers
    repairs: dict[int, Floats]  # by field: amounts to use in place of the true ones, or NaN
    tracks: Array  # (entities, fields) TRACK: the levels known from before
    daily: DailyMeans | None  # from before, too


@dataclass(frozen=True)
class Standardised:
    fields: Array  # FIELD
    amounts: Floats  # (rows, fields) in the user's units, with counters as rates
    positions: Array  # (rows, fields); NaN for categories
    floors: Floats  # per field: its least variance
    rests: Array  # per field: it mostly has one value
    profile: Floats
    follows_time: Array
    daily: DailyMeans
    tracks: Array  # the entities as the training set leaves them
    shift: Floats  # how far the levels known from before have moved


def standardise(rows: Rows) -> Standardised:
    fields, entities = rows.fields.copy(), rows.entities
    amounts, last = _amounts(fields, rows)
    scales.fit_stuck(fields, amounts, entities)
    fleets.fit_absences(fields, rows.values, entities)

    measured = np.where(fields["kind"] == CATEGORY, np.nan, amounts)
    if (is_new := ~rows.is_known).any():
        fields["knee"][is_new] = scales.find_knees(measured, entities)[is_new]
    fields["is_positive"] = (fields["is_positive"] | is_new) & ~(measured < 0).any(axis=0)
    numbers, bent = measured.copy(), fields["knee"] > 0
    numbers[:, bent] = np.arcsinh(numbers[:, bent] / fields["knee"][bent])

    daily = rows.daily or _first_means(numbers, rows)
    profile, follows_time = _take_out_time(fields, numbers, rows, find_seasons(daily))
    # The first records after a long gap have no believable time, and so no position in these.
    unplaced = np.ix_(np.isnan(rows.times["utc"]), profile.any(axis=0) | (fields["slope"] != 0))
    numbers[unplaced] = measured[unplaced] = np.nan

    tracks, shift = _carried_levels(rows.tracks, numbers, entities)
    fields["has_levels"] |= fleets.find_levels(numbers, entities)
    floors, rests = scales.fit_scales(fields, numbers, entities, tracks)

    plain = fields.copy()
    plain["kind"] = NUMBER
    encoding, start = _bare(plain, profile), tracks.copy()
    points = encode_all(encoding, measured, rows.times, entities, tracks)[0]
    if fields["spread_weight"].any():
        # The views must learn how an entity looks once its spread is no longer in doubt.
        start["variance"], start["degrees"] = own_variance(fields, tracks), tuning.LEVEL_RECORDS
        points = encode_all(encoding, measured, rows.times, entities, start)[0]
    for name in ("last", "last_time", "run"):
        tracks[name] = last[name]
    positions = points[:, : len(fields)]
    scales.fit_bursts(fields, positions)
    return Standardised(
        fields, amounts, positions, floors, rests, profile, follows_time, daily, tracks, shift
    )


def _bare(fields: Array, profile: Floats) -> Encoding:
    return Encoding(fields, np.zeros(0, EFFECT), np.zeros(0, np.float32), profile)


def _amounts(fields: Array, rows: Rows) -> tuple[Floats, Array]:
    """The values with counters as rates, whose unit is chosen here, and the tracks after them."""

    def with_rates(per_second: Array | bool) -> tuple[Floats, Array]:
        fields["per_second"] = per_second
        plain = np.zeros_like(fields)
        plain["kind"] = np.where(fields["kind"] == COUNTER, COUNTER, NUMBER)
        plain["per_second"], plain["scale"] = per_second, 1
        plain[["resets_below", "period"]] = fields[["resets_below", "period"]]
        encoding = _bare(plain, np.zeros((0, len(fields))))
        tracks = np.zeros(rows.tracks.shape, TRACK)
        return encode_all(encoding, rows.values, rows.times, rows.entities, tracks, "amount")[
            1
        ], tracks

    per_second = fields["per_second"].copy()
    if (is_open := (fields["kind"] == COUNTER) & (fields["period"] == 0) & ~rows.is_known).any():
        steadier = scales.steadier_per_second(with_rates(True)[0], with_rates(False)[0])
        per_second[is_open] = steadier[is_open]
    amounts, tracks = with_rates(per_second)
    for field, repairs in rows.repairs.items():
        amounts[:, field] = np.where(np.isnan(repairs), amounts[:, field], repairs)
    return amounts, tracks


def _first_means(numbers: Floats, rows: Rows) -> DailyMeans:
    daily, fields = DailyMeans(*np.zeros((2, len(rows.fields)))), rows.fields.copy()
    if np.isfinite(times := rows.times["utc"]).any():
        fields["centre"], spread = centre_and_spread(numbers)
        fields["scale"] = np.where(spread > 0, spread, np.abs(fields["centre"]) + 1)
        inside = fleets.within_entities(numbers, rows.entities)
        daily.add(rows.times["local"].copy(), inside, fields, np.nanmax(times))
    return daily


def _take_out_time(
    fields: Array, numbers: Floats, rows: Rows, seasons: Seasons
) -> tuple[Floats, Array]:
    """Subtract the profile and the trends. Returns the profile, and the fields that have one."""
    # In the latest records alone, a creep would pass for a trend as soon as it began.
    may_begin, fields["slope"] = ~rows.is_known | (fields["slope"] != 0), 0
    times, profile = rows.times["utc"], np.zeros((0, len(fields)))
    if (timed := np.isfinite(times)).mean() < 0.5:
        return profile, np.zeros(len(fields), bool)
    if seasons.follows.any():
        profile = seasons.profile * fleets.with_related(seasons.follows, numbers)
        numbers[timed] -= profile[(rows.times["local"][timed] // SLOT).astype(int) % len(profile)]
    if seasons.trend.is_steady.any() or np.ptp(times[timed]) >= DAY:
        inside, (slopes, _, is_steady) = (
            fleets.within_entities(numbers, rows.entities),
            seasons.trend,
        )
        if not (is_steady := is_steady & still_holds(slopes, times, inside)).any():
            slopes, _, is_steady = trend_of_rows(times, inside)
            is_steady &= may_begin
        if is_steady.any():
            fields["pivot"] = pivot = times[timed].mean()
            since = np.nan_to_num(times - pivot)[:, None]
            fields["slope"] = slopes * fleets.with_related(is_steady, inside - since * slopes)
            numbers -= since * fields["slope"]
    return profile, seasons.follows


def _carried_levels(known: Array, numbers: Floats, entities: Array) -> tuple[Array, Floats]:
    """Keep what is known of entities with few rows, their levels moved as the fleet has moved."""
    tracks = np.zeros(known.shape, TRACK)
    if not known["count"].any():
        return tracks, np.zeros(numbers.shape[1])
    shift = means(
        np.where(known["count"][entities] > 0, numbers - known["level"][entities], np.nan)
    )
    rows = np.bincount(entities, minlength=len(known))[:, None]
    is_thin = rows < np.minimum(known["count"] / 2, tuning.OWN_LEVEL_ROWS)
    for name in ("count", "variance", "degrees"):
        tracks[name] = known[name] * is_thin
    tracks["level"] = (known["level"] + shift) * (tracks["count"] > 0)
    return tracks, shift
