"""Event time that only moves forward, and that no stray date can move."""

import numpy as np

from streamer.stats.compiled import Array, Floats, Struct, kernel, step
from streamer.stats.preparation import DAY

_WITNESSES = 8  # the clock stands at the earliest of this many latest times
_LOST = 1000  # after this many wild times in a row, it is the clock that is wrong

CLOCK = np.dtype(
    [
        ("now", "f8"),
        ("gap", "f8"),  # the usual seconds between two records
        ("latest", "f8", (_WITNESSES,)),
        ("ticks", "i8"),
        ("late", "i8"),
        ("wild", "i8"),
        ("wild_run", "i8"),
    ]
)


def start_clock(times: Floats) -> tuple[Array, Floats]:
    """A clock that has seen `times`, and those times with the wild ones made NaN."""
    clocks = np.zeros(1, CLOCK)
    clocks["now"] = clocks["gap"] = clocks["latest"] = np.nan
    known = times[np.isfinite(times)]
    if len(known):
        early, late = np.quantile(known, [0.1, 0.9])
        clocks["now"] = clocks["latest"] = np.median(known[: 2 * _WITNESSES + 1])
        clocks["gap"] = (late - early) / (0.8 * len(times))
    tame = times.copy()
    _tick_all(clocks, tame)
    clocks["late"] = clocks["wild"] = 0
    return clocks, tame


@step
def believable(clock: Struct, time: float) -> float:
    """The time, or NaN if it is wild."""
    return np.nan if abs(time - clock.now) > max(DAY, 1000 * clock.gap) else time


@step
def tick(clock: Struct, time: float) -> None:
    if np.isnan(time):
        return
    if np.isnan(believable(clock, time)):
        clock.wild += 1
        clock.wild_run += 1
    else:
        clock.late += time < clock.now
        clock.wild_run = 0
    clock.latest[clock.ticks % _WITNESSES] = time
    clock.ticks += 1
    earliest = time
    for other in clock.latest:
        if other < earliest:
            earliest = other
    if np.isnan(clock.now) or clock.wild_run > _LOST:
        clock.now, clock.wild_run = earliest, 0
    if np.isnan(clock.gap):
        clock.gap = 0.0
    advance = max(earliest - clock.now, 0.0)
    clock.now = max(clock.now, earliest)
    # One long silence should not change what we think of the pace.
    clock.gap += (min(advance, 1000 * clock.gap + 1) - clock.gap) / min(clock.ticks + 64, 4096)


@kernel
def _tick_all(clocks: Array, times: Floats) -> None:
    for row, time in enumerate(times):
        times[row] = believable(clocks[0], time)
        tick(clocks[0], time)
