"""Learn the densities, and what their readings mean, from a window that may hold anomalies."""

from dataclasses import dataclass

import numpy as np

from streamer.stats import evidence, fitting
from streamer.stats.calibration import calibrate
from streamer.stats.compiled import Array, Floats
from streamer.stats.evidence import BIAS, GAUGE, JUMP, fit_tails, weigh_all
from streamer.stats.lanes import WIDTH
from streamer.stats.mixture import CONDITIONAL, EXPECTED, JOINT, SPREAD, read_all
from streamer.stats.robust import RARE, autocorrelation, means, quantiles
from streamer.stats.scoring import STRANGE_WEIGHT

_GROSS = 25.0  # nats above a subspace's median surprise
_DISCRETE_CEILING = 12.0  # no count of categories can prove more than this
K=dict(w0=[.65,.35,0,0],w1=[.1,.5,.2,.2],t0=.15,t1=.05,carry=.75,lone=.3,ceil=12.,core=1,gross=25.,rmin=1, bceil=1e6)


@dataclass(frozen=True)
class Densities:
    groups: Array  # GROUP
    gauges: Array  # GAUGE
    calibration: Array  # one CALIBRATION
    reach: Floats  # per subspace: how many spreads hold 95% of its values
    carry: float
    trim: float  # the share of records that count as strange


@dataclass(frozen=True)
class Window:
    points: Array
    entities: Array
    fields: int
    is_discrete: Array  # per column of a point: a category, or a number that mostly rests
    states: Array  # (rows, n): whether the row is in each of some rare but recurring states


def learn_densities(window: Window, columns: Array, floors: Floats) -> tuple[Densities, Array]:
    """Also returns the held-out readings. `columns` is (subspaces, SLOTS)."""
    points, entities, fields = window.points, window.entities, window.fields
    in_order = np.argsort(entities, kind="stable")
    memory = _memory(points[in_order, :fields], entities[in_order])
    trim = K['t0'] + memory * (K['t1'] - K['t0'])  # in a series, strange stretches are often normal
    blank = fitting.blank_groups(columns, floors)
    weights = _trimmed(window, fitting.blank_groups(columns, floors + 0.02), trim)
    weights = _without_gross(window, blank, columns, weights)
    groups = fitting.fit(blank, points, weights)
    readings = fitting.held_out(blank, points, weights)

    gauges = _blank_gauges(len(groups), np.array(K['w0']) + memory * np.subtract(K['w1'], K['w0']))
    views = weigh_all(gauges, readings, points, entities, fields, 0.0, 0.)[1]
    views = views[:, weights > (STRANGE_WEIGHT * K['core'] if memory < 0.5 else 0)]
    for view in (JOINT, CONDITIONAL):
        fit_tails(gauges, view, views[view], 1.0)
    own_floor = floors[columns[:, -1]]
    fit_tails(gauges, JUMP, views[JUMP], 2 * np.maximum(means(views[JUMP]), own_floor + 0.0025))
    fit_tails(gauges, BIAS, views[BIAS], 2 * np.maximum(means(views[BIAS]), 0.01))
    gauges["ceiling"][:, BIAS] = K['bceil']
    gauges["jump_scale"].flat = 1 / (np.sqrt(quantiles(views[JUMP], [0.99])[0]) + 0.3)
    is_category = window.is_discrete[columns] > 1
    for view in range(evidence.VIEWS):
        limited = is_category.any(axis=1) if view == JOINT else is_category[:, -1]
        gauges["ceiling"][:, view][limited.reshape(-1, WIDTH)] = K['ceil']

    carry = K['carry'] * memory
    scores = weigh_all(gauges, readings, points, entities, fields, carry, K['lone'])[0]
    ranks = np.argsort(np.argsort(scores))[in_order, None].astype(np.float64)
    alike = float(np.clip(autocorrelation(ranks)[0], 0, 0.9))
    residuals = (points[:, : len(columns)] - readings[EXPECTED]) / readings[SPREAD]
    reach = np.clip(quantiles(np.abs(residuals[weights > 0]), [0.95])[0], 1.5, 4)
    calibration = calibrate(scores, (1 + alike) / (1 - alike))
    return Densities(groups, gauges, calibration, reach, carry, trim), readings


def _memory(points: Array, entities: Array) -> float:
    """From 0, where one record says nothing of its entity's next, to 1."""
    apart = np.insert(points, np.flatnonzero(np.diff(entities)) + 1, np.nan, axis=0)
    alike = np.sort(autocorrelation(apart))[points.shape[1] // 2 :].mean()
    return float(np.clip((alike - 0.15) / 0.25, 0, 1))


def _blank_gauges(count: int, weights: Floats) -> Array:
    gauges = np.zeros(count, GAUGE)
    gauges["ceiling"], gauges["weight"] = 1e12, weights[:, None]
    return gauges


def _trimmed(window: Window, blank: Array, trim: float) -> Floats:
    """Weights that mute the strangest rows. One Gaussian judges, since a mixture would adapt."""
    points, weights = window.points, np.ones(len(window.points))
    gauges = _blank_gauges(len(blank), np.array([1.0, 0, 0, 0]))
    for _ in range(2):
        readings = read_all(fitting.fit(blank, points, weights, components=1), points)
        fit_tails(gauges, JOINT, readings[JOINT][weights == 1], 1.0)
        scores = weigh_all(gauges, readings, points, window.entities, window.fields, 0.0, 0.0)[0]
        weights = np.where(scores > np.quantile(scores, 1 - trim), STRANGE_WEIGHT, 1.0)
    return weights


def _without_gross(window: Window, blank: Array, columns: Array, weights: Floats) -> Floats:
    """Of the rows that the core cannot explain, drop the rare ones and keep the regimes."""
    readings = read_all(fitting.fit(blank, window.points, weights), window.points)
    joint = readings[JOINT]
    gross = joint > quantiles(joint, [0.5])[0] + K['gross']
    is_rare = (gross.mean(axis=0) <= RARE) & (window.is_discrete[columns[:, -1]] == 0)
    dropped = gross[:, is_rare].any(axis=1) & ~window.states.any(axis=1)
    if dropped.mean() > 0.2:
        return weights
    regime = gross.any(axis=1) & ~dropped
    return np.where(dropped, 0, np.where(regime, np.maximum(weights, K.get('regime',0.005)), weights))
