"""Learn the densities, and what their readings mean, from a window that may hold anomalies."""

from dataclasses import dataclass

import numpy as np

from streamer.stats import fitting
from streamer.stats.calibration import calibrate, habituate_all
from streamer.stats.compiled import Array, Floats
from streamer.stats.evidence import BIAS, GAUGE, JUMP, VIEWS, fit_tails, weigh_all
from streamer.stats.lanes import WIDTH
from streamer.stats.mixture import CONDITIONAL, EXPECTED, JOINT, SPREAD, read_all
from streamer.stats.robust import RARE, autocorrelation, means, quantiles
from streamer.stats.running import STRANGE_WEIGHT

PLAIN_NUMBER, RESTING, CATEGORICAL = range(3)  # what a column of a point holds

# Pairs are for a stream without memory and with it. A series wanders through its joint range, and
# its strange stretches are more often normal.
_VIEW_WEIGHTS = np.array([[0.65, 0.22, 0.13, 0.0], [0.05, 0.4, 0.33, 0.22]])
_TRIM = np.array([0.15, 0.03])
_CARRY = np.array([0.0, 0.75])
_HABIT = np.array([0.0, 5.0])  # times the window's own largest excursions

_GROSS = 25.0  # nats above a subspace's median surprise
_CATEGORY_CEILING = 12.0  # no count of categories can prove more than this
_BIAS_CEILING = 20.0


@dataclass(frozen=True)
class Densities:
    groups: Array  # GROUP
    gauges: Array  # GAUGE
    calibration: Array  # the PLAIN and the NEWS table
    reach: Floats  # per subspace: how many spreads hold 95% of its values
    carry: float
    usual_score: float
    most_habit: float
    trim: float  # the share of records that count as strange


@dataclass(frozen=True)
class Sample:
    """A window as points, and the subspaces to fit to it."""

    points: Array
    entities: Array
    fields: int
    in_rare_state: Array  # per row: some discrete field has a rare value that recurs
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
    weights = _without_gross(sample, blank, _trimmed(sample, trim))
    groups = fitting.fit(blank, points, weights)
    readings = fitting.held_out(blank, points, weights)
    gauges = _blank_gauges(len(groups), blend @ _VIEW_WEIGHTS)
    views = sample.weigh(gauges, readings, carry)[1]
    _fit_gauges(gauges, views[:, weights > (0 if memory > 0.5 else STRANGE_WEIGHT)], sample)

    scores = sample.weigh(gauges, readings, carry)[0]
    usual, high = np.quantile(scores[weights > 0 if memory < 1 else slice(None)], [0.6, 0.998]).tolist()
    most_habit, news = float(blend @ _HABIT) * (high - usual), scores.copy()
    habituate_all(news, entities, usual, most_habit, np.zeros(entities.max() + 1))
    tables = np.concatenate([calibrate(each, _run(each[in_order])) for each in (scores, news)])
    residuals = (points[:, : len(sample.columns)] - readings[EXPECTED]) / readings[SPREAD]
    reach = np.clip(quantiles(np.abs(residuals[weights > 0]), [0.95])[0], 1.5, 4)
    return Densities(groups, gauges, tables, reach, carry, usual, most_habit, trim), readings


def _memory(points: Array, entities: Array) -> float:
    """From 0, where one record says nothing of its entity's next, to 1."""
    apart = np.insert(points, np.flatnonzero(np.diff(entities)) + 1, np.nan, axis=0)
    alike = np.sort(autocorrelation(apart))[points.shape[1] // 2 :].mean()
    chance = max(0.15, 2.5 / np.sqrt(len(points)))
    return float(np.clip((alike - chance) / 0.25, 0, 1))


def _run(scores: Floats) -> float:
    """How many scores in a row carry the evidence of one."""
    ranks = np.argsort(np.argsort(scores))[:, None].astype(np.float64)
    alike = float(np.clip(autocorrelation(ranks)[0], 0, 0.9))
    return (1 + alike) / (1 - alike)


def _blank_gauges(count: int, weights: Floats) -> Array:
    gauges = np.zeros(count, GAUGE)
    gauges["ceiling"], gauges["weight"] = 1e12, weights[:, None]
    return gauges


def _fit_gauges(gauges: Array, views: Array, sample: Sample) -> None:
    for view in (JOINT, CONDITIONAL):
        fit_tails(gauges, view, views[view], 1.0)
    least_jump = sample.floors[sample.columns[:, -1]] + 0.0025
    fit_tails(gauges, JUMP, views[JUMP], 2 * np.maximum(means(views[JUMP]), least_jump))
    fit_tails(gauges, BIAS, views[BIAS], 2 * np.maximum(means(views[BIAS]), 0.01))
    gauges["jump_scale"].flat = 1 / (np.sqrt(quantiles(views[JUMP], [0.99])[0]) + 0.3)
    gauges["blanket_size"].flat = sample.blanket_sizes
    gauges["ceiling"][:, BIAS] = _BIAS_CEILING
    is_category = sample.holds[sample.columns] == CATEGORICAL
    for view in range(VIEWS):
        limited = is_category.any(axis=1) if view == JOINT else is_category[:, -1]
        gauges["ceiling"][:, view][limited.reshape(-1, WIDTH)] = _CATEGORY_CEILING


def _trimmed(sample: Sample, trim: float) -> Floats:
    """Weights that mute the strangest rows. One wide Gaussian judges: a mixture would fit them."""
    blank = fitting.blank_groups(sample.columns, sample.floors + 0.2)
    gauges = _blank_gauges(len(blank), np.eye(VIEWS)[JOINT])
    weights = np.ones(len(sample.points))
    for _ in range(3):
        readings = read_all(fitting.fit(blank, sample.points, weights, components=1), sample.points)
        fit_tails(gauges, JOINT, readings[JOINT][weights == 1], 1.0)
        scores = sample.weigh(gauges, readings, 0.0)[0]
        weights = np.where(scores > np.quantile(scores, 1 - trim), STRANGE_WEIGHT, 1.0)
    return weights


def _without_gross(sample: Sample, blank: Array, weights: Floats) -> Floats:
    """Drop the rows that the rest cannot explain at all, unless they are many or a state does."""
    joint = read_all(fitting.fit(blank, sample.points, weights), sample.points)[JOINT]
    gross = joint > quantiles(joint, [0.5])[0] + _GROSS
    is_rare = (gross.mean(axis=0) <= RARE) & (sample.holds[sample.columns[:, -1]] == PLAIN_NUMBER)
    dropped = gross[:, is_rare].any(axis=1) & ~sample.in_rare_state
    return weights if dropped.mean() > 0.2 else np.where(dropped, 0, weights)
