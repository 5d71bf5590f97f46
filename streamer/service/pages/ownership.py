"""One spell as the owner of the pages stage: from its restore until it fails or loses its place.

The order is that of a partition's task: publish and commit, then notify, then save a snapshot.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextlib import ExitStack, closing, suppress
from typing import Any, NamedTuple

from streamer.connectors.kafka.seam import (
    AccessError,
    Admin,
    Client,
    Commit,
    Consumer,
    Messages,
    Outgoing,
)
from streamer.connectors.notify.receivers import Receiver
from streamer.errors import TransportError
from streamer.events import Event
from streamer.service.alerts import event_message
from streamer.service.background import Background
from streamer.service.ops.logs import Complaint, about, log
from streamer.service.outbox import Sender
from streamer.service.pages.courier import Courier
from streamer.service.pages.log import entry
from streamer.service.pages.publisher import Publisher
from streamer.service.pages.view import PageView
from streamer.service.settings import ServiceSettings
from streamer.service.state.commands import CommandLog, command_message
from streamer.service.state.documents import Delivered
from streamer.service.state.ledger import LedgerWriter, Mark
from streamer.service.state.restore import commit_note
from streamer.service.state.store import StateStore
from streamer.stage import explain

SLICE_ENTRIES = 500  # for one transaction, so that a storm's first page does not wait for its last
COMMIT_SECONDS = 1  # while there is nothing to publish
TICK_SECONDS = 1  # that a tick waits, so that one update tells of all keys that failed together
REMIND_SECONDS = 15
DELIVERED = "delivered"  # the document's key


class Parts(NamedTuple):
    """What outlives an ownership."""

    client: Client
    admin: Admin
    member: Consumer
    service: ServiceSettings
    commands: CommandLog
    publisher: Publisher
    receivers: Sequence[Receiver]
    published: Counter[tuple[str, str]]  # by type and severity
    notified: defaultdict[str, Counter[str]]  # by receiver and outcome


class Ownership(ExitStack):
    def __init__(self, parts: Parts) -> None:
        """Blocks on Kafka."""
        super().__init__()
        self._parts, self._complaint = parts, Complaint()
        self._jobs: dict[str, Future[Any]] = {}  # at most one of each kind is under way
        self._committed_at = self._saved_at = time.monotonic()
        self._ticked_at = self._reminded_at = 0.0
        self._relayed: str | None = None  # the last order that was sent on to the incidents topic
        self._noted = Delivered()
        self.couriers: list[Courier] = []
        try:
            self._restore()
        except BaseException:
            self.close()
            raise

    @property
    def position(self) -> int:
        return self._view.position

    @property
    def is_settled(self) -> bool:
        """Whether a successor would have nothing to replay, or to send again."""
        is_noted = self._noted == self._delivered() and not any(it.pending for it in self.couriers)
        return is_noted and self._saved == self.position and not self._jobs

    def take(self, messages: Messages) -> None:
        if messages.offsets[0] < self.position:
            raise TransportError("the offsets of the incidents topic went back")
        for start in range(0, len(messages), SLICE_ENTRIES):
            piece = messages.between(start, start + SLICE_ENTRIES)
            raised = self.log.read(piece)
            self._view.position = piece.offsets[-1] + 1
            if raised:
                events = [event for _, event, _ in raised]
                self._spread(events)
                self._commit(events)
                for courier in self.couriers:
                    courier.offer((at, news) for at, _, news in raised if news)
                self._tell(events)

    def attend(self, closing: bool = False) -> None:
        """Do what is due. What blocks goes to the state topic's thread, except a commit."""
        now, pager, topic = time.monotonic(), self.log.pager, self._view.partition.topic
        self._collect_jobs()
        if "order" not in self._jobs and (
            orders := self._parts.commands.orders_after(self._relayed)
        ):
            self._relayed = orders[-1].id
            self._write("order", [entry(topic, "order", it) for it in orders])
        if pager.next_tick() > time.time():
            self._ticked_at = now
        elif now - self._ticked_at > TICK_SECONDS:
            self._ticked_at = now
            self._write("tick", [entry(topic, "tick")])
        if now - self._reminded_at > REMIND_SECONDS:
            self._reminded_at = now
            if reminded := [it for it in self.couriers if it.receiver.is_reminded]:
                news = list(map(self.log.news_of, pager.open_pages()))
                for courier in reminded:
                    courier.remind(news)
        if (delivered := self._delivered()) != self._noted and DELIVERED not in self._jobs:
            self._noted = delivered
            self._start(DELIVERED, self._state.put, DELIVERED, delivered)
        if self._committed < self.position and (
            closing or now - self._committed_at > COMMIT_SECONDS
        ):
            with suppress(TransportError):  # as in a rebalance; nothing is lost by it
                self._commit([])
        is_due = closing or now - self._saved_at > self._parts.service.snapshot_seconds
        if is_due and self._saved != self.position == self._committed and "save" not in self._jobs:
            self._save()

    def _restore(self) -> None:
        client, admin, member, service, _, publisher, receivers, *_ = self._parts
        self.callback(publisher.end)
        publisher.begin()
        self._storage = self.enter_context(closing(Background("pages")))
        reader = self.enter_context(closing(client.reader()))
        self._sender = self.enter_context(closing(Sender(client)))
        self.callback(lambda: wait(self._jobs.values(), 1))
        self._state = StateStore(service.state_topic, admin, reader, self._sender)
        partition = service.incidents_partition
        commit = member.committed(partition)
        view = self._view = PageView(service, admin, reader, self._state, commit and commit.offset)
        self._saved = view.position
        view.catch_up(commit.offset if commit else 0)
        self.log, self._committed, self._relayed = view.log, view.position, view.log.last_order
        self._writer = LedgerWriter(self._state, partition, view.topic_id)
        self._noted = self._state.find(DELIVERED, Delivered).get(DELIVERED) or self._noted
        # A receiver that is new gets what comes from now on.
        known = self._noted.positions if self._noted.topic_id == view.topic_id else {}
        for receiver in receivers:
            position = min(known.get(receiver.name, (view.position, -1)), (view.position, -1))
            courier = Courier(receiver, position, self._parts.notified[receiver.name])
            self.couriers.append(self.enter_context(closing(courier)))
            courier.offer(it for it in self.log.undelivered if it[0] < (view.position, -1))
        member.seek(partition, view.position)
        member.resume(partition)
        about(partition).info(
            "this worker sends the group's pages; %d are open", len(self.log.pager.pages)
        )

    def _commit(self, events: Sequence[Event]) -> None:
        service = self._parts.service
        messages = [event_message(service.alerts_topic, service.group_id, it) for it in events]
        commits = {self._view.partition: Commit(self.position, commit_note(self._view.topic_id))}
        self._parts.publisher.publish(messages, commits, self._parts.member)
        self._committed, self._committed_at = self.position, time.monotonic()

    def _spread(self, events: Sequence[Event]) -> None:
        """Tell the other partitions of a new baseline. They drop what a successor sends again."""
        topic = self._parts.service.commands_topic
        for command in filter(None, map(self.log.pager.command_for, events)):
            try:
                message = command_message(topic, command)
                self._storage.submit(self._sender.send, [message]).result()
            except TransportError as error:
                remedy = f". Grant Write on topic {topic}" if isinstance(error, AccessError) else ""
                log.warning("each partition must relearn %s alone: %s%s", command, error, remedy)

    def _tell(self, events: Sequence[Event]) -> None:
        for event in events:
            if event.incident and event.type != "updated":
                self._parts.published[event.type, event.severity or ""] += 1
                who = " ".join(filter(None, [event.record_type, event.key]))
                said = (event.incident, event.type, event.severity, f"{who}: " if who else "")
                log.info("page %s %s (%s): %s%s", *said, event.summary)

    def _delivered(self) -> Delivered:
        positions = {it.receiver.name: it.delivered for it in self.couriers}
        return (
            Delivered(topic_id=self._view.topic_id, positions=positions)
            if positions
            else Delivered()
        )

    def _save(self) -> None:
        waiting = self.log.undelivered
        while waiting and all(waiting[0][0] <= it for it in self._noted.positions.values()):
            waiting.popleft()
        self._saved, self._saved_at = self.position, time.monotonic()
        self._start("save", self._write_snapshot, self.log.to_bytes(), Mark(self.position, 0))

    def _write_snapshot(self, data: bytes, mark: Mark) -> None:
        if self._writer.ledger.topic_id == self._view.topic_id:
            self._writer.save(data, mark, {})
        else:
            self._writer.start_over(data, mark, topic_id=self._view.topic_id)

    def _write(self, kind: str, entries: list[Outgoing]) -> None:
        if kind not in self._jobs:
            self._start(kind, self._sender.send, entries)

    def _start(self, kind: str, job: Callable[..., Any], *arguments: Any) -> None:
        self._jobs[kind] = self._storage.submit(job, *arguments)

    def _collect_jobs(self) -> None:
        """A job that failed is started again, since what called for it still does."""
        for kind in [kind for kind, job in self._jobs.items() if job.done()]:
            if error := self._jobs.pop(kind).exception():
                self._complaint.warn(f"{explain(error)}; trying again", self._view.partition)
                if kind == "order":
                    self._relayed = self.log.last_order
                elif kind == "save":
                    self._saved = -1
                elif kind == DELIVERED:
                    self._noted = self._noted.model_copy(update={"topic_id": ""})
