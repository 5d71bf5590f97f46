"""Refine a search's findings into the network that explains the rows best.

Tests decide each link alone, and one wrong answer spreads. A score weighs the whole network. We
anneal over orders of the fields, in which each takes its best parents from those before it
(after BOSS: Andrews, Ramsey, Sanchez-Romero, Camchong and Kummerfeld, 2023).
"""

import math
from typing import NamedTuple

import numpy as np

from streamer.engine import tuning
from streamer.engine.jit import Array, Floats, kernel, long_step, step
from streamer.engine.structure.graph import Graph
from streamer.engine.structure.mmmb import Findings
from streamer.engine.structure.regression import Features, inflation, regress, width, workspace

CANDIDATES = 12  # per field; a set of them is a bit mask
_ROWS_PER_PASS, _LEAST_PASSES = 32, 10
_MAX_KINDS = 32  # rarer categories share one code
_MAX_CELLS = 1 << 12
_PRIOR = 0.5  # Jeffreys' count for each cell of a table


class _Search(NamedTuple):
    features: Features
    codes: Array  # (fields, rows): categories as 0, 1, ...
    kinds: Array  # (fields,) how many codes a category has; 0 for a number
    candidates: Array  # (fields, CANDIDATES), padded with -1
    scores: Floats  # (fields, masks): the score of exactly these parents, NaN until needed
    choices: Array  # (fields, masks): the best parents among these, -1 until needed
    link_price: float  # the more fields, the more chance links there are to resist
    parents: Array  # this and the rest are work space
    cell: Array
    counts: Array
    work: Floats


