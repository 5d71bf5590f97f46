"""What the service relies on from a Kafka client. Both adapters must pass the same checks."""

import subprocess
import sys
import time
from contextlib import closing, suppress
from datetime import UTC, datetime
from itertools import product

import confluent_kafka
import pytest
from kafka import TopicPartition

from streamer.connectors.formats import FormatSettings
from streamer.connectors.kafka import client_for
from streamer.connectors.kafka.records import read_range
from streamer.connectors.kafka.seam import (
    POLL_BYTES,
    Commit,
    NewTopic,
    Outgoing,
    Partition,
    TooLargeError,
    joined,
)
from streamer.connectors.kafka.settings import KafkaSettings
from streamer.connectors.kafka.topics import read_messages
from streamer.errors import ConfigError, TransportError
from tests.broker import free_port
from tests.service.cluster import CLIENTS, Cluster, unique, wait_for


@pytest.fixture(scope="module", params=CLIENTS)
def cluster(broker, request):
    with Cluster(broker, request.param) as cluster:
        yield cluster


@pytest.fixture(scope="module", params=[*CLIENTS, "KIP-848"])
def any_protocol(broker, request):
    """Each client with the classic group protocol, and confluent-kafka with the new one."""
    newer = request.param not in CLIENTS
    with Cluster(broker, CLIENTS[1] if newer else request.param) as cluster:
        options = {"group.protocol": "consumer"} if newer else {}
        cluster.settings = cluster.settings.model_copy(update={"kafka_options": options})
        yield cluster


class Member:
    """A consumer in a group, and what it has been told."""

    def __init__(self, cluster, group, topic, instance_id=None, options=None):
        options = {**cluster.settings.kafka_options, **(options or {})}
        settings = cluster.settings.model_copy(update={"kafka_options": options})
        self.consumer = client_for(settings).member(group, instance_id)
        self.consumer.subscribe([topic])
        self.owned, self.lost, self.offsets = set(), [], []

    def poll(self, seconds=0.05):
        for messages in self.consumer.poll(seconds).values():
            self.offsets += messages.offsets
        for partition, gained in self.consumer.changes():
            (self.owned.add if gained else self.owned.remove)(partition)
            self.lost += [] if gained else [partition]
        return self

    def start(self, partition, offset):
        wait_for(lambda: partition in self.poll().owned)
        self.consumer.seek(partition, offset)
        self.consumer.resume(partition)

    def close(self):
        self.consumer.close()


def test_topics_are_made_once_and_described(cluster):
    name = unique("made")
    assert cluster.admin.describe(name) is None
    assert cluster.admin.describe(name) is None, "asking must not create it"
    cluster.topic(3, name, {"cleanup.policy": "compact"})
    cluster.admin.create(NewTopic(name, 5))
    assert cluster.admin.describe(name).partitions == 3
    assert cluster.admin.cleanup_policy(name) == "compact"
    assert cluster.admin.cleanup_policy(cluster.topic()) == "delete"


def test_messages_come_back_as_they_were_sent(cluster):
    topic = cluster.topic()
    sent = [
        Outgoing(topic, b"a", b"1", [("h", b"x")]),
        Outgoing(topic, b"b", None),
        Outgoing(topic, None, b""),
    ]
    assert cluster.sender.send(sent) == [0, 1, 2]
    assert [message[2:] for message in cluster.read(topic)] == [
        (b"a", b"1", {"h": b"x"}),
        (b"b", None, {}),
        (None, b"", {}),
    ]


@pytest.mark.parametrize("stamps", ["CreateTime", "LogAppendTime"])
def test_large_and_small_batches_are_read_alike_from_any_offset(cluster, stamps):
    topic = cluster.topic(config={"message.timestamp.type": stamps})
    sent = [
        Outgoing(topic, [None, b"", b"k"][n % 3], bytes(n), [("n", b"%d" % n)] * (n % 2), 0, 9 + n)
        for n in range(600)
    ]
    for batch in (sent[:3], sent[3:590], sent[590:]):
        cluster.sender.send(batch)
    for start in (0, 400, 589, 595):
        read = joined(list(read_messages(cluster.reader, Partition(topic, 0), start, 600)))
        found = zip(read.offsets, read.keys, read.values, strict=True)
        assert [(*it, read.headers(at) or []) for at, it in enumerate(found)] == [
            (n, it.key, it.value, it.headers) for n, it in enumerate(sent) if n >= start
        ]
        if stamps == "CreateTime":
            assert read.timestamps_ms == [it.timestamp_ms for it in sent[start:]]
        else:
            assert read.timestamps_ms == pytest.approx([time.time() * 1000] * len(read), abs=1e5)


