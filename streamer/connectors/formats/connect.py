"""Kafka Connect's JSON envelope: a `schema` beside the `payload`."""

from base64 import b64decode
from collections.abc import Mapping
from typing import Any

from streamer.errors import RecordError

KEYS = frozenset({"schema", "payload"})

_DECIMAL = "org.apache.kafka.connect.data.Decimal"
_VARIABLE_DECIMAL = "io.debezium.data.VariableScaleDecimal"
_MAX_SCALE = 400  # past the range of a float


def is_envelope(document: Mapping[str, Any]) -> bool:
    """Whether the document is Connect's, and not a record with fields of the same names."""
    if document.keys() != KEYS:
        return False
    schema = document["schema"]
    return schema is None or (isinstance(schema, dict) and "type" in schema)


def payload(document: Mapping[str, Any]) -> Any:
    """The payload, with its decimals as numbers."""
    try:
        return _convert(document["payload"], document["schema"] or {})
    except (AttributeError, KeyError, TypeError, ValueError, OverflowError) as error:
        raise RecordError(f"the Kafka Connect payload does not fit its schema: {error}") from error


def decimal(unscaled: bytes, scale: int) -> float:
    """A decimal from the two's-complement bytes of its digits.

    >>> decimal(b64decode("MDk="), 2)
    123.45
    """
    if abs(scale) > _MAX_SCALE:
        raise ValueError("a decimal's scale is out of range")
    digits = int.from_bytes(unscaled, "big", signed=True)
    return float(digits / 10**scale if scale >= 0 else digits * 10**-scale)


def _convert(value: Any, schema: Mapping[str, Any]) -> Any:
    name = schema.get("name")
    if isinstance(value, str) and name == _DECIMAL:
        return decimal(b64decode(value, validate=True), int(schema["parameters"]["scale"]))
    if isinstance(value, list):
        return [_convert(item, schema.get("items", {})) for item in value]
    if not isinstance(value, dict):
        return value
    if name == _VARIABLE_DECIMAL:
        return decimal(b64decode(value["value"], validate=True), int(value["scale"]))
    members = {member.get("field"): member for member in schema.get("fields", ())}
    of_map = schema.get("values", {})
    return {key: _convert(item, members.get(key, of_map)) for key, item in value.items()}
