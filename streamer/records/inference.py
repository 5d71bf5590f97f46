"""A training set to a schema: each field's role and categories, and where the time comes from."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from streamer.errors import ConfigError, InputError
from streamer.records import categories, missing
from streamer.records import values as cells
from streamer.records.angles import with_angles
from streamer.records.batch import Batch, Column, Floats
from streamer.records.history import concealed, respelled
from streamer.records.keys import KAFKA, NONE, number_entities, read_times, tag_names
from streamer.records.names import hints
from streamer.records.rising import order_agreement
from streamer.records.roles import infer_role, label_role, may_be_time
from streamer.records.schema import Schema
from streamer.records.secrets import hides_numbers, is_digest
from streamer.records.spec import SCORED, FieldSpec
from streamer.settings import DetectorSettings, Role, key_fields


def infer_schema(
    batch: Batch, settings: DetectorSettings, earlier: Schema | None, kept: Sequence[str]
) -> Schema:
    """After an `earlier` schema, the time source stays, and so do the specs of `kept` fields."""
    if earlier is None:
        _check_named_fields(batch, settings)
    before = earlier.specs if earlier else {}
    specs = {name: spec for name, spec in before.items() if name in kept}
    # A field keeps its codes for no value while it is away.
    names = {*batch.fields, *(name for name, spec in before.items() if spec.missing)} - specs.keys()
    given = _given_specs(sorted(names), tag_names(batch), settings)
    columns = {name: _readable(name, batch, given.get(name), settings) for name in sorted(names)}
    inferred, specs = [name for name in columns if name not in given], specs | given
    amounts = [name for name in inferred if not (hints(name).code or hints(name).id)]
    codes = _missing_codes({name: columns[name] for name in amounts}, before)
    columns |= {name: missing.blanked(columns[name], codes[name]) for name in codes}

    # Some roles show only beside the clock, so the times come first.
    entities, nowhen = number_entities(batch, settings.key)[1], np.full(len(batch), np.nan)
    stamps = [name for name in inferred if may_be_time(columns[name])]
    timeless = [infer_role(name, columns[name], entities, nowhen, None) for name in stamps]
    source = earlier.time_source if earlier else settings.time
    source = source or _choose_time(batch, sorted([*specs.values(), *timeless], key=_name))
    local = read_times(batch, source, settings.timezone)["local"]
    for name in inferred:
        column, known = columns[name], before.get(name)
        spec = categories.error_spec(name, column, known)
        spec = spec or infer_role(name, column, entities, local, known)
        specs[name] = categories.version_spec(spec, column, known) or spec

    for name, column in columns.items():
        specs[name] = _completed(specs[name], column, codes.get(name, []), before.get(name))
        if earlier and name in inferred and name in earlier.filled and name not in earlier.names:
            specs[name] = _revised(before[name], specs[name], column)
    measured = [name for name in inferred if specs[name].role is Role.MEASUREMENT]
    specs |= with_angles(specs, {n: _usable(columns[n]) for n in measured}, entities, before)
    fields = sorted(specs.values(), key=_name)
    schema = Schema(fields, source, settings.timezone)
    if not schema.scored:
        reasons = "; ".join(f"{field.name}: {field.role}, {field.reason}" for field in fields[:8])
        raise InputError(f"no field can be scored ({reasons or 'the records are empty'})")
    return schema


def _given_specs(
    names: list[str], tags: set[str], settings: DetectorSettings
) -> dict[str, FieldSpec]:
    """Those of the fields whose role the settings or the format give."""
    tag = (Role.IDENTIFIER, "a tag that names the entity")
    findings = {it: given_role(it, settings) or (tag if it in tags else None) for it in names}
    return {name: FieldSpec(name, *found) for name, found in findings.items() if found}


def _readable(
    name: str, batch: Batch, given: FieldSpec | None, settings: DetectorSettings
) -> Column:
    """The column, with digests for secrets wherever its values may become categories."""
    column = batch.column(name)
    is_read = given is None or given.role in (Role.CATEGORY, Role.CONSTANT)
    if is_read and (column.dtype == object or hides_numbers(name, settings.reveal)):
        return respelled(concealed(name, column, settings.reveal))
    return np.ascontiguousarray(column)  # it is read many times


def _name(spec: FieldSpec) -> str:
    return spec.name


def _usable(column: Column) -> Floats:
    """The numbers, with NaN for all else."""
    numbers = cells.numbers(column)
    return np.where(np.abs(numbers) < cells.LARGEST, numbers, np.nan)


def _missing_codes(
    columns: dict[str, Column], before: dict[str, FieldSpec]
) -> dict[str, list[float]]:
    """Each field's codes for no value. One that was known stays, though these records lack it."""
    finite = {name: (it := _usable(column))[~np.isnan(it)] for name, column in columns.items()}
    own = {
        name: sorted(
            {*missing.find_codes(values), *(before[name].missing if name in before else ())}
        )
        for name, values in finite.items()
    }
    shared = missing.shared_codes(own.values())
    return {name: missing.with_shared(own[name], shared, finite[name]) for name in columns}


