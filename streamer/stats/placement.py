"""Give each subspace its columns, so that its field is nearly linear in them.

A category, or a number that the field follows along a curve, enters as its effect on the field.
"""

import numpy as np

from streamer.stats import categories
from streamer.stats.compiled import Array, Floats
from streamer.stats.mixture import SLOTS
from streamer.stats.preparation import CURVE_GRID, EFFECT, Layout, blank_points, padded
from streamer.stats.robust import filled
from streamer.stats.structure import Structure

_CURVE_LEAVES = 0.25  # a curve is used if it leaves at most this share of what a line leaves
_KNOT_LEVELS = np.array([0.02, *np.linspace(0.08, 0.92, 11), 0.98])


def lay_out(
    fields: Array, profile: Floats, table: Floats, structure: Structure
) -> tuple[Layout, Array, Array]:
    """The layout, the window's points, and each subspace's columns.

    `table` is (rows, fields), with numbers as positions and categories as codes.
    """
    kinds, members, curved = fields["kinds"], structure.members, structure.curved
    own, tables = table.copy(), [np.zeros(0)]
    for field in np.flatnonzero(kinds).tolist():
        neighbours = [
            categories.indicators(table[:, m], kinds[m]) if kinds[m] else table[:, [m]]
            for m in members[field]
        ]
        near = np.hstack([table[:, :0], *neighbours])
        fields["table"][field] = sum(map(len, tables))
        tables.append(categories.positions(table[:, field], kinds[field], near))
        own[:, field] = categories.look_up(tables[-1], table[:, field])
        tables.append(categories.rarities(table[:, field], kinds[field]))

    effects: list[tuple[int, int]] = []
    extra, end, width = [], sum(map(len, tables)), padded(len(fields))
    columns = np.full((width, SLOTS), width, np.int32)
    columns[:, -1] = np.arange(width)
    for field, chosen in enumerate(members):
        columns[field, : len(chosen)] = chosen
        near = own[:, chosen]
        for slot, member in enumerate(chosen):
            values, others = table[:, member], np.delete(near, slot, axis=1)
            if kinds[member]:
                effect = categories.effects(values, kinds[member], own[:, field], others)
                near[:, slot] = categories.look_up(effect, values)
            elif (
                member in curved[field]
                and not kinds[field]
                and len(effect := _curve(values, own[:, field], others))
            ):
                near[:, slot] = np.interp(values, CURVE_GRID, effect)
            else:
                continue
            columns[field, slot] = width + 2 + len(effects)
            effects.append((member, end))
            tables.append(effect)
            extra.append(near[:, slot])
            end += len(effect)
    points = blank_points(len(table), len(fields), len(effects))
    points[:, : len(fields)] = own
    points[:, width + 2 :] = np.reshape(extra, (len(effects), len(table))).T
    flat = np.concatenate(tables).astype(np.float32)
    return Layout(fields, np.array(effects, EFFECT), flat, profile), points, columns


def _curve(values: Floats, target: Floats, others: Floats) -> Floats:
    """What `values` add to `target` at each point of CURVE_GRID. Empty if a line will do."""
    rows = np.flatnonzero(np.isfinite(values + target))[-2000:]
    if len(rows) < 200:
        return np.zeros(0)
    values, target = values[rows], target[rows]
    knots = np.unique(np.sort(values)[(_KNOT_LEVELS * len(rows)).astype(np.intp)])
    if len(knots) < 8:
        return np.zeros(0)

    def basis(x: Floats) -> Floats:
        return np.column_stack([np.ones(len(x)), x, np.maximum(x[:, None] - knots, 0)])

    def fit(design: Floats, weights: Floats) -> tuple[Array, Array]:
        weighted = design.T * weights
        slopes = np.linalg.solve(
            weighted @ design + 1e-3 * np.eye(len(weighted)), weighted @ target
        )
        return slopes, np.abs(target - design @ slopes)

    design, weights = np.column_stack([filled(others[rows]), basis(values)]), np.ones(len(rows))
    line_errors = fit(design[:, : -len(knots)], weights)[1]
    for _ in range(3):  # reweighted, so that anomalies do not bend it
        slopes, errors = fit(design, weights)
        if errors.mean() ** 2 > _CURVE_LEAVES * line_errors.mean() ** 2:
            return np.zeros(0)
        weights = 1 / (1 + (errors / (6 * np.median(errors) + 1e-9)) ** 2)
    curve = basis(CURVE_GRID) @ slopes[others.shape[1] :]
    effect = np.interp(values, CURVE_GRID, curve)
    return np.asarray((curve - effect.mean()) / (effect.std() + 1e-9))
