"""Numbers on a circle, such as the wind's direction, for which 359 is next to 1."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from streamer.records.batch import Array, Floats
from streamer.records.names import hints
from streamer.records.rising import Steps
from streamer.records.spec import Angle, FieldSpec

_PERIODS = (2 * math.pi, 360.0)
_LEAST_WRAPS = 3  # that show a circle where the name does not
_FREE_ARC = 2 / 3  # of the circle; an angle that keeps out of so much has a usual level
_SMOOTH, _CLOSE = 1 / 8, 1 / 18  # of the circle: a median step or offset; at random it is 1/4
_LEAST_ROWS = 30


def wrapped(differences: Floats, period: float) -> Floats:
    """The shorter way round."""
    return (differences + period / 2) % period - period / 2


def with_angles(
    specs: Mapping[str, FieldSpec],
    columns: Mapping[str, Floats],
    entities: Array,
    earlier: Mapping[str, FieldSpec],
) -> dict[str, FieldSpec]:
    """New specs for those of the measurements in `columns` that are angles."""
    periods = {}
    for name, values in columns.items():
        known = earlier[name].angle if name in earlier else None
        if period := _period(name, values, entities, known):
            periods[name] = period
    found: dict[str, Angle] = {}
    for name in sorted(periods, key=lambda it: (not hints(it).angle, it)):
        if name in found:
            continue
        known = earlier[name].angle if name in earlier else None
        angle = found[name] = _unrolled(columns[name], entities, periods[name], known)
        for other in sorted(columns.keys() - found.keys()):
            if _goes_with(columns[other], columns[name], angle.period):
                found[other] = angle if angle.start is not None else Angle(angle.period, None, name)
    return {
        name: replace(
            specs[name], angle=it, reason=specs[name].reason.replace("numbers", _reason(it))
        )
        for name, it in found.items()
    }


def _reason(angle: Angle) -> str:
    if angle.leader:
        return f"an angle, scored by its offset from {angle.leader}"
    return "an angle" if angle.start is not None else "an angle that roams, scored by its turn"


def _fits(values: Floats, period: float) -> bool:
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    slack = period / 1000  # for rounding
    return bool((low >= 0 and high <= period + slack) or max(-low, high) <= period / 2 + slack)


def _period(name: str, values: Floats, entities: Array, known: Angle | None) -> float | None:
    if known and _fits(values, known.period):
        return known.period
    ends = np.array([np.fmin.reduce(values), np.fmax.reduce(values)])
    if not _fits(ends, _PERIODS[-1]):
        return None
    is_present, width = ~np.isnan(values), ends[1] - ends[0]
    values = values[is_present]
    is_whole = (values == np.rint(values)).all()
    period = next(it for it in _PERIODS[int(is_whole) :] if _fits(ends, it))
    if hints(name).angle:
        # Small numbers may be radians, or a few degrees, which need no circle.
        is_radians = width > 0.9 * period or "rad" in name.lower()
        return period if period == _PERIODS[-1] or is_radians else None
    if width < 0.97 * period:
        return None
    # A circle is left at one end for the other, and the step is then as small as any.
    sizes = np.abs(Steps.of(values, entities[is_present]).sizes)
    wraps, leaps = sizes > 0.9 * period, (sizes > period / 4) & (sizes < 0.75 * period)
    return period if wraps.sum() >= _LEAST_WRAPS + 4 * leaps.sum() else None


def _unrolled(values: Floats, entities: Array, period: float, known: Angle | None) -> Angle:
    """Cut in the middle of the widest empty arc. The level of one that roams says nothing."""
    is_present = ~np.isnan(values)
    ordered = np.sort(values[is_present] % period)
    strays = len(ordered) // 200 + 1  # an arc may hold a few faults
    arcs = np.r_[ordered[strays:], ordered[:strays] + period] - ordered
    first, width = ordered[arcs.argmax()], arcs.max()
    turns = np.abs(wrapped(Steps.of(values[is_present], entities[is_present]).sizes, period))
    is_smooth = len(turns) >= _LEAST_ROWS and np.median(turns) < _SMOOTH * period
    if width < _FREE_ARC * period and is_smooth:
        return Angle(period)
    cut, middle = first + width / 2, np.median(values[is_present])
    if known and known.start is not None:
        # Levels and seasons carry over, so the values must keep their numbers.
        return Angle(period, float(known.start + wrapped(cut - known.start, period)))
    return Angle(period, float(middle - (middle - cut) % period))


def _goes_with(values: Floats, leader: Floats, period: float) -> bool:
    """Whether the values point where the leader does, far more closely than either holds still."""
    if not _fits(values, period) or (both := ~np.isnan(values + leader)).sum() < _LEAST_ROWS:
        return False
    values, leader = values[both], leader[both]
    offset = np.median(np.abs(wrapped(values - leader, period)))
    sway = np.median(np.abs(wrapped(leader - np.roll(leader, len(leader) // 3), period)))
    return bool(offset < min(_CLOSE * period, sway / 2))
