"""Avro and JSON behind a Schema Registry."""

from base64 import b64encode
from datetime import UTC, datetime
from decimal import Decimal
from uuid import UUID

import pytest

from streamer.errors import TransportError
from tests.connectors.formats.producers import READING, as_json, avro, dicts, framed, refusal

RECORD = {"load": 25, "temp": 41.5, "mode": "auto"}
BODY = avro(READING, RECORD)
MESSAGE = framed(1, BODY)


def record_of(name="R", **types):
    fields = [{"name": field, "type": kind} for field, kind in types.items()]
    return {"type": "record", "name": name, "fields": fields}


def test_each_schema_is_asked_for_once_even_if_unknown(registry):
    decoder = registry.decoder()
    decoded = decoder.decode([MESSAGE, framed(9, BODY)] * 50)
    assert len(decoded.batch) == len(decoded.rejected) == 50
    assert "does not know schemas/ids/9" in decoded.rejected[0][1]
    assert registry.asked.count("/schemas/ids/1") == 1
    assert len(registry.asked) <= 3  # an unknown one is asked about again each minute


def test_an_evolved_schema_beside_the_old_one(registry):
    newer = record_of(load="long", vibration="float")
    registry.add("schemas/ids/2", newer)
    values = [MESSAGE, framed(2, avro(newer, {"load": 1, "vibration": 0.5}))]
    assert dicts(registry.decoder().decode(values).batch) == [RECORD, {"load": 1, "vibration": 0.5}]


def test_unions_logical_types_and_references(registry):
    place = record_of("Place", x="int")
    free = record_of("io.debezium.data.VariableScaleDecimal", scale="int", value="bytes")
    types = {
        "amount": ["null", {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}],
        "at": {"type": "long", "logicalType": "timestamp-millis"},
        "mode": {"type": "enum", "name": "Mode", "symbols": ["auto", "eco"]},
        "free": free,
    }
    registry.add("subjects/a%2Fplace/versions/3", place)
    reference = {"name": "Place", "subject": "a/place", "version": 3}
    registry.add(
        "schemas/ids/2", record_of(**types, place=["null", "Place"]), references=[reference]
    )
    at = datetime(2027, 1, 2, tzinfo=UTC)
    record = {"amount": Decimal("-12.34"), "at": at, "mode": "eco", "place": {"x": 4}}
    record["free"] = {"scale": 1, "value": b"\x19"}
    message = framed(2, avro(record_of(**types, place=["null", place]), record))
    assert dicts(registry.decoder().decode([message]).batch) == [
        {"amount": -12.34, "at": at.timestamp(), "mode": "eco", "place.x": 4, "free": 2.5}
    ]


def test_debezium_in_avro(registry):
    source = record_of("Source", table="string", lsn="long")
    schema = record_of(after=["null", READING], source=source, op="string")
    registry.add("schemas/ids/2", schema)
    update = {"after": RECORD, "source": {"table": "pumps", "lsn": 7}, "op": "u"}
    values = [framed(2, avro(schema, it)) for it in (update, update | {"after": None, "op": "d"})]
    decoded = registry.decoder().decode(values)
    assert (dicts(decoded.batch), decoded.skipped) == ([RECORD | {"@record_type": "pumps"}], 1)


def test_the_schema_id_in_a_header(registry):
    guid = UUID(int=7)
    registry.add(f"schemas/guids/{guid}", READING)
    labels = [b"\1" + guid.bytes, framed(1, b""), b"\1" + guid.bytes]
    idle = RECORD | {"load": 0}  # its Avro starts with a zero, as a prefix does
    values = [avro(READING, idle), BODY, as_json(RECORD)]
    decoded = registry.decoder().decode(values, lambda at: [("__value_schema_id", labels[at])])
    assert dicts(decoded.batch) == [idle, RECORD, RECORD]


@pytest.mark.parametrize("failure", [(500, "{}"), (429, ""), (404, "<html>"), (200, "<html>")])
def test_an_outage_rejects_nothing_and_can_be_retried(registry, failure):
    decoder, registry.failure = registry.decoder(), failure
    with pytest.raises(TransportError, match=str(failure[0])):
        decoder.decode([MESSAGE])
    registry.failure = None
    assert dicts(decoder.decode([MESSAGE]).batch) == [RECORD]


def test_a_stopped_registry_matters_only_for_new_schemas(registry):
    decoder = registry.decoder()
    decoder.decode([MESSAGE])
    registry.shutdown()
    registry.server_close()
    assert len(decoder.decode([MESSAGE]).batch) == 1
    with pytest.raises(TransportError, match="cannot reach"):
        decoder.decode([framed(2, BODY)])


def test_signing_in(registry):
    registry.authorization = f"Basic {b64encode(b'me:s3cr@t').decode()}"
    in_url = registry.url.replace("//", "//me:s3cr%40t@")
    for settings in ({"schema_registry_auth": "me:s3cr@t"}, {"schema_registry": in_url}):
        assert len(registry.decoder(**settings).decode([MESSAGE]).batch) == 1
    registry.authorization = "Bearer t0ken"
    assert len(registry.decoder(schema_registry_auth="t0ken").decode([MESSAGE]).batch) == 1
    with pytest.raises(TransportError, match="401") as refused:
        registry.decoder(schema_registry=in_url).decode([MESSAGE])
    assert "s3cr" not in str(refused.value)


@pytest.mark.parametrize(
    ("schema", "more", "cause"),
    [
        ("message M {}", {"schemaType": "PROTOBUF"}, "Protobuf"),
        ({}, {"schemaType": "JSON"}, "not a JSON object"),
        ({"type": "nonsense"}, {}, "not valid"),
        (record_of(next=["null", "R"]), {}, "contains itself"),
        (record_of(many={"type": "array", "items": "null"}), {}, "empty items"),
        (record_of(load="long"), {}, "longer than its Avro schema"),
    ],
)
def test_a_schema_that_is_not_read_is_named(registry, schema, more, cause):
    registry.add("schemas/ids/2", schema, **more)
    assert cause in refusal(framed(2, BODY), registry.decoder())
