"""A rare combination, or a broken relation: a Gaussian mixture's joint and conditional density.

This view also gives the expected range. It is fitted to rows that may hold anomalies.
"""

from functools import partial

import numpy as np

from streamer.engine import tuning
from streamer.engine.features.calibration import calibrate
from streamer.engine.features.robust import even_sample, quantiles
from streamer.engine.jit import Array, Floats, Struct, step
from streamer.engine.jit.lanes import (
    Lanes,
    by_field,
    known,
    lanes,
    larger,
    log,
    magnitude,
    smaller,
    splat,
    spread_out,
    table,
    total,
    where,
)
from streamer.engine.views import em, gaussians
from streamer.engine.views.protocol import (
    CATEGORICAL,
    PLAIN_NUMBER,
    Sample,
    Trial,
    View,
    flat,
)
from streamer.records.sorting import quantile

TRIMMED = (0.15, 0.08)  # the share of training rows muted, without memory and with it
SCALE = 3.0  # z is a surprise over this
CONDITIONAL_SHARE = 0.25  # of z^2; the rest is the joint density's
RELATION = 0.05  # the weight in blame of the conditional surprise, which is not under a logarithm
MEMORY = 5000.0  # learned records after which the mixtures forget
MUTED = 0.005  # the weight of a strange training row
FRINGE, GROSS = 8.0, 25.0  # nats above a subspace's median surprise
SUSPICION = 50.0  # nats that a regime adds to the joint surprise
CATEGORY_CEILING = 12.0  # of the evidence where categories take part
MIN_SLOPE = 0.2  # of a surprise, per nat: anomalies in training must not flatten its tail
NO_CEILING = 1e12
_LEVELS = [0.1, 0.5, 0.8, 0.95, 0.975]  # the quantiles between which a surprise is linear
_RISES = np.diff(-np.log1p(-np.array(_LEVELS, np.float32)))[:, None]
KNOTS = len(_RISES)

PARAMETERS = table(
    *("weight", "conditional_share", "joint_ceiling", "conditional_ceiling"),
    "is_number",  # 1 or 0; a category's distance from its expected position means little
    "trust",  # in the conditional evidence by itself; below 1 for a heavy tail
    **dict.fromkeys(("joint_knots", "joint_bends"), (KNOTS,)),
    **dict.fromkeys(("conditional_knots", "conditional_bends"), (KNOTS,)),
    **gaussians.LEARNED,
    **gaussians.DERIVED,
)


@step
def score(record: Struct, _: Struct, __: Struct, out: Struct) -> None:
    own = lanes(record)
    # Less the log of the spread, so that it means the same with members missing.
    statistic = out.conditional - log(out.spread)
    misfit = smaller(
        _surprise(statistic, own.conditional_knots, own.conditional_bends), own.conditional_ceiling
    )
    joint = smaller(_surprise(out.joint, own.joint_knots, own.joint_bends), own.joint_ceiling)
    out.alone = misfit * own.trust
    out.misfit = where(out.rule > where(known(misfit), misfit, 0), out.rule, misfit)
    out.spill = larger(out.misfit, joint)
    own_z = smaller(out.misfit * (1 / SCALE), 1e6)
    joint_z = where(known(joint), smaller(joint * (1 / SCALE), 1e6), own_z)
    square = (1 - own.conditional_share) * joint_z * joint_z + own.conditional_share * own_z * own_z
    out.part += own.weight * log(1 + where(known(square), square, 0))
    # A lone cause has the largest residual, unless the value that would fit is itself far out.
    miss = own.is_number * (out.position - out.expected) / out.spread
    nats = larger(statistic - own.conditional_knots[0], 0.5 * miss * miss)
    nats = smaller(nats, (2 + 2 * own.is_number) * misfit)
    nats = where(known(nats), nats / larger(magnitude(out.expected) - 2.5, 1), 0)
    out.blame = larger(nats, out.rule * out.rule) * RELATION
    out.statistic = where(own.weight, statistic, out.statistic)


@step
def _surprise(statistic: Lanes, knots: Lanes, bends: Lanes) -> Lanes:
    """Minus the log tail probability in training. Its slope changes by a bend at each knot."""
    surprise = splat(0)
    for knot in range(KNOTS):
        surprise += bends[knot] * larger(statistic - knots[knot], 0)
    return larger(surprise, 0)


@step
def update(record: Struct, _: Struct, weight: Lanes, __: Struct) -> None:
    if total(weight) > 0:
        gaussians.absorb(record, weight, len(record.count))


def fit(sample: Sample, _: Trial) -> list[Array]:
    blank, data = _blank(sample, 0.0), (sample.columns, sample.points)
    sample.weights, suspicion = _reviewed(sample, blank, _trimmed(sample))
    own = em.fit(blank, *data, sample.weights)
    sample.held_out = em.finish(own, *data, sample.weights, suspicion)
    own["weight"], own["conditional_share"] = spread_out(sample.steadiness), CONDITIONAL_SHARE
    own["is_number"] = spread_out(sample.kinds[sample.own_columns] != CATEGORICAL)
    statistics = flat(sample.held_out, "conditional") - np.log(flat(sample.held_out, "spread"))
    # A series' strange stretches are more often normal.
    normal = sample.weights > (0 if _seriality(sample) > 0.5 else 0.9)
    joint, tail = flat(sample.held_out, "joint")[normal], _fit_tail(statistics[normal])
    own["joint_knots"], own["joint_bends"] = (spread_out(it.T) for it in _fit_tail(joint))
    own["conditional_knots"], own["conditional_bends"] = (spread_out(it.T) for it in tail)
    _limit_categories(own, statistics, sample)
    _limit_heavy_tails(own, np.sqrt(_surprises(statistics, *tail)))
    return [own]


