"""From a standardised window to a baseline: blankets, densities and a yardstick for drift."""

from dataclasses import dataclass

import numpy as np

from streamer.stats import merit
from streamer.stats.compiled import Array, Floats
from streamer.stats.densities import CATEGORICAL, Densities, Sample, learn_densities
from streamer.stats.mixture import OWN
from streamer.stats.monitor import Yardstick, measure
from streamer.stats.placement import lay_out
from streamer.stats.preparation import (
    CATEGORY,
    Layout,
)
from streamer.stats.scales import LEAST_VARIANCE
from streamer.stats.standardising import Standardised
from streamer.stats.structure import Structure, learn_structure

_CATEGORY_FLOOR = 0.01


@dataclass(frozen=True)
class Baseline:
    layout: Layout
    densities: Densities
    yardstick: Yardstick
    follows_time: Array  # per field
    strength: Floats
    sufficiency: Floats


def learn_baseline(window: Standardised, entities: Array) -> tuple[Baseline, Structure]:
    fields = window.fields.copy()
    is_category = fields["kind"] == CATEGORY
    kept = _telling_rows(window.positions, window.amounts, is_category)
    codes = np.where(window.amounts < 0, np.nan, window.amounts)
    table = np.where(is_category, codes, window.positions)[kept]
    structure = learn_structure(table[np.argsort(entities[kept], kind="stable")], is_category)
    layout, points, columns = lay_out(fields, window.profile, table, structure)

    width = len(columns)
    floors = np.full(points.shape[1], LEAST_VARIANCE)
    floors[: len(fields)] = np.where(is_category, _CATEGORY_FLOOR, window.floors)
    floors[width] = 1  # the column of zeros then adds nothing to a density
    holds = np.zeros(points.shape[1], np.int8)
    holds[: len(fields)] = np.where(is_category, CATEGORICAL, window.rests)
    holds[width + 2 :] = holds[layout.effects["field"]]
    sizes = np.zeros(width, np.int64)
    sizes[: len(fields)] = np.minimum(structure.blanket_sizes(), OWN)
    states = _rare_states(window.amounts[kept], is_category, window.rests)
    sample = Sample(points, entities[kept], len(fields), states, holds, floors, columns, sizes)
    densities, held_out = learn_densities(sample)

    usable = np.array([field not in structure.sources for field in range(len(fields))])
    baseline = Baseline(
        layout,
        densities,
        measure(points, held_out, len(fields)),
        window.follows_time,
        (merit.strengths(densities.groups, points, held_out) * (sizes > 0))[: len(fields)],
        merit.sufficiencies(densities.groups, points, sizes, usable),
    )
    return baseline, structure


def _telling_rows(points: Array, amounts: Floats, is_category: Array) -> Array:
    """Leave out each entity's first record, and a record repeated over and over."""
    is_first = (np.isnan(points) & ~np.isnan(amounts))[:, ~is_category].any(axis=1)
    changed = np.append(True, (np.nan_to_num(np.diff(amounts, axis=0)) != 0).any(axis=1))
    index = np.arange(len(points))
    is_echo = index - np.maximum.accumulate(index * changed) >= 8
    for kept in (~is_first & ~is_echo, ~is_first):
        if kept.sum() >= max(len(points) / 50, 15) and (kept.mean() > 0.1 or not is_echo.any()):
            return np.asarray(kept)
    return np.ones(len(points), bool)


def _rare_states(amounts: Floats, is_category: Array, rests: Array) -> list[Array]:
    """The rows of each rare category, and of each resting field's rare departures."""
    states = []
    for field in np.flatnonzero(is_category | rests):
        column = amounts[:, field]
        distinct, counts = np.unique(column[~np.isnan(column)], return_counts=True)
        if is_category[field]:
            states += [np.flatnonzero(column == kind) for kind in distinct]
        elif len(distinct):
            states.append(np.flatnonzero(np.abs(column - distinct[counts.argmax()]) > 0))
    return [rows for rows in states if 3 <= len(rows) < 0.04 * len(amounts)]
