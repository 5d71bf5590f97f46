"""Plain JSON, the limits, and that no message depends on its neighbours."""

import math
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamer.connectors.formats import Decoder, FormatSettings
from streamer.connectors.formats.message import MAX_MESSAGE_BYTES
from streamer.records.conversion import MAX_FIELDS
from tests.connectors.formats.producers import (
    DECIMAL,
    PRODUCERS,
    as_json,
    change,
    dicts,
    framed,
    read,
    refusal,
)

KEYS = st.sampled_from(
    ["a", "b", "a.b", "0", 'q"', "é", "schema", "payload", "name", "fields", "ts", "uid", "_path"]
)
LEAVES = st.one_of(
    st.none(),
    st.booleans(),
    st.floats(),
    st.integers(-5, 5),
    st.sampled_from([2**53 + 1, -(2**63), 10**400, "auto", "3", "inf", ""]),
)
VALUES = st.recursive(
    LEAVES, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner), max_leaves=4
)
MESSAGES = st.one_of(
    st.dictionaries(KEYS, VALUES, max_size=3).map(as_json),
    st.dictionaries(st.sampled_from("ab"), LEAVES).map(as_json),
    st.dictionaries(st.sampled_from("ab"), LEAVES).map(PRODUCERS["registry json"]),
    st.sampled_from([make({"load": 1, "temp": 2.5, "mode": "x"}) for make in PRODUCERS.values()]),
    st.binary(max_size=12),
    st.none(),
)


def outcomes(decoder, values):
    """For each message, its records and why it was rejected."""
    decoded = decoder.decode(values)
    records, reasons = dicts(decoded.batch), dict(decoded.rejected)
    return [
        (
            [r for r, at in zip(records, decoded.message_index, strict=True) if at == i],
            reasons.get(i),
        )
        for i in range(decoded.consumed)
    ]


@given(st.lists(MESSAGES, min_size=1, max_size=6), st.lists(MESSAGES, max_size=3))
@settings(max_examples=400, derandomize=True, deadline=None, database=None)
def test_a_message_reads_the_same_in_any_company(values, earlier):
    general = Decoder(FormatSettings())
    # A tombstone first leaves the decoder no sample to build its quick route from.
    alone = [outcomes(general, [None, value])[1] for value in values]
    used = Decoder(FormatSettings())
    used.decode([value for value in earlier + values[:2] for _ in range(5)])
    assert outcomes(used, values) == alone
    assert outcomes(Decoder(FormatSettings()), values * 5) == alone * 5
    with mock.patch("streamer.connectors.formats.decoder._UNPACKED_VALUES", 4):
        assert outcomes(Decoder(FormatSettings()), values * 5) == alone * 5


def test_usual_json_takes_the_quick_route(monkeypatch):
    monkeypatch.delattr("streamer.connectors.formats.decoder.read_message")
    records = [
        {"cpu": {"idle": i / 2}, "axes": [i, 1], "mode": "auto", "id": 2**60 + i, "gap": None}
        for i in range(10)
    ]
    records[7] = dict(reversed(records[7].items())) | {"axes": [None, 1]}
    assert read(*records)[7] == {"cpu.idle": 3.5, "axes.1": 1, "mode": "auto", "id": 2**60 + 7}


def test_values_that_python_writes_are_ordinary():
    assert read(b'{"a": NaN, "b": -Infinity, "c": 1e999, "d": 1}') == [
        {"b": -math.inf, "c": math.inf, "d": 1}
    ]


def test_a_literal_dot_does_not_hide_a_nested_field():
    assert read({"a.b": 1, "a": {"b": 2}}) == [{"a.b": 1, "a.b'": 2}]


