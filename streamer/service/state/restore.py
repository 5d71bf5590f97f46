"""Decides what a newly assigned partition starts from, and where.

The usual case is the newest whole snapshot, then a silent replay up to the committed offset.
In every other case a new snapshot is saved at once, so that a crash cannot decide differently.
"""

import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

from streamer.connectors.kafka.seam import Admin, Consumer, Partition
from streamer.connectors.kafka.topics import require_topic
from streamer.errors import NewerFormatError, SnapshotError
from streamer.service.ops.logs import about
from streamer.service.state.commands import CommandLog
from streamer.service.state.documents import FirstStart, Ledger, OpenIncident, Snapshot, Step
from streamer.service.state.ledger import LedgerWriter, Mark
from streamer.service.state.store import StateStore
from streamer.settings import DetectorSettings
from streamer.stage import Configuration, Stage

NOTE = "streamer "

S = TypeVar("S", bound=Stage[Any])


def commit_note(topic_id: str) -> str:
    """Tells our commits from an operator's reset, and from those made for a deleted topic."""
    return NOTE + topic_id


def same_topic(one_id: str, other_id: str) -> bool:
    """Topics have no id before Kafka's protocol 2.8. Clients then give zeros, or None."""
    return one_id == other_id or any(it.strip("0") in ("", "None") for it in (one_id, other_id))


def settle_first_starts(
    state: StateStore, proposed: Mapping[str, FirstStart]
) -> dict[str, FirstStart]:
    """Where each topic's alerts begin. Of workers that start at once, the first to write wins."""
    state.refresh()
    for topic, start in proposed.items():
        if not state.find(f"start/{topic}/", FirstStart):
            state.put(f"start/{topic}/{uuid.uuid4().hex}", start)
    state.refresh()
    return {
        topic: next(iter(state.find(f"start/{topic}/", FirstStart).values()), start)
        for topic, start in proposed.items()
    }


@dataclass(frozen=True, slots=True)
class StageFactory(Generic[S]):
    """How to make the stages of a topic's partitions."""

    load: Callable[[bytes], S]
    template: bytes  # a stage at record 0
    settings: DetectorSettings
    backlog: int = 0  # messages that a new stage reads before it publishes
    model: str | None = None  # checksum of the file that the template came from
    # Given a topic and its ends: the template for a partition that holds less than a warm-up.
    pooled: Callable[[str, tuple[int, ...]], bytes | None] = lambda topic, ends: None


@dataclass(frozen=True, slots=True)
class Start(Generic[S]):
    """A partition's stage, ready to go on once it is confirmed."""

    partition: Partition
    stage: S
    writer: LedgerWriter
    mark: Mark
    counted: int  # an earlier run has processed what is below it
    lost: bool  # an earlier run may have published what this stage will never know of
    anew: dict[str, Any] | None  # changes to the ledger, if no replay leads here from its snapshots
    damaged: int = 0  # snapshots that were passed over
    replaced: Callable[[], S | None] = lambda: None  # loads the stage that this one replaces

    @property
    def publish_from(self) -> int:
        return max(self.counted, self.stage.publish_from)

    def confirm(self, open_incidents: tuple[OpenIncident, ...]) -> None:
        """Take the ledger over. Until now, nothing was written."""
        if self.anew is None:
            self.writer.confirm(open_incidents=open_incidents)
        else:
            mark = self.mark._replace(open_incidents=open_incidents)
            self.writer.start_over(self.stage.to_bytes(), mark, **self.anew)


@dataclass(frozen=True, slots=True)
class _Offsets:
    """What Kafka says about a partition."""

    partition: Partition
    topic_id: str
    partitions: int
    first: int
    end: int
    committed: int | None = None
    moved: bool = False  # someone else set the committed offset


