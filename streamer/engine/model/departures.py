"""How far a block of points is from the baseline, field by field.

Scores cannot tell this. They follow small changes, and a relation that appears breaks none.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np

from streamer.engine import tuning, views
from streamer.engine.features.robust import means
from streamer.engine.jit import Array, kernel
from streamer.engine.jit.lanes import (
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
from streamer.engine.tuning import BLOCK
from streamer.engine.views.protocol import residuals

MOMENTS = len(tuning.MIN_DRIFT)  # per field: the mean and mean size of its position and residual
_PROBES, _SUSPECTS = 64, 8  # other fields tried per block, in turn; and those tried again
_STRIDE = 2  # every second record of a block is looked at
_MAX_SUMMARIES = 20_000_000  # numbers, over all the training blocks that are measured


class Reference(NamedTuple):
    """What blocks of the training set looked like, and how much they varied."""

    usual: Array  # (MOMENTS + fields, subspaces): the moments, then the correlations
    tolerance: Array


@dataclass
class Departures:
    summary: Array  # of the latest blocks, in the shape of the reference
    sizes: Array  # per field, of the last block; 1 is the tolerance
    suspects: Array  # the other fields that some residual followed most in the last block

    @classmethod
    def start(cls, reference: Reference) -> "Departures":
        fields = len(reference.usual) - MOMENTS
        suspects = np.arange(min(fields, _SUSPECTS))
        return cls(reference.usual.copy(), np.zeros(fields, np.float32), suspects)

    def update(
        self,
        parameters: views.Parameters,
        columns: Array,
        reference: Reference,
        points: Array,
        turn: int,
    ) -> None:
        """A wide stream has its fields probed in turns, so that the cost stays linear."""
        fields, sample = len(self.sizes), points[::_STRIDE].copy()
        probes, rows = np.arange(fields), cast(Any, slice(None))
        if fields > _PROBES:
            probes = np.union1d((turn * _PROBES + np.arange(_PROBES)) % fields, self.suspects)
            rows = np.append(np.arange(MOMENTS), probes + MOMENTS)
        _summarise(sample, views.expect(parameters, columns, sample), probes, 0.5, self.summary)
        excess = np.abs(self.summary[rows] - reference.usual[rows]) / reference.tolerance[rows]
        self.sizes = np.fmax.reduce(excess, axis=0, initial=0)[:fields]
        if fields > _PROBES:
            ranked = np.argsort(excess[MOMENTS:, :fields].max(axis=1), kind="stable")
            self.suspects = probes[ranked[-_SUSPECTS:]]


def measure(points: Array, held_out: Array, fields: int) -> Reference:
    """The predictions are held-out ones, since the blocks to come will be new to the model too."""
    starts = range(0, max(len(points) - BLOCK, 0) + 1, BLOCK // 2)
    starts = starts[-min(24, _MAX_SUMMARIES // fields**2) :]
    summaries = np.zeros((len(starts), MOMENTS + fields, held_out.shape[1] * WIDTH), np.float32)
    for start, summary in zip(starts, summaries, strict=True):
        rows = slice(start, start + BLOCK, _STRIDE)
        _summarise(points[rows], held_out[rows], np.arange(fields), 1.0, summary)
    usual = means(summaries)
    variation = np.sqrt(
        means(np.square(np.subtract(summaries, usual, out=summaries), out=summaries))
    )
    variation[MOMENTS:] *= 0.6  # in use, correlations are smoothed over blocks
    chance = 0.075 * np.sqrt(4 * np.log(fields) + 8)  # the largest correlation among all pairs
    least = np.append(tuning.MIN_DRIFT, np.full(fields, max(tuning.MIN_DRIFT_LINK, chance)))
    tolerance = np.maximum(tuning.DRIFT_SIGMAS * variation, least[:, None])
    return Reference(usual.astype(np.float32), tolerance.astype(np.float32))


def _summarise(
    points: Array, predictions: Array, probes: Array, gain: float, summary: Array
) -> None:
    sides = np.ascontiguousarray([points[:, : summary.shape[1]], residuals(points, predictions)])
    _summarise_sides(sides, probes, gain, summary.reshape(len(summary), -1, WIDTH))


@kernel
def _summarise_sides(sides: Array, probes: Array, gain: float, summary: Array) -> None:
    """Correlations are of row-to-row steps, since slow series correlate by chance.

    `sides` is (2, rows, subspaces) positions and residuals, and is overwritten with their steps.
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
