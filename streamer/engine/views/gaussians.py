"""The density of each subspace: a small Gaussian mixture that learns one record at a time.

A subspace is SLOTS columns of a point: blanket members first, its own field last. In that order
one Cholesky factor gives both the joint density and the field's density given its blanket.
"""

import numpy as np

from streamer.engine.jit import Array, Struct, kernel, step
from streamer.engine.jit.lanes import (
    Lanes,
    exp,
    gather,
    known,
    lanes,
    larger,
    log,
    magnitude,
    scratch,
    splat,
    sqrt,
    total,
    where,
)
from streamer.engine.structure.blankets import MAX_MEMBERS
from streamer.engine.views.protocol import PREDICTION

COMPONENTS = 6

OWN = MAX_MEMBERS  # the slot of the subspace's own field
SLOTS = OWN + 1
PAIRS = SLOTS * (SLOTS + 1) // 2  # a symmetric matrix is stored as its lower triangle, by rows
# A Cholesky factor with inverted diagonal, then the log scales of the members and of the field.
MEMBERS_SCALE, OWN_SCALE, FACTOR = range(PAIRS, PAIRS + 3)

LEARNED = {
    "floor": (SLOTS,),  # the least variance in each slot
    "prior": (PAIRS,),  # scatter that each component starts with
    "prior_count": (),
    "suspicion": (COMPONENTS,),  # joint surprise that a component adds
    # What the records have shown, with forgetting.
    "count": (COMPONENTS,),
    "mean": (COMPONENTS, SLOTS),
    "scatter": (COMPONENTS, PAIRS),
    # Sums since the last refresh, taken around the mean so that float32 is enough.
    "new_count": (COMPONENTS,),
    "new_sum": (COMPONENTS, SLOTS),
    "new_scatter": (COMPONENTS, PAIRS),
}
DERIVED = {
    "log_weight": (COMPONENTS,),
    "covariance": (COMPONENTS, PAIRS),
    "factor": (COMPONENTS, FACTOR),
    # The factors without the members that were missing last: they often stay so for a while.
    "gaps": (),  # those members, as bits
    "reduced": (COMPONENTS, FACTOR),
    # The last point that was predicted, and how much of it each component explains.
    "point": (SLOTS,),
    "shares": (COMPONENTS,),
}


@step
def _factorise(covariance: Lanes, present: Lanes, factor: Lanes) -> None:
    """Cholesky factor of the present slots. Leaving a slot out marginalises it exactly."""
    scale = splat(1)
    for row in range(SLOTS):
        start = row * (row + 1) // 2
        variance = covariance[start + row]
        for column in range(OWN):  # constant bounds, here and below, let the compiler unroll
            if column < row:
                other = column * (column + 1) // 2
                rest = covariance[start + column]
                for earlier in range(OWN):
                    if earlier < column:
                        rest -= factor[start + earlier] * factor[other + earlier]
                rest *= factor[other + column]
                factor[start + column] = rest
                variance -= rest * rest
        inverse = 1 / sqrt(larger(variance, 1e-8))
        factor[start + row] = inverse * present[row]
        if row < OWN:
            scale *= where(present[row], inverse, 1)
    factor[MEMBERS_SCALE], factor[OWN_SCALE] = log(scale), log(factor[PAIRS - 1])


@step
def predict(record: Struct, columns: Array, point: Array, out: Struct) -> None:
    """Fill one group's PREDICTION, for a point in which NaN is missing."""
    _predict(record, columns, point, out, len(record.count))


@step
def _predict(record: Struct, columns: Array, point: Array, out: Struct, components: int) -> None:
    group, value, present = lanes(record), scratch(SLOTS), scratch(SLOTS)
    gaps = splat(0)
    for slot in range(OWN):
        group.point[slot] = member = gather(point, columns[slot])
        present[slot] = known(member)
        value[slot] = where(present[slot], member, 0)
        gaps += gaps + 1 - present[slot]
    group.point[OWN] = own = gather(point, columns[OWN])
    present[OWN] = splat(1)
    has_gaps = total(gaps) > 0
    if has_gaps and total(magnitude(gaps - group.gaps)) > 0:
        group.gaps = gaps
        for k in range(COMPONENTS):
            _factorise(group.covariance[k], present, group.reduced[k])

    blanket, joint = scratch(COMPONENTS), scratch(COMPONENTS)
    centre, variance = scratch(COMPONENTS), scratch(COMPONENTS)
    white = scratch(SLOTS)
    best_blanket = best_joint = splat(-1e30)
    for k in range(components):
        factor = group.reduced[k] if has_gaps else group.factor[k]
        distance, expected = splat(0), group.mean[k, OWN]
        for row in range(OWN):
            start = row * (row + 1) // 2
            rest = value[row] - group.mean[k, row]
            for earlier in range(OWN):
                if earlier < row:
                    rest -= factor[start + earlier] * white[earlier]
            white[row] = rest * factor[start + row]
            distance += white[row] * white[row]
            expected += factor[PAIRS - SLOTS + row] * white[row]
        residual = (own - expected) * factor[PAIRS - 1]
        blanket[k] = group.log_weight[k] + factor[MEMBERS_SCALE] - 0.5 * distance
        joint[k] = blanket[k] + factor[OWN_SCALE] - 0.5 * residual * residual
        centre[k], variance[k] = expected, 1 / (factor[PAIRS - 1] * factor[PAIRS - 1])
        best_blanket, best_joint = larger(best_blanket, blanket[k]), larger(best_joint, joint[k])

    blanket_sum = joint_sum = suspicion = first = second = splat(0)
    for k in range(components):
        share, offset = exp(blanket[k] - best_blanket), centre[k] - centre[0]
        blanket_sum += share
        first += share * offset
        second += share * (variance[k] + offset * offset)
        joint[k] = exp(joint[k] - best_joint)
        joint_sum += joint[k]
        suspicion += joint[k] * group.suspicion[k]
    scale, first = 1 / joint_sum, first / blanket_sum
    surprise = where(known(own), 0 - best_joint - log(joint_sum), np.nan)
    # Densities over fewer slots are not comparable, so a subspace with gaps has no joint one.
    out.joint = where(gaps, np.nan, surprise + suspicion * scale)
    out.conditional = surprise + best_blanket + log(blanket_sum)
    out.expected = centre[0] + first
    out.spread = sqrt(larger(second / blanket_sum - first * first, 1e-8))
    for k in range(components):
        group.shares[k] = where(known(out.joint), joint[k] * scale, 0)


