"""The latest records, kept in whole blocks for the next relearn, less what must not be saved.

Redaction is put off until records are learned from or saved. It looks at no later record, so its
result does not depend on when that is.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from operator import length_hint
from typing import Any

import numpy as np

from streamer.records.batch import Array, Batch, Cell, Column, concat, objects
from streamer.records.conversion import MAX_FIELDS, from_columns, to_batches
from streamer.records.keys import KAFKA
from streamer.records.schema import Schema
from streamer.records.secrets import digest, hides_numbers, is_digest, is_secret
from streamer.records.values import MAX_LABEL, is_listed, label, mapped, number, presence, second
from streamer.settings import DetectorSettings, Role, key_fields

MAX_STRAYS = 32  # fields that a block has in one or two records only
WIDE, WIDE_RECORDS = 1000, 1024  # beyond so many fields, only so many records are learned from
_SIGHTINGS = 3  # in a block, from which a text counts as a category and is spelled out


@dataclass(frozen=True)
class Redactor:
    """Decides in what form each field is kept.

    - The key and the time stay as they are, and an ignored field loses its values.
    - A secret becomes a digest, as does all of a field that is not scored. So does text, while its
      field's role is open, until it recurs.
    """

    settings: DetectorSettings
    schema: Schema | None = None
    # The fields, with or without text, that were found to stay as they are.
    _plain: set[tuple[str, bool]] = field(default_factory=set, init=False, compare=False)

    def __call__(self, batches: Sequence[Batch]) -> list[Batch]:
        """The batches of one block."""
        sightings: dict[str, Counter[str]] = defaultdict(Counter)
        return [self._redact(batch, sightings) for batch in batches]

    def _redact(self, batch: Batch, sightings: dict[str, Counter[str]]) -> Batch:
        columns: dict[str, Any] = {}
        for name in batch.fields:
            if (kind := (name, name in batch.cells)) not in self._plain:
                if change := self._change(*kind, sightings):
                    columns[name] = change(batch.column(name))
                elif len(self._plain) < MAX_FIELDS:
                    self._plain.add(kind)
        is_keyed = KAFKA in key_fields(self.settings.key)
        meta = {k: v for k, v in batch.meta.items() if k != "message_key" or is_keyed}
        if not columns:
            return replace(batch, meta=meta)
        changed, rest = from_columns(columns, len(batch)), batch.without(columns)
        numbers = np.hstack([rest.numbers, changed.numbers])
        names, cells = rest.names + changed.names, rest.cells | changed.cells
        return replace(batch, names=names, numbers=numbers, cells=cells, meta=meta)

    def _change(
        self, name: str, has_text: bool, sightings: dict[str, Counter[str]]
    ) -> Callable[[Column], Column] | None:
        settings, schema = self.settings, self.schema
        spec = schema.specs.get(name) if schema else None
        if name in (*key_fields(settings.key), schema.time_source if schema else settings.time):
            return None
        if is_listed(name, settings.ignore):
            return lambda column: np.full(len(column), np.nan)
        role = settings.roles.get(name, spec.role if spec else Role.EMPTY)
        if role in (Role.IDENTIFIER, Role.TEXT, Role.TIMESTAMP, Role.IGNORED) and (
            spec or role != Role.TIMESTAMP
        ):
            return partial(mapped, _unscored)
        if spec and spec.hides_text:
            return partial(mapped, _unscored)
        if not has_text and (
            role in (Role.MEASUREMENT, Role.COUNTER) or not hides_numbers(name, settings.reveal)
        ):
            return None
        if role in (Role.MEASUREMENT, Role.COUNTER):
            return partial(
                mapped, lambda cell: cell if not math.isinf(number(cell)) else _as_bad(cell)
            )
        if role is Role.CATEGORY or (spec and spec.categories):
            return partial(concealed, name, reveal=settings.reveal)
        return lambda column: _until_recurring(
            concealed(name, column, settings.reveal), sightings[name]
        )


def concealed(name: str, column: Column, reveal: tuple[str, ...]) -> Column:
    """The column with digests in place of its secrets."""

    def conceal(cell: Cell) -> Cell:
        return digest(kind) if is_secret(name, kind := label(cell), reveal) else cell

    return mapped(conceal, column)


def _unscored(cell: Cell) -> Cell:
    """A number with a fraction names nothing, and may show that the field is a measurement."""
    kind = label(cell)
    return (
        kind
        if kind is None or (isinstance(kind, float) and not kind.is_integer())
        else digest(kind)
    )


def _as_bad(cell: Cell) -> Cell:
    kind = label(cell)
    return digest(kind) if isinstance(kind, str) else cell


def _until_recurring(column: Column, sightings: Counter[str]) -> Column:
    def keep(cell: Cell) -> Cell:
        kind = label(cell)
        if not isinstance(kind, str) or math.isfinite(number(kind)) or math.isfinite(second(kind)):
            return cell
        sightings[code := digest(kind)] += 1
        return cell if sightings[code] >= _SIGHTINGS else code

    return objects(list(map(keep, column.tolist())))


def respelled(column: Column) -> Column:
    """The column with each digest that also occurs spelled out, spelled out."""
    distinct = dict.fromkeys(column.tolist())
    if not any(map(is_digest, distinct)):
        return column
    spellings = {digest(label(cell)): cell for cell in distinct if not is_digest(cell)}
    return mapped(lambda cell: spellings.get(cell, cell) if isinstance(cell, str) else cell, column)


@dataclass(frozen=True)
class Block:
    records: Batch
    incidents: Array  # per record: the number of its entity's newest incident, or 0


@dataclass
class History:
    redactor: Redactor
    blocks: list[Block] = field(default_factory=list)
    # The block that is filling: batches, then records that came one at a time.
    parts: list[Batch] = field(default_factory=list)
    singles: list[dict[str, Any]] = field(default_factory=list)
    unredacted: int = 0  # the newest so many blocks

    def __post_init__(self) -> None:
        self.filled = sum(map(len, self.parts)) + len(self.singles)
        self.size = self.filled + sum(len(block.records) for block in self.blocks)

    def add(self, records: Batch | dict[str, Any]) -> None:
        """Keep a copy, since the caller may reuse its arrays."""
        if isinstance(records, dict):
            self.singles.append(records.copy())
        else:
            self._pack_singles()
            self.parts.append(_copied(records))
        count = 1 if isinstance(records, dict) else len(records)
        self.filled, self.size = self.filled + count, self.size + count

    def end_block(self, incidents: Array, keep: int) -> Batch:
        """Close the block, and drop those not needed to keep `keep` records."""
        self._pack_singles()
        schema = self.redactor.schema
        records = joined(self.parts, schema.short if schema else ())
        self.blocks.append(Block(records, incidents.copy()))
        self.parts, self.filled, self.unredacted = [], 0, self.unredacted + 1
        keep = min(keep, WIDE_RECORDS) if len(records.fields) > WIDE and schema else keep
        while self.size - len(self.blocks[0].records) >= keep:
            self.size -= len(self.blocks.pop(0).records)
        return records

    def latest(self, count: int) -> Block | None:
        """The last `count` records of the closed blocks, if there are any."""
        if not count or not self.blocks:
            return None
        self.redact()
        records = joined([block.records for block in self.blocks])
        incidents = np.concatenate([block.incidents for block in self.blocks])
        count = min(count, WIDE_RECORDS) if len(records.fields) > WIDE else count
        return Block(records[-count:], incidents[-count:])

    def everything(self, filling: Array) -> Block:
        """All that is kept. `filling` begins with the incidents of the block that is filling."""
        self.redact()
        records = joined([*(block.records for block in self.blocks), *self.parts])
        incidents = [*(block.incidents for block in self.blocks), filling[: self.filled]]
        return Block(records, np.concatenate(incidents))

    def redact(self) -> None:
        self._pack_singles()
        for index in range(max(len(self.blocks) - self.unredacted, 0), len(self.blocks)):
            block = self.blocks[index]
            self.blocks[index] = Block(self.redactor([block.records])[0], block.incidents)
        self.parts, self.unredacted = self.redactor(self.parts), 0

    def follow(self, redactor: Redactor) -> None:
        """Use other roles or settings for the records to come. Settings also cover those kept."""
        self.redact()
        if redactor.settings != self.redactor.settings:
            self.unredacted = len(self.blocks)
        self.redactor = redactor

    def drop(self, names: Collection[str]) -> None:
        """Forget what these fields held in the closed blocks."""
        self.blocks = [Block(it.records.without(names), it.incidents) for it in self.blocks]

    def forget(self) -> None:
        """Drop the closed blocks."""
        self.blocks, self.size = [], self.filled

    def _pack_singles(self) -> None:
        if self.singles:
            self.parts += map(_copied, to_batches(self.singles))
            self.singles = []


def newest(batches: list[Batch], count: int) -> Batch:
    """The last `count` records of some batches, as a history would keep them."""
    kept: list[Batch] = []
    for batch in reversed(batches):
        if count > 0:
            kept.append(batch[-count:])
            count -= len(batch)
    records = joined(kept[::-1])
    return records[-WIDE_RECORDS:] if len(records.fields) > WIDE else records


def joined(batches: Sequence[Batch], known: Collection[str] = ()) -> Batch:
    """One batch of bounded width: a flood of fields that do not recur is dropped."""
    fields = set[str]().union(*dict.fromkeys(batch.fields for batch in batches))
    strangers = fields.difference(known)
    if len(strangers) > MAX_STRAYS:
        counts: Counter[str] = Counter()
        for batch in batches:
            counts.update(
                dict(zip(batch.names, (~np.isnan(batch.numbers)).sum(axis=0).tolist(), strict=True))
            )
            counts.update(
                {name: presence(it) for name, it in batch.cells.items() if name in strangers}
            )
        is_flood = sum(0 < counts[name] <= 2 for name in strangers) > MAX_STRAYS
        ranked = sorted(
            (-counts[name], name) for name in strangers if counts[name] > 2 or not is_flood
        )
        kept = fields - strangers
        kept.update(name for _, name in ranked[: max(MAX_FIELDS - len(kept), 0)])
        batches = batches if kept == fields else [batch.only(kept) for batch in batches]
    return concat(batches)


def _copied(batch: Batch) -> Batch:
    """With long texts cut, and sharing no memory with the original."""
    cells, meta = (
        {name: it.copy() for name, it in each.items()} for each in (batch.cells, batch.meta)
    )
    for name, column in cells.items():
        if max(map(length_hint, texts := column.tolist()), default=0) > MAX_LABEL:
            cells[name] = objects([it[:MAX_LABEL] if type(it) is str else it for it in texts])
    return Batch(batch.names, batch.numbers.copy(), cells, meta, batch.topic, batch.partition)
