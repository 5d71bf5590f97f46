"""What streamer asks of a Kafka client library. Any call may raise `TransportError`."""

from bisect import bisect_right
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import accumulate, chain
from typing import Literal, NamedTuple, Protocol

from streamer.connectors.kafka.settings import KafkaSettings
from streamer.errors import TransportError

CONNECT_SECONDS = 4
REQUEST_SECONDS = 25  # Event Hubs takes up to 20, whatever it is asked
DELIVERY_SECONDS = 30
SESSION_MS = 10_000  # how long a dead worker's partitions go unwatched
HEARTBEAT_MS = 1000
RECONNECT_MS = 1000
TRANSACTION_RETRY_MS = 10  # each one waits for the broker to finish the one before
POLL_BYTES = 16 << 20
HELD_BYTES = 128 << 20  # by all partitions together
STEP_MESSAGES = 32  # how often a poll checks its size
FENCED = "instance_id: another worker is in this group under the same name"

Headers = Sequence[tuple[str, bytes | None]]
Moment = Literal["earliest", "latest"] | datetime


class TooLargeError(TransportError):
    """Messages were refused for their size, and would be again. All the others were written."""

    def __init__(self, reason: str, refused: Sequence[int] = ()) -> None:
        super().__init__(reason)
        self.refused = refused  # indices into what `send` was given


class AccessError(TransportError):
    """The broker knows who we are, and does not let us do this."""


class PolicyError(TransportError):
    """The broker does not allow a topic with these settings."""


_KINDS: dict[int | None, type[TransportError]] = {
    29: AccessError,  # TOPIC_AUTHORIZATION_FAILED
    30: AccessError,  # GROUP_AUTHORIZATION_FAILED
    31: AccessError,  # CLUSTER_AUTHORIZATION_FAILED
    40: PolicyError,  # INVALID_CONFIG
    44: PolicyError,  # POLICY_VIOLATION
    53: AccessError,  # TRANSACTIONAL_ID_AUTHORIZATION_FAILED
}


class Partition(NamedTuple):
    topic: str
    number: int

    def __str__(self) -> str:
        return f"{self.topic}/{self.number}"


class Topic(NamedTuple):
    id: str  # changes when the topic is deleted and made again
    partitions: int


class Commit(NamedTuple):
    offset: int
    note: str  # Kafka keeps it beside the offset


class Outgoing(NamedTuple):
    """A message to send. Without a partition, the murmur2 hash of its key picks one."""

    topic: str
    key: bytes | None
    value: bytes | None
    headers: Sequence[tuple[str, bytes]] = ()
    partition: int | None = None
    timestamp_ms: int | None = None


@dataclass(frozen=True, slots=True)
class NewTopic:
    name: str
    partitions: int = -1  # the broker's default
    config: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Messages:
    """One or more consecutive messages of a partition, as columns."""

    offsets: Sequence[int]
    timestamps_ms: Sequence[int]  # -1 where there is none
    keys: Sequence[bytes | None]
    values: Sequence[bytes | None]
    headers: Callable[[int], Headers | None]  # by index, since they are seldom needed

    def __len__(self) -> int:
        return len(self.offsets)

    def between(self, start: int, stop: int) -> "Messages":
        return Messages(
            self.offsets[start:stop],
            self.timestamps_ms[start:stop],
            self.keys[start:stop],
            self.values[start:stop],
            lambda index: self.headers(start + index),
        )


def joined(pieces: Sequence[Messages]) -> Messages:
    starts, finders = [0, *accumulate(map(len, pieces))], [it.headers for it in pieces]

    def headers(index: int) -> Headers | None:
        piece = bisect_right(starts, index) - 1
        return finders[piece](index - starts[piece])

    return Messages(
        [*chain.from_iterable(it.offsets for it in pieces)],
        [*chain.from_iterable(it.timestamps_ms for it in pieces)],
        [*chain.from_iterable(it.keys for it in pieces)],
        [*chain.from_iterable(it.values for it in pieces)],
        headers,
    )


