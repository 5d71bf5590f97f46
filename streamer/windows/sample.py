"""The first records of a partition, with their fields sorted into numbers and labels."""

from dataclasses import dataclass

import numpy as np

from streamer.errors import StreamerError
from streamer.records import values as cells
from streamer.records.batch import Array, Batch, Cell, Floats
from streamer.records.inference import given_role, infer_schema
from streamer.records.keys import KAFKA
from streamer.settings import DetectorSettings, Role
from streamer.windows import words
from streamer.windows.tables import factorized

_MOSTLY = 0.9


@dataclass
class Sample:
    """The fields that the settings leave to us, sorted by what they hold."""

    batch: Batch
    times: Floats
    roles: dict[str, Role]
    numbers: list[str]
    labels: list[str]
    partitions: int

    def codes(self, *names: str) -> Array:
        columns = [_labels(self.batch.column(name)) for name in names]
        return factorized(list(zip(*columns, strict=True)) or [()] * len(self.batch))[1]

    def distinct(self, name: str) -> int:
        return len(set(_labels(self.batch.column(name))) - {None})

    def share(self, name: str) -> float:
        return cells.presence(self.batch.column(name)) / len(self.batch)


def _labels(column: Array) -> list[Cell]:
    """A number with a fraction is its own label, which spares a call for each measurement."""
    if column.dtype == object:
        return list(cells.labels(column))
    found, is_other = column.astype(object), ~np.isfinite(column) | (column == np.floor(column))
    found[is_other] = cells.labels(column[is_other])
    return list(found)


def roles_of(batch: Batch, settings: DetectorSettings) -> tuple[str, dict[str, Role]]:
    """The source of time and the roles, as the detector will find them."""
    enough = batch[np.repeat(np.arange(len(batch)), -(-20 // len(batch)))]
    try:
        schema = infer_schema(enough, settings, None, ())
    except StreamerError:  # which the detector reports, if these records are its to score
        return settings.time or KAFKA, {}
    return schema.time_source, {field.name: field.role for field in schema.fields}


def sorted_fields(
    batch: Batch, roles: dict[str, Role], settings: DetectorSettings
) -> tuple[list[str], list[str]]:
    numbers, labels = list[str](), list[str]()
    is_export = not {"__name__", "_field"}.isdisjoint(batch.fields)  # of Prometheus or InfluxDB
    for name in sorted(batch.fields):
        column, role = batch.column(name), roles.get(name)
        given = (given_role(name, settings) or (None,))[0]
        is_set_aside = given in (Role.IGNORED, Role.IDENTIFIER, Role.TEXT)
        if (
            is_set_aside
            or role in (None, Role.TIMESTAMP)
            or not (present := cells.presence(column))
        ):
            continue
        found = _labels(column)
        numeric = sum(map([*map(type, found)].count, (int, float))) / present
        is_code = given is Role.CATEGORY or (words.is_code(name) and role is not Role.MEASUREMENT)
        if words.is_message_id(name) and len(set(found) - {None}) > _MOSTLY * present:
            continue
        is_whole = float not in map(type, found)
        is_numbered = (
            is_whole and words.is_id(name) and (words.is_device(name) or words.name_rank(name))
        )
        if is_numbered or words.is_in_labels(name) or (is_export and not words.is_value(name)):
            labels.append(name)
        elif words.is_value(name) or role in (Role.MEASUREMENT, Role.COUNTER):
            (numbers if numeric > 0.3 else labels).append(name)
        elif numeric <= 0.5 or is_code:
            labels.append(name)
        elif role is not Role.IDENTIFIER:
            numbers.append(name)
    return numbers, labels
