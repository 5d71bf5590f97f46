"""Learn how each number is put on a common scale: its rate, level, spread and resolution."""

import math
from itertools import chain

import numpy as np
from scipy.special import ndtr

from streamer.engine import tuning
from streamer.engine.features import fleets
from streamer.engine.features.encoding import COUNTER
from streamer.engine.features.fleets import by_entity, within_entities
from streamer.engine.features.robust import centre_and_spread, even_sample, normalised, quantiles
from streamer.engine.jit import Array, Floats
from streamer.records.sorting import counted, median, quantile, runs

_PARTNER_ROWS = 2000  # that show whether a knee straightens a relation


def steadier_per_second(per_second: Floats, per_record: Floats) -> Array:
    """Whether each counter is better read per second. Times of arrival often come in bursts."""

    def unsteadiness(rates: Floats) -> Floats:
        centre, spread = centre_and_spread(rates)
        return spread / np.maximum(centre, 1e-100)

    usable = np.isfinite(per_second).sum(axis=0) > 0.8 * np.isfinite(per_record).sum(axis=0)
    return np.asarray(usable & (unsteadiness(per_second) <= 1.2 * unsteadiness(per_record) + 1e-9))


def find_knees(values: Floats, entities: Array) -> Floats:
    """Where each field starts to be compared by ratios, or 0 for never.

    That suits a field that is about log-normal, or whose large entities also vary more.
    """
    knees = _straightening_knees(values)
    if entities.min() == entities.max():
        return knees
    levels = by_entity(values, entities)[1][entities]
    sizes = np.abs(within_entities(values, entities))
    for field, (level, size) in enumerate(zip(levels.T, sizes.T, strict=True)):
        usable = (size > 0) & (level > 0)
        if usable.sum() >= 20 and np.nanmin(values[:, field]) >= 0:
            low, high = np.quantile(level[usable], [0.1, 0.9])
            small, large = size[usable & (level <= low)], size[usable & (level >= high)]
            if high > 10 * low and np.median(large) > 5 * np.median(small):
                knees[field] = low / 4
    return knees


