"""From rows to each field's blanket, and the members that its subspace is scored with."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamer.engine import tuning
from streamer.engine.features.robust import filled, medians, quantiles
from streamer.engine.jit import Array, Floats
from streamer.engine.structure.graph import Graph
from streamer.engine.structure.mmmb import IndependenceTest, find_blankets
from streamer.engine.structure.order_search import refine
from streamer.engine.structure.regression import MAX_INDICATORS, RegressionTest, expand
from streamer.records.sorting import ranks

MAX_MEMBERS = 6  # of a subspace, besides its own field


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
    links, parents, members, curved = (list[Any](is_category) for _ in range(4))  # by field
    for part in _parts(searched, is_category):
        table, kinds = searched.take(part, axis=1), is_category[part]
        features = expand(table, kinds)
        test = RegressionTest(features)
        findings = find_blankets(len(part), test, -math.log(tuning.TEST_LEVEL))
        graph, present = refine(findings, features, table, kinds), np.isfinite(table).T.copy()
        blankets = list(map(graph.blanket, range(len(part))))
        for own, field in enumerate(part):
            links[field] = {part[other] for other in graph.links[own]}
            parents[field] = {part[other] for other in graph.parents[own]}
            chosen = _members(own, blankets, findings.leads[own], test, present)
            members[field] = sources.get(field, [part[other] for other in chosen])
            bent = [part[other] for other in chosen[:3] if features.bends[own, other]]
            curved[field] = sources.get(field, bent)[:3]
        del features, test  # before the next part's are made
    return Structure(Graph(links, parents), sources, members, curved)


def _parts(values: Floats, is_category: Array) -> list[list[int]]:
    """All fields at once, or else sets that fit in memory, cut where correlation is weakest."""
    kinds = np.nan_to_num(np.fmax.reduce(values, axis=0))
    widths = np.where(is_category, np.clip(kinds, 1, MAX_INDICATORS), 4)
    if widths.sum() <= tuning.MAX_SEARCH_FEATURES:
        return [list(range(len(widths)))]
    from scipy.cluster.hierarchy import linkage, to_tree
    from scipy.spatial.distance import squareform

    distances = squareform(np.maximum(1 - np.abs(_correlation(values)), 0), checks=False)
    parts: list[list[int]] = [[]]
    waiting = [to_tree(linkage(distances, "average"))]
    while waiting:
        cluster = waiting.pop()
        fields = cluster.pre_order()
        if widths[fields].sum() > tuning.MAX_SEARCH_FEATURES:
            waiting += [cluster.left, cluster.right]
        elif widths[parts[-1] + fields].sum() > tuning.MAX_SEARCH_FEATURES:
            parts.append(fields)
        else:
            parts[-1] += fields
    return [sorted(part) for part in parts]


def _wild_rows(numbers: Floats) -> Array:
    """Rows that break a linear relation grossly and rarely. A few of them invent links."""
    points = filled(numbers)
    rows, fields = points.shape
    precision = np.linalg.inv(points.T @ points / rows + 0.01 * np.eye(fields))
    residual = points @ precision
    residual = np.abs(residual - medians(residual))
    wild = residual > 5 * quantiles(residual, [0.9]) + 1e-9
    # A field that mostly rests on one value is allowed to leave it.
    resting = (points == medians(points)).mean(axis=0) > 0.5
    found = np.asarray(wild[:, (wild.mean(axis=0) <= tuning.OUTLIER_SHARE) & ~resting].any(axis=1))
    return found if found.mean() < 0.2 else np.zeros(rows, bool)


def _copies(values: Floats, is_category: Array) -> dict[int, list[int]]:
    """Fields that restate one other field on another scale, or are a sum of a few."""
    rows, fields = values.shape
    order = np.empty_like(values)
    for field, column in enumerate(values.T):
        if is_category[field]:  # if two differ in names only, their kinds begin in the same rows
            _, first, code = np.unique(column, True, True)
        order[:, field] = first[code] if is_category[field] else ranks(column, 0.5)
    order[np.isnan(values)] = np.nan
    related = _correlation(order) ** 2 > 1 - tuning.COPY_VARIANCE
    sources: dict[int, list[int]] = {}
    for field, original in np.argwhere(np.tril(related, -1)).tolist():
        if original not in sources:
            sources.setdefault(field, [original])

    rest = [field for field in range(fields) if field not in sources and not is_category[field]]
    if len(rest) < 3 or rows < 5 * len(rest):
        return sources
    correlation = _correlation(values[:, rest])
    np.fill_diagonal(correlation, 1 + tuning.COPY_VARIANCE / 20)
    precision = np.linalg.pinv(correlation, hermitian=True)
    for index in np.argsort(-np.diag(precision), kind="stable"):
        if precision[index, index] > 1 / tuning.COPY_VARIANCE:
            weights = precision[index] / precision[index, index]
            terms = [rest[term] for term in np.flatnonzero(np.abs(weights) > 0.03) if term != index]
            if len(terms) <= MAX_MEMBERS:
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
    field: int,
    blankets: list[set[int]],
    leads: Iterable[int],
    test: IndependenceTest,
    present: Array,
) -> list[int]:
    """The most telling members of the blanket. Spare slots go to other related fields.

    Those add little while the blanket is whole, but stand in for a missing or faulty member.
    """
    blanket = blankets[field]
    stand_ins = set(leads).union(*(blankets[member] for member in blanket))
    chosen: list[int] = []
    complete, rows = present[field], np.count_nonzero(present[field])
    enough = min(rows / 2, max(rows / 5, 200))  # densities need whole rows
    for pool in (blanket, stand_ins - blanket - {field}):
        waiting = sorted(pool)
        while waiting and len(chosen) < MAX_MEMBERS:
            results = test(field, waiting, chosen)
            best = waiting.pop(results.index(max(results)))
            if np.count_nonzero(with_best := complete & present[best]) >= enough:
                chosen.append(best)
                complete = with_best
    return chosen
