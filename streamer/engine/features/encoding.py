"""From a record's values to a point: rates, levels and scales taken out, categories placed.

A point has one position per field, padded to whole groups, then a column of zeros, a column of
NaN, and one column for each effect: of a category, or along a curve, on another field.
"""

from typing import NamedTuple

import numpy as np

from streamer.engine import tuning
from streamer.engine.jit import Array, Floats, Struct, kernel, step
from streamer.engine.jit.lanes import WIDTH, groups
from streamer.records.values import LARGEST, SMALLEST

NUMBER, COUNTER, CATEGORY = range(3)
SLOTS_PER_DAY = 288
DAY = 86400.0
SLOT = DAY / SLOTS_PER_DAY
_CURVE_END, _CURVE_STEPS = 8, 16  # a curve is a table over these positions, so many to the unit
CURVE_GRID = np.linspace(-_CURVE_END, _CURVE_END, 2 * _CURVE_END * _CURVE_STEPS + 1)

FIELD = np.dtype(  # how one field is encoded
    [
        ("kind", "i4"),
        ("per_second", "?"),  # a counter's rate is per second, or else per record
        ("resets_below", "f8"),  # tells a counter's reset from a fall; see FieldSpec
        ("period", "f8"),  # of an angle whose rate is its turn; else 0
        ("is_coarse", "?"),  # it often repeats a value
        ("has_levels", "?"),  # whether entities differ in it
        ("knee", "f8"),  # if positive, amounts are taken as asinh(amount / knee)
        ("is_positive", "?"),  # it has never been below 0
        ("centre", "f8"),
        ("slope", "f8"),  # its trend per second,
        ("pivot", "f8"),  # which adds nothing at this time
        ("scale", "f8"),
        ("fleet_scale", "f8"),  # the spread over all entities
        ("level_weight", "f8"),  # of `centre` in an entity's level, in records
        ("spread_weight", "f8"),  # of `scale` in an entity's spread; 0 if all have the same
        ("resolution", "f8"),  # the usual step between two of its values
        ("absent_after", "f8"),  # an entity's records in a row without it; 0 for never
        ("lowest", "f8"),  # the positions to which it has burst time and again in training
        ("highest", "f8"),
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
        ("variance", "f8"),  # around the level
        ("count", "i2"),  # values behind the level
        ("degrees", "i2"),  # of freedom behind the variance
        ("absent", "i2"),  # 1 + its records since it last had the field; 0 if it never has
        ("run", "i2"),  # equal values in a row; 0 before the first
        ("owner", "i4"),  # 1 + the slot of the incident that it is part of, or 0
        ("health", "f4"),  # evidence of its recovery from that incident
        ("above", "f4"),  # a departure beyond this, or below the next, updates that incident
        ("below", "f4"),
    ],
    align=True,
)
VALUE = np.dtype(  # one field of one record, as it was encoded
    [
        ("amount", "f8"),  # in the user's units; a counter's rate; a category's code
        ("base", "f8"),  # the amount at position 0
        ("unit", "f8"),  # how much more it is at position 1
        ("deseasoned", "f8"),  # less what the profile and the trend add
        ("centred", "f8"),  # less the entity's level
        ("rule", "f8"),  # the surprise of a new, rare or stuck value; otherwise 0
    ]
)


class Encoding(NamedTuple):
    fields: Array  # FIELD
    effects: Array  # EFFECT
    tables: Array  # float32
    profile: Floats  # (slots, fields): what the time adds, over a day or a week; or no slots