def refine(findings: Findings, features: Features, values: Floats, is_category: Array) -> Graph:
    rows, fields = values.shape
    codes = np.zeros((fields, rows), np.uint16)
    for field in np.flatnonzero(is_category):
        _, code, counts = np.unique(values[:, field], return_inverse=True, return_counts=True)
        rank = np.argsort(np.argsort(-counts, kind="stable"))
        codes[field] = np.minimum(rank, _MAX_KINDS - 1)[code]
    candidates = _candidates(findings, features, is_category)
    search = _Search(
        features,
        codes,
        np.where(is_category, codes.max(axis=1).astype(np.int64) + 1, 0),
        candidates,
        np.full((fields, 1 << CANDIDATES), np.nan),
        np.full((fields, 1 << CANDIDATES), -1, np.int16),
        math.log(fields) / 2,
        np.zeros(CANDIDATES, np.int64),
        np.zeros(rows, np.uint16),
        np.zeros(_MAX_CELLS, np.int32),
        workspace(),
    )
    # Each field's rivals for a place: bit[a, b] is b's bit among the candidates of a, or 0.
    bit = np.zeros((fields, fields + 1), np.int64)
    bit[np.arange(fields)[:, None], candidates] = 1 << np.arange(CANDIDATES)
    owners, rivals = np.nonzero(bit[:, :-1] + bit[:, :-1].T)
    starts, rivals = np.searchsorted(owners, np.arange(fields + 1)), rivals.copy()
    random = np.random.default_rng(0)
    place = random.permutation(fields).astype(np.float64)
    earlier = (bit[:, :-1] * (place[None, :] < place[:, None])).sum(axis=1)
    chosen = np.zeros(fields, np.int64)
    # Few rows support few links, among which the best order is soon found.
    passes = np.clip(rows // _ROWS_PER_PASS, _LEAST_PASSES, tuning.ANNEALING_PASSES)
    for heat in np.geomspace(10, 0.1, passes):
        noise = random.gumbel(scale=heat, size=len(rivals) + fields)
        _reorder(search, bit, starts, rivals, noise, place, earlier, chosen)
        place[place.argsort(kind="stable")] = np.arange(fields)
    return Graph.of_network(
        [
            {other for index, other in enumerate(own) if mask >> index & 1}
            for own, mask in zip(candidates.tolist(), chosen.tolist(), strict=True)
        ]
    )


def _candidates(findings: Findings, features: Features, is_category: Array) -> Array:
    """Each field's most promising parents: its links first, then its other leads.

    A score would use a false link to patch a badly fitted curve, so among numbers a clear test has
    the last word. Among categories the tests miss too much for that.
    """
    leads = [dict(own) for own in findings.leads]
    for field, own in enumerate(findings.leads):
        for other, strength in own.items():
            leads[other][field] = leads[other].get(field, 0) + strength
    for a, b in findings.screened:
        if not (is_category[a] or is_category[b]):
            leads[a].pop(b, None)
            leads[b].pop(a, None)
    for a, b, strength in _hidden_links(features, is_category):
        leads[a][b] = max(leads[a].get(b, 0), strength)
    table = np.full((len(leads), CANDIDATES), -1)
    for field, own in enumerate(leads):
        links = findings.graph.links[field]
        ranked = sorted(own, key=lambda other: (other not in links, -own[other], other))
        table[field, : len(ranked)] = ranked[:CANDIDATES]
    return table


def _hidden_links(features: Features, is_category: Array) -> list[tuple[int, int, float]]:
    """Numbers related given all the others: tests miss a weak cause beside a strong one."""
    numbers = np.flatnonzero(~is_category)
    first, count = features.start[numbers], len(numbers)
    covariance = features.covariance[0][np.ix_(first, first)]
    precision = np.linalg.inv(covariance + 1e-4 * np.eye(count))
    partial = precision**2 / np.outer(np.diag(precision), np.diag(precision)) - np.eye(count)
    strength = (features.rows - count) * partial / 2
    a, b = np.nonzero(strength > 2 * math.log(count + 1) + 5)
    return list(zip(numbers[a].tolist(), numbers[b].tolist(), strength[a, b].tolist(), strict=True))


@kernel
def _reorder(
    search: _Search,
    bit: Array,
    starts: Array,
    rivals: Array,
    noise: Floats,
    place: Floats,
    earlier: Array,
    chosen: Array,
) -> None:
    """Move each field in turn to its best place. `earlier` masks the candidates before a field."""
    for field in range(len(place)):
        near = rivals[starts[field] : starts[field + 1]]
        if not len(near):
            continue
        for end in range(1, len(near)):
            for at in range(end, 0, -1):
                if place[near[at]] < place[near[at - 1]]:
                    near[at], near[at - 1] = near[at - 1], near[at]
        mask = best_at = len(near) * 0  # for a literal, the steps would be compiled once more
        best, others = -np.inf, 0.0
        for at in range(len(near) + 1):
            score = _best_score(search, field, mask) + others + noise[starts[field] + field + at]
            if score > best:
                best, best_at = score, at
            if at < len(near):
                rival, own = near[at], bit[near[at], field]
                mask |= bit[field, rival]
                others += _best_score(search, rival, earlier[rival] & ~own)
                others -= _best_score(search, rival, earlier[rival] | own)
        low = place[near[best_at - 1]] if best_at else place[near[0]] - 2
        high = place[near[best_at]] if best_at < len(near) else low + 2
        place[field] = (low + high) / 2
        earlier[field] = 0
        for at, rival in enumerate(near):
            earlier[rival] &= ~bit[rival, field]
            if at < best_at:
                earlier[field] |= bit[field, rival]
            else:
                earlier[rival] |= bit[rival, field]
    for field in range(len(place)):
        _best_score(search, field, earlier[field])
        chosen[field] = search.choices[field, earlier[field]]


@step
def _best_score(search: _Search, field: int, allowed: int) -> float:
    """Add or drop one allowed parent at a time, for as long as that helps."""
    scores = search.scores[field]
    if search.choices[field, allowed] < 0:
        scores[0] = 0.0
        best, current = 0, -1
        while best != current:
            current = best
            for index in range(CANDIDATES):
                if allowed >> index & 1:
                    mask = current ^ (1 << index)
                    if np.isnan(scores[mask]):
                        scores[mask] = _score(search, field, mask)
                    if scores[mask] > scores[best]:
                        best = mask
        search.choices[field, allowed] = best
    return float(scores[search.choices[field, allowed]])


@long_step
def _score(search: _Search, field: int, mask: int) -> float:
    """The log likelihood that these parents gain, less the price of their parameters (BIC)."""
    features = search.features
    size, cells = 0, search.kinds[field]
    for index in range(CANDIDATES):
        if mask >> index & 1:
            search.parents[size] = search.candidates[field, index]
            cells = min(cells * search.kinds[search.parents[size]], _MAX_CELLS + 1)
            size += 1
    parents = search.parents[:size]
    left, lagged, batched = regress(features, field, parents, search.work)
    price = fair_price = 0.0
    for parent in parents:
        parameters = width(features, field, parent) * features.straight[field]
        own = parameters * np.log(features.rows) / 2
        fair_price += own
        price += (own + search.link_price) * inflation(features, field, parent, lagged, batched)
    if cells > _MAX_CELLS:
        return -np.inf
    if not cells:
        return float(-features.rows * left / 2 - price - size * search.link_price)
    # Counts see how categories interact, and carry their own price for rows without memory.
    gain = _log_evidence(search, field, parents) - _log_evidence(search, field, parents[:0])
    return float(gain - (price - fair_price))


@long_step
def _log_evidence(search: _Search, field: int, parents: Array) -> float:
    """The Bayesian Dirichlet score of a category's table of counts."""
    cell, counts, kinds = search.cell, search.counts, search.kinds[field]
    cells = kinds
    own = search.codes[field]
    for row in range(len(cell)):
        cell[row] = own[row]
    for parent in parents:
        codes, stride = search.codes[parent], np.uint16(cells)
        for row in range(len(cell)):
            cell[row] += stride * codes[row]
        cells *= search.kinds[parent]
    counts[:cells] = 0
    for row in range(len(cell)):
        counts[cell[row]] += 1
    evidence = 0.0
    for start in range(0, cells, kinds):
        seen = 0
        for count in counts[start : start + kinds]:
            if count:
                seen += count
                evidence += math.lgamma(count + _PRIOR) - math.lgamma(_PRIOR)
        if seen:
            evidence -= math.lgamma(seen + _PRIOR * kinds) - math.lgamma(_PRIOR * kinds)
    return evidence
