"""From the readings of all subspaces to one score, and to each field's part in it.

Each subspace is seen in four views: its joint density, its field given the blanket, the field's
jump from its recent values, and the slow mean of its residual. Without memory in the stream,
the jump is from the field's mean, and the last view has no weight.

A view's evidence is about minus the log of its tail probability in the learning window.
"""

import numpy as np

from streamer.stats.compiled import Array, Floats, Struct, kernel, step
from streamer.stats.lanes import (
    WIDTH,
    Lanes,
    highest,
    known,
    lanes,
    larger,
    log,
    magnitude,
    scratch,
    smaller,
    splat,
    sqrt,
    total,
    where,
)
from streamer.stats.mixture import CONDITIONAL, EXPECTED, JOINT, SHARES, SPREAD
from streamer.stats.robust import quantiles

JUMP, BIAS = 2, 3  # the views after JOINT and CONDITIONAL
VIEWS = 4
_LEVELS = [0.1, 0.5, 0.8, 0.95]
_KNOTS = len(_LEVELS)
_LARGEST_PART = 0.3  # counts once more with this weight, so that many fields do not drown one
_BEND = 3.0  # evidence beyond this counts by its logarithm, so one wild field is not everything

GAUGE = np.dtype(  # for one group of subspaces
    [
        ("knot", "f4", (VIEWS, _KNOTS, WIDTH)),  # evidence is piecewise linear in the view
        ("bend", "f4", (VIEWS, _KNOTS, WIDTH)),  # the change of slope at each knot
        ("ceiling", "f4", (VIEWS, WIDTH)),
        ("weight", "f4", (VIEWS, WIDTH)),
        ("jump_scale", "f4", (WIDTH,)),
        ("trust", "f4", (WIDTH,)),  # in its evidence alone; below 1 for a heavy tail
        ("blanket_size", "i4", (WIDTH,)),
    ]
)

# The rows of an entity's trend, and of a record's verdict. Both have one column per subspace.
RECENT, MEAN_RESIDUAL, SEEN = range(3)
TREND = 3
SUPPORT, PART, ALONE, BLAME, SUDDEN, RESIDUAL = range(6)
VERDICT = 6


@step
def _views(reading: Lanes, own: Lanes, trend: Lanes, index: int, views: Lanes) -> None:
    views[JOINT] = reading[JOINT, index]
    # Less the log of the spread, so that it means the same with members missing.
    views[CONDITIONAL] = reading[CONDITIONAL, index] - log(reading[SPREAD, index])
    jump = own - trend[RECENT, index]
    views[JUMP] = jump * jump
    views[BIAS] = trend[MEAN_RESIDUAL, index] * trend[MEAN_RESIDUAL, index] + 0 * own


@step
def weigh(
    gauge: Struct, reading: Array, point: Array, trend: Array, index: int, verdict: Array
) -> None:
    """Write the verdict on one group. A missing field has no part, and keeps its other rows."""
    readings, out, own = lanes(reading), lanes(verdict), lanes(point)[index]
    views, evidence = scratch(VIEWS), scratch(VIEWS)
    _views(readings, own, lanes(trend), index, views)
    for view in range(VIEWS):
        found = splat(0)
        for knot in range(_KNOTS):
            beyond = larger(views[view] - lanes(gauge.knot)[view, knot], 0)
            found += lanes(gauge.bend)[view, knot] * beyond
        evidence[view] = smaller(larger(found, 0), lanes(gauge.ceiling)[view])
    evidence[JOINT] = where(known(evidence[JOINT]), evidence[JOINT], evidence[CONDITIONAL])
    part = splat(0)
    for view in range(VIEWS):
        found = where(known(evidence[view]), evidence[view], 0)
        tame = smaller(found, _BEND) + _BEND * log(larger(found * (1 / _BEND), 1))
        part += lanes(gauge.weight)[view] * tame * tame
    present = known(own)
    residual = (own - readings[EXPECTED, index]) / readings[SPREAD, index]
    support = larger(larger(evidence[CONDITIONAL], evidence[JOINT]), evidence[BIAS])
    out[PART, index] = where(present, part, 0)
    out[ALONE, index] = where(present, evidence[CONDITIONAL] * lanes(gauge.trust)[0], 0)
    # A lone cause has the largest residual. Its own size speaks for it when all fields move as one.
    in_nats = larger(views[CONDITIONAL] - lanes(gauge.knot)[CONDITIONAL, 0], 0)
    blame = smaller(in_nats, 2 * evidence[CONDITIONAL])
    # A field explains nothing if the value that would fit is itself far out.
    blame = blame / larger(magnitude(readings[EXPECTED, index]) - 2.5, 1)
    blame = larger(blame, lanes(gauge.weight)[BIAS] * evidence[BIAS])
    blame += smaller(0.5 * own * own, evidence[JOINT]) * 0.25
    out[BLAME, index] = where(present, blame, -1)
    sudden = sqrt(views[JUMP] * (1 + sqrt(evidence[CONDITIONAL]))) * lanes(gauge.jump_scale)[0]
    sudden *= smaller(part * 0.1, 1)  # a field that always jumps is no news
    out[SUDDEN, index] = where(present, sudden, -1)
    out[SUPPORT, index] = where(present, support, out[SUPPORT, index])
    out[RESIDUAL, index] = where(present, residual, out[RESIDUAL, index])


