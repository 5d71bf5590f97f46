"""Reads the records of a Kafka record batch (format 2) as columns, in compiled code.

kafka-python spends some ten microseconds on each record, which is more than all the rest of a
worker does. The format is at https://kafka.apache.org/documentation/#record.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from streamer.connectors.kafka.seam import Headers, Messages
from streamer.engine.jit import Array, kernel, step

PIECE_BYTES = 16 << 10
RECORD_BYTES = 64  # that a record counts for besides its own, so that tiny ones are bounded too
_TIME, _OFFSET, _KEY, _KEY_END, _VALUE, _VALUE_END, _END = range(7)  # a null ends before its start


def pieces(
    data: bytes, count: int, base_offset: int, base_time: int, is_one_time: bool, start: int
) -> Iterator[tuple[Messages, int]]:
    """The records from offset `start` on, each piece with its size. `data` is decompressed.

    Raises `ValueError` unless it holds exactly `count` records.
    """
    table = np.empty((7, count if count <= len(data) else 0), np.int64)
    if _scan(np.frombuffer(data, np.uint8), table) != len(data) or not table.size:
        raise ValueError("the records do not fill their batch")
    table[_OFFSET] += base_offset
    table[_TIME] = base_time + table[_TIME] * (not is_one_time)
    sizes = np.append(0, table[_END] + RECORD_BYTES * np.arange(1, count + 1))
    first = int(table[_OFFSET].searchsorted(start))
    cuts = first + 1 + np.flatnonzero(np.diff(sizes[first + 1 :] // PIECE_BYTES))
    for left, right in pairwise([first, *cuts.tolist(), count] if first < count else []):
        yield _messages(data, table[:, left:right]), int(sizes[right] - sizes[left])


def _messages(data: bytes, table: Array) -> Messages:
    times, offsets, key, key_end, value, value_end, end = table.tolist()
    # The last part of a record is its headers, which take one byte if there are none.
    tails = {}
    for row in np.flatnonzero(table[_END] - table[_VALUE_END] > 1).tolist():
        tails[row] = data[max(value[row], value_end[row]) : end[row]]
    return Messages(
        offsets,
        times,
        [data[a:b] if a <= b else None for a, b in zip(key, key_end, strict=True)],
        [data[a:b] if a <= b else None for a, b in zip(value, value_end, strict=True)],
        lambda row: _headers(tails[row]) if row in tails else [],
    )


def _headers(data: bytes) -> Headers:
    """Brokers accept a name that is not UTF-8."""
    read = _varint.py_func  # type: ignore[attr-defined]
    (count, at), texts = read(data, 0), list[bytes | None]()
    for _ in range(min(2 * count, len(data))):
        size, at = read(data, at)
        texts.append(data[at : at + size] if size >= 0 else None)
        at += max(size, 0)
    pairs = zip(texts[::2], texts[1::2], strict=False)
    return [((name or b"").decode(errors="replace"), value) for name, value in pairs]


@step
def _varint(data: Array, at: int) -> tuple[int, int]:
    """A zigzag number, and the place after it. That is past the end if the number is cut short."""
    value = shift = 0
    while at < len(data) and shift < 64:
        value |= (data[at] & 0x7F) << shift
        if data[at] < 0x80:
            return (value >> 1) ^ -(value & 1), at + 1
        at, shift = at + 1, shift + 7
    return 0, len(data) + 1


@kernel
def _scan(data: Array, table: Array) -> int:
    """Fill a column of the table for each record. Returns where the last ends, or -1."""
    at = 0
    for row in range(table.shape[1]):
        size, at = _varint(data, at)
        if not 0 < size <= len(data) - at:
            return -1
        end = table[_END, row] = at + size
        table[_TIME, row], at = _varint(data, at + 1)  # after a byte of attributes
        table[_OFFSET, row], at = _varint(data, at)
        for part in (_KEY, _VALUE):
            size, at = _varint(data, at)
            if size >= end - at or at >= end:
                return -1
            table[part, row], table[part + 1, row] = at, at + max(size, -1)
            at += max(size, 0)
        at = end
    return at


def prepare() -> None:
    """Compile the kernel, or load it, now instead of at the first large batch."""
    _scan(np.frombuffer(b"", np.uint8), np.empty((7, 0), np.int64))
