"""Debezium's change events: the row is `after`, and the rest is about the database's log."""

from collections.abc import Mapping
from typing import Any

from pydantic_core import from_json

from streamer.connectors.formats.record import Record
from streamer.errors import RecordError

KEYS = frozenset({"op", "source"})

_WITH_ROW = ("c", "u", "r")  # create, update, snapshot read
_WITHOUT_ROW = ("d", "t", "m")  # delete, truncate, logical message


def unwrap(document: Mapping[str, Any]) -> list[Record] | None:
    """Read one change event. One without a row, such as a delete, holds no record."""
    source, operation = document["source"], document["op"]
    if not isinstance(source, dict):
        return None
    has_images = "after" in document or "before" in document
    if operation in _WITHOUT_ROW and (has_images or "connector" in source):
        return []
    if operation not in _WITH_ROW or not has_images:
        return None
    row = document.get("after")
    if isinstance(row, str):  # MongoDB's connector sends the document as JSON text
        try:
            row = from_json(row)
        except ValueError as error:
            raise RecordError(f"the change event's `after` is not JSON: {error}") from error
    table = source.get("table") or source.get("collection")
    return [] if row is None else [Record(row, table if isinstance(table, str) else None)]
