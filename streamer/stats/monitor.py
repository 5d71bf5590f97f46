"""How far a block of points is from the baseline, field by field.

Scores cannot tell this. They follow small changes, and a relation that appears breaks none.
"""

from typing import NamedTuple

import numpy as np

from streamer.stats.compiled import Array, kernel
from streamer.stats.lanes import (
    WIDTH,
    known,
    lanes,
    larger,
    magnitude,
    scratch,
    smaller,
    splat,
    sqrt,
    where,
)
from streamer.stats.mixture import EXPECTED, SPREAD, blank_reading, read
from streamer.stats.robust import means
from streamer.stats.running import BLOCK

# Per field: the mean and mean size of its position, and the same of its residual. A change of
# less than this is left to the incremental statistics.
_LEAST_CHANGE = np.array([0.75, 0.35, 1.0, 0.35])
_MOMENTS = len(_LEAST_CHANGE)
_LEAST_LINK = 0.35  # the same for the correlation of its residual with another field
_PROBES = 64  # other fields tried per block, in turn
_STRIDE = 2
_ROWS = BLOCK // _STRIDE


class Yardstick(NamedTuple):
    """What blocks of the learning window looked like, and how much they varied."""

    usual: Array  # (_MOMENTS + fields, groups, WIDTH): the moments, then the correlations
    tolerance: Array


def blank_summary(groups: Array, fields: int) -> Array:
    return np.full((_MOMENTS + fields, len(groups), WIDTH), np.nan, np.float32)


def workspace(groups: Array) -> tuple[Array, Array]:
    return blank_reading(groups), np.zeros((2, _ROWS, len(groups) * WIDTH), np.float32)


def measure(groups: Array, points: Array, fields: int) -> Yardstick:
    starts = range(0, max(len(points) - BLOCK, 0) + 1, BLOCK // 2)[-32:]
    summaries = np.stack([blank_summary(groups, fields) for _ in starts])
    for start, summary in zip(starts, summaries, strict=True):
        summarise(groups, points[start : start + BLOCK], 0, fields, *workspace(groups), summary)
    usual = means(summaries)
    least = np.concatenate([_LEAST_CHANGE, np.full(fields, _LEAST_LINK)])[:, None, None]
    variation = np.sqrt(means((summaries - usual) ** 2))
    variation[_MOMENTS:] *= 0.6  # in use, correlations are smoothed over blocks
    return Yardstick(usual.astype(np.float32), np.maximum(4 * variation, least).astype(np.float32))


def departures(
    groups: Array, yardstick: Yardstick, points: Array, turn: int, work: tuple[Array, Array], summary: Array
) -> Array:
    """Update `summary` with a block. Returns each subspace's departure, 1 being the tolerance."""
    fields = len(summary) - _MOMENTS
    probes = min(fields, _PROBES)
    summarise(groups, points, turn * probes % fields, probes, *work, summary)
    excess = np.abs(summary - yardstick.usual) / yardstick.tolerance
    return np.asarray(np.fmax.reduce(excess, axis=0, initial=0).ravel()[:fields])


@kernel
def summarise(
    groups: Array,
    points: Array,
    first_probe: int,
    probes: int,
    reading: Array,
    steps: Array,
    summary: Array,
) -> None:
    """Correlations are of row-to-row steps, since slow series correlate by chance."""
    rows, out = len(points) // _STRIDE, lanes(summary)
    sums = scratch(_MOMENTS)
    for index in range(len(groups)):
        for moment in range(_MOMENTS):
            sums[moment] = splat(0)
        count = splat(0)
        last_own = last_residual = splat(np.nan)
        for row in range(rows):
            point = points[row * _STRIDE]
            read(groups[index], point, reading, index)
            own = lanes(point)[index]
            residual = (own - lanes(reading)[EXPECTED, index]) / lanes(reading)[SPREAD, index]
            own, residual = larger(smaller(own, 4), -4), larger(smaller(residual, 4), -4)
            present = known(residual)
            count += present
            for moment, value in enumerate((own, magnitude(own), residual, magnitude(residual))):
                sums[moment] += where(present, value, 0)
            is_step = known(residual - last_residual)
            lanes(steps[0, row])[index] = where(is_step, own - last_own, 0)
            lanes(steps[1, row])[index] = where(is_step, residual - last_residual, 0)
            last_own, last_residual = own, residual
        for moment in range(_MOMENTS):
            out[moment, index] = where(count > 32, sums[moment] / count, np.nan)

    fields = len(summary) - _MOMENTS
    for index in range(len(groups)):
        energy = splat(rows / 8)  # a few lone spikes are no correlation
        for row in range(rows):
            energy += lanes(steps[1, row])[index] * lanes(steps[1, row])[index]
        for turn in range(probes):
            probe = (first_probe + turn) % fields
            product, own_energy = splat(0), np.float32(1e-6)
            for row in range(rows):
                product += lanes(steps[1, row])[index] * steps[0, row, probe]
                own_energy += steps[0, row, probe] * steps[0, row, probe]
            link, before = product / sqrt(energy * own_energy), out[_MOMENTS + probe, index]
            out[_MOMENTS + probe, index] = where(known(before), 0.5 * (before + link), link)