class Admin(Protocol):
    """Questions about topics. Threads may share one."""

    def describe(self, topic: str) -> Topic | None:
        """None if there is no such topic."""

    def create(self, topic: NewTopic) -> None:
        """Does nothing if the topic exists. May raise `AccessError` or `PolicyError`."""

    def cleanup_policy(self, topic: str) -> str | None:
        """None if we may not know."""

    def offsets(self, partitions: Collection[Partition], at: Moment) -> dict[Partition, int]:
        """The latest is where open transactions begin. -1 if no message is as new as `at`."""

    def close(self) -> None: ...


class Producer(Protocol):
    def send(self, messages: Sequence[Outgoing]) -> list[int]:
        """Return the messages' offsets once all in-sync replicas hold them all.

        Raises `TooLargeError` if some are too large even when sent alone.
        """

    def close(self) -> None: ...


class Consumer(Protocol):
    """Reads committed messages: as a group's member after `subscribe`, alone after `assign`."""

    def subscribe(self, topics: Sequence[str]) -> None:
        """Join the group. Partitions arrive paused, to be given a `seek` and a `resume`."""

    def changes(self) -> list[tuple[Partition, bool]]:
        """The partitions gained (true) and lost (false) since the last call, in order."""

    def joined(self) -> bool:
        """Whether the group has taken us in. It may have had no partition to give."""

    def assign(self, partition: Partition | None, offset: int = 0) -> None:
        """Read this partition alone, or none."""

    def poll(self, seconds: float) -> dict[Partition, Messages]:
        """Return as soon as there is a message. Rides out a broker's absence.

        Stops within `STEP_MESSAGES` (or about 512 KiB) of `POLL_BYTES` and of `share_bytes`, after
        decompression.
        """

    def position(self, partition: Partition) -> int:
        """The next offset to read, past any transaction markers. Negative if not known yet."""

    def seek(self, partition: Partition, offset: int) -> None: ...

    def pause(self, partition: Partition) -> None: ...

    def resume(self, partition: Partition) -> None: ...

    def commit(self, commits: Mapping[Partition, Commit]) -> None:
        """Succeeds only while we are a member of the group's current generation."""

    def committed(self, partition: Partition) -> Commit | None: ...

    def membership(self) -> object:
        """What a `Transactor` of the same client needs in order to commit in our name."""

    def close(self) -> None: ...


class Transactor(Protocol):
    def publish(
        self, messages: Sequence[Outgoing], commits: Mapping[Partition, Commit], member: Consumer
    ) -> None:
        """Write the messages and move the member's offsets: all of it, or none.

        After an error it is of no more use, and it is unknown which of the two has happened.
        """

    def close(self) -> None: ...


class Client(Protocol):
    def admin(self) -> Admin:
        """Connects at once, so that a wrong address or password shows here."""

    def producer(self) -> Producer: ...

    def transactor(self, name: str) -> Transactor:
        """Fences every earlier one of this name, and waits until its transaction has ended."""

    def member(self, group: str, instance_id: str | None) -> Consumer:
        """A consumer to `subscribe` with."""

    def reader(self, group: str | None = None) -> Consumer:
        """A consumer to `assign`. It needs the group only for `committed`."""


def share_bytes(partitions: int) -> int:
    """What one poll may give a partition. Each of them may be holding that much at once."""
    return min(POLL_BYTES, HELD_BYTES // max(1, partitions))


def failure(action: str, code: int | None, cause: object) -> TransportError:
    """The error for a failed request, by the protocol's error code."""
    return _KINDS.get(code, TransportError)(f"cannot {action}: {cause}")


def cannot_connect(settings: KafkaSettings, complaints: Sequence[str]) -> TransportError:
    """One line with a remedy, from the most telling of a client library's complaints."""
    wrong_login = "wrong user name, password or SASL mechanism"
    remedy, cause = "check the address, and whether the brokers expect TLS or SASL", complaints[0]
    if settings.sasl_mechanism and "disconnected" in cause.lower():
        # A broker hangs up as it refuses a login, and kafka-python can miss the refusal.
        remedy = f"{wrong_login}, or the brokers expect other TLS settings"
    for complaint in complaints:
        lowered = complaint.lower()
        if "authentication" in lowered and "disconnected" not in lowered:
            remedy, cause = wrong_login, complaint
        elif "certificate" in lowered:
            remedy, cause = "check tls_ca, the brokers' host names, and tls_cert", complaint
    return TransportError(f"cannot connect to Kafka at {settings.addresses}: {remedy} ({cause})")