def _revised(old: FieldSpec, new: FieldSpec, column: Column) -> FieldSpec:
    """A field that was not scored is kept as digests, which tell only whether its values recur."""
    if 2 * sum(map(is_digest, column.tolist())) <= cells.presence(column):
        return new
    if old.is_unique and new.role in SCORED:
        return FieldSpec(
            old.name, Role.EMPTY, "its values have begun to recur; they are collected", []
        )
    return old


def _check_named_fields(batch: Batch, settings: DetectorSettings) -> None:
    keys = [("key", name) for name in key_fields(settings.key)]
    for setting, name in (*keys, ("time", settings.time), ("split_by", settings.split_by)):
        is_untyped = setting != "split_by" and settings.split_by  # one type may lack the key
        if name not in (None, KAFKA, NONE, *batch.fields) and not (is_untyped and setting == "key"):
            known = ", ".join(sorted(batch.fields)[:20])
            raise ConfigError(f"{setting}: the records have no field {name!r}; they have {known}")
    if (
        settings.time not in (None, NONE)
        and np.isnan(read_times(batch, str(settings.time))["utc"]).all()
    ):
        what = "Kafka timestamps" if settings.time == KAFKA else "ISO 8601 or epoch times in it"
        raise ConfigError(f"time: {settings.time!r} was given, but the records have no {what}")
    if KAFKA in key_fields(settings.key) and "message_key" not in batch.meta:
        raise ConfigError("key: 'kafka' was given, but the records have no Kafka message keys")


def given_role(name: str, settings: DetectorSettings) -> tuple[Role, str] | None:
    """The role that the settings give a field, and the reason."""
    if cells.is_listed(name, settings.ignore):
        return Role.IGNORED, "listed in `ignore`"
    uses: dict[str | None, tuple[Role, str]] = {
        **dict.fromkeys(key_fields(settings.key), (Role.IDENTIFIER, "the key")),
        settings.split_by: (Role.IDENTIFIER, "the record type"),
        settings.time: (Role.TIMESTAMP, "the time"),
    }
    if name in uses and name not in (KAFKA, NONE):
        return uses[name]
    return (settings.roles[name], "set in `roles`") if name in settings.roles else None


def _completed(
    spec: FieldSpec, column: Column, codes: list[float], earlier: FieldSpec | None
) -> FieldSpec:
    """The spec of a field whose role is settled, with what its values show besides."""
    if spec.role in (Role.IDENTIFIER, Role.TEXT):
        counts = Counter(cells.labels(column).tolist())
        del counts[None]
        return replace(spec, is_unique=label_role(counts)[0] not in SCORED)
    if spec.categories or spec.role not in (*SCORED, Role.EMPTY):
        return spec
    is_number = spec.role is Role.CONSTANT and column.dtype != object
    if is_number or spec.role in (Role.MEASUREMENT, Role.COUNTER, Role.EMPTY):
        return _with_numbers(spec, column, codes)
    labels, gap = categories.present_labels(column)
    if not labels:
        return FieldSpec(spec.name, Role.EMPTY, "no values")
    if spec.role is Role.CONSTANT and type(Counter(labels).most_common(1)[0][0]) in (int, float):
        return _with_numbers(spec, column, codes)
    return categories.with_categories(replace(spec, longest_gap=gap), labels, earlier)


def _with_numbers(spec: FieldSpec, column: Column, codes: list[float]) -> FieldSpec:
    spec = missing.with_codes(spec, codes)
    if spec.role is Role.EMPTY:
        return spec
    is_present = ~np.isnan(numbers := _usable(column))
    extent = missing.extent_of(numbers[is_present])
    return replace(spec, longest_gap=categories.longest_gap(is_present), extent=extent)


def _choose_time(batch: Batch, fields: list[FieldSpec]) -> str:
    """The timestamp that follows the stream's order best. A date of birth does not.

    A mere date would stop the clock for a day at a time, so Kafka's timestamp goes before it.
    """
    fitness: dict[str, float] = {}
    for field in fields:
        if field.role is Role.TIMESTAMP:
            times = read_times(batch, field.name)["local"]
            if "timestamp" in batch.meta and not (times % 86400 > 0).any():
                continue
            is_one_moment = len(np.unique(times)) == 1 and len(fitness) == 0
            agreement = 0.5 if is_one_moment else order_agreement(times)
            fitness[field.name] = round(agreement * float(np.isfinite(times).mean()), 2)
    if fitness and max(fitness.values()) >= 0.3:
        return max(fitness, key=fitness.__getitem__)
    return KAFKA
