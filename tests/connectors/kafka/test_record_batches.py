"""Our reading of a record batch, against kafka-python's writing of one."""

from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kafka.record.default_records import DefaultRecordBatchBuilder

from streamer.connectors.kafka.record_batches import pieces
from streamer.connectors.kafka.seam import joined

HEADER_BYTES = 61
parts = st.none() | st.binary(max_size=5) | st.integers(0, 20_000).map(bytes)
headers = st.lists(st.tuples(st.text(max_size=3), parts), max_size=2)
records = st.lists(st.tuples(st.integers(0, 2**44), parts, parts, headers), min_size=1, max_size=8)


def written(records):
    """With gaps between the offsets, as compaction leaves them."""
    builder = DefaultRecordBatchBuilder(2, 0, False, -1, -1, -1, 1 << 24)
    for number, record in enumerate(records):
        builder.append(70 * number, *record)
    return bytes(builder.build()[HEADER_BYTES:])


@settings(derandomize=True, deadline=None)
@given(records, st.integers(0, 8))
def test_every_record_comes_back_from_any_offset(records, skipped):
    found = pieces(written(records), len(records), 5, records[0][0], False, 70 * skipped)
    read = joined([it for it, _ in found])
    columns = (read.timestamps_ms, read.keys, read.values, map(read.headers, range(len(read))))
    assert list(zip(*columns, strict=True)) == records[skipped:]
    assert read.offsets == [5 + 70 * it for it in range(len(records))][skipped:]


@settings(derandomize=True, deadline=None)
@given(records, st.integers(0, 40), st.binary(min_size=1, max_size=12))
def test_a_damaged_batch_is_refused_or_read_within_its_bounds(records, at, noise):
    data, count = written(records), len(records)
    for wrong in ((data[:-1], count), (data + b"\0", count), (data, count + 1), (data, 2**31)):
        with pytest.raises(ValueError, match="do not fill"):
            list(pieces(*wrong, 0, 0, False, 0))
    damaged = data[:at] + noise + data[at + len(noise) :]
    with suppress(ValueError):
        for read, _ in pieces(damaged, count, 0, 0, False, 0):
            assert all(it in damaged for it in [*read.keys, *read.values] if it)
            assert all(isinstance(read.headers(it), list) for it in range(len(read)))
