"""Publishes events and dead letters in order, and keeps trying until Kafka confirms them."""

from collections import deque
from collections.abc import Iterable, Sequence
from threading import Event, Thread

from streamer.connectors.kafka.seam import Client, Outgoing, Producer
from streamer.errors import TransportError
from streamer.service.logs import Complaint, log

FULL_BYTES = 16 << 20
BATCH_MESSAGES = 2000
RETRY_SECONDS = 1


class Sender:
    """A producer that is replaced after a failure, which can leave it unusable."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._producer: Producer | None = client.producer()

    def send(self, messages: Sequence[Outgoing]) -> list[int]:
        self._producer = self._producer or self._client.producer()
        try:
            return self._producer.send(messages)
        except TransportError:
            self.close()
            raise

    def close(self) -> None:
        if self._producer:
            self._producer.close()
        self._producer = None


class Outbox:
    """The loop adds and this class's thread confirms, so each count has one writer."""

    def __init__(self, sender: Sender) -> None:
        self.added = 0
        self.confirmed = 0  # the first so many of those added are safe in Kafka
        self.failures = 0
        self.problem: str | None = None
        self._added_bytes = self._confirmed_bytes = 0
        self._sender = sender
        self._queue: deque[Outgoing] = deque()
        self._wake, self._closed = Event(), Event()
        self._complaint = Complaint()
        self._thread = Thread(target=self._work, name="outbox", daemon=True)
        self._thread.start()

    @property
    def full(self) -> bool:
        """Whether consumption must pause."""
        return self.problem is not None or self._added_bytes - self._confirmed_bytes > FULL_BYTES

    @property
    def alive(self) -> bool:
        return self._thread.is_alive()

    def add(self, messages: Iterable[Outgoing]) -> None:
        for message in messages:
            self._queue.append(message)
            self.added += 1
            self._added_bytes += _size(message)
        if self._queue:
            self._wake.set()

    def close(self) -> None:
        self._closed.set()
        self._wake.set()
        self._thread.join(1)

    def _work(self) -> None:
        while self._wake.wait() and not self._closed.is_set():
            self._wake.clear()
            while count := min(len(self._queue), BATCH_MESSAGES):
                self._deliver([self._queue.popleft() for _ in range(count)])
        self._sender.close()

    def _deliver(self, batch: list[Outgoing]) -> None:
        while not self._closed.is_set():
            try:
                self._sender.send(batch)
            except TransportError as error:
                self.failures += 1
                self.problem = str(error)
                self._complaint.warn(f"{error}; consumption is paused until this works")
                self._closed.wait(RETRY_SECONDS)
                continue
            if self.problem:
                log.info("publishing works again")
            self.problem = None
            self._confirmed_bytes += sum(map(_size, batch))
            self.confirmed += len(batch)
            return


def _size(message: Outgoing) -> int:
    headers = sum(100 + len(content) for _, content in message.headers)
    return 200 + len(message.key or b"") + len(message.value or b"") + headers