def _straightening_knees(values: Floats) -> Floats:
    """For a skewed, positive field, the knee that makes its normal quantile plot straightest.

    A field that moves with such a one gets a knee too, if that makes their relation straighter.
    """
    scores = np.linspace(-2.25, 2.25, 19)
    found = quantiles(values, [0, *ndtr(scores)])
    middle = found[1 + len(scores) // 2]
    unit = np.where((found[0] >= 0) & (middle > 0), middle, np.inf)

    def bends(ratios: Floats, against: Floats) -> Floats:
        """(1 + knees, fields): the variance that the best line on a column leaves, as a share."""
        plots = chain([ratios], (np.arcsinh(ratios / knee) for knee in tuning.KNEES))
        against = normalised(against).T
        fits = [np.square(against @ normalised(it)).max(axis=0) for it in plots]
        return np.asarray(1 - np.array(fits))

    bent = bends(found[1:] / unit, scores[:, None])
    best = bent[1:].min(axis=0)
    is_skewed = (bent[0] > tuning.SKEWED) & (best < np.minimum(bent[0] / 4, tuning.SKEWED / 2))
    knees = np.where(is_skewed, np.take(tuning.KNEES, bent[1:].argmin(axis=0)) * middle, 0)
    if is_skewed.any():
        values = values[even_sample(len(values), _PARTNER_ROWS)]
        bent = bends(values / unit, np.arcsinh(values[:, is_skewed] / knees[is_skewed]))
        is_partner = ~is_skewed & (
            bent[1:].min(axis=0) < np.minimum(tuning.PARTNER_GAIN * bent[0], tuning.PARTNER_BEND)
        )
        knees[is_partner] = (np.take(tuning.KNEES, bent[1:].argmin(axis=0)) * middle)[is_partner]
    return knees


def fit_scales(
    fields: Array, values: Floats, entities: Array, tracks: Array
) -> tuple[Floats, Array]:
    """Set centres and scales. Returns each field's least variance, and whether it mostly rests."""
    fields["centre"], fields["fleet_scale"] = centre_and_spread(values)
    fields["scale"] = fields["fleet_scale"]
    if (leveled := fields["has_levels"]).any():
        known = tracks[entities]
        inside = within_entities(values, entities)
        inside = np.where(known["count"] > 0, values - known["level"], inside)
        fields["scale"][leveled] = centre_and_spread(inside[:, leveled])[1]
        fields["level_weight"] = fleets.level_weight(values[:, leveled], entities)
    fields["spread_weight"], typical = fleets.find_spreads(values, entities)
    fields["has_levels"] |= (spread := fields["spread_weight"] > 0)
    fields["scale"][spread] = typical[spread]
    floors, rests = np.full(len(fields), tuning.MIN_VARIANCE), np.zeros(len(fields), bool)
    order = np.argsort(entities, kind="stable")
    steps = np.diff(values[order], axis=0)[np.diff(entities[order]) == 0]
    moves, pairs = (np.abs(steps) > 0).sum(axis=0), (~np.isnan(steps)).sum(axis=0)
    for index, (field, column) in enumerate(zip(fields, values.T, strict=True)):
        column = column[~np.isnan(column)]
        distinct, counts = counted(column if len(column) else np.zeros(1))
        commonest = counts.argmax()
        usual, away = distinct[commonest], 1 - counts[commonest] / max(len(column), 1)
        rests[index] = away < 0.5
        field["resolution"] = median(distinct[1:] - distinct[:-1]) if len(distinct) > 1 else 0
        # The rate of an even ramp varies by rounding alone.
        rounding = 1e-6 * abs(usual) * (field["kind"] == COUNTER)
        if len(distinct) == 1 or field["scale"] <= max(1e-9 * field["fleet_scale"], rounding):
            # With nothing to go by, a step of one, or of a tenth, is mildly odd.
            is_whole = (distinct == np.round(distinct)).all()
            field["scale"] = max(abs(usual) * tuning.CONSTANT_STEP, is_whole) or 1.0
            floors[index] = 0.1
        elif away < (tuning.FLICKER if len(distinct) <= tuning.FEW_VALUES else tuning.SELDOM):
            # A usual departure gets the surprise of its frequency.
            field["scale"] = quantile(np.sort(np.abs(column[column != usual] - usual)), 0.8)
            floors[index] = 0.5 / -np.log(away)
        elif len(distinct) > tuning.FEW_VALUES:
            step = field["resolution"] / field["scale"]
            floors[index] = max(tuning.MIN_VARIANCE, min(step**2 / 12, 0.1))
        if moves[index] < tuning.STEADY * pairs[index]:
            least = abs(usual) * tuning.CONSTANT_STEP / (1 + moves[index])
            scale = max(field["scale"], least)
            variance = max(floors[index] * field["scale"] ** 2, 0.1 * least**2)
            field["scale"], floors[index] = scale, variance / scale**2
        field["fleet_scale"] = max(field["fleet_scale"], field["scale"])
    return floors, rests


def fit_bursts(fields: Array, positions: Array) -> None:
    """How far out each field has been in several separate stretches of the training set."""
    starts = np.arange(0, len(positions), tuning.BURST_RECORDS)
    for name, sign in (("lowest", -1), ("highest", 1)):
        peaks = np.fmax.reduceat(sign * positions, starts)
        peaks = np.sort(np.where(np.isnan(peaks), 0, peaks), axis=0)
        reach = peaks[-tuning.BURSTS] if len(peaks) > tuning.BURSTS else 0
        fields[name] = sign * reach * tuning.BURST_MARGIN


def fit_stuck(fields: Array, values: Floats, entities: Array) -> None:
    """A field is stuck after ten times its usual longest run, unless on its resting value."""
    order = np.argsort(entities, kind="stable")
    entities, fields["stuck_after"], fields["resting"] = entities[order], np.inf, np.nan
    for field, column in zip(fields, values[order].T.copy(), strict=True):
        present = ~np.isnan(column)
        who, column = entities[present], column[present]
        starts, lengths = runs(column, is_other := who[1:] != who[:-1])
        others = np.count_nonzero(is_other)
        if len(starts) - others < 20:
            continue
        longest = np.sort(lengths)[round(0.99 * (len(lengths) - 1))]
        limit = max(tuning.STUCK_FACTOR * longest, tuning.STUCK_RUN)
        # An hourly device shows two values in a window; its runs are judged by their share.
        repeats = 1 - (len(starts) - others - 1) / (len(is_other) - others)
        limit = max(limit, tuning.STUCK_RUN / -math.log(min(max(repeats, 1e-9), 0.999)))
        field["is_coarse"] = np.count_nonzero(lengths > 1) / len(lengths) > tuning.COARSE_SHARE
        limit *= 3 if field["is_coarse"] else 1
        distinct, counts = counted(column[starts])
        if counts.max() > max(0.05 * len(starts), 3):
            field["resting"] = distinct[counts.argmax()]
        elif distinct[0] == 0:
            field["resting"] = 0
        if limit <= tuning.LONGEST_STUCK:
            field["stuck_after"] = limit
