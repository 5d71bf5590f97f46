"""Tells from one message alone which format it is in, and reads it."""

from codecs import BOM_UTF8
from collections.abc import Callable, Sequence
from typing import Any
from uuid import UUID

from pydantic_core import from_json

from streamer.connectors.formats import telegraf
from streamer.connectors.formats.envelopes import records_in
from streamer.connectors.formats.record import Record
from streamer.connectors.formats.settings import FormatSettings
from streamer.errors import RecordError

Headers = Sequence[tuple[str, bytes | None]]

MAX_MESSAGE_BYTES = 8 * 2**20
PREFIX_BYTES = 5  # a zero, then the schema's id

_SCHEMA_HEADER = "__value_schema_id"
_SIGNATURES = {
    b"\x1f\x8b": "compressed with gzip; let the producer's compression.type do that instead",
    b"Obj\x01": "an Avro container file; streamer reads Avro through a Schema Registry",
    b"<": "XML, which streamer does not read",
}


class MessageReader:
    """Reads any one message. This is the general route; `shape.py` is the quick one."""

    def __init__(self, settings: FormatSettings) -> None:
        self._registry = None
        if settings.schema_registry:
            from streamer.connectors.formats.registry import Registry

            self._registry = Registry(settings)

    def read(self, value: bytes, headers: Callable[[], Headers | None]) -> list[Record]:
        """The message's records. Raises RecordError, or TransportError for a registry outage."""
        if len(value) > MAX_MESSAGE_BYTES:
            raise RecordError(f"the message is larger than {MAX_MESSAGE_BYTES // 2**20} MiB")
        # JSON needs no schema, so the registry is not asked about it.
        document = json_document(value)
        if document is not None:
            return records_in(document)
        named = _named_schema(value, headers())
        if named is None:
            return _read_text(value.removeprefix(BOM_UTF8))
        if self._registry is None:
            raise RecordError(
                "the message names a schema, as Avro and Protobuf do; "
                "for Avro, set --schema-registry"
            )
        path, body = named
        document = self._registry.reader(path).read(body)
        return [] if document is None else records_in(document)


def json_document(value: bytes) -> dict[str, Any] | list[Any] | None:
    """The JSON object or list in a message, after any registry prefix. NaN is allowed."""
    try:
        document = from_json(value[PREFIX_BYTES:] if value[:1] == b"\0" else value)
    except ValueError:
        return None
    return document if isinstance(document, dict | list) else None


def _named_schema(value: bytes, headers: Headers | None) -> tuple[str, bytes] | None:
    """The registry's path to the schema that the message names, and the message's body."""
    header = dict(headers or ()).get(_SCHEMA_HEADER)
    label, body = (header, value) if header else (value[:PREFIX_BYTES], value[PREFIX_BYTES:])
    if len(label) == PREFIX_BYTES and label[0] == 0:
        return f"ids/{int.from_bytes(label[1:], 'big', signed=True)}", body
    if len(label) == 17 and label[0] == 1:
        return f"guids/{UUID(bytes=label[1:])}", body
    return None


def _read_text(value: bytes) -> list[Record]:
    value = value.strip()
    if not value:
        raise RecordError("the message is empty")
    for signature, name in _SIGNATURES.items():
        if value.startswith(signature):
            raise RecordError(f"the message is {name}")
    try:
        text = value.decode()
    except UnicodeDecodeError as error:
        raise RecordError(
            f"the message is not UTF-8 text (byte {error.start}); "
            "streamer does not read Protobuf, MessagePack, or Avro without a schema id"
        ) from error
    if text[0] in "{[":
        return _read_json_lines(value)
    if text[0] < " ":
        raise RecordError("the message is binary; streamer does not read Protobuf")
    records = telegraf.read_lines(text)
    if records is None:
        raise RecordError(f"the message is neither a JSON object nor line protocol: {text[:40]!r}")
    return records


def _read_json_lines(value: bytes) -> list[Record]:
    try:
        documents = [from_json(value)]
    except ValueError as error:
        if "recursion" in str(error):
            raise RecordError("the message is nested too deep") from error
        documents = [json_document(line) for line in value.splitlines() if line.strip()]
        if None in documents:
            raise RecordError(f"the message is not valid JSON: {error}") from error
    return [record for document in documents for record in records_in(document)]
