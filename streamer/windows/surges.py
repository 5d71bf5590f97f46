"""Finds a value of a field, such as a client or a card, that suddenly sends far more than it does.

Each value has a fast and a slow count of its events, which fade with time. They are kept in one
hashed table, so memory does not depend on how many values there are. A surge is a fast count far
above what the slow one leads us to expect at the topic's present rate.
"""

import math
from dataclasses import dataclass, field
from zlib import crc32

import numpy as np

from streamer.engine.jit import Array, Floats, kernel
from streamer.windows.rows import veiled
from streamer.windows.tables import Memo, conformed

SLOTS = 1 << 17
FAST_SECONDS, SLOW_SECONDS = 30.0, 7 * 86400.0
QUICKER = 8  # a third count fades so many times faster, to catch a flood at once
LEAST_COUNT = 15.0
OPENS, CLOSES = 6.0, 3.0  # times the expected count
LEAST_EVIDENCE = 25.0  # Poisson log likelihood ratio
MAX_OPEN = 32
_PRIOR = 0.5  # events that a value is taken to have had, before it has any

COUNTS = np.dtype([("quick", "f8"), ("fast", "f8"), ("slow", "f8"), ("time", "f8")])
SURGE = np.dtype(
    [("slot", "i8"), ("since", "f8"), ("events", "f8"), ("is_quick", "?")]
)  # slot 0 is none
TOTAL = np.dtype([("quick", "f8"), ("fast", "f8"), ("slow", "f8"), ("time", "f8"), ("start", "f8")])
BEGAN, ENDED = 1, 2

Burst = tuple[float, float, float]  # a count, what was expected, and the seconds that they are of


@dataclass
class Surges:
    scale: float  # seconds in which the fast count fades
    learning: float  # seconds in which the bursts that are usual are measured
    bars: Array  # by field: twice the largest of them, which a surge must pass
    counts: Array = field(default_factory=lambda: np.zeros(SLOTS, COUNTS))
    total: Array = field(default_factory=lambda: np.zeros(1, TOTAL))
    open: Array = field(default_factory=lambda: np.zeros(MAX_OPEN, SURGE))

    def __post_init__(self) -> None:
        self.counts, self.total = conformed(self.counts, COUNTS), conformed(self.total, TOTAL)
        self.open = conformed(self.open, SURGE)
        self._hashes = Memo[str | None, int](lambda it: crc32(veiled(it).encode()) if it else -1)

    def slots_of(self, columns: list[Array], count: int) -> Array:
        """(rows, fields), with 0 where a value is missing."""
        slots = np.zeros((count, len(columns)), np.int64)
        for index, column in enumerate(columns):
            hashes = self._hashes.of(column.tolist(), count, np.int64)
            slots[:, index] = np.where(hashes < 0, 0, 1 + (hashes + 40503 * index) % (SLOTS - 1))
        return slots

    def count(
        self, slots: Array, clocks: Floats, floors: Floats, start: int, lasting: float
    ) -> tuple[int, int, int, int, Burst]:
        """Up to a signal. Gives the next row, the signal, the surge, and its field and burst.

        `floors` is (fields, 2): the excess that the user asks for, as events plus a share.
        """
        arrays = (self.counts, self.total, self.open, self.bars, floors, slots, clocks)
        return _count(*arrays, start, self.scale, self.learning, lasting)

    def end(self, surge: int, is_accepted: bool) -> None:
        """Take the value's present share of the events for its usual one, or forget its surge."""
        total, own = self.total[0], self.counts[self.open["slot"][surge]]
        if is_accepted:
            own["slow"] = max(own["slow"], own["fast"] / total["fast"] * total["slow"])
        else:
            fast = min(own["fast"], own["quick"] * QUICKER)
            slow = max(own["slow"] - self.open["events"][surge], 0) + fast
            total["fast"], total["slow"] = (
                max(total["fast"] - own["fast"] + fast, 1),
                max(total["slow"] - own["slow"] + slow, 1),
            )
            own["fast"], own["slow"] = fast, slow
        self.open["slot"][surge] = 0


@kernel
def _count(
    counts: Array,
    totals: Array,
    surges: Array,
    bars: Floats,
    floors: Floats,
    slots: Array,
    clocks: Floats,
    start: int,
    scale: float,
    learning: float,
    lasting: float,
) -> tuple[int, int, int, int, Burst]:
    total = totals[0]
    for row in range(start, len(clocks)):
        now = clocks[row]
        if not total.slow:
            total.start = total.time = now
        if now != total.time:  # surges end before the row is counted, so it can be taken up again
            for index in range(len(surges)):
                if surges[index].slot:
                    own = counts[surges[index].slot]
                    earlier = max(total.slow - surges[index].events, 1.0)
                    fast = own.fast * math.exp(-max(total.time - own.time, 0.0) / scale)
                    usual = (
                        (max(own.slow - surges[index].events, 0) + _PRIOR) / earlier * total.fast
                    )
                    if surges[index].is_quick:
                        fast = own.quick * math.exp(
                            -max(total.time - own.time, 0.0) * QUICKER / scale
                        )
                        usual *= total.quick / total.fast
                    is_over = fast < max(
                        CLOSES * usual, LEAST_COUNT / 3 / (QUICKER if surges[index].is_quick else 1)
                    )
                    if is_over or total.time - surges[index].since > lasting:
                        return row, ENDED, index, int(is_over), (fast, usual, scale)
            age = max(now - total.time, 0.0)
            total.quick *= math.exp(-age * QUICKER / scale)
            total.fast *= math.exp(-age / scale)
            total.slow *= math.exp(-age / SLOW_SECONDS)
            total.time = now
        total.quick, total.fast, total.slow = total.quick + 1, total.fast + 1, total.slow + 1
        found, found_field, burst = -1, 0, (0.0, 0.0, 0.0)
        for column in range(slots.shape[1]):
            slot = slots[row, column]
            if not slot:
                continue
            own = counts[slot]
            age = now - own.time
            if age > 0:
                own.quick *= math.exp(-age * QUICKER / scale)
                own.fast *= math.exp(-age / scale)
                own.slow *= math.exp(-age / SLOW_SECONDS)
            own.quick, own.fast, own.slow, own.time = own.quick + 1, own.fast + 1, own.slow + 1, now
            if own.fast < LEAST_COUNT / 3 or now - total.start < 1.5 * scale:
                continue
            share = (own.slow - own.fast + _PRIOR) / max(total.slow - total.fast, 1.0)
            count, usual, seconds = own.fast, share * total.fast, scale
            if count < OPENS * usual:
                count, usual, seconds = own.quick, share * total.quick, scale / QUICKER
            free, is_open = -1, False
            for index in range(len(surges)):
                if surges[index].slot == slot:
                    surges[index].events, is_open = surges[index].events + 1, True
                elif not surges[index].slot:
                    free = index
            if is_open or count < OPENS * usual:
                continue
            if now - total.start < learning:
                bars[column] = max(bars[column], 2 * count)
            elif (
                found < 0 <= free
                and count >= max(LEAST_COUNT, bars[column])
                and count - usual >= floors[column, 0] + floors[column, 1] * usual
                and count * math.log(count / usual) - count + usual >= LEAST_EVIDENCE
            ):
                surges[free].slot, surges[free].since, surges[free].events = slot, now, own.fast
                surges[free].is_quick = seconds < scale or own.quick > 2 * LEAST_COUNT
                found, found_field, burst = free, column, (count, usual, seconds)
        if found >= 0:
            return row + 1, BEGAN, found, found_field, burst
    return len(clocks), 0, 0, 0, (0.0, 0.0, 0.0)
