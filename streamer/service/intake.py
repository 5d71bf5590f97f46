"""A task's input: messages are decoded into batches, and those that are rejected are set aside."""

import time
from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from streamer.connectors.formats import Decoded
from streamer.connectors.kafka.seam import Messages
from streamer.errors import TransportError
from streamer.records.batch import Batch
from streamer.service.ops.logs import Complaint
from streamer.service.ops.metrics import Meter
from streamer.service.outbox import Outbox, dead_letter
from streamer.service.state.restore import Start
from streamer.stage import NOT_TRIED, without_values

RETRY_SECONDS = 2
MESSAGE_OVERHEAD = 500  # bytes that a client's objects take for each message


class _Share:
    """The share of the last few hundred items that were rejected, as an EWMA."""

    def __init__(self) -> None:
        self.value, self.reason = 0.0, ""

    def add(self, items: int, reasons: Sequence[str]) -> None:
        self.value += (1 - 0.995**items) * (len(reasons) / max(items, 1) - self.value)
        self.reason = next((it for it in reasons if it != NOT_TRIED), self.reason)


class Intake:
    """A dead letter goes out as the position passes it, so a commit covers it like an event."""

    def __init__(
        self,
        start: Start[Any],
        decode: Callable[[Messages], Decoded],
        dead_letters: str,
        outbox: Outbox,
        meter: Meter,
    ) -> None:
        self.position = self.received_to = start.mark.offset  # all below `position` is processed
        self.batch: Batch | None = None  # decoded, and not yet processed
        self.held_bytes = 0  # of the messages that were received since it was last drained
        self.received_bytes = 0
        self.retry_at = 0.0  # when to fetch again from `received_to`, after an outage
        self._partition, self._counted = start.partition, start.counted
        self._publish_from, self._decode = start.publish_from, decode
        self._dead_letters, self._outbox, self._meter = dead_letters, outbox, meter
        self._messages: deque[Messages] = deque()
        self._decoded: Messages | None = None  # those that `batch` and `_rejected` came of
        self._rejected: deque[tuple[int, str]] = deque()  # offsets ahead, each with its reason
        self._lettered = -1
        self._outage: str | None = None
        self._unreadable, self._failing = _Share(), _Share()
        self._complaint = Complaint()

    @property
    def replaying(self) -> bool:
        return self.position < self._counted

    @property
    def drained(self) -> bool:
        return not self._messages and not self.batch

    @property
    def problem(self) -> str | None:
        if self._failing.value > 0.1:
            return f"many records cannot be processed: {self._failing.reason}"
        if self._unreadable.value > 0.5:
            return f"most messages are unreadable: {self._unreadable.reason}"
        return self._outage

    def receive(self, messages: Messages) -> None:
        cut = bisect_left(messages.offsets, self._counted)  # so that no batch is half a replay
        parts = (messages.between(0, cut), messages.between(cut, len(messages)))
        self._messages.extend(filter(None, parts))
        self.received_to = messages.offsets[-1] + 1
        size = MESSAGE_OVERHEAD * len(messages)
        size += sum(map(len, filter(None, [*messages.keys, *messages.values])))
        self.held_bytes, self.received_bytes = self.held_bytes + size, self.received_bytes + size

    def pass_over(self, offset: int) -> None:
        """There is no message below this offset: only transaction markers and aborted ones."""
        if self.drained and offset > self.position:
            self.position = self.received_to = offset

    def clear(self) -> None:
        self._messages.clear()
        self.batch, self._decoded, self.held_bytes = None, None, 0

    def decode_next(self) -> None:
        messages = self._messages.popleft()
        try:
            decoded = self._decode(messages)
        except TransportError as error:
            self._outage, self.retry_at = str(error), time.monotonic() + RETRY_SECONDS
            self._complaint.warn(f"{error}; paused until it answers", self._partition)
            self.received_to = messages.offsets[0]
            self.clear()  # they are fetched again, so that an outage holds no memory
        except Exception as error:
            if middle := len(messages) // 2:
                halves = (messages.between(middle, len(messages)), messages.between(0, middle))
                self._messages.extendleft(halves)
            else:
                self._meter.count("failed_records_total", amount=not self.replaying)
                self._take(messages, None, [(0, f"decoding it raised {without_values(error)}")], 0)
        else:
            if decoded.consumed < len(messages):
                self._messages.appendleft(messages.between(decoded.consumed, len(messages)))
            taken = messages.between(0, decoded.consumed)
            self._take(taken, decoded.batch, sorted(decoded.rejected), decoded.skipped)

    def consume(self, records: int, fault: str | None) -> None:
        """The batch's first records were processed, or are rejected for this reason."""
        assert self.batch
        self._failing.add(records, [fault] * records if fault else [])
        if self.replaying:
            self._meter.count("records_total", "replayed", records)
        elif fault:
            self._meter.count("failed_records_total", amount=records)
            for offset in self.batch.meta["offset"][:records].tolist():
                self._set_aside(offset, fault)
        self._move_to(self.batch[records:])

    def _take(
        self, messages: Messages, batch: Batch | None, rejected: list[tuple[int, str]], skipped: int
    ) -> None:
        self._decoded, self._outage = messages, None
        if messages.offsets[0] >= self._counted:
            self._meter.count("records_total", "skipped", skipped)
            self._rejected.extend((messages.offsets[index], why) for index, why in rejected)
            self._unreadable.add(len(messages), [why for _, why in rejected])
        self._move_to(batch)

    def _move_to(self, rest: Batch | None) -> None:
        assert self._decoded
        self.batch = rest
        self.position = int(rest.meta["offset"][0]) if rest else self._decoded.offsets[-1] + 1
        while self._rejected and self._rejected[0][0] < self.position:
            self._set_aside(*self._rejected.popleft())

    def _set_aside(self, offset: int, reason: str) -> None:
        assert self._decoded
        self._meter.count("records_total", "rejected")
        live = offset >= self._publish_from
        if live and offset != self._lettered:  # once, however many of its records fail
            index, topic = bisect_left(self._decoded.offsets, offset), self._dead_letters
            self._outbox.add([dead_letter(topic, self._partition, self._decoded, index, reason)])
            self._lettered = offset
        fate = f"go to {self._dead_letters}" if live else "are skipped"
        text = f"offset {offset} is rejected: {reason}. Such messages {fate}"
        self._complaint.warn(text, self._partition)
