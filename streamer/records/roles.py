"""Infer each field's role from its values in a window, with its name as a hint.

Where a role is unsure, the reading is taken under which a plain fault still shows.
"""

from collections import Counter
from collections.abc import Callable
from itertools import islice

import numpy as np

from streamer.records import clocks
from streamer.records import values as cells
from streamer.records.batch import Array, Cell, Column, Floats
from streamer.records.names import hints
from streamer.records.rising import order_agreement, rising_role
from streamer.records.sorting import counted, median
from streamer.records.spec import FieldSpec
from streamer.records.values import LARGEST
from streamer.settings import Role

MAX_CATEGORIES = 256
_LEAST_VALUES = 10
_MOST_CODES, _LARGEST_CODE = 8, 999
_MOSTLY = 0.9
_YEAR = 365 * 86400
_RECENT_YEARS = (1.26e9, 2.21e9)  # 2010 to 2040
_PLAUSIBLE_YEARS = (3.2e8, 4.1e9)  # 1980 to 2100
_ONE_VALUE = "one value so far; a change will be noticed"

Finding = tuple[Role, str]


def infer_role(
    name: str, column: Column, entities: Array, local: Floats, earlier: FieldSpec | None
) -> FieldSpec:
    """The role and the reason. The rows are in time order, and `local` is their wall clock."""

    def of_numbers(usable: Array) -> FieldSpec:
        values, who = cells.numbers(column[usable]), entities[usable]
        return _number_role(name, values, who, local[usable], earlier)

    if column.dtype != object:
        usable = np.abs(column) < LARGEST
        return _too_few(name, int(np.count_nonzero(usable))) or of_numbers(usable)
    labels = cells.labels(column)
    counts: Counter[Cell] = Counter(labels.tolist())
    del counts[None]
    if found := _too_few(name, present := counts.total()):
        return found

    def share(test: Callable[[Cell], bool]) -> float:
        return sum(count for cell, count in counts.items() if test(cell)) / present

    # Some text among many different numbers is a sensor's way to say that it failed.
    numeric = share(_is_number)
    is_reading = numeric > 0.5 and sum(map(_is_number, counts)) > numeric * present / 4
    is_padded = share(lambda cell: isinstance(cell, str) and cell[:1] == "0") > 0.05
    if (numeric >= _MOSTLY or is_reading) and (not is_padded or hints(name).calendar):
        return of_numbers(cells.mapped(_is_number, labels).astype(bool))
    if share(_is_iso_time) >= _MOSTLY:
        return FieldSpec(name, Role.TIMESTAMP, "ISO 8601 times")
    if clocks.is_day_flag(name) and np.isfinite(local).any():
        return FieldSpec(name, Role.IDENTIFIER, "restates the clock")
    is_present = np.not_equal(labels, np.array(None))
    if reason := clocks.label_reason(name, labels[is_present], counts, entities[is_present]):
        return FieldSpec(name, Role.IDENTIFIER, reason)
    return FieldSpec(name, *label_role(counts))


