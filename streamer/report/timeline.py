"""The score over a whole replay, in a fixed number of buckets."""

import numpy as np
from numpy.typing import NDArray

BUCKETS = 1024
SCORE, FLAGGED_SCORE, LABELLED, TIME = range(4)


class Timeline:
    """Each bucket keeps the largest value of each series, so that no spike is lost."""

    def __init__(self) -> None:
        self.records = 0
        self.width = 1  # records in a bucket; doubles whenever the buckets are full
        self._highest = np.full((BUCKETS, 4), np.nan)

    def add(self, series: NDArray[np.float64]) -> None:
        """Note the next records. `series` is (records, 4), in the order of the constants."""
        rows = np.arange(self.records, self.records + len(series))
        self.records += len(series)
        while self.records > self.width * BUCKETS:
            merged = np.fmax(self._highest[::2], self._highest[1::2])
            self._highest = np.concatenate([merged, np.full_like(merged, np.nan)])
            self.width *= 2
        buckets, starts = np.unique(rows // self.width, return_index=True)
        self._highest[buckets] = np.fmax(self._highest[buckets], np.fmax.reduceat(series, starts))

    def series(self, which: int) -> NDArray[np.float64]:
        """One value for each bucket in use."""
        return self._highest[: -(-self.records // self.width), which]