@step
def combine(verdict: Array, fields: int) -> tuple[float, float]:
    """The score, in which many slightly odd fields add up, and that of the oddest field alone."""
    parts = lanes(verdict)
    overall = largest = oddest = splat(0)
    for index in range(verdict.shape[1]):
        overall += parts[PART, index]
        largest = larger(largest, parts[PART, index])
        oddest = larger(oddest, parts[ALONE, index])
    score = total(overall) / np.sqrt(fields) + _LARGEST_PART * highest(largest)
    # The root is about a residual, whose tail is exponential at worst.
    return float(score), float(np.sqrt(highest(oddest)))


@step
def smooth(score: float, before: float, carry: float) -> float:
    """Add the evidence of earlier records, but drop it as soon as a record looks normal."""
    return min(score + carry * (before - score), 2.5 * score)


@step
def meet(point: Array, trend: Array, carry: float) -> None:
    """In a series, a field's first value is no jump."""
    trends = lanes(trend)
    for index in range(trend.shape[1] if carry else 0):
        own, seen = lanes(point)[index], trends[SEEN, index]
        trends[RECENT, index] = where(known(own) > seen, own, trends[RECENT, index])
        trends[SEEN, index] = larger(seen, known(own))


@step
def remember(gauges: Array, point: Array, verdict: Array, trend: Array, carry: float) -> None:
    """Move an entity's trend on by one record."""
    trends = lanes(trend)
    for index in range(trend.shape[1]):
        own, recent = lanes(point)[index], trends[RECENT, index]
        most = 3 / lanes(gauges[index].jump_scale)[0]  # or a spike would make its successor jump
        jump = larger(smaller(own - recent, most), 0 - most)
        trends[RECENT, index] = where(known(own), recent + carry / 3 * jump, recent)
        residual, mean = lanes(verdict)[RESIDUAL, index], trends[MEAN_RESIDUAL, index]
        # A gross residual speaks for itself. Kept here, it would haunt the records after it.
        usable = magnitude(residual) < 5
        is_over = (magnitude(mean) > 1) * (0.25 * mean * mean > residual * mean)
        gain = where(is_over, 0.1, 0.02)
        trends[MEAN_RESIDUAL, index] = where(usable, mean + gain * (residual - mean), mean)


def fit_tails(gauges: Array, view: int, values: Array, unit: Floats | float) -> None:
    """Set one view's knots from (rows, subspaces) values, of which `unit` is about one nat."""
    levels = [*_LEVELS, 0.975]
    *knots, top = quantiles(values, levels)
    rises = np.diff(-np.log1p(-np.array(levels)))
    slopes = [
        rises[i] / np.maximum(knots[i + 1] - knots[i], 0.1 * rises[i] * unit) for i in range(3)
    ]
    slopes.append(1 / np.maximum((top - knots[2]) / rises[2:].sum(), 0.7 * unit))
    for knot, bend in enumerate(np.diff(slopes, axis=0, prepend=0)):
        gauges["knot"][:, view, knot] = knots[knot].reshape(-1, WIDTH)
        gauges["bend"][:, view, knot] = bend.reshape(-1, WIDTH)


def tail_evidence(gauges: Array, view: int, values: Array) -> Floats:
    """What `weigh` makes of (rows, subspaces) values of one view, before any ceiling."""
    knots, bends = (
        gauges[name][:, view].swapaxes(0, 1).reshape(_KNOTS, 1, -1) for name in ("knot", "bend")
    )
    return np.asarray(np.maximum((bends * np.maximum(values - knots, 0)).sum(axis=0), 0))


def weigh_all(
    gauges: Array, readings: Array, points: Array, entities: Array, fields: int, carry: float
) -> tuple[Floats, Array]:
    """The two scores and the (VIEWS, rows, subspaces) views of points that have been read."""
    rows, groups = len(points), len(gauges)
    by_row = np.ascontiguousarray(readings.swapaxes(0, 1)).reshape(rows, SHARES, groups, WIDTH)
    trends = np.zeros((entities.max() + 1, TREND, groups, WIDTH), np.float32)
    verdict = np.zeros((VERDICT, groups, WIDTH), np.float32)
    views = np.empty((rows, groups, VIEWS, WIDTH), np.float32)
    scores, before = np.empty((2, rows)), np.full(len(trends), np.nan)
    _weigh_all(
        gauges, by_row, points, entities, fields, carry, trends, before, verdict, views, scores
    )
    return scores, views.transpose(2, 0, 1, 3).reshape(VIEWS, rows, groups * WIDTH)


@kernel
def _weigh_all(
    gauges: Array,
    readings: Array,
    points: Array,
    entities: Array,
    fields: int,
    carry: float,
    trends: Array,
    before: Floats,
    verdict: Array,
    views: Array,
    scores: Floats,
) -> None:
    for row, entity in enumerate(entities):
        point, trend = points[row], trends[entity]
        meet(point, trend, carry)
        clear(verdict)
        for index in range(len(gauges)):
            own = lanes(point)[index]
            _views(lanes(readings[row]), own, lanes(trend), index, lanes(views[row, index]))
            weigh(gauges[index], readings[row], point, trend, index, verdict)
        score, scores[1, row] = combine(verdict, fields)
        score = score if np.isnan(before[entity]) else smooth(score, before[entity], carry)
        scores[0, row] = before[entity] = score
        remember(gauges, point, verdict, trend, carry)


@step
def clear(verdict: Array) -> None:
    for row in range(VERDICT):
        for index in range(verdict.shape[1]):
            lanes(verdict)[row, index] = splat(np.nan)
