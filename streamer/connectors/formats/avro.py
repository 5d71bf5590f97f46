"""Avro, read with the schema that it was written with."""

import json
from io import BytesIO
from typing import Any

import fastavro

from streamer.connectors.formats.connect import decimal
from streamer.errors import RecordError

_VARIABLE_DECIMAL = "io.debezium.data.VariableScaleDecimal"


class AvroReader:
    """Reads the messages of one schema."""

    def __init__(self, texts: list[str]) -> None:
        """`texts` ends with the schema; before it come those that it refers to."""
        self._named: dict[str, Any] = {}
        try:
            for text in texts:
                self._schema = fastavro.parse_schema(json.loads(text), self._named)
        except Exception as error:  # fastavro's errors have no common base
            raise RecordError(f"the Avro schema is not valid: {error}") from error
        self._takes_bytes(self._schema, (), {})
        self._has_variable_decimals = _VARIABLE_DECIMAL in self._named

    def read(self, body: bytes) -> Any:
        """The document in a message's body."""
        stream = BytesIO(body)
        try:
            document = fastavro.schemaless_reader(stream, self._schema, None)
            if self._has_variable_decimals:
                document = _with_decimals(document)
        except Exception as error:
            reason = str(error)[:100] or "it ends too soon"
            raise RecordError(f"the message does not fit its Avro schema: {reason}") from error
        if stream.tell() < len(body):
            raise RecordError("the message is longer than its Avro schema says")
        return document

    def _takes_bytes(self, schema: Any, inside: tuple[str, ...], known: dict[str, bool]) -> bool:
        """Whether a value takes up space. Refuses schemas that let a few bytes fill the memory."""
        match schema:
            case str() if schema in inside:
                raise RecordError(f"the Avro schema {schema} contains itself, which is not read")
            case str() if schema in self._named:
                if schema not in known:
                    known[schema] = self._takes_bytes(self._named[schema], inside, known)
                return known[schema]
            case {"type": "record", "name": name, "fields": fields}:
                inside = (*inside, name)
                return sum(self._takes_bytes(each["type"], inside, known) for each in fields) > 0
            case {"type": "array", "items": items}:
                if not self._takes_bytes(items, inside, known):
                    raise RecordError("the Avro schema has an array of empty items")
            case {"type": "map", "values": values}:
                self._takes_bytes(values, inside, known)
            case list():
                for branch in schema:
                    self._takes_bytes(branch, inside, known)
            case "null" | {"type": "null"} | {"type": "fixed", "size": 0}:
                return False
        return True


def _with_decimals(value: Any) -> Any:
    """Debezium writes a NUMERIC that has no fixed scale as a record of digits and scale."""
    match value:
        case {"scale": int(scale), "value": bytes(digits)} if len(value) == 2:
            return decimal(digits, scale)
        case dict():
            return {key: _with_decimals(item) for key, item in value.items()}
        case list():
            return [_with_decimals(item) for item in value]
    return value