def test_a_header_name_that_is_not_utf8_stops_nothing(cluster):
    class NotUtf8(str):
        def encode(self, *_):
            return b"\xff\xfe"

    topic = cluster.topic()
    with Cluster(cluster.address, "kafka-python") as sloppy:
        headers = [(), [(NotUtf8("ab"), b"x")], ()]
        sloppy.sender.send([Outgoing(topic, None, b"%d" % n, it) for n, it in enumerate(headers)])
    (messages,) = read_messages(cluster.reader, Partition(topic, 0), 0, 3)
    assert messages.values == [b"0", b"1", b"2"]
    assert all(dict(messages.headers(1) or ()).keys() <= {"\ufffd\ufffd"} for _ in range(100))
    assert len(cluster.read(topic)) == 3


def test_the_clients_agree_on_topic_ids_and_on_a_keys_partition(broker):
    with Cluster(broker, CLIENTS[0]) as one, Cluster(broker, CLIENTS[1]) as other:
        topic = one.topic(7)
        assert one.admin.describe(topic) == other.admin.describe(topic)
        for each in (one, other):
            each.sender.send([Outgoing(topic, b"key%d" % key, b"") for key in range(20)])
        assert len({(message.key, message.partition) for message in one.read(topic)}) == 20


@pytest.mark.parametrize(
    ("limit", "small", "large"),
    [(262_144, 20_000, 400_000), (5000, 1000, 6000), (10_000_000, 1000, 2_000_000)],
    ids=["by the broker", "with its batch", "by the client"],
)
def test_only_a_message_that_is_too_large_is_refused(cluster, limit, small, large):
    topic = cluster.topic(config={"max.message.bytes": str(limit)})
    sent = [Outgoing(topic, b"%d" % n, bytes(large if n in (3, 17) else small)) for n in range(20)]
    fitting = sent[:3] + sent[4:17] + sent[18:]
    with closing(cluster.client.producer()) as producer:
        with pytest.raises(TooLargeError, match=f"cannot write to {topic}.*too large") as caught:
            producer.send(sent)
        assert caught.value.refused == [3, 17]
        assert producer.send(fitting) == list(range(18, 36))
    assert [message.key for message in cluster.read(topic)] == [it.key for it in fitting] * 2


def test_another_refusal_is_not_taken_for_size(cluster):
    topic = cluster.topic(config={"cleanup.policy": "compact"})
    with pytest.raises(TransportError, match=f"cannot write to {topic}") as caught:
        cluster.sender.send([Outgoing(topic, None, b"a compacted topic wants a key")])
    assert not isinstance(caught.value, TooLargeError)


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
def test_compressed_batches_are_read(cluster, codec):
    topic = cluster.topic()
    options = {"compression.type": codec}
    settings = KafkaSettings(brokers=cluster.address, client=CLIENTS[1], kafka_options=options)
    with closing(client_for(settings).producer()) as producer:
        producer.send([Outgoing(topic, None, b"again " * 50)] * 20)
    assert [message.value for message in cluster.read(topic)] == [b"again " * 50] * 20


@pytest.fixture(scope="module", params=["gzip", "snappy", "lz4", "zstd"])
def backlog(broker, request):
    """A topic of 60 MB in four partitions, which compression makes small."""
    with Cluster(broker) as cluster:
        topic = cluster.topic(4, config={"compression.type": request.param})
        for partition in range(4):
            cluster.produce(topic, [bytes(50_000)] * 300, partition)
    return topic