@pytest.mark.parametrize(
    "value",
    [
        b'[{"a": 1}, {"a": 2}]',
        b'{"a": 1}\r\n{"a": 2}\n',
        b'{"records": [{"a": 1}, {"a": 2}]}',
        b'\xef\xbb\xbf[{"a": 1}, {"a": 2}]',
    ],
)
def test_several_records_in_one_message(value):
    assert read(value, {"a": 3}) == [{"a": 1}, {"a": 2, "@part": 1}, {"a": 3}]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: b"", "empty"),
        (lambda: b'{"a": 1, "b"', "not valid JSON"),
        (lambda: b'{"a": "\xff"}', "not UTF-8"),
        (lambda: b'{"a": "\\ud800"}', "not valid JSON"),
        (lambda: b"42", "neither a JSON object"),
        (lambda: b"[1, 2]", "must be an object"),
        (lambda: b"\x08\x96\x01", "Protobuf"),
        (lambda: b"\x08\x16", "Protobuf"),
        (lambda: b"<a>1</a>", "XML"),
        (lambda: b"\x1f\x8b\x08", "gzip"),
        (lambda: b"\0\0\0\0\1\2", "--schema-registry"),
        (lambda: as_json({"a": "x" * MAX_MESSAGE_BYTES}), "8 MiB"),
        (lambda: b'{"a":' * 40 + b"1" + b"}" * 40, "32 levels"),
        (lambda: b"[" * 1_000_000, "too deep"),
        (lambda: as_json(dict.fromkeys(range(MAX_FIELDS + 1), 1)), "2000 fields"),
        (lambda: as_json([{i: 1} for i in range(MAX_FIELDS + 1)]), "different fields"),
        (lambda: as_json([{i % 1000: 1} for i in range(5000)]), "records times fields"),
        (lambda: as_json([{}] * 50_001), "50,000 records"),
    ],
)
def test_a_refusal_names_its_cause(make, cause):
    assert cause in refusal(make())


SECRET = "ada@example.org"
DECIMAL_FIELD = {"field": "a", "name": DECIMAL, "parameters": {"scale": SECRET}}


@pytest.mark.parametrize(
    "value",
    [
        SECRET.encode(),
        f"login user={SECRET}".encode(),
        b"login user=ada_example",
        b"login n=1\nlogin user=ada_example",
        f'{{"user": {SECRET}}}'.encode(),
        f'{{"{SECRET}": "{SECRET}'.encode(),
        SECRET.encode() + b"\xff",
        as_json([SECRET]),
        as_json([[SECRET]]),
        as_json({"schema": None, "payload": SECRET}),
        as_json(
            {"schema": {"type": "struct", "fields": [DECIMAL_FIELD]}, "payload": {"a": "AQ=="}}
        ),
        as_json(change(SECRET)),
        as_json(change(f'"{SECRET}"')),
        framed(1, b"\2\0\x20" + SECRET.encode() + b"\xff"),
        b"\1" + SECRET.encode() * 2,
    ],
)
def test_no_reason_holds_a_value_of_the_message(value, registry):
    reason = refusal(value, registry.decoder())
    assert "ada" not in reason
    assert b"ada".hex() not in reason


def test_the_size_limit_holds_on_the_quick_route_too():
    decoder = Decoder(FormatSettings())
    decoder.decode([as_json({"a": "x"})])
    assert "8 MiB" in refusal(as_json({"a": "x" * MAX_MESSAGE_BYTES}), decoder)


@pytest.mark.parametrize("width", [5, MAX_FIELDS])
def test_one_off_field_names_split_the_batch_and_lose_nothing(width):
    records = [{f"{i}-{j}": i for j in range(width)} for i in range(3 * MAX_FIELDS // width)]
    values, decoder, found = list(map(as_json, records)), Decoder(FormatSettings()), []
    while values:
        decoded = decoder.decode(values)
        assert len(decoded.batch.fields) <= MAX_FIELDS
        found += dicts(decoded.batch)
        values = values[decoded.consumed :]
    assert found == records


def test_no_messages():
    decoded = Decoder(FormatSettings()).decode([])
    assert (len(decoded.batch), decoded.consumed) == (0, 0)
