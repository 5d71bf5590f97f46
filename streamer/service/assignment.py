"""The partitions that a worker owns: restoring those that come, and dropping those that go."""

import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass

from streamer.connectors.kafka.seam import Consumer, Partition
from streamer.errors import TransportError
from streamer.service.background import Background
from streamer.service.commits import Committer
from streamer.service.logs import Complaint, about
from streamer.service.stream import Stream

RETRY_SECONDS = 1


@dataclass(slots=True)
class Slot:
    """An owned partition. It has a stream once its state is restored."""

    since: float
    opening: Future[Stream] | None = None
    retry_at: float = 0.0
    problem: str = "restoring its state"
    stream: Stream | None = None
    paused: bool = True
    restore_seconds: float | None = None


class Assignment:
    """Correctness never rests on being told of a loss in time: a dropped stream is just gone."""

    def __init__(
        self,
        consumer: Consumer,
        committer: Committer,
        storage: Background,
        open_stream: Callable[[Partition], Stream],
    ) -> None:
        self.slots: dict[Partition, Slot] = {}
        self._consumer, self._committer, self._storage = consumer, committer, storage
        self._open_stream = open_stream
        self._complaint = Complaint()

    @property
    def streams(self) -> list[Stream]:
        return [slot.stream for slot in self.slots.values() if slot.stream]

    def follow_group(self) -> None:
        for partition, gained in self._consumer.changes():
            self._drop(partition)
            if gained:
                self.slots[partition] = Slot(time.monotonic())
            else:
                about(partition).info("no longer ours")

    def restore(self) -> None:
        """Start the restores that are due, and take up those that have ended."""
        for partition, slot in self.slots.items():
            if slot.opening and slot.opening.done():
                self._take_up(partition, slot, slot.opening)
            elif not slot.stream and not slot.opening and time.monotonic() >= slot.retry_at:
                slot.opening = self._storage.submit(self._open_stream, partition)

    def reopen(self, partition: Partition, reason: str) -> None:
        """Go back to what Kafka holds, which is safe whatever went wrong."""
        about(partition).warning("%s; restoring anew", reason)
        self.set_paused(partition, True)
        self._drop(partition)
        self.slots[partition] = Slot(time.monotonic(), retry_at=time.monotonic() + RETRY_SECONDS)

    def set_paused(self, partition: Partition, paused: bool) -> None:
        slot = self.slots[partition]
        if paused != slot.paused:
            (self._consumer.pause if paused else self._consumer.resume)(partition)
            slot.paused = paused

    def _take_up(self, partition: Partition, slot: Slot, opening: Future[Stream]) -> None:
        slot.opening = None
        try:
            stream = opening.result()
            self._consumer.seek(partition, stream.position)
        except TransportError as error:
            slot.problem = f"cannot restore its state: {error}"
            slot.retry_at = time.monotonic() + RETRY_SECONDS
            self._complaint.warn(f"{slot.problem}; trying again", partition)
        else:
            slot.stream = stream
            self._committer.add(stream)

    def _drop(self, partition: Partition) -> None:
        slot = self.slots.pop(partition, None)
        if slot and slot.opening:
            slot.opening.cancel()
        if slot and slot.stream:
            del self._committer.progress[slot.stream]
