"""The compiled test for a step in an aggregate of traffic.

A learned model needs thousands of windows to trust a tail. But a count's noise is known from the
start. So each aggregate is averaged over 1, 4 and 16 windows and compared with its own recent
level, by the signed root of the Poisson deviance. That is divided by the dispersion seen at each
scale, which real traffic raises far above 1. A step counts if it is also large, and if the detector
did not expect it from the time of day or from the other aggregates.
"""

import math

import numpy as np

from streamer.engine.jit import Array, Floats, Struct, kernel, step

LEAST_WINDOWS = 48  # that are learned from before a step counts
DISPERSION_MEMORY = 512  # windows
SIGMAS = 6.0
LEAST_RATIO = 1.4  # of a step, either way
GROWTH = 1.0  # of a step's log ratio, for it to be told again
LEAST_RUN, CALM_RUN = 2, 8  # windows in a row that begin a step, and that end it
BEGAN, GREW, RECOVERED, ADAPTED = 1, 2, 3, 4  # signals
_SCALES = 3  # each averages over four times as many windows as the one before
_PRIOR = 0.1  # events that are expected of a value that has never come

SERIES = np.dtype(
    [
        ("is_count", "?"),  # else a size, which is read by its logarithm
        ("memory", "i8"),  # windows over which the level is averaged
        ("windows", "i8"),
        ("level", "f8"),
        ("sums", "f8", (_SCALES,)),  # decayed, of value times exposure
        ("exposures", "f8", (_SCALES,)),
        ("dispersions", "f8", (_SCALES,)),
        ("scores", "f8", (_SCALES,)),  # of the latest window, in the dispersions' units
        ("run", "i8"),  # windows in a row on one side; while a step is open, calm ones
        ("run_sum", "f8"),
        ("run_exposure", "f8"),
        ("side", "i8"),  # of the step that is open, or 0
        ("size", "f8"),  # its largest log ratio that was told
        ("bar", "f8"),  # the log ratio that a step must pass, if that is more than the least
    ]
)


@kernel
def follow(
    table: Array,
    values: Floats,
    exposures: Floats,
    expected: Floats,
    start: int,
    signals: Array,
    levels: Floats,
) -> int:
    """Stops after a window in which an aggregate signals. Returns the next."""
    for row in range(start, len(values)):
        has_signal = False
        for index in range(len(table)):
            one, value, exposure = table[index], values[row, index], exposures[row, index]
            signals[index] = 0
            if value > 0 or (value == 0 and one.is_count):
                _observe(one, value, exposure)
                if one.side:
                    signals[index] = _within_step(one, value, exposure, expected[row, index])
                else:
                    signals[index] = _without_step(one, value, exposure, expected[row, index])
                levels[row, index] = -1 if one.side else one.level
                has_signal |= signals[index] != 0
        if has_signal:
            return row + 1
    return len(values)


@step
def _observe(one: Struct, value: float, exposure: float) -> None:
    if not one.windows:
        one.level = value
    spread = 1.0 if one.is_count else 1e-6
    for scale in range(_SCALES):
        kept = 1 - 0.25**scale
        one.sums[scale] = kept * one.sums[scale] + value * exposure
        one.exposures[scale] = kept * one.exposures[scale] + exposure
        z, spread = _z(one, scale), max(spread, one.dispersions[scale])
        one.scores[scale] = z / math.sqrt(spread)
        if not one.side and one.windows >= 4:
            square = z * z if one.windows < LEAST_WINDOWS else min(z * z, 4 * spread)
            one.dispersions[scale] += (square - one.dispersions[scale]) / min(
                one.windows - 3, DISPERSION_MEMORY
            )


@step
def _z(one: Struct, scale: int) -> float:
    """In standard deviations of pure chance, and for a size in units of its logarithm."""
    exposure, windows = one.exposures[scale], 4.0**scale
    seen, usual = one.sums[scale], one.level * exposure + _PRIOR * one.is_count
    weight = 2 - 1 / windows  # what decay takes off a sum's variance
    weight /= 1 + weight * windows / min(max(one.windows, 1), 2 * one.memory)  # the level's noise
    if not one.is_count:
        return float(math.log(seen / usual) * math.sqrt(exposure * weight))
    deviance = 2 * (seen * math.log(max(seen, 1e-9) / usual) - seen + usual)
    return float(math.copysign(math.sqrt(max(deviance, 0.0) * weight), seen - usual))


@step
def _without_step(one: Struct, value: float, exposure: float, expected: float) -> int:
    side = 1 if one.scores[0] > 1 else -1 if one.scores[0] < -1 else 0
    if side * one.run <= 0:
        one.run, one.run_sum, one.run_exposure = 0, 0.0, 0.0
    one.run += side
    one.run_sum += value * exposure
    one.run_exposure += exposure
    mean, least = one.run_sum / one.run_exposure, math.log(LEAST_RATIO)
    is_large = (
        _size(mean, one.level) > max(least, one.bar) and _size(_recent(one), one.level) > least
    )
    score = max(side * one.scores[1], side * one.scores[2])
    is_step = is_large and abs(one.run) >= LEAST_RUN and score > SIGMAS
    if is_step and one.windows >= LEAST_WINDOWS and not _size(mean, expected) <= least:
        if side * one.scores[0] > SIGMAS:  # the run's first window may be only partly in the step
            one.run_sum, one.run_exposure, mean = value * exposure, exposure, value
        one.side, one.run, one.size = side, 0, _size(mean, one.level)
        return BEGAN
    one.windows += 1
    # What may be the start of a step moves the level less.
    is_doubted = is_large and score > SIGMAS / 2 and not is_step and one.windows > LEAST_WINDOWS
    one.level += (value - one.level) / min(one.windows, one.memory) / (4 if is_doubted else 1)
    return 0


@step
def _within_step(one: Struct, value: float, exposure: float, expected: float) -> int:
    recent, near = _recent(one), math.log(LEAST_RATIO) / 2
    is_back = one.side * one.scores[1] < 2 or _size(recent, one.level) < near
    is_back |= one.side * one.scores[0] < 1 or _size(value, one.level) < near
    one.run = one.run + 1 if is_back or _size(recent, expected) < near else 0
    if one.run >= CALM_RUN:
        one.level, one.side, one.run = one.level if is_back else recent, 0, 0
        for scale in range(_SCALES):
            one.sums[scale] = one.level * one.exposures[scale]
        return RECOVERED if is_back else ADAPTED
    if _size(recent, one.level) > one.size + GROWTH and one.side * one.scores[0] > SIGMAS:
        one.run_sum, one.run_exposure = value * exposure, exposure
        one.size = max(_size(recent, one.level), _size(value, one.level))
        return GREW
    return 0


@step
def _recent(one: Struct) -> float:
    return float(one.sums[1] / one.exposures[1])


@step
def _size(value: float, level: float) -> float:
    """The log of their ratio, either way and up to a thousand. NaN if the level is."""
    least = 1e-3 * max(abs(value), abs(level)) + 1e-300
    return np.nan if np.isnan(level) else abs(math.log(max(value, least) / max(level, least)))