def test_a_poll_is_bounded_in_decompressed_bytes(cluster, backlog):
    partitions, offsets, sizes = [Partition(backlog, number) for number in range(4)], [], []
    with closing(Member(cluster, unique("group"), backlog)) as member:
        wait_for(lambda: len(member.poll().owned) == 4)
        for partition in partitions:
            member.consumer.seek(partition, 0)
            member.consumer.resume(partition)

        def read():
            fetched = member.consumer.poll(0.1)
            offsets.extend((at, offset) for at in fetched for offset in fetched[at].offsets)
            sizes.append(sum(len(value) for it in fetched.values() for value in it.values))
            return len(offsets) >= 1200

        wait_for(read)
    assert max(sizes) < 1.25 * POLL_BYTES
    assert sorted(offsets, key=lambda it: it[0]) == list(product(partitions, range(300)))


READ_SLOWLY = """
import re, sys, time
from streamer.connectors.kafka import KafkaSettings, client_for, seam, topics

def peak():
    return int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1]) >> 10

brokers, client, topic = sys.argv[1:]
reader, count = client_for(KafkaSettings(brokers=brokers, client=client)).reader(), 0
before = peak()
for messages in topics.read_messages(reader, seam.Partition(topic, 0), 0, 12_000):
    count += len(messages)
    time.sleep(0.01)
print(count, peak() - before)
reader.close()
"""


def test_a_backlog_that_inflates_to_600_mb_is_read_in_half_that(broker):
    options = {"compression.type": "zstd"}
    settings = KafkaSettings(brokers=broker, client=CLIENTS[1], kafka_options=options)
    with Cluster(broker) as cluster, closing(client_for(settings).producer()) as producer:
        topic = cluster.topic()
        producer.send([Outgoing(topic, None, bytes(50_000))] * 12_000)
    for client in CLIENTS:
        command = [sys.executable, "-c", READ_SLOWLY, broker, client, topic]
        count, megabytes = map(int, subprocess.check_output(command).split())
        assert count == 12_000
        assert megabytes < 300


def test_a_stretch_whose_messages_have_all_expired_is_empty(cluster):
    partition = Partition(cluster.topic(), 0)
    cluster.produce(partition.topic, [b"old"] * 3)
    with cluster.operator() as operator:
        operator.delete_records({TopicPartition(*partition): 3})
    assert list(read_messages(cluster.reader, partition, 0, 3)) == []


def test_a_topic_that_cannot_be_made_is_not_blamed_on_access(cluster):
    with pytest.raises(TransportError, match=r"Invalid value shred.*cleanup\.policy") as caught:
        cluster.topic(config={"cleanup.policy": "shred"})
    assert "Grant access" not in str(caught.value)


def test_aborted_transactions_are_passed_over(cluster):
    topic = cluster.topic()
    options = {"bootstrap.servers": cluster.address, "transactional.id": topic, "log_level": 0}
    producer = confluent_kafka.Producer(options)
    producer.init_transactions()
    for value, end in [(b"kept", "commit"), (b"dropped", "abort")]:
        producer.begin_transaction()
        producer.produce(topic, value)
        producer.flush()
        getattr(producer, f"{end}_transaction")()
    partition = Partition(topic, 0)
    wait_for(lambda: cluster.ends(topic) == {partition: 4})
    assert [message.value for message in cluster.read(topic)] == [b"kept"]
    with closing(Member(cluster, unique("group"), topic)) as member:
        member.start(partition, 0)
        wait_for(lambda: member.poll().consumer.position(partition) == 4)
        assert member.offsets == [0]


def test_a_transaction_moves_messages_and_offsets_together_unless_it_is_fenced(any_protocol):
    cluster, name = any_protocol, unique("group")
    source, target = (
        Partition(cluster.topic(), 0),
        cluster.topic(config={"max.message.bytes": "999"}),
    )

    def publish(transactor, offset, *values):
        messages = [Outgoing(target, None, value) for value in values]
        transactor.publish(messages, {source: Commit(offset, "note")}, member.consumer)

    with closing(Member(cluster, name, source.topic)) as member:
        member.start(source, 0)
        with closing(cluster.client.transactor(name)) as old:
            publish(old, 1, b"kept")
            with closing(cluster.client.transactor(name)) as new:
                with pytest.raises(TransportError):
                    publish(old, 2, b"fenced")
                with pytest.raises(TooLargeError):
                    publish(new, 3, b"aborted", bytes(2000), b"aborted")
        with closing(cluster.client.transactor(name)) as last:
            assert member.consumer.committed(source) == Commit(1, "note")
            publish(last, 4, b"kept too")
    wait_for(lambda: [it.value for it in cluster.read(target)] == [b"kept", b"kept too"])