@step
def absorb(record: Struct, weight: Lanes, components: int) -> None:
    """Add the point that was last predicted to each subspace in which it is complete."""
    group, value, offset = lanes(record), scratch(SLOTS), scratch(SLOTS)
    for slot in range(SLOTS):
        value[slot] = where(known(group.point[slot]), group.point[slot], 0)
    for k in range(components):
        share = where(group.shares[k], group.shares[k] * weight, 0)
        group.new_count[k] += share
        for row in range(SLOTS):
            offset[row] = value[row] - group.mean[k, row]
            weighted = share * offset[row]
            group.new_sum[k, row] += weighted
            for column in range(SLOTS):
                if column <= row:
                    group.new_scatter[k, row * (row + 1) // 2 + column] += weighted * offset[column]


def refresh(groups: Array, memory: float) -> None:
    """Merge the new sums in, forgetting so that about `memory` records count; 0 forgets all."""
    _merge(groups, memory)
    derive(groups)


@kernel
def _merge(groups: Array, memory: float) -> None:
    shift = scratch(SLOTS)
    for record in groups:
        group, arrived = lanes(record), splat(1e-6)
        for k in range(COMPONENTS):
            arrived += group.new_count[k]
        keep = memory / (memory + arrived)
        for k in range(COMPONENTS):
            group.count[k] = count = keep * group.count[k] + group.new_count[k] + 1e-6
            for row in range(SLOTS):
                shift[row] = group.new_sum[k, row] / count
                group.mean[k, row] += shift[row]
                for column in range(row + 1):
                    pair = row * (row + 1) // 2 + column
                    gained = group.new_scatter[k, pair] - count * shift[row] * shift[column]
                    group.scatter[k, pair] = keep * group.scatter[k, pair] + gained
                    group.new_scatter[k, pair] = splat(0)
                group.new_sum[k, row] = splat(0)
            group.new_count[k] = splat(0)


@kernel
def derive(groups: Array) -> None:
    present = scratch(SLOTS)
    for record in groups:
        group, overall = lanes(record), splat(1e-6)
        for k in range(COMPONENTS):
            overall += group.count[k]
        for k in range(COMPONENTS):
            scale = 1 / (group.count[k] + group.prior_count)
            for pair in range(PAIRS):
                group.covariance[k, pair] = (group.scatter[k, pair] + group.prior[pair]) * scale
            for row in range(SLOTS):
                group.covariance[k, row * (row + 3) // 2] += group.floor[row]
                present[row] = splat(1)
            group.log_weight[k] = log(group.count[k] / overall)
            _factorise(group.covariance[k], present, group.factor[k])
        group.gaps = splat(0)


def sweep(
    groups: Array,
    columns: Array,
    points: Array,
    weights: Array | None = None,
    components: int = COMPONENTS,
) -> Array:
    """(points, groups) PREDICTION; or, given `weights`, absorb the points."""
    out = np.empty((len(points) if weights is None else 1, len(groups)), PREDICTION)
    weights = np.zeros(len(points), np.float32) if weights is None else weights.astype(np.float32)
    columns, points = np.ascontiguousarray(columns), np.ascontiguousarray(points)
    _sweep(groups, columns, points, weights, components, out)
    return out


@kernel
def _sweep(
    groups: Array, columns: Array, points: Array, weights: Array, components: int, out: Array
) -> None:
    for index in range(len(groups)):
        for row in range(len(points)):
            prediction = lanes(out[min(row, len(out) - 1), index])
            _predict(groups[index], columns[index], points[row], prediction, components)
            if weights[row] > 0:
                absorb(groups[index], splat(weights[row]), components)