def _fit_tail(statistics: Array) -> tuple[Array, Array]:
    """(KNOTS, subspaces) knots and bends for (rows, subspaces) statistics, in nats."""
    found = quantiles(statistics, _LEVELS).astype(np.float32)
    slopes = _RISES / np.maximum(found[1:] - found[:-1], 0.1 * _RISES)
    slopes[-1] = 1 / np.maximum((found[-1] - found[-3]) / _RISES[-2:].sum(), 0.7)
    bends = np.maximum(slopes, MIN_SLOPE)
    bends[1:] -= bends[:-1]
    return found[:-1], bends


def _surprises(statistics: Array, knots: Array, bends: Array) -> Array:
    """`_surprise` of (rows, subspaces) statistics, and 0 where they are missing."""
    pieces = (bend * np.fmax(statistics - knot, 0) for knot, bend in zip(knots, bends, strict=True))
    return np.asarray(np.maximum(sum(pieces), 0))


def _blank(sample: Sample, widening: float) -> Array:
    own = np.zeros(len(sample.columns), PARAMETERS)
    own["floor"], own["trust"] = (sample.floors + widening)[sample.columns], 1
    own["joint_ceiling"] = own["conditional_ceiling"] = NO_CEILING
    return own


def _seriality(sample: Sample) -> float:
    """The mean memory of the slower half of the fields."""
    return float(np.sort(sample.memory)[sample.fields // 2 :].mean())


def _trimmed(sample: Sample) -> Floats:
    """Weights that mute the strangest rows. One wide Gaussian judges: a mixture would fit them."""
    blank, rough = _blank(sample, 0.2), even_sample(len(sample.points), em.ROUGH_ROWS)
    trimmed, points = np.interp(_seriality(sample), [0, 1], TRIMMED), sample.points[rough]
    weights = np.ones(len(points))
    for judged in (points, points, sample.points):
        own = em.fit_one(blank, sample.columns, points, weights)
        joint = flat(gaussians.sweep(own, sample.columns, judged, components=1), "joint")
        tail = _fit_tail((joint if judged is points else joint[rough])[weights == 1])
        parts = np.log1p((_surprises(joint, *tail) / SCALE) ** 2)
        scores = parts.sum(axis=1) / sample.fields**0.5 + tuning.LARGEST_PART * parts.max(axis=1)
        weights = np.where(scores > quantile(np.sort(scores), 1 - trimmed), MUTED, 1)
    return weights


def _reviewed(sample: Sample, blank: Array, weights: Floats) -> tuple[Floats, Array]:
    """Sort the muted rows by how the others explain them. Returns weights and suspicions.

    The mere fringe is restored. Gross rows are anomalies if they are rare, and normal if a state
    explains them. If they are many, they are a regime: it is modelled, so that it hides no broken
    relation, but it stays suspect, since it may as well be a common fault.
    """
    own = em.fit(blank, sample.columns, sample.points, np.floor(weights))
    predictions = gaussians.sweep(own, sample.columns, sample.points)
    surprises = (flat(predictions, name) for name in ("joint", "conditional"))
    excess, own_excess = (each - quantiles(each, [0.5]) for each in surprises)
    gross, broken = excess > GROSS, own_excess > GROSS
    is_plain = sample.kinds[sample.own_columns] == PLAIN_NUMBER
    is_rare = gross.mean(axis=0) <= tuning.OUTLIER_SHARE
    is_gross, regime = np.asarray(gross.any(axis=1)), gross[:, is_plain & ~is_rare].any(axis=1)
    weights = np.where((excess > FRINGE * (1 - _seriality(sample))).any(axis=1), weights, 1)
    if (dropped := gross[:, is_plain].any(axis=1) & ~regime).mean() < 0.2:
        weights[dropped] = 0
    is_often_broken = is_plain & (broken.mean(axis=0) > tuning.OUTLIER_SHARE)
    regime &= (weights < 1) & broken[:, is_often_broken].any(axis=1)
    suspicion = SUSPICION * regime
    weights[regime] = 0.5
    for rows in sample.rare_states:
        if is_gross[rows].mean() > 0.6:
            weights[rows], suspicion[rows] = 1, 0
    return weights, suspicion


def _limit_categories(own: Array, statistics: Array, sample: Sample) -> None:
    """Where the training set has odd combinations of categories, one more proves little."""
    is_category = sample.kinds[by_field(sample.columns)] == CATEGORICAL
    if not is_category.any():
        return
    middle, top = quantiles(statistics, [0.5, 1])
    is_category[top - middle < CATEGORY_CEILING, -1] = False
    own["joint_ceiling"][spread_out(is_category.any(axis=1))] = CATEGORY_CEILING
    own["conditional_ceiling"][spread_out(is_category[:, -1])] = CATEGORY_CEILING


def _limit_heavy_tails(own: Array, sizes: Array) -> None:
    """One heavy-tailed field must not raise the bar for a blatant value in all the others."""
    for field in np.flatnonzero(sizes.max(axis=0) > 4):
        tail = np.sort(sizes[~calibrate(sizes[:, field], 1.0)[1], field])
        own["trust"].flat[field] = (3 / max(quantile(tail, 0.999), 3)) ** 2


VIEW = View(
    "mixture",
    1,
    PARAMETERS,
    fit,
    score,
    update,
    refresh=partial(gaussians.refresh, memory=MEMORY),
    derived=tuple(gaussians.DERIVED),
    derive=gaussians.derive,
    predict=gaussians.predict,
    expect=gaussians.sweep,
)