@step
def encode(
    encoding: Encoding,
    numbers: Floats,
    time: float,
    local: float,
    tracks: Array,
    own_level: bool,
    point: Array,
    values: Array,
) -> bool:
    """Fill `point` and `values`. Returns whether some field has no level to be judged against.

    A category's number is its code, or -1 - distance if it was never seen.
    """
    slots = len(encoding.profile)
    # A time that the clock doubts, as it does after a long gap, still gives the time of day.
    slot = int(np.floor(local / SLOT)) % slots if slots and np.isfinite(local) else -1
    is_new = False
    for index in range(len(encoding.fields)):
        field, track, value = encoding.fields[index], tracks[index], values[index]
        point[index] = value.deseasoned = value.centred = np.nan
        value.rule, amount = 0.0, _in_range(numbers[index])
        if field.kind == COUNTER:
            amount = _in_range(_rate(field, track, amount, time))
        value.amount = amount
        if np.isnan(amount):
            continue
        if field.kind == CATEGORY:
            if amount < 0:
                value.rule = max(-amount * field.novelty, (-amount - 1) * tuning.FAR_CODE)
            else:
                point[index] = encoding.tables[field.table + int(amount)]
                value.rule = encoding.tables[field.table + field.kinds + int(amount)]
            continue
        if field.kind == NUMBER:
            track.run = min(track.run, 30000) + 1 if amount == track.last else 1
            track.last = amount
            if _is_stuck(field, track):
                value.rule = (
                    tuning.COARSE_STUCK_SURPRISE if field.is_coarse else tuning.STUCK_SURPRISE
                )
        if field.knee > 0:
            amount = np.arcsinh(amount / field.knee)
        daily = 0.0 if slot < 0 else encoding.profile[slot, index]
        if field.slope:
            daily += field.slope * (_latest(field, track, time) - field.pivot)
        base, unit = field.centre, field.scale
        if track.count == 0 and field.has_levels:
            # An entity's first value can only be compared with the whole fleet.
            is_new, unit = True, field.fleet_scale
            value.rule = _squash((amount - daily - base) / unit) ** 2 / 3
        else:
            if track.count and (field.has_levels or own_level):
                base, unit = _own_level_and_unit(field, track, own_level)
            point[index] = _squash((amount - daily - base) / unit)
            value.centred = amount - base
        value.deseasoned, value.base, value.unit = amount - daily, base + daily, unit
    first = len(point) - len(encoding.effects)
    for index, effect in enumerate(encoding.effects):
        point[first + index] = _effect(encoding, effect, numbers[effect.field], point[effect.field])
    return is_new


@step
def _own_level_and_unit(field: Struct, track: Struct, is_rebased: bool) -> tuple[float, float]:
    """Both are shrunk toward the fleet's, and the unit is wider while they are in doubt."""
    weight = 0.0 if is_rebased else field.level_weight
    share, unit = 1 / (track.count + weight), field.scale
    level = track.level + (field.centre - track.level) * weight * share
    if field.spread_weight:
        doubt = 1 + tuning.SPREAD_DOUBT / (field.spread_weight + track.degrees)
        unit = np.sqrt(_own_variance(field, track)) * doubt
    return float(level), float(unit * np.sqrt(1 + share))


def own_variance(field: Struct, track: Struct) -> Array:
    """An entity's, shrunk toward the fleet's. For one field and its track, or arrays of them."""
    total = field["spread_weight"] * field["scale"] ** 2 + track["degrees"] * track["variance"]
    shrunk = total / np.maximum(field["spread_weight"] + track["degrees"], 1)
    variance: Array = np.maximum(shrunk, field["resolution"] ** 2 / 4)
    return variance


def has_bursts(fields: Array) -> bool:
    """Whether some field was gross time and again in training, as in most real systems."""
    return bool(np.maximum(fields["highest"], -fields["lowest"]).max() > tuning.FAR_MISFIT)


def is_absent(field: Struct, track: Struct) -> Array:
    """Whether an entity has stopped reporting a field that others still report."""
    absent: Array = (field["absent_after"] > 0) & (track["absent"] > 1 + field["absent_after"])
    return absent


def is_stuck(field: Struct, track: Struct) -> Array:
    """For one field and its track, or for arrays of them."""
    stuck: Array = (track["run"] > field["stuck_after"]) & (track["last"] != field["resting"])
    return stuck


_own_variance, _is_absent, _is_stuck = step(own_variance), step(is_absent), step(is_stuck)


