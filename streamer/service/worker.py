"""The loop: poll, score, commit, report."""

import time
from dataclasses import dataclass
from threading import Event

from streamer.connectors.kafka.seam import Consumer, Messages, Partition
from streamer.service.assignment import Assignment
from streamer.service.background import Background
from streamer.service.commits import Committer
from streamer.service.documents import Configuration
from streamer.service.logs import log
from streamer.service.monitor import Monitor
from streamer.service.reporter import Reporter
from streamer.service.stream import Change, Stream
from streamer.settings import DetectorSettings

IDLE_SECONDS = 0.5  # a message ends the wait at once
BUSY_SECONDS = 0.02  # while another thread has something for us
WORK_SECONDS = 0.25  # on one partition, before the others and the group get their turn
CLOSING_SECONDS = 10


@dataclass(slots=True)
class Worker:
    consumer: Consumer
    assignment: Assignment
    committer: Committer
    storage: Background
    monitor: Monitor
    reporter: Reporter
    settings: DetectorSettings

    def run(self, stop: Event) -> None:
        """Work until told to stop, then leave the partitions ready for their next owner."""
        wait = 0.0
        while not stop.is_set():
            fetched = self._poll(wait)
            self.assignment.restore()
            more = [self._work(stream, fetched) for stream in self.assignment.streams]
            self.reporter.report(self.consumer.joined())
            self.committer.tick()
            wait = 0 if any(more) else BUSY_SECONDS if self._expecting() else IDLE_SECONDS
        self._close()

    def _poll(self, seconds: float) -> dict[Partition, Messages]:
        fetched = self.consumer.poll(seconds)
        self.assignment.follow_group()
        self.monitor.watched = tuple(self.assignment.slots)
        return fetched

    def _work(self, stream: Stream, fetched: dict[Partition, Messages]) -> bool:
        """Give a partition its turn. True if it could go on right away."""
        partition, messages = stream.partition, fetched.get(stream.partition)
        if trouble := self._trouble(stream, messages):
            self.assignment.reopen(partition, trouble)
            return False
        if messages:
            stream.receive(messages)
        elif not fetched and self._idle_but_behind(stream):
            stream.pass_over(self.consumer.position(partition))
        deadline, more = time.monotonic() + WORK_SECONDS, True
        while more and time.monotonic() < deadline:
            if stream.can_change and (change := self._next_change(stream)):
                stream.recording = self.storage.submit(stream.books.record, stream.schedule(change))
            more = stream.advance()
        # One poll's messages are all that a partition may hold in memory.
        self.assignment.set_paused(partition, not stream.drained)
        return more

    def _trouble(self, stream: Stream, messages: Messages | None) -> str | None:
        if messages and messages.offsets[0] < stream.received_to:
            return f"offsets went back from {stream.received_to} to {messages.offsets[0]}"
        if self.monitor.topics[stream.partition.topic].id != stream.books.ledger.topic_id:
            return "the topic was replaced"
        if stream.recording and stream.recording.done() and stream.recording.exception():
            return str(stream.recording.exception())
        return None

    def _idle_but_behind(self, stream: Stream) -> bool:
        end = max(stream.publish_from, self.monitor.ends.get(stream.partition, 0))
        return stream.position < end and not self.assignment.slots[stream.partition].paused

    def _next_change(self, stream: Stream) -> Change | None:
        partitions = self.monitor.topics[stream.partition.topic].partitions
        if (stream.detector.settings, stream.detector.partitions) != (self.settings, partitions):
            return Configuration(settings=self.settings, partitions=partitions)
        return self.monitor.commands.after(stream.last_command)

    def _expecting(self) -> bool:
        slots = self.assignment.slots.values()
        return (
            self.committer.waiting
            or not self.consumer.joined()
            or any(it.paused or it.restore_seconds is None for it in slots)
            or any(stream.recording for stream in self.assignment.streams)
        )

    def _close(self) -> None:
        for partition in self.assignment.slots:
            self.assignment.set_paused(partition, True)
        deadline = time.monotonic() + CLOSING_SECONDS
        while not self.committer.settled:
            if time.monotonic() > deadline:
                log.warning("stopping without a last commit; the next owner repeats some events")
                return
            self._poll(BUSY_SECONDS)  # a commit cannot succeed until a rebalance is seen through
            self.committer.tick(closing=True)
        log.info("stopped, with all offsets committed and all state saved")
