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
from streamer.stats.mixture import EXPECTED, SPREAD, read_all
from streamer.stats.robust import means
from streamer.stats.running import BLOCK

# Per field: the mean and mean size of its position, and the same of its residual. A change of
# less than this is left to the incremental statistics.
_LEAST_CHANGE = np.array([0.75, 0.35, 1.0, 0.35])
MOMENTS = len(_LEAST_CHANGE)
_LEAST_LINK = 0.35  # the same for the correlation of its residual with another field
_PROBES = 64  # other fields tried per block, in turn
_STRIDE = 2  # every second record of a block is looked at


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
        sample = points[::_STRIDE].copy()
        _summarise(_sides(sample, read_all(groups, sample)), probes, 0.5, self.summary)
        excess = np.abs(self.summary[rows] - yardstick.usual[rows]) / yardstick.tolerance[rows]
        self.departures = np.fmax.reduce(excess, axis=0, initial=0).ravel()[:fields]
        if fields > _PROBES:
            self.suspects = probes[
                np.argsort(excess[MOMENTS:].max(axis=(1, 2)), kind="stable")[-8:]
            ]


def measure(points: Array, readings: Array, fields: int) -> Yardstick:
    """The `readings` are held-out ones, since the blocks to come will be new to the model too."""
    starts = range(0, max(len(points) - BLOCK, 0) + 1, BLOCK // 2)[-24:]
    summaries = np.zeros(
        (len(starts), MOMENTS + fields, readings.shape[2] // WIDTH, WIDTH), np.float32
    )
    for start, summary in zip(starts, summaries, strict=True):
        rows = slice(start, start + BLOCK, _STRIDE)
        sides = np.ascontiguousarray(_sides(points[rows], readings[:, rows]))
        _summarise(sides, np.arange(fields), 1.0, summary)
    usual = means(summaries)
    variation = np.sqrt(means((summaries - usual) ** 2))
    variation[MOMENTS:] *= 0.6  # in use, correlations are smoothed over blocks
    chance = 0.075 * np.sqrt(4 * np.log(fields) + 8)  # the largest correlation among all pairs
    least = np.append(_LEAST_CHANGE, np.full(fields, max(_LEAST_LINK, chance)))[:, None, None]
    return Yardstick(usual.astype(np.float32), np.maximum(4 * variation, least).astype(np.float32))


def _sides(points: Array, readings: Array) -> Array:
    """(2, rows, subspaces): each field's position and residual."""
    own = points[:, : readings.shape[2]]
    return np.stack([own, (own - readings[EXPECTED]) / readings[SPREAD]])


@kernel
def _summarise(sides: Array, probes: Array, gain: float, summary: Array) -> None:
    """Correlations are of row-to-row steps, since slow series correlate by chance.

    `sides` is overwritten with those steps.
    """
    rows, out, sums = sides.shape[1], lanes(summary), scratch(MOMENTS)
    for index in range(summary.shape[1]):
        for moment in range(MOMENTS):
            sums[moment] = splat(0)
        count, scale = splat(0), splat(rows / 8)  # a few lone spikes are no correlation
        last_own = last_residual = splat(np.nan)
        for row in range(rows):
            owns, residuals = lanes(sides[0, row]), lanes(sides[1, row])
            own = larger(smaller(owns[index], 4), -4)
            residual = larger(smaller(residuals[index], 4), -4)
            present = known(residual)
            count += present
            for moment, value in enumerate((own, magnitude(own), residual, magnitude(residual))):
                sums[moment] += where(present, value, 0)
            is_step = known(residual - last_residual)
            owns[index] = where(is_step, own - last_own, 0)
            residuals[index] = where(is_step, residual - last_residual, 0)
            scale += residuals[index] * residuals[index]
            last_own, last_residual = own, residual
        for moment in range(MOMENTS):
            out[moment, index] = where(count > 32, sums[moment] / count, np.nan)
        for row in range(rows):
            lanes(sides[1, row])[index] = lanes(sides[1, row])[index] / sqrt(scale)

    for probe in probes:
        energy = 1e-6
        for row in range(rows):
            energy += sides[0, row, probe] * sides[0, row, probe]
        for index in range(summary.shape[1]):
            product = splat(0)
            for row in range(rows):
                product += lanes(sides[1, row])[index] * sides[0, row, probe]
            before = out[MOMENTS + probe, index]
            out[MOMENTS + probe, index] = before + gain * (product / np.sqrt(energy) - before)
