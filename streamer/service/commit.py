"""The order of a commit: events are confirmed, then offsets move, then snapshots are saved.

So an offset is never ahead of its events, nor a snapshot ahead of its offset. And since Kafka
refuses the commit of a worker that has lost its place, a commit also proves that we still own a
partition: a recorded step is made only after one.
"""

import time
from collections.abc import Collection
from concurrent.futures import Future
from dataclasses import dataclass, field

from streamer.connectors.kafka.seam import Commit, Consumer
from streamer.errors import TransportError
from streamer.service.background import Background
from streamer.service.ops.logs import Complaint
from streamer.service.outbox import Outbox
from streamer.service.state.ledger import Mark
from streamer.service.state.restore import commit_note
from streamer.service.task import Task
from streamer.stage import explain

COMMIT_SECONDS = 1
SNAPSHOT_MESSAGES = 250_000  # bounds the replay of a busy partition
SERIALIZE_SECONDS = 0.03  # per commit, so that many due snapshots do not stall the loop
SAVING_BYTES = 32 << 20  # of snapshots that wait to be written
LISTING_SECONDS = 5  # between snapshots that are taken because the open incidents changed
# A larger snapshot waits until as many bytes have been received since the last, but only so long.
SMALL_BYTES, LONGEST_SECONDS = 1 << 20, 1800
FAILING_SECONDS = 60  # rebalances make commits fail for less than this


@dataclass(slots=True)
class Progress:
    """How much of a task is safe in Kafka."""

    saved: Mark
    saved_at: float  # by the wall clock, since another worker may have saved it
    committed: int = -1
    saving: tuple[Mark, Future[None]] | None = None
    saving_bytes: int = 0
    worth_at: int = 0  # the bytes that its intake must have received, for another to be worth it
    tried_at: float = field(default_factory=time.monotonic)
    problem: str | None = None


@dataclass(slots=True)
class _Checkpoint:
    published: int  # how many of the outbox's messages lie before it
    offsets: dict[Task, int] = field(default_factory=dict)
    snapshots: dict[Task, tuple[Mark, bytes]] = field(default_factory=dict)
    recorded: list[Task] = field(default_factory=list)


class Committer:
    def __init__(
        self, consumer: Consumer, outbox: Outbox, storage: Background, snapshot_seconds: float
    ) -> None:
        self.failures = 0
        self.problem: str | None = None
        self.progress: dict[Task, Progress] = {}  # of the tasks that we own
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
            done.saving or done.committed != _offset(task) or _unsaved(task, done)
            for task, done in self.progress.items()
        )

    def add(self, task: Task) -> None:
        self.progress[task] = Progress(task.mark, task.writer.ledger.snapshots[-1].saved_at)

    def is_committed(self, task: Task) -> bool:
        return self.progress[task].committed == _offset(task)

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

    def _checkpoint(self, recorded: Collection[Task], closing: bool) -> _Checkpoint:
        checkpoint = _Checkpoint(self._outbox.added, recorded=list(recorded))
        deadline = time.monotonic() + SERIALIZE_SECONDS
        room = SAVING_BYTES - sum(done.saving_bytes for done in self.progress.values())
        for task, done in sorted(self.progress.items(), key=lambda item: item[1].tried_at):
            able = room > 0 and time.monotonic() < deadline and not done.saving
            if save := able and _unsaved(task, done) and (closing or self._due(task, done)):
                try:
                    checkpoint.snapshots[task] = (task.mark, data := task.stage.to_bytes())
                    room -= len(data)
                except Exception as error:
                    self._end_save(task, error)
            if save or task in recorded or _offset(task) != done.committed:
                checkpoint.offsets[task] = _offset(task)
        return checkpoint

    def _due(self, task: Task, done: Progress) -> bool:
        waited = time.monotonic() - done.tried_at
        unlisted = task.mark.open_incidents != done.saved.open_incidents
        is_time = waited >= self._snapshot_seconds or (waited >= LISTING_SECONDS and unlisted)
        is_worth_it = task.intake.received_bytes >= done.worth_at or waited >= LONGEST_SECONDS
        return (
            (is_time and is_worth_it)
            or task.position - done.saved.offset >= SNAPSHOT_MESSAGES
            or task.steps_made > done.saved.steps
        )

    def _commit(self, checkpoint: _Checkpoint) -> None:
        owned = {it: offset for it, offset in checkpoint.offsets.items() if it in self.progress}
        commits = {
            task.partition: Commit(offset, commit_note(task.writer.ledger.topic_id))
            for task, offset in owned.items()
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
        for task, offset in owned.items():
            done = self.progress[task]
            done.committed = offset
            if task in checkpoint.recorded:
                task.recording = None
            if task in checkpoint.snapshots:
                mark, data = checkpoint.snapshots[task]
                job = self._storage.submit(task.writer.save, data, mark, dict(task.refusals))
                done.saving, done.saving_bytes = (mark, job), len(data)
                done.worth_at = task.intake.received_bytes + len(data) - SMALL_BYTES

    def _collect_saves(self) -> None:
        for task, done in self.progress.items():
            if done.saving and done.saving[1].done():
                mark, job = done.saving
                if not job.exception():
                    done.saved, done.saved_at = mark, time.time()
                self._end_save(task, job.exception())

    def _end_save(self, task: Task, error: BaseException | None) -> None:
        done = self.progress[task]
        done.saving, done.saving_bytes, done.tried_at = None, 0, time.monotonic()
        done.worth_at *= not error
        done.problem = f"no snapshot is saved: {explain(error)}" if error else None
        task.meter.count("snapshots_total", "failed" if error else "saved")
        if done.problem:
            self._save_complaint.warn(done.problem, task.partition)


def _offset(task: Task) -> int:
    """Nothing below it is left to publish."""
    return max(task.position, task.publish_from)


def _unsaved(task: Task, done: Progress) -> bool:
    return task.can_save and task.mark != done.saved


def _succeeded(job: Future[None]) -> bool:
    return job.done() and not job.exception()