def test_partitions_arrive_paused_and_pausing_loses_nothing(any_protocol):
    cluster = any_protocol
    topic, group = cluster.topic(), unique("group")
    partition = Partition(topic, 0)
    cluster.produce(topic, [b"x"] * 10)
    with closing(Member(cluster, group, topic)) as member:
        wait_for(lambda: member.poll().owned)
        assert member.consumer.joined()
        assert not any(member.poll().offsets for _ in range(5))
        member.start(partition, 4)
        wait_for(lambda: member.poll().offsets[-1:] == [9])
        member.consumer.pause(partition)
        cluster.produce(topic, [b"x"] * 5)
        assert [member.poll().offsets for _ in range(5)][-1] == list(range(4, 10))
        member.consumer.resume(partition)
        wait_for(lambda: member.poll().offsets == list(range(4, 15)))

        member.consumer.pause(partition)
        member.offsets.clear()
        member.start(partition, 2)
        assert member.consumer.position(partition) <= 2, "a seek back must forget the position"
        wait_for(lambda: member.poll().offsets == list(range(2, 15)))


def test_either_client_reads_a_commit_and_its_note(cluster):
    topic, group = cluster.topic(), unique("group")
    partition = Partition(topic, 0)
    with closing(Member(cluster, group, topic)) as member:
        member.start(partition, 0)
        assert member.consumer.committed(partition) is None
        for client in CLIENTS:
            settings = cluster.settings.model_copy(update={"client": client})
            with closing(client_for(settings).reader(group)) as reader:
                for length in range(1, 50, 4):
                    member.consumer.commit({partition: Commit(length, "n" * length)})
                    assert reader.committed(partition) == Commit(length, "n" * length)


def test_a_member_creates_no_topic_and_takes_up_one_that_appears(any_protocol):
    cluster = any_protocol
    topic, often = unique("late"), {"metadata.max.age.ms": 300}
    if cluster.settings.client == "confluent-kafka":
        often["topic.metadata.refresh.interval.ms"] = 100
    with closing(Member(cluster, unique("group"), topic, options=often)) as member:
        for _ in range(10):
            member.poll()
        assert cluster.admin.describe(topic) is None
        cluster.topic(2, topic)
        wait_for(lambda: len(member.poll(0).owned) == 2 and member.consumer.joined())


def test_a_newcomer_takes_only_its_share(any_protocol):
    cluster = any_protocol
    topic, group = cluster.topic(4), unique("group")
    with closing(Member(cluster, group, topic)) as first:
        wait_for(lambda: len(first.poll().owned) == 4)
        with closing(Member(cluster, group, topic)) as second:
            wait_for(lambda: [len(each.poll().owned) for each in (first, second)] == [2, 2])
            assert set(first.lost) == second.owned
        wait_for(lambda: len(first.poll().owned) == 4)


def test_a_member_without_a_partition_has_joined(any_protocol):
    topic, group = any_protocol.topic(), unique("group")
    with closing(Member(any_protocol, group, topic)) as first:
        wait_for(lambda: first.poll().owned)
        with closing(Member(any_protocol, group, topic)) as spare:
            wait_for(lambda: first.poll() and spare.poll().consumer.joined(), 20)
            assert (len(first.owned), len(spare.owned)) == (1, 0)


def test_with_the_consumer_protocol_the_second_member_of_one_name_is_told_to_stop(broker):
    newer, group = {"group.protocol": "consumer"}, unique("group")
    with Cluster(broker) as cluster:
        topic = cluster.topic()
        with closing(Member(cluster, group, topic, "twin", newer)) as first:
            wait_for(lambda: first.poll().owned)
            second = Member(cluster, group, topic, "twin", newer)
            with closing(second), pytest.raises(ConfigError, match="under the same name"):
                wait_for(lambda: second.poll().owned, 20)


