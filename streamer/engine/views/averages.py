"""The series that are watched: EWMAs of a field's position and of its residual, at three scales.

A category's position stands for its share. An average starts afresh at an entity's first value and
when a gross value is over, so that neither haunts the records after it.
"""

from functools import partial

import numpy as np

from streamer.engine import tuning
from streamer.engine.jit import Array, Struct, step
from streamer.engine.jit.lanes import Lanes, larger, log, magnitude, smaller, splat, where
from streamer.engine.views.protocol import Units
from streamer.engine.views.series import CENTRE, Series, views_of

FAST, MEDIUM, SLOW, NOISE_SPAN, NOVELTY_SPAN = 4, 16, 128, 64, 32  # records behind an average
MAX_NOVELTY = 12.0  # the most surprise that one new or rare value counts for
LEAD = 0.3  # a slow average is never further out than the medium one by more than this
MAX_STEP = 5.0  # the furthest position that one record counts for in a step
MEDIUM_WIDTH = 0.45  # that of a medium average of independent values, and so the least
MEDIUM_ALERTNESS = 2.5  # such an average pages at 3.8 widths: 9.5 of its standard deviations
ECHO = 8.0  # the weight in the echo of the two series that rank lasting trouble
UNREST_GAIN = 5.0  # so that the least width suits a field which its blanket predicts closely
MIN_STEP = 0.05  # added to a residual's step before its logarithm is taken


@step
def _ewma(before: Lanes, start: Lanes, value: Lanes, span: int, out: Struct) -> Lanes:
    mean = where(out.restart, start, before)
    return mean + (value - mean) * (1 / span)


@step
def _led_by(slow: Lanes, medium: Lanes) -> Lanes:
    """So a slow average comes back as soon as the field has."""
    return smaller(larger(slow, smaller(medium, 0) - LEAD), larger(medium, 0) + LEAD)


@step
def _level(own: Struct, before: Struct, after: Struct, out: Struct) -> Lanes:
    after.level = _ewma(before.level, own.autocorrelation * out.position, out.position, FAST, out)
    return after.level


@step
def _band(own: Struct, before: Struct, after: Struct, out: Struct) -> Lanes:
    after.medium = _ewma(
        before.medium, own.autocorrelation * out.position, out.position, MEDIUM, out
    )
    after.band = after.level - after.medium
    return after.band


@step
def _jump(own: Struct, before: Struct, after: Struct, out: Struct) -> Lanes:
    after.jump = magnitude(out.position - after.level) * (
        FAST / (FAST - 1)
    )  # from the level before
    return after.jump


@step
def _volatility(own: Struct, before: Struct, after: Struct, out: Struct) -> Lanes:
    after.volatility = _ewma(before.volatility, own.old[CENTRE], after.jump, FAST, out)
    return after.volatility


@step
def _step(own: Struct, before: Struct, after: Struct, out: Struct) -> Lanes:
    """Clipped, so that it takes several records to move it far."""
    position = smaller(larger(out.position, -MAX_STEP), MAX_STEP)
    after.step = _ewma(before.step, own.old[CENTRE], position, MEDIUM, out)
    return after.step


@step
def _shift(own: Struct, before: Struct, after: Struct, out: Struct) -> Lanes:
    after.shift = _led_by(
        _ewma(before.shift, own.old[CENTRE], out.position, SLOW, out), after.medium
    )
    return after.shift


@step
def _novelty(own: Struct, before: Struct, after: Struct, out: Struct) -> Lanes:
    """New and rare values have no position, so their share shows here. A stuck one needs none."""
    surprise = where(out.rule < tuning.COARSE_STUCK_SURPRISE, smaller(out.rule, MAX_NOVELTY), 0)
    after.novelty = _ewma(
        before.novelty, own.old[CENTRE], surprise + 0 * out.misfit, NOVELTY_SPAN, out
    )
    return after.novelty


@step
def _offset(own: Struct, before: Struct, after: Struct, out: Struct) -> Lanes:
    after.offset = _ewma(before.offset, splat(0), out.residual, MEDIUM, out)
    return after.offset


@step
def _bias(own: Struct, before: Struct, after: Struct, out: Struct) -> Lanes:
    after.bias = _led_by(_ewma(before.bias, own.old[CENTRE], out.residual, SLOW, out), after.offset)
    return after.bias


@step
def _noise(own: Struct, before: Struct, after: Struct, out: Struct) -> Lanes:
    size = magnitude(out.residual - where(out.restart, 0, before.residual)) + MIN_STEP
    after.noise = _ewma(before.noise, own.old[CENTRE], log(size) + 0 * size, NOISE_SPAN, out)
    after.residual = out.residual
    return after.noise


@step
def _unrest(own: Struct, before: Struct, after: Struct, out: Struct) -> Lanes:
    """How much the residual has been jumping about. A gross value lingers here on purpose."""
    miss, fast = (out.position - out.expected) * UNREST_GAIN, before.seen * before.fast_miss
    after.fast_miss = fast + (miss - fast) * (1 / FAST)
    mean = where(before.seen, before.unrest, own.old[CENTRE])
    after.unrest = mean + (magnitude(miss - fast) - mean) / larger(own.span, 1)
    return after.unrest


def _mean(span: int, units: Units, values: Array) -> str:
    return units.usually(f"its mean over the last {span} records is", units.amounts(values))


def _size(subject: str, units: Units, values: Array) -> str:
    return units.usually(subject, units.sizes(values))


def _step_size(subject: str, units: Units, values: Array) -> str:
    return _size(subject, units, np.maximum(values, 0))


def _off_by(span: int, units: Units, values: Array) -> str:
    return _size(f"over the last {span} records it is off by", units, values * units.spread)


def _unrest_size(units: Units, values: Array) -> str:
    return _step_size("its recent jumps average", units, values / UNREST_GAIN)


def _noise_size(units: Units, values: Array) -> str:
    steps = (np.exp(values) - MIN_STEP) * units.spread
    return _step_size("its noise from record to record is", units, steps)


def _keeps_new(*_: object) -> str:
    return "it keeps taking rare values"


_upward = partial(Series, is_two_sided=False)
_levels = partial(Series, is_level=True)
_opening = partial(_levels, counts=False)  # these only open incidents, and keep them open
_medium = partial(_opening, slow_span=MEDIUM, min_width=MEDIUM_WIDTH, alertness=MEDIUM_ALERTNESS)
SERIES = (
    _levels("level", _level, partial(_mean, FAST)),
    Series("band", _band, partial(_size, f"over some {MEDIUM} records it moved by"), ("medium",)),
    _upward("jump", _jump, partial(_step_size, "it jumped by")),
    _upward("volatility", _volatility, partial(_step_size, f"its last {FAST} jumps average")),
    _medium("step", _step, partial(_mean, MEDIUM)),
    _medium("offset", _offset, partial(_off_by, MEDIUM)),
    _levels("shift", _shift, partial(_mean, SLOW), slow_span=SLOW),
    _levels("bias", _bias, partial(_off_by, SLOW), slow_span=SLOW, echo=ECHO),
    _levels("noise", _noise, _noise_size, ("residual",), slow_span=NOISE_SPAN),
    _upward("novelty", _novelty, _keeps_new, counts=False, slow_span=NOVELTY_SPAN),
    Series("unrest", _unrest, _unrest_size, ("fast_miss",), counts=False, echo=ECHO),
)
VIEWS = views_of(SERIES)
