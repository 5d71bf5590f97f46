"""A record's time twice: as an instant, and as the clock on the wall shows it.

The wall clock is that of the zone which the user names, else that of the offset which the time
carries, else UTC's. An ISO 8601 time without an offset is a reading of that clock.
"""

import math
from dataclasses import replace
from datetime import UTC, datetime
from functools import lru_cache
from itertools import repeat
from zoneinfo import ZoneInfo

import numpy as np

from streamer.records.batch import Array, Batch, Cell, Column, Floats
from streamer.records.values import as_iso, epoch_second, is_digit_time, seconds

TIME = np.dtype([("utc", "f8"), ("local", "f8")])  # both in seconds since 1970-01-01 00:00
_EPOCH = datetime(1970, 1, 1)
_QUARTER = 900  # seconds; offsets change on the quarter hour
_LAST_QUARTER = 6e10 // _QUARTER  # either way from 1970, within the years of a datetime


def time_of(cell: Cell, zone: str | None) -> tuple[float, float]:
    """One TIME, from ISO 8601 or from an epoch number. NaN if it is neither.

    >>> time_of("1970-01-01T03:00+02:00", None), time_of("1970-01-01T03:00", "Europe/Berlin")
    ((3600.0, 10800.0), (7200.0, 10800.0))
    """
    if (text := as_iso(cell)) is None:
        utc = epoch_second(cell)
        return utc, utc + _offset(utc // _QUARTER, zone) if zone else utc
    try:
        parsed = datetime.fromisoformat(text)
    except ValueError:
        return math.nan, math.nan
    if (offset := parsed.utcoffset()) is None:
        local = (parsed - _EPOCH).total_seconds()
        return parsed.replace(tzinfo=ZoneInfo(zone)).timestamp() if zone else local, local
    utc = parsed.timestamp()
    return utc, utc + (_offset(utc // _QUARTER, zone) if zone else offset.total_seconds())


def times_of(column: Column, zone: str | None) -> Array:
    if column.dtype == object or is_digit_time(column).any():
        return np.fromiter(map(time_of, column.tolist(), repeat(zone)), TIME, len(column))
    return in_zone(seconds(column), zone)


def in_zone(utc: Floats, zone: str | None) -> Array:
    """Epoch seconds as TIME."""
    times = np.empty(len(utc), TIME)
    times["utc"] = times["local"] = utc
    if zone:
        quarters, places = np.unique(utc // _QUARTER, return_inverse=True)
        times["local"] += np.array([_offset(it, zone) for it in quarters.tolist()])[places]
    return times


def placed(batch: Batch, zone: str | None) -> Batch:
    """The batch with a table's times that name no zone read in this one."""
    if not (zone and batch.naive):
        return batch
    numbers = batch.numbers.copy()
    for local in (numbers[:, batch.names.index(it)] for it in batch.naive if it in batch.names):
        # The offset is that of the instant, which the offset at the same reading of UTC finds.
        guess = 2 * local - in_zone(local, zone)["local"]
        local -= in_zone(guess, zone)["local"] - guess
    return replace(batch, numbers=numbers, naive=())


@lru_cache(maxsize=4096)
def _offset(quarter: float, zone: str) -> float:
    if not abs(quarter) < _LAST_QUARTER:
        return 0.0
    wall = datetime.fromtimestamp(quarter * _QUARTER, ZoneInfo(zone))
    return wall.replace(tzinfo=UTC).timestamp() - quarter * _QUARTER