def may_be_time(column: Column) -> bool:
    """A quick look, which no field of times fails."""
    if column.dtype != object:
        return bool(np.fmax.reduce(column) > _PLAUSIBLE_YEARS[0])
    present = (cell for cell in column.tolist() if cells.label(cell) is not None)
    return any(cells.second(cell) > -np.inf for cell in islice(present, len(column) // 2 + 1))


def _time_reason(name: str, values: Floats, local: Floats) -> str | None:
    """Why these numbers are times, if they are."""
    times, hint = cells.seconds(values), hints(name)

    def within(years: tuple[float, float]) -> bool:
        return bool(((times > years[0]) & (times < years[1])).mean() >= _MOSTLY)

    if not within(_PLAUSIBLE_YEARS) or (hint.counter and not hint.time):
        return None
    if clocks.is_date_in_digits(values):
        return "times in digits" if cells.is_digit_time(values[0]) else None
    rises = (np.diff(times) < 0).mean() < 0.2 and order_agreement(times) > 0.8
    is_likely = not hint.gauge and (within(_RECENT_YEARS) or "time" in cells.words_of(name))
    lags = times - local
    keeps_time = abs(lags.mean()) < _YEAR and lags.std() < local.std() / 2
    return "epoch times" if hint.time or (rises and is_likely) or keeps_time else None


def _is_number(cell: Cell) -> bool:
    return type(cell) is not bool and abs(cells.number(cell)) < LARGEST


def _is_iso_time(cell: Cell) -> bool:
    return isinstance(cell, str) and not _is_number(cell) and cells.second(cell) > -np.inf


def _too_few(name: str, count: int) -> FieldSpec | None:
    if count >= _LEAST_VALUES:
        return None
    return FieldSpec(name, Role.EMPTY, f"only {count} values" if count else "no values")


def _number_role(
    name: str, values: Floats, entities: Array, local: Floats, earlier: FieldSpec | None
) -> FieldSpec:
    hint, (distinct, counts) = hints(name), counted(values)
    if distinct[-1] > _PLAUSIBLE_YEARS[0] and (reason := _time_reason(name, values, local)):
        return FieldSpec(name, Role.TIMESTAMP, reason)
    is_whole = bool((distinct == np.rint(distinct)).all())
    if is_whole and clocks.is_day_flag(name) and np.isfinite(local).any():
        return FieldSpec(name, Role.IDENTIFIER, "restates the clock")
    if is_whole and clocks.restates_clock(name, values, entities, local):
        is_date = clocks.is_date_in_digits(values)
        return FieldSpec(name, Role.IDENTIFIER, "restates the clock", runs_one_way=not is_date)
    if found := rising_role(name, values, entities, earlier):
        return found
    if len(distinct) == 1:
        return FieldSpec(name, Role.CONSTANT, _ONE_VALUE)
    if not is_whole:
        return FieldSpec(name, Role.MEASUREMENT, "numbers")
    if median(np.abs(values)) > 1e15 and values.std() > 0.2 * abs(values.mean()):
        return FieldSpec(name, Role.IDENTIFIER, "huge whole numbers with no typical size")
    if hint.id or hint.code:
        role, reason = label_role(Counter(values.tolist()))
        return FieldSpec(name, role, f"named like a code; {reason}")
    is_few = len(distinct) <= min(_MOST_CODES, len(values) / 5)
    is_count = hint.quantity or _is_scale(distinct, counts)
    if is_few and not is_count and not keeps_changing(values.tolist()):
        return FieldSpec(name, Role.CATEGORY, f"{len(distinct)} whole numbers")
    return FieldSpec(name, Role.MEASUREMENT, "numbers")


def _is_scale(distinct: Floats, counts: Array) -> bool:
    """Whether few whole numbers are amounts: large, close, or ever rarer away from a peak."""
    if np.abs(distinct).max() > _LARGEST_CODE:
        return True
    span = distinct[-1] - distinct[0]
    if distinct[0] > 1 and (span < len(distinct) + 2 or span < distinct[0] / 5):
        return True
    if len(distinct) < 3 or span > len(distinct):
        return False
    peak, noise = int(counts.argmax()), 2 * np.sqrt(counts)
    outward = np.r_[
        -np.diff(counts[: peak + 1]) - noise[:peak], np.diff(counts[peak:]) - noise[peak:-1]
    ]
    return bool((outward <= 0).all() and min(counts[0], counts[-1]) < counts[peak] / 5)


def keeps_changing(labels: list[Cell]) -> bool:
    """Whether new values are usual: the second half of them brought several."""
    kinds = len(set(labels))
    return kinds - len(set(labels[: len(labels) // 2])) >= min(3, max(2, kinds / 4))


def label_role(counts: Counter[Cell]) -> Finding:
    half = counts.total() / 2
    if len(counts) == 1:
        return Role.CONSTANT, _ONE_VALUE
    covered = sum(count for _, count in counts.most_common(MAX_CATEGORIES) if count > 1)
    if covered >= half:
        return Role.CATEGORY, f"{len(counts)} different values"
    if sum(count for cell, count in counts.items() if " " in str(cell)) > half:
        return Role.TEXT, "free text"
    if len(counts) < half:
        return (
            Role.IDENTIFIER,
            f"{len(counts)} different values; if they name devices, make it the key",
        )
    return Role.IDENTIFIER, "most values occur once"
