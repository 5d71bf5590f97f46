"""How the entities of a fleet differ: in their levels, and in their spreads."""

import numpy as np

from streamer.engine import tuning
from streamer.engine.features.robust import filled, means, normalised, quantiles, tamed
from streamer.engine.jit import Array, Floats


def by_entity(values: Floats, entities: Array) -> tuple[Array, Floats]:
    """(entities, fields) counts and means."""
    missing = np.isnan(values)
    if not entities.any():
        return (len(values) - missing.sum(axis=0))[None], means(values)[None]
    shape = (entities.max() + 1, values.shape[1])
    cells = (entities[:, None] * shape[1] + np.arange(shape[1]))[~missing]
    counts, sums = (
        np.bincount(cells, weights, shape[0] * shape[1]).reshape(shape)
        for weights in (None, values[~missing])
    )
    return counts, sums / np.maximum(counts, 1)


def within_entities(values: Floats, entities: Array) -> Floats:
    """Departures from each entity's mean, scaled to the true spread. NaN for a lone value."""
    counts, levels = by_entity(values, entities)
    factors = np.where(counts > 1, np.sqrt(counts / np.maximum(counts - 1, 1)), np.nan)
    return np.asarray((values - levels[entities]) * factors[entities])


def with_related(chosen: Array, values: Floats) -> Array:
    """Add the fields that move with the chosen ones. Shifting only some would break relations."""
    points = normalised(values)
    related = np.abs(points.T @ points) > max(tuning.RELATED, 4 / np.sqrt(len(points)))
    while (grown := chosen | related[chosen].any(axis=0)).sum() > chosen.sum():
        chosen = grown
    return chosen


def find_levels(values: Floats, entities: Array) -> Array:
    """Which fields differ between entities by more than chance, and by enough to matter."""
    recurring = len(entities) - np.count_nonzero(np.bincount(entities))
    if entities.min() == entities.max() or recurring < min(tuning.RECURRING, len(entities) / 2):
        return np.zeros(values.shape[1], bool)
    values = tamed(values)
    inside = within_entities(values, entities)
    repeated = np.where(np.isnan(inside), np.nan, values)
    counts = by_entity(repeated, entities)[0]
    rows, groups = counts.sum(axis=0), (counts > 0).sum(axis=0)
    overall, within = means((repeated - means(repeated)) ** 2), means(inside**2)
    chance = tuning.LEVEL_SIGMAS * np.sqrt(2 * groups) / np.maximum(rows - groups, 1)
    differs = overall > within * (1 + np.maximum(chance, 0.01))
    # A relation can differ between entities by far less than the field itself varies.
    whole, points, precision = _whitened(repeated, inside)
    offset = means((whole @ precision) ** 2) > means((points @ precision) ** 2) * (1.1 + chance)
    return with_related((differs | offset) & (rows - groups >= 10), inside)


def level_weight(values: Floats, entities: Array) -> float:
    """For how many of an entity's own records the fleet's level counts: within / between variance.

    One weight serves all fields, since unequal ones would break their relations. It is that of the
    direction in which entities differ most.
    """
    inside = within_entities(values, entities)
    whole, _, precision = _whitened(np.where(np.isnan(inside), np.nan, values), inside)
    root = np.linalg.cholesky(precision)
    between = np.linalg.norm(whole @ root, 2) ** 2 / len(whole) - 1
    return float(1 / max(between, 1 / tuning.MAX_LEVEL_WEIGHT))


def _whitened(repeated: Floats, inside: Floats) -> tuple[Floats, Floats, Array]:
    """Both in units of the spread within entities, and the precision matrix within them."""
    scale = np.sqrt(means(inside**2) + 1e-12 * means(filled(repeated) ** 2) + 1e-300)
    recurs = ~np.isnan(inside).all(axis=1) | np.isnan(inside).all()
    whole, points = (filled(it[recurs]) / scale for it in (repeated, inside))
    return whole, points, np.linalg.inv(points.T @ points / len(points) + 1e-3 * np.eye(len(scale)))


def find_spreads(values: Floats, entities: Array) -> tuple[Floats, Floats]:
    """Per field, the weight in records of a typical entity's spread, or 0; and that spread.

    Entities differ in spread if the earlier half of each one's records agrees with the later half
    on it, which neither memory nor a heavy tail brings about. The covariance of the two halves' log
    variances is then trigamma(weight / 2), or about 2 / (weight - 1).
    """
    none = np.zeros(values.shape[1])
    if entities.min() == entities.max():
        return none, none
    order, sizes = np.argsort(entities, kind="stable"), np.bincount(entities)
    ranks = np.empty(len(entities))
    ranks[order] = np.arange(len(entities)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    halves = 2 * entities + (2 * ranks + 1 >= sizes[entities])
    counts, variances = by_entity(within_entities(values, halves) ** 2, halves)
    rounding = (1e-12 * by_entity(values, halves)[1]) ** 2
    logs = np.log(np.where((counts > 2) & (variances > rounding), variances, np.nan))
    early, late = logs[0::2], logs[1::2]
    noises = (early - late) ** 2 / 2
    early, late = (np.where(np.isnan(noises), np.nan, it) for it in (early, late))
    pairs, middle = (~np.isnan(noises)).sum(axis=0), (early + late) / 2
    between = means((early - means(early)) * (late - means(late)))
    chance = tuning.SPREAD_SIGMAS * means(noises) / np.sqrt(np.maximum(pairs - 1, 1))
    differs = between > np.maximum(chance, tuning.MIN_SPREAD_VARIANCE)
    # A field that rests in many entities has no spread there to measure.
    is_measured = pairs > 0.8 * (counts[1::2] > 2).sum(axis=0)
    if not (differs := differs & is_measured).any():
        return none, none
    chosen = with_related(differs, within_entities(values, entities)) & is_measured
    return chosen * (1 + 2 / between[differs].max()), np.exp(quantiles(middle, [0.5])[0] / 2)


def fit_absences(fields: Array, values: Floats, entities: Array) -> None:
    """An entity has lost a field after ten times the longest run without it that any has had."""
    if entities.min() == entities.max():
        return
    order = np.argsort(entities, kind="stable")
    who, index = entities[order], np.arange(len(entities))
    for field, column in zip(fields, values[order].T, strict=True):
        is_there = np.abs(column) < np.inf
        last = np.maximum.accumulate(np.where(is_there, index, -1))
        runs = (index - last)[(last >= 0) & (who[last] == who)]
        # A few records of an entity show no long run, but the share missing foretells one.
        share = np.clip((runs > 0).mean() if len(runs) else 1, 1e-9, 0.999)
        limit = max(tuning.STUCK_FACTOR * max(runs.max(initial=0), 1), 20 / -np.log(share))
        field["absent_after"] = limit if limit <= tuning.LONGEST_STUCK else 0
