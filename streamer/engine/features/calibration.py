"""From a score to its surprise: minus the log of how often normal records score as high.

A histogram with forgetting gives the bulk. Beyond its last well-filled bin, the tail is
exponential. Gross scores stay out, so that a fault does not become normal by repeating.
"""

import numpy as np

from streamer.engine import tuning
from streamer.engine.jit import Array, Floats, Struct, kernel, step
from streamer.records.sorting import quantile

BINS = 256
_LOWEST, _PER_UNIT = -3.0, 28.0  # bins are even in asinh((score - centre) / spread)

CALIBRATION = np.dtype(
    [
        ("centre", "f8"),
        ("spread", "f8"),
        ("run", "f8"),  # how many records in a row carry the evidence of one
        ("counts", "f8", (BINS,)),
        ("edges", "f8", (BINS + 1,)),
        ("surprise", "f8", (BINS + 1,)),  # at each edge
        ("tail_start", "f8"),
        ("tail_surprise", "f8"),
        ("tail_scale", "f8"),
    ]
)


@step
def locate(table: Struct, score: float) -> float:
    """The score's bin, with its place inside as the fraction."""
    place = (np.arcsinh((score - table.centre) / table.spread) - _LOWEST) * _PER_UNIT
    return float(min(place, BINS - 1e-6)) if place > 0 else 0.0


@step
def surprise_of(table: Struct, score: float, place: float) -> float:
    if score >= table.tail_start:
        return float(table.tail_surprise + (score - table.tail_start) / table.tail_scale)
    low, high = table.surprise[int(place)], table.surprise[int(place) + 1]
    return float(low + (high - low) * (place - int(place)))


@kernel
def recalibrate(tables: Array, memory: float) -> None:
    """Forget down to `memory` records, and derive the surprises from the counts."""
    for table in tables:
        _derive(table, memory)


@step
def _derive(table: Struct, memory: float) -> None:
    overall = 1e-9
    for count in table.counts:
        overall += count
    keep = min(memory / overall, 1.0)
    overall *= keep
    trusted = min(tuning.TAIL_RECORDS * table.run, 0.05 * overall)
    fitted = min(tuning.TAIL_FIT_RECORDS * table.run, 0.15 * overall)
    above = moment = 0.0
    table.tail_start = table.tail_scale = np.inf
    for index in range(BINS - 1, -1, -1):
        table.counts[index] = table.counts[index] * keep if table.counts[index] > 1e-9 else 0.0
        if index + 1 < BINS and above >= trusted and table.tail_start == np.inf:
            table.tail_start = table.edges[index + 1]
            table.tail_surprise = np.log(overall / above)
        table.surprise[index + 1] = np.log(overall / max(above, trusted))
        above += table.counts[index]
        moment += table.counts[index] * (table.edges[index] + table.edges[index + 1]) / 2
        if above >= fitted and table.tail_scale == np.inf:
            table.tail_scale = max(
                moment / above - table.edges[index], tuning.MIN_TAIL_SCALE * table.spread
            )
    table.surprise[0] = 0.0


def bin_edges(tables: Array) -> Floats:
    steps = np.sinh(np.arange(BINS + 1) / _PER_UNIT + _LOWEST)
    return np.asarray(tables["centre"][:, None] + tables["spread"][:, None] * steps)


def calibrate(scores: Floats, run: float) -> tuple[Array, Array]:
    """A table for held-out `scores`, and which rare few of them it leaves out as gross."""
    tables, ordered = np.zeros(1, CALIBRATION), np.sort(scores).astype(np.float64)
    table, levels = tables[0], (0.1, 0.5, 0.9, 1 - tuning.OUTLIER_SHARE)
    low, centre, high, limit = (quantile(ordered, level) for level in levels)
    table["centre"], table["spread"], table["run"] = centre, max((high - low) / 2, 1.0), run
    table["edges"] = bin_edges(tables)[0]
    below, admitted = ordered.searchsorted(table["edges"]), 0
    below[0], below[-1] = 0, len(ordered)  # the outer bins take all that lies beyond them
    # From the bulk outward, admit what the tail so far makes plausible, until there is a gap.
    while (plausible := int(ordered.searchsorted(limit, "right"))) > admitted:
        inside, admitted = np.minimum(below, plausible), plausible
        table["counts"] = inside[1:] - inside[:-1]
        recalibrate(tables, np.inf)
        reach = (tuning.GROSS - table["tail_surprise"]) * table["tail_scale"]
        limit = max(limit, table["tail_start"] + reach)
    return tables, scores > np.float64(limit)
