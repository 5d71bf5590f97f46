"""How far a block of points is from the baseline, field by field.

Scores cannot tell this. They follow small changes, and a relation that appears breaks none.
"""

from dataclasses import dataclass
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
MOMENTS = len(_LEAST_CHANGE)
_LEAST_LINK = 0.35  # the same for the correlation of its residual with another field
_PROBES = 64  # other fields tried per block, in turn
_STRIDE = 2  # every second record of a block is looked at
_ROWS = BLOCK // _STRIDE


class Yardstick(NamedTuple):
    """What blocks of the learning window looked like, and how much they varied."""

    usual: Array  # (MOMENTS + fields, groups, WIDTH): the moments, then the correlations
    tolerance: Array


@dataclass
class Monitor:
    summary: Array  # of the latest blocks, in the shape of the yardstick
    departures: Array  # per field, of the last block; 1 is the tolerance
    suspects: Array  # the other fields that some residual followed most in the last block

    @classmethod
    def start(cls, yardstick: Yardstick) -> "Monitor":
        fields = len(yardstick.usual) - MOMENTS
        return cls(yardstick.usual.copy(), np.zeros(fields, np.float32), np.arange(min(fields, 8)))

    def update(self, groups: Array, yardstick: Yardstick, points: Array, turn: int) -> None:
        """A wide stream has its fields probed in turns, so that the cost stays linear."""
        fields, rows = len(self.departures), slice(None)
        probes = np.arange(fields)
        if fields > _PROBES:
            probes = np.union1d((turn * _PROBES + np.arange(_PROBES)) % fields, self.suspects)
            rows = np.append(np.arange(MOMENTS), probes + MOMENTS)  # type: ignore[assignment]
        _summarise(groups, points, probes, 0.5, *_workspace(groups), self.summary)
        excess = np.abs(self.summary[rows] - yardstick.usual[rows]) / yardstick.tolerance[rows]
        self.departures = np.fmax.reduce(excess, axis=0, initial=0).ravel()[:fields]
        if fields > _PROBES:
            self.suspects = probes[np.argsort(excess[MOMENTS:].max(axis=(1, 2)), kind="stable")[-8:]]


def measure(groups: Array, points: Array, fields: int) -> Yardstick:
    starts = range(0, max(len(points) - BLOCK, 0) + 1, BLOCK // 2)[-24:]
    summaries = np.zeros((len(starts), MOMENTS + fields, len(groups), WIDTH), np.float32)
    for start, summary in zip(starts, summaries, strict=True):
        block = points[start : start + BLOCK]
        _summarise(groups, block, np.arange(fields), 1.0, *_workspace(groups), summary)
    usual = means(summaries)
    variation = np.sqrt(means((summaries - usual) ** 2))
    variation[MOMENTS:] *= 0.6  # in use, correlations are smoothed over blocks
    chance = 0.075 * np.sqrt(4 * np.log(fields) + 8)  # the largest correlation among all pairs
    least = np.append(_LEAST_CHANGE, np.full(fields, max(_LEAST_LINK, chance)))[:, None, None]
    return Yardstick(usual.astype(np.float32), np.maximum(4 * variation, least).astype(np.float32))


def _workspace(groups: Array) -> tuple[Array, Array]:
    return blank_reading(groups), np.empty((2, _ROWS, len(groups) * WIDTH), np.float32)


@kernel
def _summarise(
    groups: Array,
    points: Array,
    probes: Array,
    gain: float,
    reading: Array,
    steps: Array,
    summary: Array,
) -> None:
    """Correlations are of row-to-row steps, since slow series correlate by chance."""
    rows, out = len(points) // _STRIDE, lanes(summary)
    sums = scratch(MOMENTS)
    for index in range(len(groups)):
        for moment in range(MOMENTS):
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
        for moment in range(MOMENTS):
            out[moment, index] = where(count > 32, sums[moment] / count, np.nan)

    for index in range(len(groups)):
        energy = splat(rows / 8)  # a few lone spikes are no correlation
        for row in range(rows):
            energy += lanes(steps[1, row])[index] * lanes(steps[1, row])[index]
        for probe in probes:
            product, own_energy = splat(0), np.float32(1e-6)
            for row in range(rows):
                product += lanes(steps[1, row])[index] * steps[0, row, probe]
                own_energy += steps[0, row, probe] * steps[0, row, probe]
            link, before = product / sqrt(energy * own_energy), out[MOMENTS + probe, index]
            out[MOMENTS + probe, index] = before + gain * (link - before)
