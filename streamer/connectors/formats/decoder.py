"""Decodes many messages into one batch, each as it would be decoded alone."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamer.connectors.formats.envelopes import Record, with_record_types
from streamer.connectors.formats.line_shape import LineShape, TooWideError
from streamer.connectors.formats.message import MAX_MESSAGE_BYTES, Headers, read_message
from streamer.connectors.formats.settings import FormatSettings
from streamer.connectors.formats.shape import Shape, shape_of
from streamer.errors import RecordError, TransportError
from streamer.records.batch import Batch, concat, objects
from streamer.records.conversion import MAX_FIELDS, flatten, from_columns

MAX_RECORDS = 50_000  # in one message
MAX_VALUES = 4_000_000  # records times different fields, in one message or one batch

_SAMPLES = 32
_UNPACKED_VALUES = 20_000  # Python's floats; for more, it would map new memory for each batch
_SHAPE_LIFE = 100_000  # messages, after which fields that have gone are dropped from the shape
_MISS_COST = 200  # how much of that life a message uses up by not fitting


@dataclass(frozen=True, slots=True)
class Decoded:
    """What came of the first `consumed` messages."""

    batch: Batch
    message_index: NDArray[np.intp]  # (records,) the message that each record came from
    rejected: list[tuple[int, str]]  # message index and reason
    skipped: int  # messages that rightly hold no record: tombstones and deletes
    consumed: int  # fewer than were given if the next is too wide to add, or awaits its schema


class Decoder:
    """Reads every format that we know, telling them apart message by message.

    >>> decoded = Decoder(FormatSettings()).decode([b'{"temp": 41.5}', None, b"42"])
    >>> decoded.batch.column("temp").tolist(), decoded.skipped, decoded.rejected[0][0]
    ([41.5], 1, 2)
    """

    def __init__(self, settings: FormatSettings) -> None:
        self._registry = settings.registry
        self._shape: Shape | LineShape | None = None
        self._shape_life = 0

    def decode(
        self,
        values: Sequence[bytes | None],
        headers: Callable[[int], Headers | None] = lambda _: None,
        topic: str = "",
    ) -> Decoded:
        """Decode messages of a topic; `headers` gives those of the message at an index.

        Whatever the bytes, the only error is TransportError: the Schema Registry has failed, or
        has yet to send the first message's schema. Try again later.
        """

        def read(index: int) -> list[Record]:
            if (value := values[index]) is None:
                return []
            return read_message(value, lambda: headers(index), self._registry, topic)

        if self._shape_life <= 0:
            step = max(4, len(values) // _SAMPLES) + 1
            lines = LineShape() if any(map(LineShape.fits, values[::step])) else None
            self._shape, self._shape_life = shape_of(values[::step]) or lines, _SHAPE_LIFE
        too_large = max(map(len, filter(None, values)), default=0) > MAX_MESSAGE_BYTES
        try:
            return self._decode(values, None if too_large else self._shape, read)
        except TooWideError:
            return self._decode(values, None, read)

    def _decode(
        self,
        values: Sequence[bytes | None],
        shape: Shape | LineShape | None,
        read: Callable[[int], list[Record]],
    ) -> Decoded:
        others = _Others(read, set(shape.fields if shape else ()))
        fitting, consumed = _decode_fitting(values, shape, others)
        self._shape_life -= consumed + _MISS_COST * len(others.taken)
        if shape is None:
            self._shape_life = 0

        parts = []
        index = np.delete(np.arange(consumed), others.taken)
        if fitting:
            batches, masks = zip(*fitting, strict=True)
            batch, rounded = concat(batches), np.concatenate(masks)
            if rounded.any():
                for message in index[rounded].tolist():
                    others.take(message, force=True)
                batch, index = batch[~rounded], index[~rounded]
            parts.append(batch)
        if others.records or not parts:
            parts.append(others.batch())
            index = np.concatenate([index, np.array(others.message_index, np.intp)])
        if (
            len(parts) > 1
            and len({*parts[0].fields, *parts[1].fields}) > MAX_FIELDS
            and isinstance(shape, LineShape)
        ):
            raise TooWideError
        batch = concat(parts)
        if len(parts) > 1:
            order = np.argsort(index, kind="stable")
            batch, index = batch[order], index[order]
        return Decoded(with_record_types(batch), index, others.rejected, others.skipped, consumed)


@dataclass(slots=True)
class _Others:
    """The messages of one batch that take the general route."""

    read: Callable[[int], list[Record]]
    names: set[str]
    taken: list[int] = field(default_factory=list)
    records: list[Record] = field(default_factory=list)  # flattened
    message_index: list[int] = field(default_factory=list)
    parts: list[int] = field(default_factory=list)
    rejected: list[tuple[int, str]] = field(default_factory=list)
    skipped: int = 0

    def take(self, index: int, force: bool = False) -> bool:
        """Read a message, unless it has to wait or its records would make the batch too wide."""
        try:
            records, names = _flattened(self.read(index))
        except TransportError:
            if force:
                raise
            return False  # so that a batch of many unknown schemas is not begun again for each
        except RecordError as error:
            self.rejected.append((index, str(error)))
        else:
            names -= self.names
            width = len(self.names) + len(names)
            size = len(self.records) + len(records)
            if not force and (width > MAX_FIELDS or width * size > MAX_VALUES):
                return False
            self.names |= names
            self.records += records
            self.message_index += [index] * len(records)
            self.parts += range(len(records))
            self.skipped += not records
        self.taken.append(index)
        return True

    def batch(self) -> Batch:
        flat = [record.fields for record in self.records]
        names = dict.fromkeys(name for fields in flat for name in fields)
        batch = from_columns({name: [each.get(name) for each in flat] for name in names}, len(flat))
        meta = {"part": np.array(self.parts, np.int64)} if any(self.parts) else {}
        for name in ("record_type", "entity"):
            column = [getattr(record, name) for record in self.records]
            if any(each is not None for each in column):
                meta[name] = objects(column)
        return replace(batch, meta=meta)


def _flattened(nested: list[Record]) -> tuple[list[Record], set[str]]:
    """One message's records and the names of their fields, if they are within the limits."""
    if len(nested) > MAX_RECORDS:
        raise RecordError(f"the message holds more than {MAX_RECORDS:,} records")
    records = [Record(flatten(fields), kind, entity) for fields, kind, entity in nested]
    names = set[str]().union(*(record.fields for record in records))
    if len(names) > MAX_FIELDS:
        raise RecordError(f"the message has more than {MAX_FIELDS:,} different fields")
    if len(names) * len(records) > MAX_VALUES:
        raise RecordError(f"the message's records times fields exceed {MAX_VALUES:,}")
    return records, names


def _decode_fitting(
    values: Sequence[bytes | None], shape: Shape | LineShape | None, others: _Others
) -> tuple[list[tuple[Batch, NDArray[np.bool_]]], int]:
    """Decode the messages that fit and hand the rest to `others`. Also says how far it came."""
    packed, rows, unread, index = [], list[Any](), iter(values), 0
    width = len(shape.fields) if shape else 0  # that of line protocol shows only in its batch
    most = _UNPACKED_VALUES // width + 1 if width else len(values)
    while index < len(values) and len(others.names) <= MAX_FIELDS:
        before = len(rows)
        if shape:
            # `extend` keeps what it got before an error, so the loop resumes after the misfit.
            with suppress(ValueError, TypeError):
                rows.extend(map(shape.decode, islice(unread, most - before)))
        index += len(rows) - before
        if len(rows) < most and index < len(values):
            if shape and (row := shape.convert(values[index])) is not None:
                rows.append(row)
            elif not others.take(index, force=index == 0):
                break
            index += 1
        if shape and len(rows) == most:
            packed.append(shape.batch(rows))
            rows = []
    return packed + ([shape.batch(rows)] if shape and rows else []), index
