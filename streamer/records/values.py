"""What one value means as a number, a label or a time, and what a field's name says."""

import math
import re
import unicodedata
from bisect import bisect
from collections import Counter
from collections.abc import Callable
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any

import numpy as np

from streamer.records.batch import Cell, Column, Floats, objects
from streamer.records.conversion import EXACT_INTEGER

MAX_LABEL = 256  # characters
LARGEST = 1e100  # anything larger is a sentinel or an overflow, not a reading
SMALLEST = 1e-100  # anything smaller has decayed to 0
_WORDS: dict[str, Cell] = {"true": True, "false": False}
_WORDS |= dict.fromkeys(["", "na", "n/a", "#n/a", "null", "nan"])
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Za-z][a-z]*")
_EPOCH, _NAIVE_EPOCH = datetime(1970, 1, 1, tzinfo=UTC), datetime(1970, 1, 1)
# A number's size tells seconds from milli-, micro- and nanoseconds.
_UNITS, _UNIT_STARTS = (1, 1e3, 1e6, 1e9), (1e11, 1e14, 1e17)
_LAST_SECOND = 2.5e11  # of the years that a datetime can hold


def mapped(function: Callable[[Cell], Any], column: Column) -> Column:
    """The function of each cell, worked out once for each different value."""
    cells = column.tolist()
    results = {cell: function(cell) for cell in dict.fromkeys(cells)}
    return np.fromiter(map(results.__getitem__, cells), object, len(cells))


def presence(column: Column) -> int:
    """How many cells hold a value."""
    if column.dtype != object:
        return int((~np.isnan(column)).sum())
    counts = Counter(column.tolist())
    return sum(count for cell, count in counts.items() if cell not in (None, "") and cell == cell)


def number(cell: Cell) -> float:
    """NaN if the value is missing, and infinite if it is no number.

    >>> number("2.5"), number(None), number("broken")
    (2.5, nan, inf)
    """
    try:
        return math.nan if cell is None else float(cell)
    except (ValueError, OverflowError):
        return math.nan if cell == "" else math.inf


def numbers(column: Column) -> Floats:
    try:
        return column.astype(np.float64, copy=False)
    except (ValueError, OverflowError):
        return mapped(number, column).astype(np.float64)


def label(cell: Cell) -> Cell:
    """The value as a category, or None if it is missing.

    >>> label("200"), label(200.0), label(" TRUE"), label("n/a"), label("007")
    (200, 200, True, None, '007')
    """
    if isinstance(cell, str):
        return _text_label(cell[:MAX_LABEL])
    if isinstance(cell, float):
        if not math.isfinite(cell):
            return None
        return int(cell) if cell.is_integer() and abs(cell) < EXACT_INTEGER else float(cell)
    if isinstance(cell, int) and abs(cell) >= 2**63:
        return str(cell) if abs(cell) < 2**256 else f"{cell:#x}"[:MAX_LABEL]
    return cell


def labels(column: Column) -> Column:
    if column.dtype == object:
        return mapped(label, column)
    distinct, places = np.unique(column, return_inverse=True)
    return objects(list(map(label, distinct.tolist())))[places]


@lru_cache(maxsize=1 << 14)
def _text_label(text: str) -> Cell:
    # Exports pad with NUL, and people paste spaces that do not break.
    text = text.rstrip("\0").replace("\N{NO-BREAK SPACE}", " ")
    text = unicodedata.normalize("NFC", text.strip()).encode(errors="replace").decode()
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    digits = text.removeprefix("-")
    if digits.isascii() and digits.isdigit():
        return label(int(text)) if text == str(int(text)) else text
    return label(value) if "." in text and math.isfinite(value := number(text)) else text


def name_of(cell: Cell | bytes) -> str:
    """The value as the name of an entity or a record type. Empty if it is missing."""
    if cell is None:
        return ""
    if isinstance(cell, bytes):
        cell = cell.decode(errors="backslashreplace")
    if isinstance(cell, str):
        return cell[:MAX_LABEL].strip().encode(errors="replace").decode()
    return "" if (found := label(cell)) is None else str(found)


def is_digit_time(value: Any) -> Any:
    """Whether a number is yyyymmddHHMMSS. As epoch milliseconds it would be after 2590."""
    return (value >= 1970e10) & (value < 2100e10)


def as_iso(cell: Cell) -> str | None:
    """The text of a time that is written out, and is no epoch number.

    >>> as_iso(20270131140509), as_iso(1801404309)
    ('20270131T140509', None)
    """
    if isinstance(cell, str) and (cell[4:5] == "-" or cell[8:9] == "T"):
        return cell
    if not is_digit_time(value := number(cell)):
        return None
    return f"{value // 1e6:.0f}T{value % 1e6 // 1:06.0f}"


def epoch_second(cell: Cell) -> float:
    epoch = number(cell)
    time = epoch / _UNITS[bisect(_UNIT_STARTS, abs(epoch))]
    return time if abs(time) < _LAST_SECOND else math.nan


def second(cell: Cell) -> float:
    """Epoch seconds or NaN, from ISO 8601 (no zone means UTC) or from an epoch number."""
    if (text := as_iso(cell)) is None:
        return epoch_second(cell)
    try:
        parsed = datetime.fromisoformat(text)
    except ValueError:
        return math.nan
    return (parsed - (_EPOCH if parsed.tzinfo else _NAIVE_EPOCH)).total_seconds()


def seconds(column: Column) -> Floats:
    if column.dtype == object or is_digit_time(column).any():
        return np.fromiter(map(second, column.tolist()), np.float64, len(column))
    times = column / np.take(_UNITS, np.searchsorted(_UNIT_STARTS, np.abs(column), "right"))
    return np.where(np.abs(times) < _LAST_SECOND, times, np.nan)


def moment(time: float) -> datetime | None:
    return datetime.fromtimestamp(time, UTC) if -6e10 < time < _LAST_SECOND else None


def words_of(name: str) -> list[str]:
    """The words of a field's name, however they are joined, less the labels of a series.

    >>> words_of("http.clientIP_v4{zone=b}")
    ['http', 'client', 'ip', 'v']
    """
    return [word.lower() for word in _WORD.findall(without_labels(name))]


def without_labels(name: str) -> str:
    """`bytes` for the series `bytes{interface=lo}`."""
    return name.partition("{")[0] if name.endswith("}") and name[0] != "{" else name


@lru_cache(maxsize=4096)
def is_listed(name: str, patterns: tuple[str, ...]) -> bool:
    """Whether a setting names a field. A pattern also covers the fields nested under it."""
    return any(
        name == pattern or fnmatchcase(name, pattern) or name.startswith(f"{pattern}.")
        for pattern in patterns
    )
