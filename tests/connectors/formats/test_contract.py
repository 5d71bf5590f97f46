"""What holds for every format."""

import random

import pytest

from tests.connectors.formats.producers import PRODUCERS, dicts

RECORDS = [
    {"load": 25, "temp": 41.25, "mode": "auto"},
    {"load": 80, "temp": None, "mode": "manual, später"},
    {"load": -3, "temp": -0.75, "mode": "auto"},
]

pytestmark = pytest.mark.parametrize("produce", PRODUCERS.values(), ids=PRODUCERS)


def readings(batch):
    return [{name: record.get(name) for name in RECORDS[0]} for record in dicts(batch)]


def test_gives_the_records_that_were_sent(produce, registry):
    decoded = registry.decoder().decode([produce(record) for record in RECORDS])
    assert readings(decoded.batch) == RECORDS
    assert set(decoded.batch.fields) - {"host", "timestamp"} == set(RECORDS[0])
    assert (decoded.rejected, decoded.skipped, decoded.consumed) == ([], 0, 3)


def test_bad_messages_cost_only_themselves(produce, registry):
    first, _, last = map(produce, RECORDS)
    values = [first, None, b"", first[: len(first) // 3], b'{"load": "\xff"}', b"42", last]
    decoded = registry.decoder().decode(values)
    assert readings(decoded.batch) == [RECORDS[0], RECORDS[2]]
    assert decoded.message_index.tolist() == [0, 6]
    assert [index for index, _ in decoded.rejected] == [2, 3, 4, 5]
    assert decoded.skipped == 1


def test_damage_neither_raises_nor_reaches_the_next_message(produce, registry):
    decoder, whole, chance = registry.decoder(), produce(RECORDS[0]), random.Random(0)
    for _ in range(150):
        at = chance.randrange(len(whole))
        damaged = whole[:at] + chance.randbytes(chance.randrange(3)) + whole[at + 1 :]
        decoded = decoder.decode([whole, damaged, whole])
        found = readings(decoded.batch)
        assert found[0] == found[-1] == RECORDS[0]
        assert decoded.message_index[[0, -1]].tolist() == [0, 2]
