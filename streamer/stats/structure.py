"""From rows to each field's blanket, and the members that its subspace is scored with."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from streamer.stats.blanket import find_blankets
from streamer.stats.compiled import Array, Floats
from streamer.stats.graph import Graph
from streamer.stats.independence import IndependenceTest, RegressionTest
from streamer.stats.mixture import OWN
from streamer.stats.refinement import refine
from streamer.stats.regression import expand
from streamer.stats.robust import RARE, filled

_THRESHOLD = -math.log(0.01)
_COPY = 5e-4  # a field with less of its variance unexplained is a function of others


@dataclass(frozen=True)
class Structure:
    graph: Graph  # without the copies, which would crowd out real neighbours
    sources: dict[int, list[int]]  # for each copy or exact function: the fields that it follows
    members: list[list[int]]
    curved: list[list[int]]  # the first members that a field may follow along a curve

    def blanket_sizes(self) -> list[int]:
        fields = range(len(self.members))
        return [len(self.sources.get(field) or self.graph.blanket(field)) for field in fields]


def learn_structure(values: Floats, is_category: Array) -> Structure:
    """`values` is (rows, fields) in time order: numbers near unit scale, categories as codes."""
    values = values[~_wild_rows(values[:, ~is_category])]
    sources = _copies(values, is_category)
    searched = values.copy()
    searched[:, list(sources)] = 0
    features = expand(searched, is_category)
    test = RegressionTest(features)
    findings = find_blankets(len(is_category), test, _THRESHOLD)
    graph = refine(findings, features, searched, is_category)
    present = np.isfinite(values)
    members = [
        sources[field]
        if field in sources
        else _members(field, graph, findings.leads[field], test, present)
        for field in range(len(is_category))
    ]
    curved = [
        [member for member in own[:3] if features.bends[field, member] or field in sources]
        for field, own in enumerate(members)
    ]
    return Structure(graph, sources, members, curved)


def _wild_rows(numbers: Floats) -> Array:
    """Rows that break a linear relation grossly and rarely. A few of them invent links."""
    points = filled(numbers)
    rows, fields = points.shape
    precision = np.linalg.inv(points.T @ points / rows + 0.01 * np.eye(fields))
    residual = points @ precision
    residual = np.abs(residual - np.median(residual, axis=0))
    wild = residual > 5 * np.quantile(residual, 0.9, axis=0) + 1e-9
    # A field that mostly rests on one value is allowed to leave it.
    resting = (points == np.median(points, axis=0)).mean(axis=0) > 0.5
    found = np.asarray(wild[:, (wild.mean(axis=0) <= RARE) & ~resting].any(axis=1))
    return found if found.mean() < 0.2 else np.zeros(rows, bool)


def _copies(values: Floats, is_category: Array) -> dict[int, list[int]]:
    """Fields that restate one other field on another scale, or are a sum of a few."""
    rows, fields = values.shape
    order = np.empty_like(values)
    for field, column in enumerate(values.T):
        _, first, code, counts = np.unique(column, True, True, True)
        # Categories that differ only in their names first appear in the same rows.
        order[:, field] = (first if is_category[field] else np.cumsum(counts) - counts / 2)[code]
    order[np.isnan(values)] = np.nan
    related = _correlation(order) ** 2 > 1 - _COPY
    sources: dict[int, list[int]] = {}
    for field in range(fields):
        originals = [int(o) for o in np.flatnonzero(related[field, :field]) if o not in sources]
        if originals:
            sources[field] = originals[:1]

    rest = [field for field in range(fields) if field not in sources and not is_category[field]]
    if len(rest) < 3 or rows < 5 * len(rest):
        return sources
    correlation = _correlation(values[:, rest])
    np.fill_diagonal(correlation, 1 + _COPY / 20)
    precision = np.linalg.pinv(correlation, hermitian=True)
    for index in np.argsort(-np.diag(precision), kind="stable"):
        if precision[index, index] > 1 / _COPY:
            weights = precision[index] / precision[index, index]
            terms = [rest[term] for term in np.flatnonzero(np.abs(weights) > 0.03) if term != index]
            if len(terms) <= OWN:
                sources[rest[index]] = terms
                precision -= np.outer(precision[index], weights)
    return sources


def _correlation(values: Floats) -> Floats:
    """Over the rows that each pair has in common; 0 where those are few or constant."""
    present = np.isfinite(values).astype(np.float64)
    points = filled(values)
    counts = present.T @ present if not present.all() else np.full((1, 1), float(len(values)))
    if counts.shape == (1, 1):
        present = present[:, :1]
    means = points.T @ present / np.maximum(counts, 1)
    variances = np.maximum((points**2).T @ present / np.maximum(counts, 1) - means**2, 0)
    covariance = points.T @ points / np.maximum(counts, 1) - means * means.T
    scale = np.sqrt(variances * variances.T)
    return np.where((counts >= 20) & (scale > 1e-9), covariance / np.maximum(scale, 1e-9), 0)


def _members(
    field: int, graph: Graph, leads: Iterable[int], test: IndependenceTest, present: Array
) -> list[int]:
    """The most telling members of the blanket. Spare slots go to other related fields.

    Those add little while the blanket is whole, but stand in for a missing or faulty member.
    """
    blanket = graph.blanket(field)
    stand_ins = set(leads).union(*map(graph.blanket, blanket))
    chosen: list[int] = []
    complete = present[:, field]
    enough = min(complete.sum() / 2, max(complete.sum() / 5, 200))  # densities need whole rows
    for pool in (blanket, stand_ins - blanket - {field}):
        waiting = sorted(pool)
        while waiting and len(chosen) < OWN:
            best = waiting.pop(int(np.argmax(test(field, waiting, chosen))))
            if (complete & present[:, best]).sum() >= enough:
                chosen.append(best)
                complete = complete & present[:, best]
    return chosen