@step
def follow_absences(
    encoding: Encoding, numbers: Floats, tracks: Array, heard: Array, since: int, values: Array
) -> None:
    """A lacking value counts only if the field was `heard` from another entity `since` then.

    So a field that the whole fleet drops is a change of schema, and no entity's fault.
    """
    for index, track in enumerate(tracks):
        if abs(numbers[index]) < LARGEST:
            track.absent = 1
            continue
        if track.absent and heard[index] > since:
            track.absent = min(track.absent, 30000) + 1
        if _is_absent(encoding.fields[index], track):
            values[index].rule = tuning.COARSE_STUCK_SURPRISE


@step
def _in_range(number: float) -> float:
    """Within this range, no square, sum or ratio of a field's values leaves that of a float."""
    return (0.0 if abs(number) < SMALLEST else number) if abs(number) < LARGEST else np.nan


@step
def _rate(field: Struct, track: Struct, total: float, time: float) -> float:
    """A counter's growth. A first value, a reset and a late record have none."""
    if np.isnan(total):
        return np.nan
    if track.run and time < track.last_time:
        if total <= track.last:
            return np.nan
        track.run = 0  # it has grown, so it is the clock that went back
    span = time - track.last_time if field.per_second else 1.0
    if track.run and not span > 0 and not np.isnan(track.last_time):
        return np.nan
    growth = total - track.last
    if field.period:
        growth = (growth + field.period / 2) % field.period - field.period / 2
    has_reset = field.resets_below > 0 > growth and total <= field.resets_below * track.last
    has_reset |= field.resets_below < 0 < growth and track.last <= -field.resets_below * total
    rate = growth / span if track.run and not has_reset else np.nan
    track.last, track.last_time, track.run = total, time, 1
    return float(rate)


@step
def _latest(field: Struct, track: Struct, time: float) -> float:
    """The time, or for a record without one, that of the entity's last."""
    if np.isnan(time):
        return float(track.last_time if track.last_time > field.pivot else field.pivot)
    track.last_time = time
    return time


@step
def restart_rates(encoding: Encoding, tracks: Array) -> None:
    """Take the next value of each counter per second as its first."""
    for index, track in enumerate(tracks):
        if encoding.fields[index].kind == COUNTER and encoding.fields[index].per_second:
            track.run = 0


@step
def _effect(encoding: Encoding, effect: Struct, code: float, position: float) -> float:
    if encoding.fields[effect.field].kind == CATEGORY:
        return float(encoding.tables[effect.table + int(code)]) if code >= 0 else np.nan
    if np.isnan(position):
        return np.nan
    place = min(max((position + _CURVE_END) * _CURVE_STEPS, 0), len(CURVE_GRID) - 1.001)
    start = effect.table + int(place)
    low, high = encoding.tables[start], encoding.tables[start + 1]
    return float(low + (high - low) * (place - int(place)))


@step
def _squash(deviation: float) -> float:
    linear = tuning.LINEAR_RANGE
    if abs(deviation) <= linear:
        return deviation
    return float(
        np.copysign(linear * (1 + np.log(min(abs(deviation), LARGEST) / linear)), deviation)
    )


def amounts(positions: Array, base: Floats, unit: Floats, fields: Struct) -> Floats:
    """Turn positions back into the user's units, by one FIELD or an array of them."""
    size, linear = np.abs(positions.astype(np.float64)), tuning.LINEAR_RANGE
    far = size > linear
    size[far] = linear * np.exp(np.minimum(size[far] / linear - 1, 99))
    amount: Floats = base + np.copysign(size, positions) * unit
    if np.any(knee := fields["knee"]):
        amount = np.where(knee > 0, np.sinh(np.clip(amount, -230, 230)) * knee, amount)
    # An entity's own level, or a trend, may have gone far below 0 since the training set.
    return np.where(fields["is_positive"] & (base > -linear * unit), np.maximum(amount, 0), amount)


