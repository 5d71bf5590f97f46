"""Fit the mixtures to a window of points that may hold anomalies."""

import numpy as np

from streamer.stats.compiled import Array
from streamer.stats.lanes import WIDTH
from streamer.stats.mixture import (
    COMPONENTS,
    GROUP,
    SHARES,
    SLOTS,
    blank_reading,
    read_all,
    refresh,
    sweep,
)

_ROWS, _COLUMNS = np.tril_indices(SLOTS)
_FOLDS = 3
_STEPS = 5
_ROUGH_ROWS = 1500
_PRIOR_ROWS = 10  # of the overall covariance in each component, so that none collapses


def blank_groups(columns: Array, floors: Array) -> Array:
    """Groups for subspaces of these `columns`, (subspaces, SLOTS), given each column's floor."""
    groups = np.zeros(len(columns) // WIDTH, GROUP)
    groups["column"] = _by_lane(columns)
    groups["floor"] = floors[groups["column"]]
    groups["prior_count"] = _PRIOR_ROWS
    return groups


def fit(
    blank: Array,
    points: Array,
    weights: Array,
    suspicion: Array | None = None,
    components: int = COMPONENTS,
) -> Array:
    """Expectation maximisation from spread-out seeds. A component gets its rows' `suspicion`."""
    groups = blank.copy()
    _seed(groups, points, weights, components)
    rough = max(len(points) // _ROUGH_ROWS, 1)  # the first steps need not see every row
    for stride in [rough] * (_STEPS - 1) + [1] if components > 1 else [rough]:
        _absorb(groups, np.ascontiguousarray(points[::stride]), weights[::stride])
        refresh(groups, 0.0)
    if suspicion is not None and suspicion.any():
        tally, rows = groups.copy(), suspicion > 0
        _absorb(tally, points[rows], (weights * suspicion)[rows])
        groups["suspicion"] = np.minimum(tally["new_count"] / groups["count"], suspicion.max())
    return groups


def _absorb(groups: Array, points: Array, weights: Array) -> None:
    nothing = np.empty((0, SHARES, len(groups), WIDTH), np.float32)
    sweep(groups, points, weights.astype(np.float32), blank_reading(groups), nothing)


def held_out(blank: Array, points: Array, weights: Array, suspicion: Array) -> Array:
    """Each point's reading from mixtures that have not seen it, nor its neighbours in time."""
    fold = np.arange(len(points)) * 4 * _FOLDS // len(points) % _FOLDS
    readings = np.empty((SHARES, len(points), len(blank) * WIDTH), np.float32)
    for index in range(_FOLDS):
        seen = fold != index
        groups = fit(blank, points[seen], weights[seen], suspicion[seen])
        readings[:, ~seen] = read_all(groups, points[~seen])
    return readings


def _seed(groups: Array, points: Array, weights: Array, components: int) -> None:
    """Set the prior to the overall covariance, and pick seeds as k-means++ does."""
    random = np.random.default_rng(0)
    rows = random.choice(len(points), 512, p=weights / weights.sum())
    columns = groups["column"].swapaxes(1, 2).reshape(-1, SLOTS)
    sample = points[rows].T[columns]  # (subspaces, SLOTS, rows)
    whole = np.isfinite(sample).all(axis=1, keepdims=True)
    count = np.maximum(whole.sum(axis=2, keepdims=True), 1).astype(np.float32)
    mean = np.where(whole, sample, 0).sum(axis=2, keepdims=True) / count
    centred = np.where(whole, sample - mean, 0)
    covariance = (centred @ centred.swapaxes(1, 2) / count)[:, _ROWS, _COLUMNS]
    nearest = np.full(centred[:, 0].shape, 25, np.float32)
    for component in range(components):
        pick = (nearest / random.exponential(size=len(rows))).argmax(axis=1)
        seed = np.take_along_axis(centred, pick[:, None, None], axis=2)
        nearest = np.minimum(nearest, ((centred - seed) ** 2).sum(axis=1))
        groups["mean"][:, component] = _by_lane((mean + seed)[:, :, 0])
        groups["count"][:, component] = 1000
        groups["scatter"][:, component] = 100 * (_ROWS == _COLUMNS)[:, None]
    groups["mean"][:, components:] = 1e3  # out of reach
    groups["prior"] = _by_lane(covariance) * groups["prior_count"][:, None]
    refresh(groups, 1e9)


def _by_lane(table: Array) -> Array:
    """(subspaces, n) to (groups, n, WIDTH)."""
    return table.reshape(-1, WIDTH, table.shape[1]).swapaxes(1, 2)
