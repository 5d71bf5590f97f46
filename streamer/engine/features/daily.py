"""Each field's mean in every five minutes of the last weeks, by the wall clock.

Their size does not depend on the stream's pace, and a busy hour does not crowd out the night. A day
takes memory only once a record has fallen in it.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from streamer.engine import tuning
from streamer.engine.features.encoding import DAY, SLOT, SLOTS_PER_DAY
from streamer.engine.jit import Array, Floats, kernel

MOST_COUNTED = 2**15 - 1  # values in a slot; beyond them its mean is an EWMA


class Day(NamedTuple):
    counts: Array  # (SLOTS_PER_DAY, fields) int16
    mean: Array  # float32


@dataclass
class DailyMeans:
    # A mean is kept as (amount - origin) / unit, which no relearn changes. A unit of 0 is not set.
    origin: Floats
    unit: Floats
    days: dict[int, Day] = field(default_factory=dict)  # by their number since 1970

    def add(self, local: Floats, centred: Floats, fields: Array, now: float) -> None:
        """Take in (records, fields) amounts less their levels, which lie around FIELD's centres."""
        if (is_new := self.unit == 0).any():
            self.origin[is_new], self.unit[is_new] = (
                fields["centre"][is_new],
                fields["scale"][is_new],
            )
        kept = min(tuning.KEPT_DAYS, tuning.KEPT_FIELD_DAYS // len(fields))
        dates, shift, today = np.floor(local / DAY), fields["centre"] - self.origin, int(now // DAY)
        centred = np.ascontiguousarray(centred)  # or the kernel is compiled for each layout
        span = range(today - kept + 1, today + 3)
        first, last = np.fmin.reduce(dates), np.fmax.reduce(dates)
        for date in [first] if first == last else np.unique(dates):
            if span.start <= date < span.stop:
                if date not in self.days:
                    self.days = {at: it for at, it in self.days.items() if at in span}
                    self.days[int(date)] = blank_day(len(fields))
                _add(*self.days[int(date)], local - date * DAY, centred, shift, self.unit)

    def aligned(self, places: Array) -> "DailyMeans":
        """For the fields at these `places`, where -1 is a new one."""
        if np.array_equal(places, np.arange(len(self.unit))):
            return self

        def moved(array: Array) -> Array:
            return np.asarray(np.take(array, places, axis=-1) * (places >= 0))

        days = {date: Day(*map(moved, day)) for date, day in self.days.items()}
        return DailyMeans(moved(self.origin), moved(self.unit), days)

    def cells(self, date: int) -> Array:
        """A day's means, with NaN where it has none."""
        return np.where(self.days[date].counts > 0, self.days[date].mean, np.nan)


def blank_day(fields: int) -> Day:
    return Day(*(np.zeros((SLOTS_PER_DAY, fields), kind) for kind in (np.int16, np.float32)))


@kernel
def _add(
    counts: Array, means: Array, seconds: Floats, values: Floats, shift: Floats, unit: Floats
) -> None:
    for row, second in enumerate(seconds):
        if 0 <= second < DAY:
            slot = min(int(second / SLOT), SLOTS_PER_DAY - 1)
            count, mean = counts[slot], means[slot]
            for index, value in enumerate(values[row]):
                position = (value + shift[index]) / unit[index]
                if abs(position) < 1e15:  # its square is still a float32
                    count[index] = min(count[index] + 1, MOST_COUNTED)
                    mean[index] += (position - mean[index]) / count[index]
