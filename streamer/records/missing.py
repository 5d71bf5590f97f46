"""Codes that stand for no value: those that the user names, and those that the values betray."""

import re
from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import lru_cache

import numpy as np

from streamer.records import values as cells
from streamer.records.batch import Batch, Cell, Column, Floats
from streamer.records.spec import FieldSpec
from streamer.settings import DetectorSettings, key_fields

REPEATS = 3  # from which a far value is a code, and no mere fault
_MOST_CODES = 4
_LEAST_LEVELS = 8  # different values that show a range; fewer may all be codes
_BLATANT = -127
_NINES = re.compile(r"9{2,}(\.9+)?|9\.99+")
# The ends of 8, 16 and 32 bits, also in tenths and hundredths; absolute zero; the well logs' null.
_ENDS = {
    end / unit
    for bits in (8, 16, 32)
    for end in (2**bits - 1, 2 ** (bits - 1) - 1, -(2 ** (bits - 1)), 1 - 2 ** (bits - 1))
    for unit in ((1,) if bits == 8 else (1, 10, 100))
} | {-273.15, -999.25}


def without_codes(
    batch: Batch, codes: Collection[float | str], spared: Collection[str] = ()
) -> Batch:
    """The batch with no value in place of these codes, but for the `spared` fields."""
    if not codes:
        return batch
    is_code = np.isin(batch.numbers, _numeric(codes))
    is_code[:, [name in spared for name in batch.names]] = False
    columns = {
        name: column if name in spared else blanked(column, codes)
        for name, column in batch.cells.items()
    }
    return replace(batch, numbers=np.where(is_code, np.nan, batch.numbers), cells=columns)


def record_without_codes(record: dict[str, Cell], settings: DetectorSettings) -> dict[str, Cell]:
    """The same for one flat record."""
    if not settings.missing:
        return record
    spared = naming_fields(settings)
    return {
        name: cell
        for name, cell in record.items()
        if name in spared or isinstance(cell, bool) or not _is_among(cell, settings.missing)
    }


def naming_fields(settings: DetectorSettings) -> set[str]:
    """Those that say whose a record is, in which a code is a name like any other."""
    return {*key_fields(settings.key), *filter(None, [settings.split_by])}


def blanked(column: Column, codes: Collection[float | str]) -> Column:
    """One column with no value in place of these codes."""
    if not codes:
        return column
    if column.dtype != object:
        return np.where(np.isin(column, _numeric(codes)), np.nan, column)
    is_code = cells.mapped(lambda cell: _is_among(cell, codes), column).astype(bool)
    is_code[is_code] = [not isinstance(cell, bool) for cell in column[is_code]]  # True equals 1
    return np.where(is_code, np.array(None), column)


def _numeric(codes: Collection[float | str]) -> list[float]:
    return [code for code in codes if not isinstance(code, str)]


def _is_among(cell: Cell, codes: Collection[float | str]) -> bool:
    if isinstance(cell, str) and cell.strip() in codes:
        return True
    return cells.number(cell) in codes


@lru_cache(maxsize=1024)
def looks_like_code(value: float) -> bool:
    """Whether it is a number that people pick to mean none. A 0 or a 100 is a reading.

    >>> [looks_like_code(it) for it in (-200, -1, 999.9, 65535, 0, 100, 5000, -37)]
    [True, True, True, True, False, False, False, False]
    """
    digits = f"{abs(value):.12g}"
    is_round = value == -1 or (value < 0 and re.fullmatch(r"[1-9]00+|9", digits) is not None)
    return is_round or value in _ENDS or _NINES.fullmatch(digits) is not None


def is_far(code: float, extent: tuple[float, float]) -> bool:
    """Outside the range by more than its width, or below 0 where nothing else is."""
    low, high = extent
    return code < 0 <= low or max(low - code, code - high) > high - low > 0


def extent_of(values: Floats) -> tuple[float, float] | None:
    """The range of finite values, less the half percent at each end."""
    if not len(values):
        return None
    ordered = np.sort(values)
    low, high = (ordered[round(level * (len(values) - 1))].item() for level in (0.005, 0.995))
    return low, high


def find_codes(
    values: Floats, extent: tuple[float, float] | None = None, repeats: int = REPEATS
) -> list[float]:
    """The repeated codes among finite values that lie far from the others, and from this range."""
    if not len(values) or not any(map(looks_like_code, (values.min().item(), values.max().item()))):
        return []
    distinct, counts = np.unique(values, return_counts=True)
    ends = np.unique(np.r_[distinct[:_MOST_CODES], distinct[-_MOST_CODES:]]).tolist()
    suspects = [it for it in ends if looks_like_code(it)]
    real = distinct[~np.isin(distinct, suspects)]
    extent = extent or extent_of(values[~np.isin(values, suspects)])
    suspects = [code for code in suspects if counts[distinct == code][0] >= repeats]
    if len(real) < _LEAST_LEVELS or extent is None:
        # With so little to compare, only a code that hardly any sensor could read will do.
        return [it for it in suspects if it <= _BLATANT and (real > it / 2).all()]
    # In -1, 0, 1, 2, ... the -1 is one more step of the scale, and a 99 beside a 97 is a load.
    step = np.median(np.diff(real[:_LEAST_LEVELS]))
    return [
        code
        for code in suspects
        if is_far(code, extent)
        and np.abs(real - code).min()
        > max(2 * step, (extent[0] - code) / 2, (code - extent[1]) / 2)
    ]


def sentence(codes: list[float]) -> str:
    return f"{' or '.join(f'{code:.12g}' for code in codes)} is read as missing"


def with_codes(spec: FieldSpec, codes: list[float]) -> FieldSpec:
    """The spec with further codes, which its reason names."""
    if not codes:
        return spec
    reason, codes = f"{spec.reason}; {sentence(codes)}", sorted([*spec.missing, *codes])
    return replace(spec, reason=reason, missing=codes)


def shared_codes(found: Iterable[list[float]]) -> list[float]:
    """One logger uses one code, so other fields may take it too. A 99 may be their reading."""
    codes = {code for each in found for code in each if not 0 <= code < 999}
    return sorted(codes)[:_MOST_CODES]


def with_shared(own: list[float], shared: list[float], values: Floats) -> list[float]:
    """A field's codes, and those of the other fields that are far from its finite values."""
    if not shared:
        return own
    extent = extent_of(values[~np.isin(values, [*own, *shared])])
    fitting = [it for it in shared if (is_far(it, extent) if extent else it in values)]
    return sorted({*own, *fitting})
