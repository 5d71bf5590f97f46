"""Finding topics, making them, and reading a stretch of one."""

import time
from bisect import bisect_left
from collections.abc import Generator

from streamer.connectors.kafka.seam import (
    REQUEST_SECONDS,
    Admin,
    Consumer,
    Messages,
    NewTopic,
    Partition,
    Topic,
)
from streamer.errors import TransportError


def require_topic(admin: Admin, name: str) -> Topic:
    topic = admin.describe(name)
    if topic is None:
        raise TransportError(f"there is no topic {name!r} on these brokers")
    return topic


def ensure_topic(admin: Admin, wanted: NewTopic) -> Topic:
    """Make the topic if it is missing, and wait until all its partitions answer."""
    try:
        if topic := admin.describe(wanted.name):
            return topic
        admin.create(wanted)
    except TransportError as error:
        raise TransportError(
            f"{error}. Grant access to it, and have it made with: {_command_for(wanted)}"
        ) from error
    deadline = time.monotonic() + REQUEST_SECONDS
    while True:
        try:
            topic = require_topic(admin, wanted.name)
            admin.offsets(partitions_of(wanted.name, topic), "latest")
            return topic
        except TransportError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.05)


def partitions_of(name: str, topic: Topic) -> list[Partition]:
    return [Partition(name, number) for number in range(topic.partitions)]


def read_messages(
    reader: Consumer, partition: Partition, start: int, end: int
) -> Generator[Messages, None, None]:
    """The messages from `start` to just before `end`, which must not be past the partition's."""
    if start >= end:
        return
    reader.assign(partition, start)
    try:
        position, moved_at = start, time.monotonic()
        while position < end:
            messages = reader.poll(0.05).get(partition)
            if messages and (count := bisect_left(messages.offsets, end)):
                yield messages.between(0, count)
            reached = messages.offsets[-1] + 1 if messages else reader.position(partition)
            if reached > position:
                position, moved_at = reached, time.monotonic()
            elif time.monotonic() - moved_at > 2 * REQUEST_SECONDS:
                raise TransportError(f"Kafka stopped answering at offset {position} of {partition}")
    finally:
        reader.assign(None)


def _command_for(topic: NewTopic) -> str:
    words = ["kafka-topics.sh --bootstrap-server HOST:PORT --create --topic", topic.name]
    if topic.partitions > 0:
        words.append(f"--partitions {topic.partitions}")
    words += [f"--config {name}={value}" for name, value in topic.config.items()]
    return " ".join(words)
