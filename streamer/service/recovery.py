"""Decides what a newly assigned partition starts from, and where.

The usual case is the newest whole snapshot, then a silent replay up to the committed offset.
In every other case a new snapshot is saved at once, so that a crash cannot decide differently.
"""

import uuid
from collections.abc import Mapping
from dataclasses import dataclass, replace

from streamer.connectors.kafka.seam import Admin, Consumer, Partition
from streamer.connectors.kafka.topics import require_topic
from streamer.detector import Detector
from streamer.errors import ConfigError, NewerFormatError, SnapshotError
from streamer.service import backlog
from streamer.service.bookkeeper import Bookkeeper
from streamer.service.commands import CommandLog
from streamer.service.documents import FirstStart, Ledger, Snapshot, Step
from streamer.service.logs import about
from streamer.service.state_topic import StateTopic

NOTE = "streamer "


def commit_note(topic_id: str) -> str:
    """Tells our commits from an operator's reset, and from those made for a deleted topic."""
    return NOTE + topic_id


def settle_first_starts(
    state: StateTopic, proposed: Mapping[str, FirstStart]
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
class Start:
    """A partition's detector, ready to go on."""

    detector: Detector
    books: Bookkeeper
    position: int  # the next offset to process
    counted: int  # an earlier run has processed what is below it
    publish_from: int
    steps_made: int
    damaged: int = 0  # snapshots that were passed over


@dataclass(frozen=True, slots=True)
class _Place:
    """What Kafka says about a partition."""

    topic_id: str
    partitions: int
    first: int
    end: int
    committed: int | None
    moved: bool  # someone else set the committed offset


class Recovery:
    """Blocks on Kafka, and belongs to the state topic's thread."""

    def __init__(
        self,
        admin: Admin,
        reader: Consumer,
        state: StateTopic,
        commands: CommandLog,
        first_starts: Mapping[str, FirstStart],
        template: Detector,
        model: str | None,
    ) -> None:
        """`template` is a detector at record 0, and `model` the checksum of its model file."""
        self._admin, self._reader, self._state = admin, reader, state
        self._commands, self._first_starts = commands, first_starts
        self._template = template.to_bytes()
        self._model = model
        self.settings = template.settings

    def open(self, partition: Partition) -> Start:
        place = self._locate(partition)
        self._state.refresh()
        books = Bookkeeper(self._state, partition, place.topic_id)
        found = len(books.ledger.snapshots)
        saved = self._newest_whole(partition, place, books)
        damaged = found - len(books.ledger.snapshots)
        if saved and self._fits(partition, saved[1]):
            return replace(self._resume(partition, place, books, *saved), damaged=damaged)
        return replace(self._begin(partition, place, books), damaged=damaged)

    def _newest_whole(
        self, partition: Partition, place: _Place, books: Bookkeeper
    ) -> tuple[Snapshot, Detector] | None:
        for snapshot in self._candidates(partition, place, books.ledger):
            try:
                return snapshot, Detector.from_bytes(self._state.read(snapshot))
            except NewerFormatError as error:
                raise NewerFormatError(f"the snapshot of {partition}: {error}") from error
            except SnapshotError as error:
                text = "the snapshot at offset %d is damaged (%s); using what came before it"
                about(partition).error(text, snapshot.offset, error)
                books.discard(snapshot)
        return None

    def _locate(self, partition: Partition) -> _Place:
        topic = require_topic(self._admin, partition.topic)
        commit = self._reader.committed(partition)
        first = self._admin.offsets([partition], "earliest")[partition]
        end = self._admin.offsets([partition], "latest")[partition]
        ours = commit is not None and commit.note == commit_note(topic.id)
        if commit is None or (commit.note.startswith(NOTE) and not ours):
            return _Place(*topic, first, end, None, moved=False)
        return _Place(*topic, first, end, min(commit.offset, end), moved=not ours)

    def _candidates(self, partition: Partition, place: _Place, ledger: Ledger) -> list[Snapshot]:
        """The snapshots worth trying, newest first."""
        if ledger.snapshots and self._model not in (None, ledger.model):
            about(partition).warning("--model is new to this group, and replaces its saved state")
            return []
        snapshots = ledger.snapshots[::-1]
        back_to = place.committed if place.moved and ledger.topic_id == place.topic_id else None
        if back_to is not None and snapshots and back_to < snapshots[0].offset:
            about(partition).warning("the group was reset to offset %d; events repeat", back_to)
            return [snapshot for snapshot in snapshots if snapshot.offset <= back_to]
        return snapshots

    def _fits(self, partition: Partition, detector: Detector) -> bool:
        try:
            if detector.settings != self.settings:
                # A trial, on a copy: the replay must still run under the old settings.
                Detector.from_bytes(detector.to_bytes()).reconfigure(self.settings)
        except ConfigError as error:
            about(partition).warning("the saved state is dropped: %s", error)
            return False
        return True

    def _resume(
        self,
        partition: Partition,
        place: _Place,
        books: Bookkeeper,
        snapshot: Snapshot,
        detector: Detector,
    ) -> Start:
        position, reason = _position(place, books.ledger, snapshot, detector.alert_from)
        if reason:
            about(partition).warning("%s; the model goes on at offset %d", reason, position)
        if reason or place.moved:
            recreated = books.ledger.topic_id != place.topic_id
            judged_from = place.committed if place.committed is not None else place.end
            detector.alert_from = min(detector.alert_from, 0 if recreated else judged_from)
            latest = position if recreated else place.end  # no step may wait for a lost offset
            steps = [
                step.model_copy(update={"offset": min(step.offset, latest)})
                for step in books.ledger.steps
            ]
            data = detector.to_bytes()
            books.start_over(data, position, snapshot.steps, topic_id=place.topic_id, steps=steps)
        else:
            books.confirm()
        counted = max(position, place.committed or 0)
        about(partition).info("restored at offset %d, replaying to %d", position, counted)
        publish_from = max(counted, detector.alert_from)
        return Start(detector, books, position, counted, publish_from, snapshot.steps)

    def _begin(self, partition: Partition, place: _Place, books: Bookkeeper) -> Start:
        detector = Detector.from_bytes(self._template)
        detector.partitions = place.partitions
        alert_from = place.committed
        if alert_from is None:
            alert_from = self._judged_up_to(partition, place, books.ledger)
        alert_from = detector.alert_from = max(place.first, min(alert_from, place.end))
        oldest = max(place.first, backlog.first_offset(alert_from, self.settings.warmup))
        position = alert_from if self._model else oldest
        holds, last = self._commands.inheritance()
        changes = [(alert_from, hold) for hold in holds]
        if (newest := backlog.accept_offset(alert_from, self.settings.warmup)) > position:
            changes.insert(0, (newest, backlog.ACCEPT_NEWEST))
        steps = [Step(number=n, offset=at, change=it) for n, (at, it) in enumerate(changes)]
        anew = {"topic_id": place.topic_id, "model": self._model, "last_command": last}
        books.start_over(detector.to_bytes(), position, 0, steps=steps, **anew)
        how = "starting from the model" if self._model else f"warming up from offset {position}"
        about(partition).info("%s; alerts begin at offset %d", how, alert_from)
        return Start(detector, books, position, position, alert_from, 0)

    def _judged_up_to(self, partition: Partition, place: _Place, ledger: Ledger) -> int:
        """Without a commit. All of a partition that is newer than the first start is judged."""
        first = self._first_starts[partition.topic]
        known = first.topic_id == place.topic_id and partition.number < len(first.ends)
        saved = ledger.snapshots if ledger.topic_id == place.topic_id else []
        return max([first.ends[partition.number] if known else 0, *(it.offset for it in saved)])


def _position(
    place: _Place, ledger: Ledger, snapshot: Snapshot, alert_from: int
) -> tuple[int, str | None]:
    """Where a restored detector goes on, and why, if that is not where its snapshot stood."""
    committed = max(place.first, place.committed or 0)
    if ledger.topic_id != place.topic_id:
        return committed, "the topic was deleted and made again"
    if place.moved and committed > max(ledger.snapshots[-1].offset, alert_from):
        return committed, "the group's offset was moved ahead"
    if snapshot.offset < place.first:
        return place.first, f"offsets {snapshot.offset} to {place.first - 1} have left retention"
    if snapshot.offset > place.end:
        return place.end, "the partition has lost its newest messages"
    return snapshot.offset, None
