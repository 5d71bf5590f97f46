"""The order of a commit: events are confirmed, then offsets move, then snapshots are saved.

So an offset is never ahead of its events, nor a snapshot ahead of its offset. And since Kafka
refuses the commit of a worker that has lost its place, a commit also proves that we still own a
partition: a recorded step is made only after one.
"""

import time
from collections.abc import Collection
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import NamedTuple

from streamer.connectors.kafka.seam import Commit, Consumer
from streamer.errors import TransportError
from streamer.service.background import Background
from streamer.service.logs import Complaint
from streamer.service.outbox import Outbox
from streamer.service.recovery import commit_note
from streamer.service.stream import Stream

COMMIT_SECONDS = 1
SNAPSHOT_MESSAGES = 250_000  # bounds the replay of a busy partition
SERIALIZE_SECONDS = 0.03  # per commit, so that many due snapshots do not stall the loop
FAILING_SECONDS = 60  # rebalances make commits fail for less than this


class Mark(NamedTuple):
    """How far a detector has come."""

    offset: int
    steps: int


@dataclass(slots=True)
class Progress:
    """How much of a stream is safe in Kafka."""

    saved: Mark
    saved_at: float  # by the wall clock, since another worker may have saved it
    committed: int = -1
    saving: tuple[Mark, Future[None]] | None = None
    tried_at: float = field(default_factory=time.monotonic)
    problem: str | None = None


@dataclass(slots=True)
class _Checkpoint:
    published: int  # how many of the outbox's messages lie before it
    offsets: dict[Stream, int] = field(default_factory=dict)
    snapshots: dict[Stream, tuple[Mark, bytes]] = field(default_factory=dict)
    recorded: list[Stream] = field(default_factory=list)


class Committer:
    def __init__(
        self, consumer: Consumer, outbox: Outbox, storage: Background, snapshot_seconds: float
    ) -> None:
        self.failures = 0
        self.problem: str | None = None
        self.progress: dict[Stream, Progress] = {}  # of the streams that we own
        self._consumer, self._outbox, self._storage = consumer, outbox, storage
        self._snapshot_seconds = snapshot_seconds
        self._pending: _Checkpoint | None = None
        self._tried_at = self._worked_at = time.monotonic()
        self._commit_complaint, self._save_complaint = Complaint(), Complaint()

    @property
    def waiting(self) -> bool:
        return self._pending is not None

    @property
    def settled(self) -> bool:
        """Whether a successor would have nothing to replay or repeat."""
        return not self._pending and not any(
            done.saving or done.committed != _offset(stream) or _unsaved(stream, done)
            for stream, done in self.progress.items()
        )

    def add(self, stream: Stream) -> None:
        newest = stream.books.ledger.snapshots[-1]
        self.progress[stream] = Progress(Mark(newest.offset, newest.steps), newest.saved_at)

    def tick(self, closing: bool = False) -> None:
        """Take the next step of a commit, if one is due."""
        self._collect_saves()
        recorded = [it for it in self.progress if it.recording and _succeeded(it.recording)]
        interval = 0.05 if closing or recorded else COMMIT_SECONDS
        if not self._pending and time.monotonic() - self._tried_at >= interval:
            self._tried_at = time.monotonic()
            self._pending = self._checkpoint(recorded, closing)
        if self._pending and self._outbox.confirmed >= self._pending.published:
            checkpoint, self._pending = self._pending, None
            self._commit(checkpoint)

    def _checkpoint(self, recorded: Collection[Stream], closing: bool) -> _Checkpoint:
        checkpoint = _Checkpoint(self._outbox.added, recorded=list(recorded))
        deadline = time.monotonic() + SERIALIZE_SECONDS
        for stream, done in sorted(self.progress.items(), key=lambda item: item[1].tried_at):
            due = closing or (time.monotonic() < deadline and self._due(stream, done))
            if save := due and _unsaved(stream, done) and not done.saving:
                checkpoint.snapshots[stream] = (_mark(stream), stream.detector.to_bytes())
            if save or stream in recorded or _offset(stream) != done.committed:
                checkpoint.offsets[stream] = _offset(stream)
        return checkpoint

    def _due(self, stream: Stream, done: Progress) -> bool:
        return (
            time.monotonic() - done.tried_at >= self._snapshot_seconds
            or stream.position - done.saved.offset >= SNAPSHOT_MESSAGES
            or stream.steps_made > done.saved.steps
        )

    def _commit(self, checkpoint: _Checkpoint) -> None:
        owned = {it: offset for it, offset in checkpoint.offsets.items() if it in self.progress}
        commits = {
            stream.partition: Commit(offset, commit_note(stream.books.ledger.topic_id))
            for stream, offset in owned.items()
        }
        try:
            if commits:
                self._consumer.commit(commits)
        except TransportError as error:
            self.failures += 1
            if time.monotonic() - self._worked_at > FAILING_SECONDS:
                self.problem = str(error)
                self._commit_complaint.warn(f"{error}; trying again")
            return
        self._worked_at, self.problem = time.monotonic(), None
        for stream, offset in owned.items():
            done = self.progress[stream]
            done.committed = offset
            if stream in checkpoint.recorded:
                stream.recording = None
            if stream in checkpoint.snapshots:
                mark, data = checkpoint.snapshots[stream]
                job = self._storage.submit(stream.books.save, data, *mark, dict(stream.refusals))
                done.saving, done.tried_at = (mark, job), time.monotonic()

    def _collect_saves(self) -> None:
        for stream, done in self.progress.items():
            if done.saving and done.saving[1].done():
                (mark, job), done.saving = done.saving, None
                try:
                    job.result()
                except TransportError as error:
                    done.problem = f"no snapshot is saved: {error}"
                    self._save_complaint.warn(done.problem, stream.partition)
                else:
                    done.saved, done.saved_at, done.problem = mark, time.time(), None
                stream.meter.count("snapshots_total", "failed" if done.problem else "saved")


def _offset(stream: Stream) -> int:
    """Nothing below it is left to publish."""
    return max(stream.position, stream.publish_from)


def _mark(stream: Stream) -> Mark:
    return Mark(stream.position, stream.steps_made)


def _unsaved(stream: Stream, done: Progress) -> bool:
    return stream.between_messages and _mark(stream) != done.saved


def _succeeded(job: Future[None]) -> bool:
    return job.done() and not job.exception()
