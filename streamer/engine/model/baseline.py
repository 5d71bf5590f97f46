"""From a standardised training set to a baseline: subspaces, their views, and calibrations."""

from dataclasses import dataclass

import numpy as np

from streamer.engine import tuning, views
from streamer.engine.features.encoding import CATEGORY, blank_points, has_bursts, zero_column
from streamer.engine.features.robust import autocorrelation, filled, means, quantiles
from streamer.engine.features.standardising import Standardised
from streamer.engine.jit import Array, Floats
from streamer.engine.model.departures import Reference, measure
from streamer.engine.model.subspaces import Subspace, choose_subspaces, lay_out, narrowed
from streamer.engine.model.surprise import calibrate_scores
from streamer.engine.structure.blankets import MAX_MEMBERS, Structure, learn_structure
from streamer.engine.views.protocol import CATEGORICAL, Sample, flat, residuals
from streamer.records.sorting import counted


@dataclass
class Baseline:
    fields: Array  # FIELD
    profile: Floats  # (slots, fields)
    subspaces: list[Subspace]
    parameters: views.Parameters
    calibration: Array  # the tables of `surprise.py`
    reference: Reference
    # Per field.
    reach: Floats  # how many spreads hold 95% of its values
    follows_time: Array
    strength: Floats  # the mutual information of the field and its blanket, in nats
    sufficiency: Floats  # what the other fields still add

    def __post_init__(self) -> None:
        self.encoding, self.columns = lay_out(self.fields, self.profile, self.subspaces)
        self.lacks_views = not all(
            own["weight"].any() for own in self.parameters
        )  # it predates them
        self.blanket_sizes = np.array([subspace.blanket_size for subspace in self.subspaces])
        self.members = np.full((len(self.fields), MAX_MEMBERS), -1)
        for row, subspace in zip(self.members, self.subspaces, strict=True):
            row[: len(subspace.members)] = subspace.members


def learn_baseline(
    rows: Standardised, entities: Array, span: float, share: float
) -> tuple[Baseline, Structure]:
    """`span` and `share` are those of `Sample`."""
    is_category, fields = rows.fields["kind"] == CATEGORY, len(rows.fields)
    kept = _telling_rows(rows.positions, rows.amounts, is_category)
    codes = np.where(rows.amounts < 0, np.nan, rows.amounts)
    table = np.where(is_category, codes, rows.positions)[kept]
    structure = learn_structure(table[np.argsort(entities[kept], kind="stable")], is_category)
    subspaces, sample = _sample(rows, table, kept, entities[kept], structure, (span, share))
    del codes, table  # each is as large as the training set

    parameters = views.fit(sample)
    sizes = np.array([subspace.blanket_size for subspace in subspaces])
    usable = np.array([field not in structure.sources for field in range(fields)])
    misses = np.abs(residuals(sample.points, sample.held_out)[sample.weights > 0, :fields])
    baseline = Baseline(
        rows.fields,
        rows.profile,
        subspaces,
        parameters,
        calibrate_scores(views.replay(parameters, sample, sample.held_out)[0], sample.memory.max()),
        measure(sample.points, sample.held_out, fields),
        reach=np.clip(quantiles(misses, [0.95])[0], 1.5, 4),
        follows_time=rows.follows_time,
        strength=_strengths(parameters, sample) * (sizes > 0),
        sufficiency=_sufficiencies(parameters, sample, sizes, usable),
    )
    return baseline, structure


def _sample(
    rows: Standardised,
    table: Floats,
    kept: Array,
    entities: Array,
    structure: Structure,
    pace: tuple[float, float],
) -> tuple[list[Subspace], Sample]:
    is_category, fields = rows.fields["kind"] == CATEGORY, len(rows.fields)
    subspaces, positions, effects = choose_subspaces(rows.fields, table, structure)
    encoding, columns = lay_out(rows.fields, rows.profile, subspaces)
    points, zeros = blank_points(len(table), encoding), zero_column(fields)
    points[:, :fields], points[:, zeros + 2 :] = positions, effects
    floors = np.full(points.shape[1], tuning.MIN_VARIANCE)
    floors[:fields] = np.where(is_category, tuning.CATEGORY_VARIANCE, rows.floors)
    floors[zeros] = 1  # the column of zeros then adds nothing to a density
    kinds = np.zeros(points.shape[1], np.int8)
    kinds[:fields] = np.where(is_category, CATEGORICAL, rows.rests)
    kinds[zeros + 2 :] = kinds[encoding.effects["field"]]
    states = _rare_states(rows.amounts[kept], is_category, rows.rests)
    facts = (columns, kinds, floors, states, *pace, has_bursts(rows.fields))
    over_time, unset = _over_time(points[:, :fields], entities), np.zeros(0)
    return subspaces, Sample(points, entities, fields, *facts, *over_time, unset, unset)