def test_kafka_python_names_the_client_that_has_the_consumer_protocol():
    settings = KafkaSettings(brokers="127.0.0.1:1", kafka_options={"group.protocol": "consumer"})
    with pytest.raises(ConfigError, match="needs --client confluent-kafka"):
        client_for(settings)


def test_a_static_member_comes_back_without_a_rebalance(any_protocol):
    cluster = any_protocol
    topic, group = cluster.topic(2), unique("group")
    with closing(Member(cluster, group, topic, "stays")) as stays:
        with closing(Member(cluster, group, topic, "restarts")) as before:
            wait_for(lambda: [len(each.poll().owned) for each in (stays, before)] == [1, 1])
        losses = len(stays.lost)
        with closing(Member(cluster, group, topic, "restarts")) as after:
            wait_for(lambda: stays.poll() and after.poll().owned)
            assert (after.owned, len(stays.owned), len(stays.lost)) == (before.owned, 1, losses)


def test_of_two_members_with_one_name_the_first_is_told_to_stop(cluster):
    topic, group = cluster.topic(), unique("group")
    commits = {Partition(topic, 0): Commit(0, "")}

    def carry_on(member):
        with suppress(TransportError):
            member.poll().consumer.commit(commits)

    with closing(Member(cluster, group, topic, "twin")) as first:
        wait_for(lambda: first.poll().owned)
        with closing(Member(cluster, group, topic, "twin")) as second:
            wait_for(lambda: second.poll().owned)
            with pytest.raises(ConfigError, match="under the same name"):
                wait_for(lambda: carry_on(first))


def test_an_evicted_member_cannot_commit_and_is_told_of_its_loss(any_protocol):
    cluster = any_protocol
    topic, group = cluster.topic(), unique("group")
    partition = Partition(topic, 0)
    limits = {"max.poll.interval.ms": 1500}
    if not cluster.settings.kafka_options:
        limits["session.timeout.ms"] = 1500
    with closing(Member(cluster, group, topic, options=limits)) as member:
        member.start(partition, 0)
        time.sleep(3)
        with pytest.raises(TransportError):
            wait_for(lambda: member.consumer.commit({partition: Commit(0, "")}))
        wait_for(lambda: member.poll().lost == [partition] and member.owned)


def test_a_range_is_read_by_offset_or_by_time(cluster):
    topic = cluster.topic(2)
    values = [b'{"n": 0}', b'{"n": 1}', b"{", b'{"n": 3}', b'{"n": 4}']
    for partition in (0, 1):
        cluster.sender.send(
            [
                Outgoing(topic, b"k", it, (), partition, 1000 * (1 + n))
                for n, it in enumerate(values)
            ]
        )

    def read(partitions, start, end):
        return list(read_range(cluster.settings, FormatSettings(), topic, partitions, start, end))

    (decoded,) = read([1], datetime.fromtimestamp(2, UTC), 4)
    assert (decoded.batch.topic, decoded.batch.partition) == (topic, 1)
    assert decoded.batch.meta["offset"].tolist() == decoded.batch.column("n").tolist() == [1, 3]
    assert decoded.batch.meta["timestamp"].tolist() == [2, 4]
    assert decoded.batch.meta["message_key"].tolist() == [b"k", b"k"]
    assert decoded.rejected[0][1].startswith("partition 1, offset 2: ")
    assert sum(len(each.batch) for each in read(None, None, datetime.now(UTC))) == 8
    assert read(None, 99, None) == []
    with pytest.raises(ConfigError, match="no partition 2"):
        read([2], None, None)


@pytest.mark.parametrize("client", CLIENTS)
def test_nobody_listening_is_one_clear_error(client):
    address = f"127.0.0.1:{free_port()}"
    with pytest.raises(TransportError, match=f"cannot connect to Kafka at {address}: check the"):
        client_for(KafkaSettings(brokers=address, client=client)).admin()


@pytest.mark.parametrize("client", CLIENTS)
def test_an_unknown_option_is_named(client):
    settings = KafkaSettings(brokers="127.0.0.1:1", client=client, kafka_options={"no.such": 1})
    with pytest.raises(ConfigError, match=r"no\.such"):
        client_for(settings).admin()
