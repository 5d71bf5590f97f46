"""The density of each subspace: a small Gaussian mixture that learns one record at a time.

A subspace is SLOTS columns of a point: blanket members first, its own field last. In that order
one Cholesky factor gives both the joint density and the field's density given its blanket.
Subspaces are stored in groups of WIDTH, one in each lane.
"""

import numpy as np

from streamer.stats.compiled import Array, Struct, kernel, step
from streamer.stats.lanes import (
    WIDTH,
    Lanes,
    exp,
    gather,
    known,
    lanes,
    larger,
    log,
    scratch,
    splat,
    sqrt,
    total,
    where,
)

SLOTS = 7
COMPONENTS = 6
OWN = SLOTS - 1
PAIRS = SLOTS * (SLOTS + 1) // 2  # a symmetric matrix is stored as its lower triangle, by rows
FACTOR = PAIRS + 1  # a Cholesky factor with inverted diagonal, then the members' log scale

GROUP = np.dtype(
    [
        ("column", "i4", (SLOTS, WIDTH)),  # an unused slot names a column that is always 0
        ("floor", "f4", (SLOTS, WIDTH)),  # the least variance in each slot
        ("prior", "f4", (PAIRS, WIDTH)),  # scatter that each component starts with
        ("prior_count", "f4", (WIDTH,)),
        ("suspicion", "f4", (COMPONENTS, WIDTH)),  # joint surprise that a component adds
        # What the records have shown, with forgetting.
        ("count", "f4", (COMPONENTS, WIDTH)),
        ("mean", "f4", (COMPONENTS, SLOTS, WIDTH)),
        ("scatter", "f4", (COMPONENTS, PAIRS, WIDTH)),
        # Sums since the last refresh, taken around the mean so that float32 is enough.
        ("new_count", "f4", (COMPONENTS, WIDTH)),
        ("new_sum", "f4", (COMPONENTS, SLOTS, WIDTH)),
        ("new_scatter", "f4", (COMPONENTS, PAIRS, WIDTH)),
        # Derived at each refresh.
        ("log_weight", "f4", (COMPONENTS, WIDTH)),
        ("log_own_scale", "f4", (COMPONENTS, WIDTH)),
        ("covariance", "f4", (COMPONENTS, PAIRS, WIDTH)),
        ("factor", "f4", (COMPONENTS, FACTOR, WIDTH)),
    ]
)

# The rows of a reading, which has one column per subspace. Surprise is minus the log density.
JOINT, CONDITIONAL, EXPECTED, SPREAD, SHARES = range(5)
READING = SHARES + COMPONENTS  # from SHARES on: how much of the point each component explains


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
    factor[PAIRS] = log(scale)


@step
def read(group: Struct, point: Array, reading: Array, index: int) -> None:
    """Fill the reading of group `index` for a point in which NaN is missing."""
    value, present = scratch(SLOTS), scratch(SLOTS)
    complete = splat(1)
    for slot in range(OWN):
        member = gather(point, group.column[slot])
        present[slot] = known(member)
        value[slot] = where(present[slot], member, 0)
        complete *= present[slot]
    own = gather(point, group.column[OWN])
    present[OWN] = splat(1)
    has_gaps = total(complete) < WIDTH

    blanket, joint = scratch(COMPONENTS), scratch(COMPONENTS)
    centre, variance = scratch(COMPONENTS), scratch(COMPONENTS)
    white, reduced = scratch(SLOTS), scratch(FACTOR)
    mean = lanes(group.mean)
    best_blanket = best_joint = splat(-1e30)
    for k in range(COMPONENTS):
        factor = lanes(group.factor[k])
        log_own_scale = lanes(group.log_own_scale)[k]
        if has_gaps:
            _factorise(lanes(group.covariance[k]), present, reduced)
            factor = reduced
            log_own_scale = log(factor[PAIRS - 1])
        distance = splat(0)
        expected = mean[k, OWN]
        for row in range(OWN):
            start = row * (row + 1) // 2
            rest = value[row] - mean[k, row]
            for earlier in range(OWN):
                if earlier < row:
                    rest -= factor[start + earlier] * white[earlier]
            white[row] = rest * factor[start + row]
            distance += white[row] * white[row]
            expected += factor[PAIRS - SLOTS + row] * white[row]
        residual = (own - expected) * factor[PAIRS - 1]
        blanket[k] = lanes(group.log_weight)[k] + factor[PAIRS] - 0.5 * distance
        joint[k] = blanket[k] + log_own_scale - 0.5 * residual * residual
        centre[k] = expected
        variance[k] = 1 / (factor[PAIRS - 1] * factor[PAIRS - 1])
        best_blanket = larger(best_blanket, blanket[k])
        best_joint = larger(best_joint, joint[k])

    blanket_sum = joint_sum = suspicion = first = second = splat(0)
    for k in range(COMPONENTS):
        share = exp(blanket[k] - best_blanket)
        blanket_sum += share
        offset = centre[k] - centre[0]
        first += share * offset
        second += share * (variance[k] + offset * offset)
        joint[k] = exp(joint[k] - best_joint)
        joint_sum += joint[k]
        suspicion += joint[k] * lanes(group.suspicion)[k]
    out, scale = lanes(reading), 1 / joint_sum
    surprise = where(known(own), 0 - best_joint - log(joint_sum), np.nan)
    # Densities over fewer slots are not comparable, so a subspace with gaps has no joint view.
    out[JOINT, index] = where(complete, surprise + suspicion * scale, np.nan)
    out[CONDITIONAL, index] = surprise + best_blanket + log(blanket_sum)
    first = first / blanket_sum
    out[EXPECTED, index] = centre[0] + first
    out[SPREAD, index] = sqrt(larger(second / blanket_sum - first * first, 1e-8))
    for k in range(COMPONENTS):
        out[SHARES + k, index] = joint[k] * scale


