"""Summaries that a few wild or missing values do not upset."""

import numpy as np

from streamer.engine import tuning
from streamer.engine.jit import Array, Floats


def quantiles(values: Array, levels: list[float]) -> Floats:
    """(levels, columns) order statistics that skip NaN. An empty column gives 0."""
    return ranked(np.sort(values, axis=0), levels)


def ranked(ordered: Array, levels: list[float]) -> Floats:
    """The same of sorted columns."""
    if not np.isnan(ordered[-1]).any():
        return ordered[[round(level * (len(ordered) - 1)) for level in levels]].astype(np.float64)
    last = len(ordered) - 1 - np.isnan(ordered).sum(axis=0)
    places = np.rint(np.outer(levels, np.maximum(last, 0))).astype(np.intp)
    return np.where(last < 0, 0, ordered[places, np.arange(len(last))].astype(np.float64))


def medians(values: Array) -> Array:
    """Along the first axis, skipping NaN. An empty column gives NaN."""
    ordered = np.sort(values, axis=0)
    if not np.isnan(ordered[-1]).any():
        return np.asarray((ordered[(len(values) - 1) // 2] + ordered[len(values) // 2]) / 2)
    count = (~np.isnan(values)).sum(axis=0, keepdims=True)
    low, high = (np.take_along_axis(ordered, it // 2, axis=0)[0] for it in (count - 1, count))
    return np.asarray((low + high) / 2)


def means(values: Array, empty: float = 0) -> Floats:
    """Column means that skip NaN."""
    missing = np.isnan(values)
    if len(values) and not missing.any():
        return np.asarray(values.sum(axis=0, dtype=np.float64) / len(values))
    sums = np.where(missing, 0, values).sum(axis=0, dtype=np.float64)
    counts = len(values) - missing.sum(axis=0)
    return np.where(counts, sums / np.maximum(counts, 1), empty)


def filled(values: Array) -> Floats:
    """Columns around their means, with 0 where they were missing."""
    centred: Floats = values - means(values)
    centred[np.isnan(centred)] = 0
    return centred


def tamed(values: Floats) -> Floats:
    """Columns with the values far outside their bulk pulled in."""
    return _tamed(values)[0]


def _tamed(values: Floats) -> tuple[Floats, Floats]:
    """Also returns the medians."""
    low, middle, high = quantiles(values, [tuning.OUTLIER_SHARE, 0.5, 1 - tuning.OUTLIER_SHARE])
    reach = np.where(high > low, 2 * (high - low), np.inf)
    return np.minimum(np.maximum(values, low - reach), high + reach), middle


def normalised(values: Floats) -> Floats:
    """Columns whose products are their correlations."""
    points = filled(tamed(values))
    return np.asarray(points / (np.sqrt(products(points, points)) + 1e-300))


def products(a: Array, b: Array) -> Floats:
    """The dot product of each column of `a` with the same column of `b`."""
    return np.asarray(np.einsum("ij,ij->j", a, b))


def centre_and_spread(values: Floats) -> tuple[Floats, Floats]:
    """Mean and standard deviation of the tamed columns."""
    values, middle = _tamed(values)
    centre = middle + means(values - middle)  # keeps a constant exact, and a large offset harmless
    return centre, np.sqrt(means((values - centre) ** 2))


def even_sample(count: int, size: int, turn: int = 0) -> Array:
    """About `size` of `count` rows, which follow no cycle. Each turn takes the next such rows."""
    places = (np.arange(count) * tuning.GOLDEN % 1 * count - turn * size) % count
    return np.flatnonzero(places < size)


def autocorrelation(values: Array) -> Floats:
    """Each column's correlation with its previous row."""
    points = filled(values)
    return products(points[1:], points[:-1]) / (products(points, points) + 1e-12)
