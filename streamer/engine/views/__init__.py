"""The views of each subspace, and how their evidence adds up to one score.

To add a view, write a module with a `VIEW` (see `protocol.py`) and put it in the list below.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any, NamedTuple, cast

import numpy as np

from streamer.engine import tuning
from streamer.engine.jit import Array, Floats, Struct, kernel, long_step, step
from streamer.engine.jit.lanes import (
    WIDTH,
    highest,
    known,
    lanes,
    larger,
    log,
    magnitude,
    splat,
    sqrt,
    table,
    total,
    where,
)
from streamer.engine.views import averages, mixture, peaks
from streamer.engine.views.protocol import EVIDENCE, PREDICTION, Remark, Sample, Units

VIEWS = (mixture.VIEW, *averages.VIEWS, peaks.VIEW)  # each may build on those before it

Parameters = tuple[Array, ...]  # one array for each view, with one record per group
STATE = table("seen", "size", *(name for view in VIEWS for name in view.state))


def _in_turn(steps: Sequence[Callable[..., Any]]) -> Callable[..., None]:
    """One compiled step that calls that of each view, with the view's own parameters first.

    Its source is written out, since numba has no loop over different functions.
    """
    scope: dict[str, Any] = {"__name__": __name__}
    scope |= {f"step_{index}": own for index, own in enumerate(steps)}
    calls = (f"step_{index}(parameters[{index}][group], a, b, c)" for index in range(len(steps)))
    exec(f"def in_turn(parameters, group, a, b, c): {'; '.join(calls)}", scope)
    return step(cast(Callable[..., None], scope["in_turn"]))


_predict = _in_turn([view.predict for view in VIEWS])
_score = _in_turn([view.score for view in VIEWS])
_update = _in_turn([view.update for view in VIEWS])


class Scratch(NamedTuple):
    """One record's work, with one entry for each group of subspaces."""

    predictions: Array  # PREDICTION
    evidence: Array  # EVIDENCE
    after: Array  # STATE: its entity's, should the record be learned
    attempt: Array  # STATE: the same by the last call of `score`, with NaN for hidden fields

    @classmethod
    def blank(cls, groups: int) -> "Scratch":
        return cls(*(np.zeros(groups, kind) for kind in (PREDICTION, EVIDENCE, STATE, STATE)))


@step
def copy_state(source: Struct, target: Struct) -> None:
    """numba would assign a record byte by byte."""
    for column in range(len(lanes(source).all)):
        lanes(target).all[column] = lanes(source).all[column]


@step
def begin(scratch: Scratch, state: Array, fading: float) -> None:
    """Before each record."""
    for group, evidence in enumerate(scratch.evidence):
        out = lanes(evidence)
        copy_state(state[group], scratch.after[group])
        out.own_part = out.own_shift = out.own_rise = out.own_blame = splat(np.nan)
        out.fading, out.unexplained = splat(fading), splat(np.nan)


@long_step
def score(
    parameters: Parameters, columns: Array, state: Array, point: Array, scratch: Scratch
) -> None:
    """Fill the evidence of all subspaces. It may be called again, with some fields hidden."""
    for group in range(len(columns)):
        _predict(parameters, group, columns[group], point, lanes(scratch.predictions[group]))
        _weigh(parameters, group, state[group], scratch.predictions[group], point, scratch)


@step
def _weigh(
    parameters: Parameters,
    group: int,
    state: Struct,
    prediction: Struct,
    point: Array,
    scratch: Scratch,
) -> None:
    out, predicted = lanes(scratch.evidence[group]), lanes(prediction)
    before, attempt, after = (
        lanes(state),
        lanes(scratch.attempt[group]),
        lanes(scratch.after[group]),
    )
    out.expected, out.spread = predicted.expected, predicted.spread
    out.conditional, out.joint = predicted.conditional, predicted.joint
    out.position = position = lanes(point)[group]
    half = 0.5 * (position - predicted.expected) / predicted.spread
    size = 2 * log(magnitude(half) + sqrt(half * half + 1)) + 0 * half  # 2 asinh(residual / 2)
    out.residual = where(half < 0, 0 - size, size)
    # Far out, a relation is extrapolated, and need only explain the larger part.
    allowed = larger(tuning.NEAR_MISFIT * predicted.spread, 0.5 * magnitude(position))
    unexplained = magnitude(position - predicted.expected) / allowed
    out.unexplained = where(known(out.unexplained), out.unexplained, unexplained)
    attempt.size, attempt.seen = larger(size, magnitude(position)), 1 + 0 * position
    out.restart = larger(before.size > 2 * larger(attempt.size, tuning.ORDINARY), 1 - before.seen)
    out.part = out.shift = out.echo = splat(0)
    _score(parameters, group, before, attempt, out)
    present = known(out.misfit)
    out.part, out.echo = where(present, out.part, 0), where(present, out.echo, 0)
    out.last_part = where(present, out.last_part, 0)
    out.alone, out.blame = (
        where(known(out.alone), out.alone, 0),
        where(present, out.blame + out.part, -1),
    )
    out.own_part, out.own_shift = (
        where(present, out.part, out.own_part),
        where(present, out.shift, out.own_shift),
    )
    out.own_rise, out.own_blame = (
        where(present, out.rise, out.own_rise),
        where(present, out.blame, out.own_blame),
    )
    for column in range(len(after.all)):
        after.all[column] = where(
            known(attempt.all[column]), attempt.all[column], after.all[column]
        )


