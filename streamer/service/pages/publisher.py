"""Publishes the stage's events together with its progress: in one transaction, where Kafka allows.

Otherwise the events are confirmed first and the offset moves after, so that a crash repeats them.
"""

import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, wait

from streamer.connectors.kafka.seam import (
    AccessError,
    Client,
    Commit,
    Consumer,
    Partition,
    TooLargeError,
    Transactor,
)
from streamer.errors import TransportError
from streamer.service.background import Background
from streamer.service.ops.logs import log
from streamer.service.outbox import Outbox, Publication, Sender

PATIENCE_SECONDS = 5  # for a cluster to show that it has transactions
ASK_AGAIN_SECONDS = 60


class Publisher:
    """Outlives an ownership, to remember what the cluster allows."""

    def __init__(self, client: Client, name: str, is_stopping: Callable[[], bool]) -> None:
        self._client, self._name, self._is_stopping = client, name, is_stopping
        self._background = Background("transactions")
        self._asking: Future[Transactor] | None = None
        self._asked_at = 0.0
        self._transactor: Transactor | None = None
        self._outbox: Outbox | None = None
        self._is_allowed: bool | None = None
        self._was_refused, self._failures = False, 0

    @property
    def is_transactional(self) -> bool:
        return self._transactor is not None

    @property
    def problem(self) -> str | None:
        return outbox.problem if (outbox := self._outbox) else None

    @property
    def retries(self) -> int:
        return self._failures + (outbox.failures if (outbox := self._outbox) else 0)

    def begin(self) -> None:
        """Fence any earlier owner, and have what it left open settled. Comes before a restore."""
        asking = self._ask()
        patience = {True: None, None: PATIENCE_SECONDS, False: 0}[self._is_allowed]
        if not wait([asking], patience).done:
            self._go_without("the brokers do not answer for them")
        elif self._is_allowed and not isinstance(asking.exception(), AccessError | None):
            self._asking = None
            asking.result()  # they have worked, so this is an outage
        self._take_answer()

    def publish(
        self, events: Sequence[Publication], commits: Mapping[Partition, Commit], member: Consumer
    ) -> None:
        """After a `TransportError`, only a restore can tell how far it came."""
        self._take_answer()
        if events and self._transactor and not self._was_refused:
            try:
                self._transactor.publish([it.message for it in events], commits, member)
            except TransportError as error:
                # Only the outbox can cut an event to size, and name a right that is missing.
                self._was_refused = isinstance(error, TooLargeError | AccessError)
                self._failures += 1
                raise
        else:
            self._send(events)
            member.commit(commits)
        self._was_refused &= not events

    def end(self) -> None:
        if self._outbox:
            self._failures += self._outbox.failures
            self._outbox.close()
        if self._transactor:
            self._transactor.close()
        self._asking = self._transactor = self._outbox = None

    def close(self) -> None:
        self.end()
        self._background.close()

    def _send(self, events: Sequence[Publication]) -> None:
        if events:
            outbox = self._outbox = self._outbox or Outbox(Sender(self._client))
            outbox.add(events)
            while outbox.confirmed < outbox.added:
                if outbox.problem and self._is_stopping():
                    raise TransportError(outbox.problem)
                time.sleep(0.1 if outbox.problem else 0.001)

    def _ask(self) -> Future[Transactor]:
        self._asking = self._background.submit(self._client.transactor, self._name)
        self._asked_at = time.monotonic()
        return self._asking

    def _take_answer(self) -> None:
        if self._asking and self._asking.done():
            answer, self._asking = self._asking, None
            try:
                self._transactor = answer.result()
            except TransportError as error:
                self._go_without(str(error))
            else:
                if self._is_allowed is False:
                    log.info("pages are now published in transactions")
                self._is_allowed = True
        is_due = time.monotonic() - self._asked_at > ASK_AGAIN_SECONDS
        if is_due and not (self._asking or self._transactor):
            self._ask()

    def _go_without(self, reason: str) -> None:
        if self._is_allowed is not False:
            log.warning(
                "pages are published without transactions, so a crash may repeat some: %s. "
                "A worker needs Write on the transactional id %s",
                *(reason, self._name),
            )
        self._is_allowed = False
