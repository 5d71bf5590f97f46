"""Starts the thin partitions of a new group from a model of their whole topic's backlog."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

import numpy as np

from streamer.connectors.formats import Decoder, FormatSettings
from streamer.connectors.kafka.records import decode_all
from streamer.connectors.kafka.seam import Partition
from streamer.connectors.kafka.topics import read_messages
from streamer.detector import Detector
from streamer.errors import TransportError
from streamer.records.batch import Batch, objects
from streamer.records.history import joined
from streamer.records.keys import KAFKA, read_times
from streamer.service.ops.logs import log
from streamer.service.wiring import Shared
from streamer.settings import DetectorSettings
from streamer.stage import explain
from streamer.windows.reader import Reader
from streamer.windows.relay import LOOKS, Relay
from streamer.windows.settings import WindowSettings

POOL_WARMUPS = 10  # of messages that are read, an equal share from each partition
MAX_VALUES = 2_000_000  # that are kept, however wide the records


def pooled_reader(
    shared: Shared,
    formats: FormatSettings,
    settings: DetectorSettings,
    windows: WindowSettings,
    topic: str,
    ends: tuple[int, ...],
) -> bytes | None:
    """A reader at record 0 that has learned from the newest messages below `ends`, if it can.

    Every worker comes to the same one, since the group has agreed on the ends.
    """
    try:
        if not (tails := list(_tails(shared, formats, topic, ends, settings.warmup))):
            return None
        relay = Relay(settings, windows)
        relay.process(_merged(tails, KAFKA, None)[: LOOKS[-1]])
        relay.look()
        if relay.assembles or not relay.layout:  # the lanes see the whole topic anyway
            return None
        tails = tails if settings.key else list(map(_as_entity, tails))
        detector = Detector.from_settings(settings)
        detector.partitions = len(ends)
        detector.prime(_merged(tails, relay.layout.time, settings.timezone))
    except TransportError:
        raise
    except Exception as error:  # a record that raises is set aside by its own partition
        log.warning("%s: each partition warms up alone, after %s", topic, explain(error))
        return None
    return Reader(detector, windows).to_bytes() if detector.describe() else None


def _tails(
    shared: Shared, formats: FormatSettings, topic: str, ends: tuple[int, ...], warmup: int
) -> Iterator[Batch]:
    """The newest records of each partition that has any."""
    share, decoder = -(-POOL_WARMUPS * warmup // len(ends)), Decoder(formats)
    partitions = [Partition(topic, number) for number in range(len(ends))]
    firsts = shared.admin.offsets(partitions, "earliest")
    with closing(shared.client.reader()) as reader:
        for partition, end in zip(partitions, ends, strict=True):
            kept: list[Batch] = []
            start = max(firsts[partition], end - share)
            for messages in read_messages(reader, partition, start, end):
                for decoded in decode_all(decoder, partition, messages):
                    batch = joined([*kept, decoded.batch])
                    room = MAX_VALUES // (len(ends) * max(len(batch.fields), 1))
                    kept = [batch[np.arange(len(batch))[-max(min(share, room), 1) :]]]
            yield from filter(None, kept)


def _as_entity(tail: Batch) -> Batch:
    """Else a partition that holds one device would be far from the mean of all."""
    names = objects([f"partition={tail.partition}"] * len(tail))
    return replace(tail, meta={"entity": names, **tail.meta})


def _merged(tails: list[Batch], time: str, zone: str | None) -> Batch:
    """In the order of time. Within a partition, the order stays as it was."""
    times = (np.nan_to_num(read_times(it, time, zone)["utc"]) for it in tails)
    rising = np.concatenate([np.minimum.accumulate(it[::-1])[::-1] for it in times])
    return joined(tails)[np.argsort(rising, kind="stable")]
