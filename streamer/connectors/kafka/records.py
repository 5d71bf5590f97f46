"""A topic's records: those of polled messages, or of a range that is read like a file."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from datetime import datetime

import numpy as np

from streamer.connectors.formats import Decoded, Decoder, FormatSettings
from streamer.connectors.kafka import client_for
from streamer.connectors.kafka.seam import Admin, Messages, Partition
from streamer.connectors.kafka.settings import KafkaSettings
from streamer.connectors.kafka.topics import partitions_of, read_messages, require_topic
from streamer.errors import ConfigError
from streamer.records.batch import objects

Bound = int | datetime | None


def decode_messages(decoder: Decoder, partition: Partition, messages: Messages) -> Decoded:
    """Decode the first `Decoded.consumed` messages, which is usually all of them."""
    decoded = decoder.decode(messages.values, messages.headers, partition.topic)
    origin = decoded.message_index
    milliseconds = np.array(messages.timestamps_ms, dtype=np.float64)[origin]
    meta = {
        **decoded.batch.meta,
        "offset": np.array(messages.offsets, dtype=np.int64)[origin],
        "timestamp": np.where(milliseconds < 0, np.nan, milliseconds / 1000),
        "message_key": objects(messages.keys)[origin],
    }
    batch = replace(decoded.batch, meta=meta, topic=partition.topic, partition=partition.number)
    return replace(decoded, batch=batch)


def find_ranges(
    kafka: KafkaSettings, topic: str, partitions: Sequence[int] | None, start: Bound, end: Bound
) -> dict[Partition, range]:
    """The offsets from `start` to just before `end` that each partition holds right now."""
    with closing(client_for(kafka).admin()) as admin:
        chosen = partitions_of(topic, require_topic(admin, topic))
        if partitions is not None:
            if missing := [number for number in partitions if not 0 <= number < len(chosen)]:
                raise ConfigError(
                    f"topic {topic!r} has no partition {missing[0]}: its last is {len(chosen) - 1}"
                )
            chosen = [chosen[number] for number in sorted(set(partitions))]
        first, last = admin.offsets(chosen, "earliest"), admin.offsets(chosen, "latest")
        starts = first if start is None else _resolve(admin, start, last)
        ends = last if end is None else _resolve(admin, end, last)
    return {at: range(max(starts[at], first[at]), min(ends[at], last[at])) for at in chosen}


def read_range(
    kafka: KafkaSettings,
    formats: FormatSettings,
    topic: str,
    partitions: Sequence[int] | None,
    start: Bound,
    end: Bound,
) -> Iterator[Decoded]:
    """The records of `find_ranges`, one whole partition after another, with no group."""
    ranges = find_ranges(kafka, topic, partitions, start, end)
    decoder = Decoder(formats)
    with closing(client_for(kafka).reader()) as reader:
        for partition, offsets in ranges.items():
            with closing(read_messages(reader, partition, offsets.start, offsets.stop)) as stretch:
                for messages in stretch:
                    yield from decode_all(decoder, partition, messages)


def _resolve(
    admin: Admin, bound: int | datetime, last: dict[Partition, int]
) -> dict[Partition, int]:
    if isinstance(bound, int):
        return dict.fromkeys(last, bound)
    found = admin.offsets(last, bound)
    return {partition: last[partition] if at < 0 else at for partition, at in found.items()}


def decode_all(decoder: Decoder, partition: Partition, messages: Messages) -> Iterator[Decoded]:
    while messages:
        decoded = decode_messages(decoder, partition, messages)
        rejected = [
            (index, f"partition {partition.number}, offset {messages.offsets[index]}: {reason}")
            for index, reason in decoded.rejected
        ]
        yield replace(decoded, rejected=rejected)
        messages = messages.between(decoded.consumed, len(messages))