@step
def departure(field: Struct, value: Struct, position: float) -> float:
    """A number's amount less the amount at this position."""
    size, linear = abs(position), tuning.LINEAR_RANGE
    if size > linear:
        size = linear * np.exp(min(size / linear - 1, 99))
    amount = value.base + np.copysign(size, position) * value.unit
    if field.knee > 0:
        amount = np.sinh(min(max(amount, -230), 230)) * field.knee
    return float(value.amount - amount)


@step
def update_levels(tracks: Array, values: Array, is_flagged: bool) -> None:
    """Let a record move its entity's levels and spreads. All move alike, to keep relations."""
    for index, track in enumerate(tracks):
        amount = values[index].deseasoned
        # An incident must not keep a young entity from showing that it is only noisy.
        is_odd = is_flagged or (track.owner and track.count >= tuning.DEEP)
        is_trusted = track.count < tuning.LEVEL_TRUSTED or not is_odd
        if track.count < tuning.LEVEL_RECORDS and is_trusted and not np.isnan(amount):
            track.count += 1
            gap = amount - track.level
            track.level += gap / track.count
            if track.count > 1:
                square = gap * (amount - track.level)  # Welford's update
                if track.degrees > tuning.LEVEL_TRUSTED and track.variance > 0:
                    square = min(square, tuning.SPREAD_CLIP**2 * track.variance)
                track.degrees = min(track.degrees + 1, tuning.LEVEL_RECORDS)
                track.variance += (square - track.variance) / track.degrees


@step
def hide(encoding: Encoding, tracks: Array, owner: int, point: Array, values: Array) -> None:
    """Make the fields of one incident missing, so that the others are judged without them."""
    for index, track in enumerate(tracks):
        if track.owner == owner:
            point[index], values[index].rule = np.nan, 0.0
    first = len(point) - len(encoding.effects)
    for index, effect in enumerate(encoding.effects):
        if tracks[effect.field].owner == owner:
            point[first + index] = np.nan


def without(encoding: Encoding, points: Array, fields: Array) -> Array:
    """A copy of the points with the `fields`, a mask, missing."""
    points, first = points.copy(), points.shape[-1] - len(encoding.effects)
    points[..., : fields.shape[-1]][fields] = np.nan
    points[..., first:][fields[..., encoding.effects["field"]]] = np.nan
    return points


def zero_column(fields: int) -> int:
    """A point's column of zeros. That of NaN is the next, and the effects come after it."""
    return groups(fields) * WIDTH


def blank_points(count: int, encoding: Encoding) -> Array:
    zeros = zero_column(len(encoding.fields))
    points = np.full((count, zeros + 2 + len(encoding.effects)), np.nan, np.float32)
    points[:, zeros] = 0
    return points


def encode_all(
    encoding: Encoding, numbers: Floats, times: Array, entities: Array, tracks: Array, *names: str
) -> tuple[Array, ...]:
    """The points of many records, as `tracks` (entities, fields) would see them.

    After them come the columns of VALUE that are named, each (records, fields).
    """
    points, columns = blank_points(len(numbers), encoding), np.empty((len(names), *numbers.shape))
    for start in range(0, len(numbers), tuning.BLOCK):
        rows = slice(start, start + tuning.BLOCK)
        part = np.ascontiguousarray(numbers[rows])
        values = np.full((len(part), part.shape[1] * VALUE.itemsize // 8), np.nan).view(VALUE)
        _encode_all(encoding, part, times[rows], entities[rows], tracks, points[rows], values)
        for column, name in zip(columns, names, strict=True):
            column[rows] = values[name]
    return points, *columns


@kernel
def _encode_all(
    encoding: Encoding,
    numbers: Floats,
    times: Array,
    entities: Array,
    tracks: Array,
    points: Array,
    values: Array,
) -> None:
    never = len(numbers) < 0  # not a literal, for which the steps would be compiled once more
    for row, entity in enumerate(entities):
        time, local = times[row].utc, times[row].local
        encode(encoding, numbers[row], time, local, tracks[entity], never, points[row], values[row])
        update_levels(tracks[entity], values[row], never)
