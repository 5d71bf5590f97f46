"""From a record's values to a point: rates, levels and scales taken out, categories placed.

A point has one column per field, padded to whole groups, then a column of zeros, a column of NaN,
and one column for each effect: of a category, or along a curve, on another field.
"""

from typing import NamedTuple

import numpy as np

from streamer.stats.compiled import Array, Floats, Struct, kernel, step
from streamer.stats.lanes import WIDTH

NUMBER, COUNTER, CATEGORY = range(3)
SLOTS_PER_DAY = 288
DAY = 86400.0
SETTLED = 1000  # a level stands still after this many values, so that a creep cannot hide in it
STUCK = 40.0  # the surprise of a stuck field: beyond any alert budget
LARGEST = 1e100  # anything larger is a sentinel or an overflow, not a reading
FLAT = 39.0  # the same of a coarse field: worth an incident, but no mark against each record
_STRAIGHT = 3.0  # beyond this many standard deviations, a value grows with its logarithm
_CURVE_END, _CURVE_STEPS = 8, 16  # a curve is a table over these positions, so many to the unit
CURVE_GRID = np.linspace(-_CURVE_END, _CURVE_END, 2 * _CURVE_END * _CURVE_STEPS + 1)

FIELD = np.dtype(
    [
        ("kind", "i4"),
        ("per_second", "?"),  # a counter's rate is per second, or else per record
        ("is_coarse", "?"),  # it often repeats a value
        ("has_levels", "?"),  # whether entities differ in it
        ("knee", "f8"),  # if positive, amounts are taken as asinh(amount / knee)
        ("centre", "f8"),
        ("scale", "f8"),
        ("fleet_scale", "f8"),  # the spread over all entities
        ("stuck_after", "f8"),  # equal values in a row
        ("resting", "f8"),  # a value that it may keep for ever
        ("table", "i4"),  # a category's positions start here in `tables`, then come its rarities
        ("kinds", "i4"),
        ("novelty", "f8"),  # the surprise of a category never seen
    ],
    align=True,
)
EFFECT = np.dtype([("field", "i4"), ("table", "i4")])
TRACK = np.dtype(  # what one entity remembers of one field
    [
        ("last", "f8"),
        ("last_time", "f8"),
        ("level", "f8"),
        ("count", "i2"),  # values behind the level
        ("run", "i2"),  # equal values in a row; 0 before the first
        ("owner", "i4"),  # 1 + the slot of the incident that it is part of, or 0
        ("health", "f4"),
    ],
    align=True,
)

# The rows of a record's notes, which have one column per field. A position of 0 is BASE, and one of
# 1 is UNIT more. OWN_PART is without the time of day, and DAY_PART without the entity's level.
AMOUNT, BASE, UNIT, OWN_PART, DAY_PART, RULE = range(6)
NOTES = 6


class Layout(NamedTuple):
    fields: Array  # FIELD
    effects: Array  # EFFECT
    tables: Array  # float32
    profile: Floats  # (SLOTS_PER_DAY, fields): what the time of day adds


@step
def prepare(
    layout: Layout,
    values: Floats,
    time: float,
    tracks: Array,
    own_level: bool,
    point: Array,
    notes: Floats,
) -> bool:
    """Fill `point` and `notes`. Returns whether some field has no level to be judged against.

    A category's value is its code, or -1 - distance if it was never seen.
    """
    slot = 0 if np.isnan(time) else int(time % DAY / DAY * SLOTS_PER_DAY) % SLOTS_PER_DAY
    is_new = False
    for index in range(len(layout.fields)):
        field, track, amount = layout.fields[index], tracks[index], values[index]
        point[index] = notes[OWN_PART, index] = notes[DAY_PART, index] = np.nan
        notes[RULE, index] = 0.0
        if not abs(amount) < LARGEST:
            amount = np.nan
        if field.kind == COUNTER:
            amount = _rate(field, track, amount, time)
        notes[AMOUNT, index] = amount
        if np.isnan(amount):
            continue
        if field.kind == CATEGORY:
            if amount < 0:
                notes[RULE, index] = -amount * field.novelty
            else:
                point[index] = layout.tables[field.table + int(amount)]
                notes[RULE, index] = layout.tables[field.table + field.kinds + int(amount)]
            continue
        if field.kind == NUMBER:
            track.run = min(track.run, 30000) + 1 if amount == track.last else 1
            track.last = amount
            if track.run > field.stuck_after and amount != field.resting:
                notes[RULE, index] = FLAT if field.is_coarse else STUCK
        if field.knee > 0:
            amount = np.arcsinh(amount / field.knee)
        daily = 0.0 if np.isnan(time) else layout.profile[slot, index]
        base, unit = field.centre, field.scale
        if track.count == 0 and field.has_levels:
            # An entity's first value can only be compared with the whole fleet.
            is_new, unit = True, field.fleet_scale
            notes[RULE, index] = squash((amount - daily - base) / unit) ** 2 / 3
        else:
            if track.count and (field.has_levels or own_level):
                base, unit = track.level, unit * np.sqrt(1 + 1 / track.count)
            point[index] = squash((amount - daily - base) / unit)
            notes[DAY_PART, index] = amount - base
        notes[OWN_PART, index] = amount - daily
        notes[BASE, index] = base + daily
        notes[UNIT, index] = unit
    first = len(point) - len(layout.effects)
    for index, effect in enumerate(layout.effects):
        point[first + index] = _effect(layout, effect, values[effect.field], point[effect.field])
    return is_new


