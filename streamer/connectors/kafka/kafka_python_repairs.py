"""Repairs of kafka-python 3.0: all our uses of its private parts. The contract tests cover each."""

from collections.abc import Callable, Iterator
from math import ceil
from typing import Any

from kafka import KafkaProducer, errors
from kafka.consumer.fetcher import Fetcher
from kafka.record.default_records import DefaultRecord, DefaultRecordBatch

from streamer.connectors.kafka.seam import DELIVERY_SECONDS, POLL_BYTES, STEP_MESSAGES

TOO_LARGE = (errors.MessageSizeTooLargeError, errors.RecordListTooLargeError)
LARGE_BATCH = 12  # records; the library is quicker with fewer
_read_strictly = DefaultRecordBatch._read_msg


class _Lenient(bytearray):
    def __getitem__(self, index: Any) -> Any:
        item = super().__getitem__(index)
        return _Lenient(item) if isinstance(index, slice) else item

    def decode(self, encoding: str = "utf-8", errors: str = "replace") -> str:
        return super().decode(encoding, errors)


def _read_leniently(batch: Any) -> Any:
    try:
        return _read_strictly(batch)
    except UnicodeDecodeError:
        batch._buffer = _Lenient(batch._buffer)
        return _read_strictly(batch)


def tolerate_any_header_name() -> None:
    """Brokers accept a header whose name is not UTF-8.

    The library takes the whole batch for corrupt and has no way past it, so one producer's slip
    would stop the partition for good.
    """
    DefaultRecordBatch._read_msg = _read_leniently


def forbid_creating_topics(client: Any) -> None:
    """`allow_auto_create_topics=False` is accepted, but never reaches the part that asks."""
    cluster = client._metadata if isinstance(client, KafkaProducer) else client._manager.cluster
    cluster.config["allow_auto_create_topics"] = False


def survive_large_batches(producer: Any) -> None:
    """The library takes a message that is too large for fatal, and fails those split off from it.

    Only its batch need fail, and hand its sequence numbers on to the next.
    """
    producer._sender._can_split = lambda batch, error: False
    if sequences := producer._sender._transaction_manager:
        classify = sequences.classify_batch_error

        def forgive(error: Exception, batch: Any, **details: Any) -> Any:
            if not isinstance(error, TOO_LARGE):
                return classify(error, batch, **details)
            sequences.set_sequence_number(batch.topic_partition, batch.records.base_sequence)
            return sequences.ERROR_CLASS_RETRIABLE  # at this point: fail it, and change nothing

        sequences.classify_batch_error = forgive


def bound_transactions(producer: Any) -> None:
    """The library waits for a commit without limit, and for a beginning only briefly."""

    def bounded(request: Callable[..., Any]) -> Callable[..., Any]:
        def ask(*arguments: Any) -> Any:
            result = request(*arguments)
            producer._sender.wakeup()
            if not result.wait(DELIVERY_SECONDS * 1000):
                raise errors.KafkaTimeoutError("no answer from Kafka")
            return result

        return ask

    manager = producer._transaction_manager
    for name in ("initialize_transactions", "send_offsets_to_transaction", "begin_commit"):
        setattr(manager, name, bounded(getattr(manager, name)))


def bound_polls(consumer: Any, share: Callable[[], int]) -> None:
    """The library decompresses as it goes, but ends a poll only at a count of messages.

    So large messages count as several, and a partition that has had its `share` ends the poll.
    """
    fetcher = consumer._fetcher
    append, most_messages = fetcher._append, fetcher.config["max_poll_records"]

    def append_some(drained: Any, part: Any, room: float, update_offsets: bool) -> Any:
        before = part.bytes_read
        count = append(drained, part, min(ceil(room), STEP_MESSAGES), update_offsets)
        if part.bytes_read // share() > before // share():
            return room
        return max(count, (part.bytes_read - before) / POLL_BYTES * most_messages)

    fetcher._append = append_some


def read_in_pieces(consumer: Any) -> None:
    """Have a poll give a large batch as a few records, each with `Messages` for its value.

    The library still checks each batch, passes over aborted ones and keeps the position.
    """

    class PartitionRecords(Fetcher.PartitionRecords):  # type: ignore[misc]
        def _unpack_records(self, partition: Any, records: Any, *rest: Any) -> Any:
            return super()._unpack_records(partition, _Batches(records, self.fetch_offset), *rest)

    consumer._fetcher.PartitionRecords = PartitionRecords


class _Batches:
    def __init__(self, records: Any, start: int) -> None:
        self._records, self._start = records, start

    def next_batch(self) -> Any:
        batch = self._records.next_batch()
        if isinstance(batch, DefaultRecordBatch) and batch.records_count >= LARGE_BATCH:
            return _LargeBatch(batch, self._start)
        return batch


class _LargeBatch:
    def __init__(self, batch: Any, start: int) -> None:
        self._batch, self._start = batch, start

    def __getattr__(self, name: str) -> Any:
        return getattr(self._batch, name)

    def __iter__(self) -> Iterator[Any]:
        from streamer.connectors.kafka.record_batches import pieces  # which loads numba

        batch = iter(self._batch)  # decompresses it
        data, batch._buffer = bytes(memoryview(batch._buffer)[batch._pos :]), b""
        is_one_time = batch.timestamp_type == batch.LOG_APPEND_TIME
        time = batch.max_timestamp if is_one_time else batch.first_timestamp
        given = (batch.records_count, batch.base_offset, time, is_one_time, self._start)
        try:
            for messages, size in pieces(data, *given):
                yield DefaultRecord(size, messages.offsets[-1], time, 0, None, messages, [])
        except ValueError as error:
            raise errors.CorruptRecordError(str(error)) from error


def keep_joining(consumer: Any) -> None:
    """A join that began because a topic's partitions changed is forgotten if a poll ends first.

    The member then stays outside its group for ever.
    """
    consumer._coordinator.request_rejoin()