@step
def advance(state: Array, scratch: Scratch) -> None:
    """Move an entity's state on."""
    for group in range(len(state)):
        copy_state(scratch.after[group], state[group])


@step
def update(
    parameters: Parameters, state: Array, scratch: Scratch, learns: Array, weight: float
) -> None:
    """Learn in the subspaces that are not held."""
    for group, evidence in enumerate(scratch.evidence):
        out = lanes(evidence)
        out.learns = lanes(learns)[group] * known(out.own_part)
        _update(parameters, group, state[group], out.learns * weight, out)


@step
def combine(evidence: Array, fields: int) -> tuple[float, float, float]:
    """The record's evidence, the same for ranking, and about the largest residual.

    Many slightly odd fields add up, and the oddest counts once more, so that they do not drown it.
    """
    parts = top_part = ranks = top_rank = oddest = splat(0)
    for group in evidence:
        out = lanes(group)
        parts, top_part = parts + out.part, larger(top_part, out.part)
        echoed = out.part + tuning.ECHO_WEIGHT * out.echo
        ranks, top_rank = ranks + echoed, larger(top_rank, echoed)
        oddest = larger(oddest, out.alone)
    plain = total(parts) / np.sqrt(fields) + tuning.LARGEST_PART * highest(top_part)
    rank = total(ranks) / np.sqrt(fields) + tuning.LARGEST_PART * highest(top_rank)
    return float(plain), float(rank), float(np.sqrt(highest(oddest)))


def refresh(parameters: Parameters) -> None:
    for view, own in zip(VIEWS, parameters, strict=True):
        view.refresh(own)


def stateless(parameters: Parameters) -> Parameters:
    """With the views that follow an entity from record to record silenced."""
    return tuple(
        np.zeros_like(own) if view in averages.VIEWS else own
        for view, own in zip(VIEWS, parameters, strict=True)
    )


def expect(
    parameters: Parameters, columns: Array, points: Array, groups: Any = slice(None)
) -> Array:
    """(points, groups) PREDICTION, from the first view that has an expected range."""
    find, own = next(
        (it.expect, own) for it, own in zip(VIEWS, parameters, strict=True) if it.expect
    )
    return find(own[groups], columns, points)


def remark(parameters: Parameters, state: Array, field: int, units: Units) -> Remark:
    """What is oddest about a field, other than its value."""

    def lane(records: Array) -> dict[str, Array]:
        return {
            name: records[name][field // WIDTH, ..., field % WIDTH]
            for name in records.dtype.names or ()
        }

    now, pairs = lane(state), zip(VIEWS, parameters, strict=True)
    return max(view.remark(lane(own), now, units) for view, own in pairs if view.remark)


def fit(sample: Sample) -> Parameters:
    fitted: list[Array] = []
    for fit_views, _ in groupby(VIEWS, lambda view: view.fit):
        fitted += fit_views(sample, _Trial(sample, fitted))
    return tuple(fitted)


class _Trial(NamedTuple):
    sample: Sample
    fitted: list[Array]

    def statistics(self, parameters: Sequence[Array]) -> Array:
        return replay(self._among_all(parameters), self.sample, self.sample.held_out)[1]

    def states(self, parameters: Sequence[Array], group: int, rows: Array) -> Array:
        sample, states = self.sample, np.empty(len(rows), STATE)
        own = tuple(each[group : group + 1] for each in self._among_all(parameters))
        points = sample.points[:, group * WIDTH : (group + 1) * WIDTH].take(rows, axis=0)
        part = replace(sample, points=points, entities=sample.entities[rows])
        replay(own, part, sample.held_out[rows, group, None], states)
        return states

    def _among_all(self, parameters: Sequence[Array]) -> Parameters:
        known, groups = (*self.fitted, *parameters), len(self.sample.columns)
        return (*known, *(np.zeros(groups, view.parameters) for view in VIEWS[len(known) :]))


def replay(
    parameters: Parameters, sample: Sample, predictions: Array, trace: Array | None = None
) -> tuple[Floats, Array]:
    """The three results of `combine` for each row, and the statistics. Nothing is learned.

    A `trace` gets the first group's state after each row.
    """
    rows, groups = predictions.shape
    states = np.zeros((sample.entities.max() + 1, groups), STATE)
    scores, statistics = np.empty((3, rows)), np.empty((rows, groups, WIDTH), np.float32)
    arguments = (sample.points, sample.entities, sample.fields, states, Scratch.blank(groups))
    trace = np.empty(0, STATE) if trace is None else trace
    _replay(parameters, predictions, *arguments, scores, statistics, trace)
    return scores, statistics.reshape(rows, -1)


@kernel
def _replay(
    parameters: Parameters,
    predictions: Array,
    points: Array,
    entities: Array,
    fields: int,
    states: Array,
    scratch: Scratch,
    scores: Floats,
    statistics: Array,
    trace: Array,
) -> None:
    for row, entity in enumerate(entities):
        begin(scratch, states[entity], 1.0)
        for group, state in enumerate(states[entity]):
            _weigh(parameters, group, state, predictions[row, group], points[row], scratch)
            lanes(statistics)[row, group] = lanes(scratch.evidence[group]).statistic
        advance(states[entity], scratch)
        scores[0, row], scores[1, row], scores[2, row] = combine(scratch.evidence, fields)
        if len(trace):
            copy_state(scratch.after[0], trace[row])