class Restorer:
    """Blocks on Kafka, and belongs to the state topic's thread."""

    def __init__(
        self,
        admin: Admin,
        reader: Consumer,
        state: StateStore,
        commands: CommandLog,
        first_starts: Mapping[str, FirstStart],
    ) -> None:
        self._admin, self._reader, self._state = admin, reader, state
        self._commands, self._first_starts = commands, first_starts
        self._ids_seen: set[str] = set()

    def open(self, partition: Partition, factory: StageFactory[S]) -> Start[S]:
        topic = require_topic(self._admin, partition.topic)
        first = self._admin.offsets([partition], "earliest")[partition]
        self._state.refresh()
        writer = LedgerWriter(self._state, partition, topic.id, has_preludes=True)
        commit = self._reader.committed(partition)
        end = self._admin.offsets([partition], "latest")[partition]
        at = _Offsets(partition, *topic, first, end)
        self._ids_seen.add(topic.id)
        if commit and not self._is_stale(*commit, at, writer.ledger):
            at = replace(
                at, committed=min(commit.offset, end), moved=not commit.note.startswith(NOTE)
            )
        damaged = 0
        for snapshot in _candidates(at, writer.ledger, factory.model):
            try:
                data = self._state.read(snapshot)
            except SnapshotError as error:
                text = "the snapshot at offset %d is damaged (%s); using what came before it"
                about(partition).error(text, snapshot.offset, error)
                writer.discard(snapshot)
                damaged += 1
            else:
                return replace(_resume(at, writer, snapshot, _load(factory, data)), damaged=damaged)
        return replace(self._begin(at, writer, factory), damaged=damaged)

    def _is_stale(self, offset: int, note: str, at: _Offsets, ledger: Ledger) -> bool:
        """Whether a commit is for a topic that was deleted.

        Kafka drops a topic's commits with it, so one that names another id was most likely copied
        by a mirror. But a worker that has not noticed the deletion yet may commit once more.
        """
        noted = note.removeprefix(NOTE)
        if not note.startswith(NOTE) or same_topic(noted, at.topic_id):
            return False
        outdated = bool(ledger.snapshots) and ledger.topic_id == at.topic_id
        return outdated or noted in self._ids_seen or offset > at.end

    def _begin(self, at: _Offsets, writer: LedgerWriter, factory: StageFactory[S]) -> Start[S]:
        earlier = writer.ledger
        judged = self._judged_up_to(at, earlier) if at.committed is None else at.committed
        publish_from = max(at.first, min(judged, at.end))
        position, pooled = max(at.first, publish_from - factory.backlog), None
        if not factory.model and publish_from - position < factory.settings.warmup:
            pooled = self._pooled(at, publish_from, factory)
        stage = factory.load(pooled or factory.template)
        stage.apply(Configuration(settings=factory.settings, partitions=at.partitions))
        stage.publish_from = publish_from
        holds, last = self._commands.inheritance()
        steps = [Step(number=n, offset=publish_from, change=it) for n, it in enumerate(holds)]
        anew = {"topic_id": at.topic_id, "model": factory.model, "last_command": last}
        how = "starting from the model" if factory.model else f"warming up from offset {position}"
        how += ", with a model of the whole topic meanwhile" if pooled else ""
        about(at.partition).info("%s; alerts begin at offset %d", how, publish_from)

        def replaced() -> S | None:
            with suppress(IndexError, SnapshotError):
                return factory.load(self._state.read(earlier.snapshots[-1]))
            return None

        lost = at.committed is not None or earlier.epoch > 1
        mark, changes = Mark(position, 0), {**anew, "steps": steps}
        return Start(at.partition, stage, writer, mark, position, lost, changes, replaced=replaced)

    def _pooled(self, at: _Offsets, publish_from: int, factory: StageFactory[S]) -> bytes | None:
        """Only at the group's first start. Later on, the backlog of that time may be outdated."""
        first, number = self._first_starts[at.partition.topic], at.partition.number
        is_first = same_topic(first.topic_id, at.topic_id) and number < len(first.ends)
        if is_first and publish_from == first.ends[number] and len(first.ends) > 1:
            return factory.pooled(at.partition.topic, tuple(first.ends))
        return None

    def _judged_up_to(self, at: _Offsets, ledger: Ledger) -> int:
        """Without a commit. All of a partition that is newer than the first start is judged."""
        first, number = self._first_starts[at.partition.topic], at.partition.number
        known = same_topic(first.topic_id, at.topic_id) and number < len(first.ends)
        saved = ledger.snapshots if same_topic(ledger.topic_id, at.topic_id) else []
        return max([first.ends[number] if known else 0, *(it.offset for it in saved)])


def _load(factory: StageFactory[S], data: bytes) -> S:
    """The checksum was right. So if this fails, the fault is not the snapshot's, and it stays."""
    try:
        return factory.load(data)
    except SnapshotError as error:
        raise NewerFormatError(
            f"its snapshot is whole, but this release cannot open it ({error}); "
            "upgrade, or start afresh with another --group"
        ) from error


def _candidates(at: _Offsets, ledger: Ledger, model: str | None) -> list[Snapshot]:
    """The snapshots worth trying, newest first."""
    if ledger.snapshots and model not in (None, ledger.model):
        about(at.partition).warning("--model is new to this group, and replaces its saved state")
        return []
    snapshots = ledger.snapshots[::-1]
    back_to = at.committed if at.moved and same_topic(ledger.topic_id, at.topic_id) else None
    if back_to is not None and snapshots and back_to < snapshots[0].offset:
        about(at.partition).warning("the group was reset to offset %d; events repeat", back_to)
        return [snapshot for snapshot in snapshots if snapshot.offset <= back_to]
    return snapshots


def _resume(at: _Offsets, writer: LedgerWriter, snapshot: Snapshot, stage: S) -> Start[S]:
    position, reason = _position(at, writer.ledger, snapshot, stage.publish_from)
    if reason:
        about(at.partition).warning("%s; the model goes on at offset %d", reason, position)
    anew = None
    if reason or at.moved or writer.ledger.topic_id != at.topic_id:
        same = same_topic(writer.ledger.topic_id, at.topic_id)
        judged_from = at.end if at.committed is None else at.committed
        stage.publish_from = min(stage.publish_from, judged_from if same else 0)
        latest = at.end if same else position  # no step may wait for a lost offset
        steps = [
            step.model_copy(update={"offset": min(step.offset, latest)})
            for step in writer.ledger.steps
        ]
        anew = {"topic_id": at.topic_id, "steps": steps}
    counted = max(position, at.committed or 0)
    about(at.partition).info("restored at offset %d, replaying to %d", position, counted)
    mark = Mark(position, snapshot.steps, snapshot.streak)
    return Start(at.partition, stage, writer, mark, counted, bool(reason), anew)


def _position(
    at: _Offsets, ledger: Ledger, snapshot: Snapshot, publish_from: int
) -> tuple[int, str | None]:
    """Where a restored stage goes on, and why, if that is not where its snapshot stood."""
    committed = max(at.first, at.committed or 0)
    if not same_topic(ledger.topic_id, at.topic_id):
        mirrored = at.committed is not None and not at.moved
        return committed, f"the topic was {'mirrored' if mirrored else 'deleted and made again'}"
    if at.moved and committed > max(ledger.snapshots[-1].offset, publish_from):
        return committed, "the group's offset was moved ahead"
    if snapshot.offset < at.first:
        return at.first, f"offsets {snapshot.offset} to {at.first - 1} have left retention"
    if snapshot.offset > at.end:
        return at.end, "the partition has lost its newest messages"
    return snapshot.offset, None
