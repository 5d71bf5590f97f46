"""How good each blanket is, in nats per record."""

import numpy as np

from streamer.stats.compiled import Array, Floats
from streamer.stats.lanes import WIDTH
from streamer.stats.mixture import CONDITIONAL, EXPECTED, OWN, SPREAD, read_all
from streamer.stats.robust import filled, means


def with_members(groups: Array, counts: Array | int, width: int) -> Array:
    """The same mixtures with only each subspace's first `counts` members; the rest are missing."""
    narrowed = groups.copy()
    kept = np.broadcast_to(counts, len(groups) * WIDTH).reshape(-1, 1, WIDTH)
    narrowed["column"][:, :OWN][np.arange(OWN)[:, None] >= kept] = width + 1  # the column of NaN
    return narrowed


def strengths(groups: Array, points: Array, held_out: Array) -> Floats:
    """The mutual information of each field and its blanket: minus the mean log contrast."""
    alone = read_all(with_members(groups, 0, len(groups) * WIDTH), points)[CONDITIONAL]
    return np.maximum(means(np.clip(alone - held_out[CONDITIONAL], -10, 10)), 0)


def sufficiencies(groups: Array, points: Array, sizes: Array, usable: Array) -> Floats:
    """What a linear model of the `usable` other fields adds to each blanket, on held-out rows."""
    fields = len(usable)
    readings = read_all(with_members(groups, sizes, len(sizes)), points)[:, :, :fields]
    residuals = (points[:, :fields] - readings[EXPECTED]) / readings[SPREAD]
    residuals = filled(np.clip(residuals, -5, 5))
    others, half = filled(points[:, :fields]) * usable, len(points) // 2
    precision = np.linalg.inv(others[:half].T @ others[:half] + np.eye(fields))
    slopes = precision @ (others[:half].T @ residuals[:half])
    slopes -= precision * (np.diag(slopes) / np.diag(precision))  # a field may not predict itself
    before = (residuals[half:] ** 2).mean(axis=0) + 1e-9
    after = ((residuals[half:] - others[half:] @ slopes) ** 2).mean(axis=0) + 1e-9
    return np.asarray(np.maximum(np.log(before / after) / 2, 0))
