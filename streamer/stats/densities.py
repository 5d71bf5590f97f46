"""Learn the densities, and what their readings mean, from a window that may hold anomalies."""

from dataclasses import dataclass, replace

import numpy as np

from streamer.stats import fitting
from streamer.stats.calibration import calibrate, habituate_all
from streamer.stats.compiled import Array, Floats
from streamer.stats.evidence import BIAS, GAUGE, JUMP, VIEWS, fit_tails, tail_evidence, weigh_all
from streamer.stats.lanes import WIDTH
from streamer.stats.mixture import CONDITIONAL, EXPECTED, JOINT, SPREAD, read_all
from streamer.stats.robust import RARE, autocorrelation, means, quantiles

PLAIN_NUMBER, RESTING, CATEGORICAL = range(3)  # what a column of a point holds

# Pairs are for a stream without memory and with it. A series wanders through its joint range, and
# its strange stretches are more often normal.
_VIEW_WEIGHTS = np.array([[0.65, 0.22, 0.13, 0.0], [0.03, 0.25, 0.45, 0.27]])
_TRIM = np.array([0.15, 0.08])
_CARRY = np.array([0.0, 0.75])
_HABIT = np.array([0.0, 10.0])  # times the window's own largest excursions

_MUTED = 0.005  # the weight of a strange row
_FRINGE, _GROSS = 8.0, 25.0  # nats above a subspace's median surprise
_SUSPICION = 50.0  # nats
_CATEGORY_CEILING = 12.0
_BIAS_CEILING = 20.0


@dataclass(frozen=True)
class Densities:
    groups: Array  # GROUP
    gauges: Array  # GAUGE
    calibration: Array  # the PLAIN, NEWS and LONE tables
    reach: Floats  # per subspace: how many spreads hold 95% of its values
    carry: float
    usual_score: float
    most_habit: float
    trim: float  # the share of later records that count as strange


@dataclass(frozen=True)
class Sample:
    """A window as points, and the subspaces to fit to it."""

    points: Array
    entities: Array
    fields: int
    rare_states: list[Array]  # the rows of each rare value that recurs in a discrete field
    holds: Array  # per column: PLAIN_NUMBER, RESTING or CATEGORICAL
    floors: Floats  # per column: the least variance
    columns: Array  # (subspaces, SLOTS)
    blanket_sizes: Array  # per subspace; further members are stand-ins

    def weigh(self, gauges: Array, readings: Array, carry: float) -> tuple[Floats, Array]:
        return weigh_all(gauges, readings, self.points, self.entities, self.fields, carry)


def learn_densities(sample: Sample) -> tuple[Densities, Array]:
    """Also returns the held-out readings."""
    points, entities = sample.points, sample.entities
    in_order = np.argsort(entities, kind="stable")
    memory = _memory(points[in_order, : sample.fields], entities[in_order])
    blend = np.array([1 - memory, memory])
    trim, carry = float(blend @ _TRIM), float(blend @ _CARRY)

    blank = fitting.blank_groups(sample.columns, sample.floors)
    weights, suspicion = _reviewed(sample, blank, _trimmed(sample, trim), _FRINGE * (1 - memory))
    groups = fitting.fit(blank, points, weights, suspicion)
    readings = fitting.held_out(blank, points, weights, suspicion)
    gauges = _blank_gauges(len(groups), blend @ _VIEW_WEIGHTS)
    views = sample.weigh(gauges, readings, carry)[1]
    _fit_gauges(gauges, views[:, weights > (0 if memory > 0.5 else 0.9)], sample)
    _limit_categories(gauges, views, sample)
    _limit_heavy_tails(gauges, views)

    tables, usual, most_habit = _calibrate(sample, gauges, readings, carry, float(blend @ _HABIT))
    residuals = (points[:, : len(sample.columns)] - readings[EXPECTED]) / readings[SPREAD]
    reach = np.clip(quantiles(np.abs(residuals[weights > 0]), [0.95])[0], 1.5, 4)
    return Densities(groups, gauges, tables, reach, carry, usual, most_habit, trim / 3), readings


def _calibrate(
    sample: Sample, gauges: Array, readings: Array, carry: float, habit: float
) -> tuple[Array, float, float]:
    """The tables, the usual score, and the most habit."""
    lone, is_gross = calibrate(sample.weigh(gauges, readings, carry)[0][1], 1.0)
    # Gross rows go before the scores are smoothed, or their trail would pass for a tail.
    sample = replace(sample, points=sample.points[~is_gross], entities=sample.entities[~is_gross])
    scores = sample.weigh(gauges, readings[:, ~is_gross], carry)[0][0]
    usual, top = np.quantile(scores, [0.6, 0.998]).tolist()
    most_habit, news = habit * (top - usual), scores.copy()
    habituate_all(news, sample.entities, usual, most_habit, np.zeros(sample.entities.max() + 1))
    in_order = np.argsort(sample.entities, kind="stable")
    plain = calibrate(scores, _runs(scores[in_order])[1])[0]
    fresh = calibrate(news, _runs(news[in_order])[0])[0]
    return np.concatenate([plain, fresh, lone]), usual, most_habit


