"""Finds the records in a parsed document, inside whatever its producer wrapped them in."""

from collections.abc import Mapping
from typing import Any

from streamer.connectors.formats import connect, debezium, network_logs, telegraf
from streamer.connectors.formats.record import Record
from streamer.errors import RecordError

# An envelope is a module with the KEYS that its documents always have, and an `unwrap` that
# returns their records, or None for a document that only looks like one of them.
_ENVELOPES = (debezium, telegraf)


def records_in(document: Any) -> list[Record]:
    """The records of a document. There are none in a delete or an empty list."""
    if isinstance(document, list):
        return [record for item in document for record in _records_in_object(item)]
    return _records_in_object(document)


def may_be_envelope(document: Mapping[str, Any]) -> bool:
    """Whether an object with these keys, or only some of them, could be more than one record.

    Lists of objects are not considered: the quick route never takes them.
    """
    has_keys = any(document.keys() >= envelope.KEYS for envelope in (connect, *_ENVELOPES))
    return has_keys or any(map(network_logs.is_zeek_log, document.values()))


def _records_in_object(document: Any) -> list[Record]:
    if not isinstance(document, dict):
        raise RecordError(f"a record must be an object of fields, not {str(document)[:40]!r}")
    if connect.is_envelope(document):
        payload = connect.payload(document)
        return [] if payload is None else records_in(payload)
    for envelope in _ENVELOPES:
        if document.keys() >= envelope.KEYS:
            records: list[Record] | None = envelope.unwrap(document)
            if records is not None:
                return records
    if len(document) == 1:
        (items,) = document.values()
        # Telegraf's {"metrics": [...]}, and the like of it under any other name.
        if isinstance(items, list) and items and all(isinstance(item, dict) for item in items):
            return records_in(items)
    return network_logs.unwrap(document) or [Record(document)]
