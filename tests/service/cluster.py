"""Puts messages on a test broker and gets them back."""

import json
import time
import uuid
from contextlib import ExitStack, closing
from typing import NamedTuple

from kafka import KafkaAdminClient
from kafka.structs import OffsetAndMetadata, TopicPartition

from streamer.connectors.kafka import client_for
from streamer.connectors.kafka.seam import NewTopic, Outgoing
from streamer.connectors.kafka.settings import KafkaSettings
from streamer.connectors.kafka.topics import ensure_topic, partitions_of, read_messages
from streamer.service.outbox import Sender

CLIENTS = ["kafka-python", "confluent-kafka"]


class Message(NamedTuple):
    partition: int
    offset: int
    key: bytes | None
    value: bytes | None
    headers: dict


def wait_for(check, seconds=90, describe=str):
    """The first true result of `check`. The limit is there to end a hang, not to test speed."""
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, f"waited in vain for {check}\n{describe()}"
        time.sleep(0.05)
    return result


def unique(stem):
    return f"{stem}-{uuid.uuid4().hex[:8]}"


class Cluster(ExitStack):
    def __init__(self, address, client="confluent-kafka"):
        super().__init__()
        self.address = address
        self.settings = KafkaSettings(brokers=address, client=client)
        self.client = client_for(self.settings)
        self.admin = self.enter_context(closing(self.client.admin()))
        self.sender = self.enter_context(closing(Sender(self.client)))
        self.reader = self.enter_context(closing(self.client.reader()))

    def operator(self):
        """A client for what operators do and streamer does not."""
        return KafkaAdminClient(bootstrap_servers=self.address)

    def topic(self, partitions=1, name=None, config=None):
        name = name or unique("pumps")
        ensure_topic(self.admin, NewTopic(name, partitions, config or {}))
        return name

    def produce(self, topic, records, partition=0):
        """Dicts are sent as JSON, and bytes as they are."""
        values = [json.dumps(it).encode() if isinstance(it, dict) else it for it in records]
        return self.sender.send([Outgoing(topic, b"k", value, (), partition) for value in values])

    def ends(self, topic):
        return self.admin.offsets(partitions_of(topic, self.admin.describe(topic)), "latest")

    def read(self, topic):
        if not self.admin.describe(topic):
            return []
        return [
            Message(partition.number, offset, key, value, dict(messages.headers(index) or ()))
            for partition, end in sorted(self.ends(topic).items())
            for messages in read_messages(self.reader, partition, 0, end)
            for index, (offset, key, value) in enumerate(
                zip(messages.offsets, messages.keys, messages.values, strict=True)
            )
        ]

    def events(self, topic):
        return [json.loads(message.value) for message in self.read(topic)]

    def set_offset(self, group, topic, offset, note=""):
        with self.operator() as operator:
            place = TopicPartition(topic, 0)
            results = operator.alter_group_offsets(
                group, {place: OffsetAndMetadata(offset, note, -1)}
            )
        assert results[place].errno == 0