def _memory(points: Array, entities: Array) -> float:
    """From 0, where one record says nothing of its entity's next, to 1."""
    apart = np.insert(points, np.flatnonzero(np.diff(entities)) + 1, np.nan, axis=0)
    alike = np.sort(autocorrelation(apart))[points.shape[1] // 2 :].mean()
    chance = max(0.15, 2.5 / np.sqrt(len(points)))
    return float(np.clip((alike - chance) / 0.25, 0, 1))


def _runs(scores: Floats) -> tuple[float, float]:
    """How many scores in a row carry the evidence of one: in the short run, and in the long."""
    ranks = np.searchsorted(np.sort(scores), scores) / len(scores)
    alike = float(np.clip(autocorrelation(ranks[:, None])[0], 0, 0.9))
    near, length = (1 + alike) / (1 - alike), max(len(ranks) // 20, 1)
    stretches = ranks[: len(ranks) // length * length].reshape(-1, length).mean(axis=1)
    far = min(2 * length * float(stretches.var() / (ranks.var() + 1e-12)), 60)
    return near, max(near, far) if near > 2 else near


def _blank_gauges(count: int, weights: Floats) -> Array:
    gauges = np.zeros(count, GAUGE)
    gauges["ceiling"], gauges["weight"] = 1e12, weights[:, None]
    gauges["jump_scale"] = gauges["trust"] = 1
    return gauges


def _fit_gauges(gauges: Array, views: Array, sample: Sample) -> None:
    for view in (JOINT, CONDITIONAL):
        fit_tails(gauges, view, views[view], 1.0)
    least_jump = sample.floors[sample.columns[:, -1]] + 0.0025
    fit_tails(gauges, JUMP, views[JUMP], 2 * np.maximum(means(views[JUMP]), least_jump))
    fit_tails(gauges, BIAS, views[BIAS], 2 * np.maximum(means(views[BIAS]), 0.01))
    gauges["jump_scale"].flat[:] = 1 / (np.sqrt(quantiles(views[JUMP], [0.99])[0]) + 0.3)
    gauges["blanket_size"].flat[:] = sample.blanket_sizes
    gauges["ceiling"][:, BIAS] = _BIAS_CEILING


def _limit_categories(gauges: Array, views: Array, sample: Sample) -> None:
    """Where the window itself has odd combinations of categories, one more proves little."""
    is_category = sample.holds[sample.columns] == CATEGORICAL
    middle, top = quantiles(views[CONDITIONAL], [0.5, 1])
    is_category[top - middle < _CATEGORY_CEILING, -1] = False
    for view in range(VIEWS):
        limited = is_category.any(axis=1) if view == JOINT else is_category[:, -1]
        gauges["ceiling"][:, view][limited.reshape(-1, WIDTH)] = _CATEGORY_CEILING


def _limit_heavy_tails(gauges: Array, views: Array) -> None:
    """One heavy-tailed field must not raise the bar for a blatant value in all the others."""
    sizes = np.sqrt(np.nan_to_num(tail_evidence(gauges, CONDITIONAL, views[CONDITIONAL])))
    for field in np.flatnonzero(sizes.max(axis=0) > 4):
        tail = sizes[~calibrate(sizes[:, field], 1.0)[1], field]
        gauges["trust"].flat[field] = (3 / max(np.quantile(tail, 0.999), 3)) ** 2


def _trimmed(sample: Sample, trim: float) -> Floats:
    """Weights that mute the strangest rows. One wide Gaussian judges: a mixture would fit them."""
    blank = fitting.blank_groups(sample.columns, sample.floors + 0.2)
    gauges = _blank_gauges(len(blank), np.eye(VIEWS)[JOINT])
    weights = np.ones(len(sample.points))
    for _ in range(3):
        readings = read_all(fitting.fit(blank, sample.points, weights, components=1), sample.points)
        fit_tails(gauges, JOINT, readings[JOINT][weights == 1], 1.0)
        scores = sample.weigh(gauges, readings, 0.0)[0][0]
        weights = np.where(scores > np.quantile(scores, 1 - trim), _MUTED, 1.0)
    return weights


def _reviewed(
    sample: Sample, blank: Array, weights: Floats, fringe: float
) -> tuple[Floats, Floats]:
    """Sort the muted rows by how the others explain them. Returns weights and suspicions.

    The mere fringe is restored. Gross rows are anomalies if they are rare, and normal if a state
    explains them. If they are many, they are a regime: it is modelled, so that it hides no broken
    relation, but it stays suspect, since it may as well be a common fault.
    """
    readings = read_all(fitting.fit(blank, sample.points, np.floor(weights)), sample.points)
    excess, own_excess = (readings[v] - quantiles(readings[v], [0.5]) for v in (JOINT, CONDITIONAL))
    gross = excess > _GROSS
    is_plain = sample.holds[sample.columns[:, -1]] == PLAIN_NUMBER
    is_rare = gross.mean(axis=0) <= RARE
    is_gross, regime = gross.any(axis=1), gross[:, is_plain & ~is_rare].any(axis=1)
    weights = np.where((excess > fringe).any(axis=1), weights, 1)
    if (dropped := gross[:, is_plain].any(axis=1) & ~regime).mean() < 0.2:
        weights[dropped] = 0
    broken = own_excess > _GROSS
    regime &= (weights < 1) & broken[:, is_plain & (broken.mean(axis=0) > RARE)].any(axis=1)
    suspicion = _SUSPICION * regime
    weights[regime] = 0.5
    for rows in sample.rare_states:
        if is_gross[rows].mean() > 0.6:
            weights[rows], suspicion[rows] = 1, 0
    return weights, suspicion