def _over_time(positions: Array, entities: Array) -> tuple[Floats, Floats, Floats]:
    """Each field's autocorrelation within entities, its memory, and its steadiness."""
    tame, order = np.clip(positions, -3, 3), np.argsort(entities, kind="stable")
    apart = np.insert(tame[order], np.flatnonzero(np.diff(entities[order])) + 1, np.nan, axis=0)
    alike = np.clip(autocorrelation(apart), 0, 1)
    chance = max(tuning.MEMORY_FROM, 2.5 / np.sqrt(len(tame)))
    centred = filled(tame)
    wandering = np.mean([part.mean(axis=0) ** 2 for part in np.array_split(centred, 4)], axis=0)
    steadiness = np.clip(1 - wandering / ((centred**2).mean(axis=0) + 1e-9), 0.01, 1)
    return alike, np.clip((alike - chance) / tuning.MEMORY_SPAN, 0, 1), steadiness


def _strengths(parameters: views.Parameters, sample: Sample) -> Floats:
    """The mean of log P(x | blanket) - log P(x): minus the log contrast."""
    alone = views.expect(parameters, narrowed(sample.columns, 0, sample.fields), sample.points)
    gains = flat(alone, "conditional") - flat(sample.held_out, "conditional")
    return np.maximum(means(np.clip(gains, -10, 10)), 0)[: sample.fields]


def _sufficiencies(
    parameters: views.Parameters, sample: Sample, sizes: Array, usable: Array
) -> Floats:
    """What a linear model of the `usable` other fields adds to each blanket, on held-out rows."""
    fields, points = sample.fields, sample.points
    blankets = narrowed(sample.columns, sizes, fields)
    misses = residuals(points, views.expect(parameters, blankets, points))[:, :fields]
    misses = filled(np.clip(misses, -5, 5))
    others, half = filled(points[:, :fields]) * usable, len(points) // 2
    precision = np.linalg.inv(others[:half].T @ others[:half] + np.eye(fields))
    slopes = precision @ (others[:half].T @ misses[:half])
    slopes -= precision * (np.diag(slopes) / np.diag(precision))  # a field may not predict itself
    before = (misses[half:] ** 2).mean(axis=0) + 1e-9
    after = ((misses[half:] - others[half:] @ slopes) ** 2).mean(axis=0) + 1e-9
    return np.asarray(np.maximum(np.log(before / after) / 2, 0))


def _telling_rows(points: Array, amounts: Floats, is_category: Array) -> Array:
    """Leave out each entity's first record, and a record repeated over and over."""
    is_first = (np.isnan(points) & ~np.isnan(amounts))[:, ~is_category].any(axis=1)
    changed = np.append(True, (np.abs(amounts[1:] - amounts[:-1]) > 0).any(axis=1))
    index = np.arange(len(points))
    is_echo = index - np.maximum.accumulate(index * changed) >= tuning.ECHO_RUN
    for kept in (~is_first & ~is_echo, ~is_first):
        if kept.sum() >= max(len(points) / 50, 15) and (kept.mean() > 0.1 or not is_echo.any()):
            return np.asarray(kept)
    return np.ones(len(points), bool)


def _rare_states(amounts: Floats, is_category: Array, rests: Array) -> list[Array]:
    """The rows of each rare category, and of each resting field's rare departures."""
    states = []
    for field in np.flatnonzero(is_category | rests):
        column = amounts[:, field]
        distinct, counts = counted(column[~np.isnan(column)])
        if is_category[field]:
            states += [np.flatnonzero(column == kind) for kind in distinct]
        elif len(distinct):
            states.append(np.flatnonzero(np.abs(column - distinct[counts.argmax()]) > 0))
    return [rows for rows in states if 3 <= len(rows) < tuning.RARE_STATE * len(amounts)]
