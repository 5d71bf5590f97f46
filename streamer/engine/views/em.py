"""Fit the mixtures of `gaussians.py` to a training set, by expectation maximisation (EM)."""

import numpy as np

from streamer.engine.features.robust import even_sample
from streamer.engine.jit import Array, kernel
from streamer.engine.jit.lanes import gather, lanes, scratch, smaller, splat, where
from streamer.engine.views.gaussians import COMPONENTS, SLOTS, derive, refresh, sweep
from streamer.engine.views.protocol import PREDICTION

PRIOR_ROWS = 10  # of the overall covariance in each component, so that none collapses
ROUGH_STEPS, ROUGH_ROWS = 4, 600  # all steps but the last see only a sample of so many rows
FOLDS = 3  # for held-out predictions
_IDENTITY = np.eye(SLOTS)[np.tril_indices(SLOTS)][:, None]
_SUMS = ("new_count", "new_sum", "new_scatter")


def fit_one(blank: Array, columns: Array, points: Array, weights: Array) -> Array:
    """One Gaussian, as the first component."""
    groups = blank.copy()
    groups["count"], groups["prior_count"] = 1, 1e-3
    derive(groups)
    sweep(groups, columns, points, weights, components=1)
    refresh(groups, 0.0)
    return groups


def fit(blank: Array, columns: Array, points: Array, weights: Array) -> Array:
    """From seeds that are spread out, on samples of the rows. `finish` takes in all of them."""
    groups, usable = blank.copy(), np.flatnonzero(weights)
    samples = [usable[even_sample(len(usable), ROUGH_ROWS, turn)] for turn in range(ROUGH_STEPS)]
    rows = samples[0]
    overall = fit_one(blank, columns, points[rows], weights[rows])
    covariance = overall["scatter"][:, 0] / overall["count"][:, :1]
    groups["prior"], groups["prior_count"] = covariance * PRIOR_ROWS, PRIOR_ROWS
    groups["count"], groups["scatter"] = 1000, 100 * _IDENTITY
    luck = weights[rows] / np.random.default_rng(0).exponential(size=(COMPONENTS, len(rows)))
    _seed(groups, np.ascontiguousarray(columns), points[rows], luck)
    derive(groups)
    for rows in samples:
        sweep(groups, columns, points[rows], weights[rows])
        refresh(groups, 0.0)
    return groups


@kernel
def _seed(groups: Array, columns: Array, points: Array, luck: Array) -> None:
    """k-means++: each mean is a row, drawn by its squared distance from the nearest before it."""
    value = scratch(SLOTS)
    for index in range(len(groups)):
        mean = lanes(groups[index]).mean
        for k in range(COMPONENTS):
            best = splat(-1)
            for row in range(len(points)):
                nearest = splat(25)
                for slot in range(SLOTS):
                    value[slot] = gather(points[row], columns[index, slot])
                    nearest += 0 * value[slot]  # a row with a gap never wins
                for earlier in range(k):
                    distance = splat(0)
                    for slot in range(SLOTS):
                        gap = value[slot] - mean[earlier, slot]
                        distance += gap * gap
                    nearest = smaller(nearest, distance)
                wins = nearest * luck[k, row] > best
                best = where(wins, nearest * luck[k, row], best)
                for slot in range(SLOTS):
                    mean[k, slot] = where(wins, value[slot], mean[k, slot])


def finish(groups: Array, columns: Array, points: Array, weights: Array, suspicion: Array) -> Array:
    """The last step, on all rows. A component gets its rows' `suspicion`.

    Returns each row's prediction by the mixtures that this step gives without that row and its
    neighbours in time.
    """
    fold = np.arange(len(points)) * 4 * FOLDS // len(points) % FOLDS
    folds, tallies = [fold == it for it in range(FOLDS)], [groups.copy() for _ in range(FOLDS)]
    for rows, tally in zip(folds, tallies, strict=True):
        sweep(tally, columns, points[rows], weights[rows])

    def from_tallies(target: Array, left_out: Array | None) -> Array:
        for name in _SUMS:
            target[name] = sum(tally[name] for tally in tallies if tally is not left_out)
        refresh(target, 0.0)
        return target

    rivals = [from_tallies(groups.copy(), tally) for tally in tallies]
    from_tallies(groups, None)
    if (rows := suspicion > 0).any():
        sweep(tally := groups.copy(), columns, points[rows], (weights * suspicion)[rows])
        groups["suspicion"] = np.minimum(tally["new_count"] / groups["count"], suspicion.max())
    predictions = np.empty((len(points), len(groups)), PREDICTION)
    for rows, rival in zip(folds, rivals, strict=True):
        rival["suspicion"] = groups["suspicion"]
        predictions[rows] = sweep(rival, columns, points[rows])
    return predictions
