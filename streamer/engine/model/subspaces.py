"""Give each subspace its columns, so that its field is nearly linear in them.

A category, or a number that the field follows along a curve, enters as its effect on the field.
"""

from typing import NamedTuple

import numpy as np

from streamer.engine import tuning
from streamer.engine.features import categories
from streamer.engine.features.encoding import CURVE_GRID, EFFECT, Encoding, zero_column
from streamer.engine.features.robust import filled
from streamer.engine.jit import Array, Floats
from streamer.engine.jit.lanes import spread_out
from streamer.engine.structure.blankets import MAX_MEMBERS, Structure
from streamer.records.sorting import counted, median

_KNOT_LEVELS = np.array([0.02, *np.linspace(0.08, 0.92, 11), 0.98])
_SCREENED_ROWS = 600


class Subspace(NamedTuple):
    """One field, and the others that it is scored with."""

    members: list[int]
    effects: list[Array]  # per member: by category or over CURVE_GRID; empty if it enters as it is
    blanket_size: int  # further members are stand-ins
    positions: Array  # of the field's own categories; empty for a number
    rarities: Array  # their surprise, where they are rare


def choose_subspaces(
    fields: Array, table: Floats, structure: Structure
) -> tuple[list[Subspace], Floats, Array]:
    """Also returns the rows' positions and effects, each with one column per field or effect.

    `table` is (rows, fields), with numbers as positions and categories as codes.
    """
    columns, nothing, kinds = table.T.copy(), np.zeros(0), fields["kinds"].tolist()
    own = columns.copy()
    positions = dict.fromkeys(range(len(kinds)), nothing)
    for field in np.flatnonzero(kinds).tolist():
        neighbours = [
            categories.indicators(table[:, m], kinds[m]) if kinds[m] else table[:, [m]]
            for m in structure.members[field]
        ]
        near = np.hstack([table[:, :0], *neighbours])
        positions[field] = categories.positions(table[:, field], kinds[field], near)
        own[field] = categories.look_up(positions[field], columns[field])

    subspaces, extra = [], []
    for field, size in enumerate(structure.blanket_sizes()):
        members = structure.members[field]
        near, effects = own[members], [nothing] * len(members)
        for slot, member in enumerate(members):
            values, others = columns[member], [it for it in range(len(members)) if it != slot]
            if kinds[member]:
                effects[slot] = categories.effects(
                    values, kinds[member], own[field], near[others].T
                )
                near[slot] = categories.look_up(effects[slot], values)
            elif member in structure.curved[field] and not kinds[field]:
                effects[slot] = _curve(values, own[field], near[others])
                if len(effects[slot]):
                    near[slot] = np.interp(values, CURVE_GRID, effects[slot])
        extra += [near[slot].astype(np.float32) for slot, it in enumerate(effects) if len(it)]
        rarities = categories.rarities(table[:, field], kinds[field]) if kinds[field] else nothing
        rarities = rarities * bool(
            fields["novelty"][field]
        )  # where new ones are usual, so are rare ones
        subspaces.append(
            Subspace(members, effects, min(size, MAX_MEMBERS), positions[field], rarities)
        )
    return subspaces, own.T, np.reshape(extra, (len(extra), len(table))).T


def lay_out(fields: Array, profile: Floats, subspaces: list[Subspace]) -> tuple[Encoding, Array]:
    """The encoding that fills a point, and each subspace's (groups, SLOTS, WIDTH) columns in it."""
    zeros, fields, end = zero_column(len(fields)), fields.copy(), 0
    columns = np.full((zeros, MAX_MEMBERS + 1), zeros, np.int32)
    columns[:, -1] = np.arange(zeros)
    tables, effects = [], list[tuple[int, int]]()
    for field, subspace in enumerate(subspaces):
        fields["table"][field], end = end, end + 2 * len(subspace.positions)
        tables += [subspace.positions, subspace.rarities, *subspace.effects]
        for slot, (member, effect) in enumerate(
            zip(subspace.members, subspace.effects, strict=True)
        ):
            columns[field, slot] = zeros + 2 + len(effects) if len(effect) else member
            effects += [(member, end)] * bool(len(effect))
            end += len(effect)
    encoding = Encoding(
        fields, np.array(effects, EFFECT), np.concatenate(tables, dtype="f4"), profile
    )
    return encoding, np.ascontiguousarray(spread_out(columns))


def narrowed(columns: Array, counts: Array | int, fields: int) -> Array:
    """The columns with only each subspace's first `counts` members; the rest are missing."""
    kept = counts if isinstance(counts, int) else spread_out(counts)[:, None]
    is_member = np.arange(MAX_MEMBERS + 1)[:, None] < MAX_MEMBERS
    is_dropped = is_member & (np.arange(MAX_MEMBERS + 1)[:, None] >= kept)
    return np.where(is_dropped, np.int32(zero_column(fields) + 1), columns)


def _curve(values: Floats, target: Floats, others: Floats) -> Floats:
    """What `values` add to `target` at each point of CURVE_GRID. Empty if a line will do.

    `others` is (members, rows).
    """
    rows = np.isfinite(values + target).nonzero()[0][-2000:]
    if len(rows) < tuning.MIN_CURVE_ROWS:
        return np.zeros(0)
    # Most curves are too slight, which a part of the rows shows as well.
    if len(rows) > _SCREENED_ROWS:
        part = rows[:: len(rows) // _SCREENED_ROWS + 1]
        if not len(_curve(values[part], target[part], others[:, part])):
            return np.zeros(0)
    values, target = values[rows], target[rows]
    knots = counted(np.sort(values)[(_KNOT_LEVELS * len(rows)).astype(np.intp)])[0]
    if len(knots) < 8:
        return np.zeros(0)

    def design(x: Floats, covariates: Floats) -> Floats:
        """(features, rows): the covariates, a constant, the line, and a hinge at each knot."""
        features = np.empty((len(covariates) + 2 + len(knots), len(x)))
        line, hinges = features[: -len(knots)], features[-len(knots) :]
        line[:-2], line[-2], line[-1] = covariates, 1, x
        np.maximum(np.subtract(x, knots[:, None], out=hinges), 0, out=hinges)
        return features

    def fit(features: Floats, weighted: Floats) -> tuple[Array, Array]:
        gram = weighted @ features.T + 1e-3 * np.eye(len(features))
        slopes = np.linalg.solve(gram, weighted @ target)
        return slopes, np.abs(target - slopes @ features)

    weighted = features = design(values, filled(others.take(rows, axis=1).T).T)
    line_error = fit(line := features[: -len(knots)], line)[1].sum()
    for _ in range(3):  # reweighted, so that anomalies do not bend it
        slopes, errors = fit(features, weighted)
        if errors.sum() ** 2 > tuning.CURVE_GAIN * line_error**2:
            return np.zeros(0)
        weighted = features / (1 + (errors / (6 * median(errors) + 1e-9)) ** 2)
    curve = slopes @ design(CURVE_GRID, np.zeros((len(others), 1)))
    effect = np.interp(values, CURVE_GRID, curve)
    return np.asarray((curve - effect.mean()) / (effect.std() + 1e-9))
