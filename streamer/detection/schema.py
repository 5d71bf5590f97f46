"""Which fields are scored and how, and records to the matrix that the statistics take."""

import math
import struct
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import repeat
from typing import Any

import numpy as np

from streamer.detection import cells
from streamer.detection.batch import Batch, Cell, Column, objects
from streamer.detection.roles import MAX_CATEGORIES, infer_role, order_agreement
from streamer.errors import ConfigError, InputError
from streamer.settings import DetectorSettings, Role
from streamer.stats.compiled import Array, Floats

KAFKA, NONE = "kafka", "none"
_SCORED = (Role.MEASUREMENT, Role.CATEGORY, Role.COUNTER, Role.CONSTANT)


@dataclass
class FieldSpec:
    name: str
    role: Role
    reason: str
    categories: list[Cell]  # commonest first; empty for a number
    novelty: float = 0.0  # the surprise of a category that is not among them
    longest_gap: int = 0  # the most records in a row that lacked the field

    def __post_init__(self) -> None:
        self._codes: dict[Cell, float] = {None: math.nan}
        self._codes |= {kind: float(code) for code, kind in enumerate(self.categories)}
        self._ends = sorted(kind for kind in self.categories if isinstance(kind, int | float))

    def code(self, cell: Cell) -> float:
        """A category's number. An unknown one is -1, less how far it lies outside the known."""
        kind = cells.label(cell)
        if kind in self._codes:
            return self._codes[kind]
        if isinstance(kind, int | float) and len(self._ends) == len(self.categories):
            low, high = self._ends[0], self._ends[-1]
            outside = min(max(low - kind, kind - high, 0), 1e30)
            return -1 - math.log1p(outside / (high - low + 1)) / 2
        return -1.0

    def encode(self, column: Column) -> Floats:
        if not self.categories:
            return cells.numbers(column)
        found = map(self._codes.get, column.tolist(), repeat(math.inf))
        codes = np.fromiter(found, np.float64, len(column))
        if (missed := np.isinf(codes)).any():
            codes[missed] = [self.code(cell) for cell in column[missed].tolist()]
        return codes


@dataclass
class Schema:
    fields: list[FieldSpec]  # all that the window had, sorted by name
    time_source: str  # a field's name, NONE, or KAFKA for a Kafka timestamp where there is one

    def __post_init__(self) -> None:
        self.scored = [field for field in self.fields if field.role in _SCORED]
        self.names = tuple(field.name for field in self.scored)
        self.filled = frozenset(field.name for field in self.fields if field.role is not Role.EMPTY)
        self.short = frozenset(f.name for f in self.fields if f.role in (*_SCORED, Role.TIMESTAMP))
        self._categories = [(i, field) for i, field in enumerate(self.scored) if field.categories]
        self._packer = struct.Struct(f"{len(self.names)}d")
        self._plan: tuple[tuple[str, ...] | None, Array, list[int]] = (None, np.zeros(0), [])

    def encode(self, batch: Batch) -> Floats:
        """(records, scored fields): numbers and codes, NaN where missing, infinite where bad."""
        if self._plan[0] != batch.names:
            place = {name: index for index, name in enumerate(batch.names)}
            others = [i for i, f in enumerate(self.scored) if f.categories or f.name not in place]
            self._plan = (batch.names, np.array([place.get(name, 0) for name in self.names]), others)
        _, places, others = self._plan
        values = np.empty((len(batch), len(self.names)))
        if batch.names:
            np.take(batch.numbers, places, axis=1, out=values, mode="clip")
        for index in others:
            values[:, index] = self.scored[index].encode(batch.column(self.names[index]))
        return values

    def encode_one(self, record: Mapping[str, Cell], row: Floats) -> float:
        """The same for one flat record, into `row`. Returns its time."""
        found: list[Any] = list(map(record.get, self.names))
        for index, field in self._categories:
            found[index] = field.code(found[index])
        try:
            self._packer.pack_into(row.data, 0, *found)
        except (struct.error, OverflowError):
            row[:] = list(map(cells.number, found))
        time = None if self.time_source in (KAFKA, NONE) else record.get(self.time_source)
        return math.nan if time is None else cells.second(time)

    def times(self, batch: Batch) -> Floats:
        return read_times(batch, self.time_source)

    def check_fits(self, learned_with: DetectorSettings, settings: DetectorSettings) -> None:
        """Refuse settings under which this schema would not have been learned."""
        for name in ("key", "split_by"):
            if (old := getattr(learned_with, name)) != getattr(settings, name):
                raise ConfigError(f"{name}: the model was learned with {old or 'none'}; learn it again")
        for spec in self.fields:
            if spec.name in self.names and is_ignored(spec.name, settings):
                raise ConfigError(f"the model scores {spec.name!r}; learn it again with that field ignored")
            if settings.roles.get(spec.name, spec.role) not in (spec.role, learned_with.roles.get(spec.name)):
                raise ConfigError(f"roles: in the model {spec.name!r} is a {spec.role}; learn it again")


def read_times(batch: Batch, source: str) -> Floats:
    if source == KAFKA and "timestamp" in batch.meta:
        return np.array(batch.meta["timestamp"], np.float64)
    if source in (KAFKA, NONE):
        return np.full(len(batch), np.nan)
    return cells.seconds(batch.column(source))


def read_keys(batch: Batch, key: str | None) -> Column | None:
    """The cells that name each record's entity, if anything does."""
    if key is None:
        return batch.meta.get("entity")
    return batch.meta.get("message_key") if key == KAFKA else batch.column(key)


def number_entities(batch: Batch, key: str | None) -> tuple[list[str], Array]:
    """The entities' names in order of appearance, and each record's index into them."""
    keys = read_keys(batch, key)
    if keys is None:
        return [""], np.zeros(len(batch), np.int64)
    index: dict[str, int] = {}
    found = [index.setdefault(cells.name_of(cell), len(index)) for cell in keys.tolist()]
    return list(index), np.array(found, np.int64)