@step
def _effect(layout: Layout, effect: Struct, code: float, position: float) -> float:
    if layout.fields[effect.field].kind == CATEGORY:
        return float(layout.tables[effect.table + int(code)]) if code >= 0 else np.nan
    if np.isnan(position):
        return np.nan
    place = min(max((position + _CURVE_END) * _CURVE_STEPS, 0), len(CURVE_GRID) - 1.001)
    low, high = (
        layout.tables[effect.table + int(place)],
        layout.tables[effect.table + int(place) + 1],
    )
    return float(low + (high - low) * (place - int(place)))


@step
def settle(tracks: Array, notes: Floats, is_strange: bool) -> None:
    """Let a record move its entity's levels. All move alike, which keeps their relations."""
    for index, track in enumerate(tracks):
        is_trusted = track.count < 4 or not (is_strange or track.owner)
        if track.count < SETTLED and is_trusted and not np.isnan(notes[OWN_PART, index]):
            track.count += 1
            track.level += (notes[OWN_PART, index] - track.level) / track.count


@step
def hide(layout: Layout, tracks: Array, owner: int, point: Array, notes: Floats) -> None:
    """Make the fields of one incident missing, so that the others are judged without them."""
    for index, track in enumerate(tracks):
        if track.owner == owner:
            point[index] = np.nan
            notes[RULE, index] = 0.0
    first = len(point) - len(layout.effects)
    for index, effect in enumerate(layout.effects):
        if tracks[effect.field].owner == owner:
            point[first + index] = np.nan


def hidden(layout: Layout, points: Array, fields: Array) -> Array:
    """A copy of the points with the `fields`, a mask, missing."""
    points = points.copy()
    points[..., : fields.shape[-1]][fields] = np.nan
    points[..., points.shape[-1] - len(layout.effects) :][fields[..., layout.effects["field"]]] = (
        np.nan
    )
    return points


@step
def squash(deviation: float) -> float:
    if abs(deviation) <= _STRAIGHT:
        return deviation
    return float(np.copysign(_STRAIGHT * (1 + np.log(abs(deviation) / _STRAIGHT)), deviation))


def amounts(positions: Array, base: Floats, unit: Floats, knee: Floats) -> Floats:
    """Turn positions in a point back into the user's units."""
    size = np.abs(positions.astype(np.float64))
    far = size > _STRAIGHT
    size[far] = _STRAIGHT * np.exp(np.minimum(size[far] / _STRAIGHT - 1, 99))
    amount: Floats = base + np.copysign(size, positions) * unit
    if not np.any(knee):
        return amount
    return np.where(knee > 0, np.sinh(np.clip(amount, -230, 230)) * knee, amount)


@step
def _rate(field: Struct, track: Struct, total: float, time: float) -> float:
    """A counter's growth. A first value, a reset and a late record have none."""
    if np.isnan(total) or (track.run and time < track.last_time):
        return np.nan
    span = time - track.last_time if field.per_second else 1.0
    if track.run and not span > 0 and not np.isnan(track.last_time):
        return np.nan
    rate = (total - track.last) / span if track.run and total >= track.last else np.nan
    track.last, track.last_time, track.run = total, time, 1
    return float(rate)


def padded(fields: int) -> int:
    """The number of subspaces: that of the fields, rounded up to whole groups."""
    return -(-fields // WIDTH) * WIDTH


def blank_points(count: int, fields: int, effects: int) -> Array:
    width = padded(fields)
    points = np.full((count, width + 2 + effects), np.nan, np.float32)
    points[:, width] = 0
    return points


def prepare_all(
    layout: Layout, values: Floats, times: Floats, entities: Array, tracks: Array
) -> tuple[Array, Floats]:
    """The points and notes of many records, as `tracks` (entities, fields) would see them."""
    points = blank_points(len(values), len(layout.fields), len(layout.effects))
    notes = np.full((len(values), NOTES, len(layout.fields)), np.nan)
    _prepare_all(layout, np.ascontiguousarray(values), times, entities, tracks, points, notes)
    return points, notes


@kernel
def _prepare_all(
    layout: Layout,
    values: Floats,
    times: Floats,
    entities: Array,
    tracks: Array,
    points: Array,
    notes: Floats,
) -> None:
    never = len(values) < 0  # not a literal, for which the steps would be compiled once more
    for row, entity in enumerate(entities):
        prepare(layout, values[row], times[row], tracks[entity], never, points[row], notes[row])
        settle(tracks[entity], notes[row], never)