@step
def absorb(group: Struct, point: Array, reading: Array, index: int, weight: Lanes) -> None:
    """Add a point that has been read to each subspace in which it is complete."""
    complete = known(lanes(reading)[JOINT, index])
    value, offset = scratch(SLOTS), scratch(SLOTS)
    for slot in range(SLOTS):
        value[slot] = where(complete, gather(point, group.column[slot]), 0)
    new_sum, new_scatter = lanes(group.new_sum), lanes(group.new_scatter)
    for k in range(COMPONENTS):
        share = where(complete, lanes(reading)[SHARES + k, index] * weight, 0)
        lanes(group.new_count)[k] += share
        for row in range(SLOTS):
            offset[row] = value[row] - lanes(group.mean)[k, row]
            weighted = share * offset[row]
            new_sum[k, row] += weighted
            for column in range(SLOTS):
                if column <= row:
                    new_scatter[k, row * (row + 1) // 2 + column] += weighted * offset[column]


@kernel
def refresh(groups: Array, memory: float) -> None:
    """Merge the new sums in, forgetting so that about `memory` records count; 0 forgets all."""
    shift, present = scratch(SLOTS), scratch(SLOTS)
    for group in groups:
        count, new_count = lanes(group.count), lanes(group.new_count)
        scatter, new_scatter = lanes(group.scatter), lanes(group.new_scatter)
        new_sum, covariance = lanes(group.new_sum), lanes(group.covariance)
        arrived = overall = splat(1e-6)
        for k in range(COMPONENTS):
            arrived += new_count[k]
        keep = memory / (memory + arrived)
        for k in range(COMPONENTS):
            count[k] = keep * count[k] + new_count[k] + 1e-6
            overall += count[k]
        for k in range(COMPONENTS):
            scale = 1 / (count[k] + lanes(group.prior_count)[0])
            for row in range(SLOTS):
                shift[row] = new_sum[k, row] / count[k]
                lanes(group.mean)[k, row] += shift[row]
                for column in range(row + 1):
                    pair = row * (row + 1) // 2 + column
                    gained = new_scatter[k, pair] - count[k] * shift[row] * shift[column]
                    scatter[k, pair] = keep * scatter[k, pair] + gained
                    covariance[k, pair] = (scatter[k, pair] + lanes(group.prior)[pair]) * scale
                    new_scatter[k, pair] = splat(0)
                covariance[k, row * (row + 3) // 2] += lanes(group.floor)[row]
                new_sum[k, row] = splat(0)
                present[row] = splat(1)
            new_count[k] = splat(0)
            lanes(group.log_weight)[k] = log(count[k] / overall)
            _factorise(covariance[k], present, lanes(group.factor[k]))
            lanes(group.log_own_scale)[k] = log(lanes(group.factor)[k, PAIRS - 1])


@kernel
def sweep(groups: Array, points: Array, weights: Array, reading: Array, out: Array) -> None:
    """Read each point, and absorb it if it has weight. `out` is (points, SHARES, groups, WIDTH)."""
    for index in range(len(groups)):
        for row in range(len(points)):
            read(groups[index], points[row], reading, index)
            if weights[row] > 0:
                absorb(groups[index], points[row], reading, index, splat(weights[row]))
            if len(out):
                for part in range(SHARES):
                    lanes(out)[row, part, index] = lanes(reading)[part, index]


def blank_reading(groups: Array) -> Array:
    return np.zeros((READING, len(groups), WIDTH), np.float32)


def read_all(groups: Array, points: Array) -> Array:
    """The readings of many points, as (SHARES, points, subspaces)."""
    out = np.empty((len(points), SHARES, len(groups), WIDTH), np.float32)
    sweep(groups, points, np.zeros(len(points), np.float32), blank_reading(groups), out)
    return out.reshape(len(points), SHARES, len(groups) * WIDTH).swapaxes(0, 1)