def is_ignored(name: str, settings: DetectorSettings) -> bool:
    """A pattern also covers the fields nested under it."""
    return any(
        name == pattern or fnmatchcase(name, pattern) or name.startswith(f"{pattern}.")
        for pattern in settings.ignore
    )


def infer_schema(batch: Batch, settings: DetectorSettings, earlier: Schema | None, kept: Sequence[str]) -> Schema:
    """After an `earlier` schema, the time source stays, and so do the specs of `kept` fields."""
    if earlier is None:
        _check_named_fields(batch, settings)
    names, entities = number_entities(batch, settings.key)
    given = _given_roles(batch, settings, names)
    specs = {field.name: field for field in earlier.fields if field.name in kept} if earlier else {}
    for name in sorted(set(batch.fields) - specs.keys()):
        column = batch.column(name)
        specs[name] = _spec(name, column, *(given.get(name) or infer_role(name, column, entities)))
    fields = [specs[name] for name in sorted(specs)]
    source = earlier.time_source if earlier else settings.time or _choose_time(batch, fields)
    schema = Schema(fields, source)
    if not schema.scored:
        reasons = "; ".join(f"{field.name}: {field.role}, {field.reason}" for field in fields[:8])
        raise InputError(f"no field can be scored ({reasons or 'the records are empty'})")
    return schema


def _check_named_fields(batch: Batch, settings: DetectorSettings) -> None:
    for setting in ("key", "time", "split_by"):
        name = getattr(settings, setting)
        is_untyped = setting != "split_by" and settings.split_by  # one type may lack the key
        if name not in (None, KAFKA, NONE, *batch.fields) and not (is_untyped and setting == "key"):
            known = ", ".join(sorted(batch.fields)[:20])
            raise ConfigError(f"{setting}: the records have no field {name!r}; they have {known}")
    if settings.time not in (None, NONE) and np.isnan(read_times(batch, str(settings.time))).all():
        what = "Kafka timestamps" if settings.time == KAFKA else "ISO 8601 or epoch times in it"
        raise ConfigError(f"time: {settings.time!r} was given, but the records have no {what}")
    if settings.key == KAFKA and "message_key" not in batch.meta:
        raise ConfigError("key: 'kafka' was given, but the records have no Kafka message keys")


def _given_roles(
    batch: Batch, settings: DetectorSettings, entity_names: list[str]
) -> dict[str, tuple[Role, str]]:
    given = {}
    if settings.key is None:  # a format names an entity by its tags, as "tag=value,tag=value"
        tags = {pair.partition("=")[0] for name in entity_names for pair in name.split(",")}
        given |= dict.fromkeys(tags, (Role.IDENTIFIER, "a tag that names the entity"))
    given |= {name: (role, "set in `roles`") for name, role in settings.roles.items()}
    for name, role, reason in (
        (settings.key, Role.IDENTIFIER, "the key"),
        (settings.split_by, Role.IDENTIFIER, "the record type"),
        (settings.time, Role.TIMESTAMP, "the time"),
    ):
        if name not in (None, KAFKA, NONE):
            given[str(name)] = (role, reason)
    ignored = [name for name in batch.fields if is_ignored(name, settings)]
    return given | dict.fromkeys(ignored, (Role.IGNORED, "listed in `ignore`"))


def _spec(name: str, column: Column, role: Role, reason: str) -> FieldSpec:
    if role not in _SCORED:
        return FieldSpec(name, role, reason, [])
    is_number = role is Role.CONSTANT and column.dtype != object
    if is_number or role in (Role.MEASUREMENT, Role.COUNTER):
        return FieldSpec(name, role, reason, [], 0, _longest_gap(np.isfinite(cells.numbers(column))))
    labels = cells.labels(column)
    is_present = np.not_equal(labels, objects([None]))
    present, gap = labels[is_present].tolist(), _longest_gap(is_present)
    counts = Counter(present)
    if not counts:
        return FieldSpec(name, Role.EMPTY, "no values", [])
    if role is Role.CONSTANT and type(counts.most_common(1)[0][0]) in (int, float):
        return FieldSpec(name, role, reason, [], 0, gap)
    ranked = sorted(counts, key=lambda kind: (-counts[kind], str(kind)))[:MAX_CATEGORIES]
    newcomers = len(counts) - len(set(present[: len(present) // 2]))
    if newcomers >= min(3, max(2, len(counts) / 4)) or len(counts) > MAX_CATEGORIES:
        return FieldSpec(name, role, f"{reason}, and new ones are usual", ranked, 0, gap)
    # Good and Turing: a new kind is about as likely as all those that were seen once.
    unseen = (sum(count == 1 for count in counts.values()) + 0.1) / max(len(present), 2000)
    return FieldSpec(name, role, reason, ranked, -math.log(unseen), gap)


def _longest_gap(present: Array) -> int:
    return int(np.diff(np.flatnonzero(present), prepend=-1, append=len(present)).max() - 1)


def _choose_time(batch: Batch, fields: list[FieldSpec]) -> str:
    """The timestamp that follows the stream's order best. A date of birth does not."""
    fitness = {}
    for field in fields:
        if field.role is Role.TIMESTAMP:
            times = read_times(batch, field.name)
            is_one_moment = len(np.unique(times)) == 1 and len(fitness) == 0
            agreement = 0.5 if is_one_moment else order_agreement(times)
            fitness[field.name] = round(agreement * float(np.isfinite(times).mean()), 2)
    if fitness and max(fitness.values()) >= 0.3:
        return max(fitness, key=fitness.__getitem__)
    return KAFKA
