"""The adapter for kafka-python, the default client."""

import json
import logging
import ssl
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import groupby
from typing import Any

import kafka
from kafka import errors
from kafka.admin import ConfigResource, OffsetSpec
from kafka.coordinator.assignors.cooperative_sticky import CooperativeStickyAssignor
from kafka.net.sasl.oauth import AbstractTokenProvider
from kafka.structs import MemberState, OffsetAndMetadata, TopicPartition

from streamer.connectors.kafka import kafka_python_repairs as repairs
from streamer.connectors.kafka import seam
from streamer.connectors.kafka.producer import LINGER_MS, OrderedProducer, deliver_all
from streamer.connectors.kafka.seam import Commit, Messages, Outgoing, Partition, Topic
from streamer.connectors.kafka.settings import KafkaSettings
from streamer.errors import ConfigError

REQUEST_MS = seam.REQUEST_SECONDS * 1000
JOIN_SECONDS = 2
CONSUMING = {
    "enable_auto_commit": False,
    "auto_offset_reset": "earliest",
    "isolation_level": "read_committed",
    "metrics_enabled": False,
    "fetch_max_bytes": 8 << 20,
    # A fetch is best drained whole, or the next leaves out the busy partition and waits.
    "max_poll_records": 200_000,
}
PRODUCING = {
    "metrics_enabled": False,
    "batch_size": 256 << 10,
    "max_request_size": 1_000_000,  # Event Hubs hangs up on the default
    "linger_ms": LINGER_MS,
    "max_block_ms": seam.CONNECT_SECONDS * 1000,
}


class KafkaPythonClient:
    def __init__(self, settings: KafkaSettings) -> None:
        repairs.tolerate_any_header_name()
        self._settings = settings
        self._options = _user_options(settings)
        self._connection = {
            "bootstrap_servers": settings.addresses.split(","),
            "client_id": "streamer",
            "bootstrap_timeout_ms": seam.CONNECT_SECONDS * 1000,
            "request_timeout_ms": REQUEST_MS,
            "reconnect_backoff_max_ms": seam.RECONNECT_MS,
            "metadata_max_age_ms": 30_000,  # how soon added partitions are noticed
            "connections_max_idle_ms": 180_000,  # Azure drops them in silence after 240 s
            **_security(settings, self._options),
        }

    def admin(self) -> "_Admin":
        return _Admin(self._connect(kafka.KafkaAdminClient))

    def producer(self) -> OrderedProducer:
        return OrderedProducer(_Producer(self._connect(kafka.KafkaProducer, **PRODUCING)))

    def transactor(self, name: str) -> "_Transactor":
        options = {"transactional_id": name, "transaction_timeout_ms": seam.DELIVERY_SECONDS * 1000}
        options |= {"retry_backoff_ms": seam.TRANSACTION_RETRY_MS}
        return _Transactor(self._connect(kafka.KafkaProducer, **PRODUCING, **options))

    def member(self, group: str, instance_id: str | None) -> "_Consumer":
        from streamer.connectors.kafka import record_batches  # which loads numba

        record_batches.prepare()
        assignor = CooperativeStickyAssignor()
        consumer = self._connect(
            kafka.KafkaConsumer,
            **CONSUMING,
            group_id=group,
            group_instance_id=instance_id,
            partition_assignment_strategy=[assignor],
            session_timeout_ms=seam.SESSION_MS,
            heartbeat_interval_ms=seam.HEARTBEAT_MS,
        )
        return _Consumer(consumer, assignor)

    def reader(self, group: str | None = None) -> "_Consumer":
        # A fetch that waits at the end of one partition holds up the reading of the next.
        options = {**CONSUMING, "group_id": group, "fetch_max_wait_ms": 20}
        return _Consumer(self._connect(kafka.KafkaConsumer, **options))

    def _connect(self, kind: Any, **options: Any) -> Any:
        own = {name: value for name, value in self._options.items() if name in kind.DEFAULT_CONFIG}
        complaints = _BootstrapComplaints()
        logger = logging.getLogger("kafka.net.manager")
        logger.addHandler(complaints)
        try:
            client = kind(**{**self._connection, **options, **own})
        except (errors.KafkaConfigurationError, ValueError, TypeError) as error:
            raise ConfigError(f"kafka_options: {error}") from error
        except errors.KafkaError as error:
            raise seam.cannot_connect(self._settings, [*complaints.texts, str(error)]) from error
        finally:
            logger.removeHandler(complaints)
        repairs.forbid_creating_topics(client)
        return client


class _BootstrapComplaints(logging.Handler):
    """kafka-python raises a bare timeout, and tells only its log why it could not connect."""

    def __init__(self) -> None:
        super().__init__()
        self.texts: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.texts += [str(each) for each in record.args or () if isinstance(each, Exception)]


class _TokenFile(AbstractTokenProvider):  # type: ignore[misc]
    def __init__(self, settings: KafkaSettings) -> None:
        self._settings = settings

    def token(self) -> str | None:
        return self._settings.password()


def _security(settings: KafkaSettings, given: Mapping[str, Any]) -> dict[str, Any]:
    options: dict[str, Any] = {
        "security_protocol": settings.security_protocol,
        "sasl_mechanism": settings.sasl_mechanism,
        "sasl_plain_username": settings.sasl_username,
        "sasl_plain_password": settings.password(),
    }
    if settings.sasl_mechanism == "OAUTHBEARER":
        if not settings.password():
            raise ConfigError("sasl_password_file: OAUTHBEARER needs the file that holds the token")
        options["sasl_oauth_token_provider"] = _TokenFile(settings)
    if settings.security_protocol.endswith("SSL"):
        try:
            options["ssl_context"] = _tls_context(settings, given)
        except OSError as error:
            raise ConfigError(
                f"cannot load the TLS files; are they PEM, and is the key's password right? {error}"
            ) from error
    return options


def _tls_context(settings: KafkaSettings, given: Mapping[str, Any]) -> ssl.SSLContext:
    """The library would build it anew for each connection, and fails on a revocation list."""
    context = ssl.create_default_context(cafile=given.get("ssl_cafile", settings.tls_ca))
    # Python 3.13 turned this on. It rejects private authorities that other Kafka clients accept.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.check_hostname = given.get("ssl_check_hostname", True)
    if "ssl_crlfile" in given:
        context.load_verify_locations(given["ssl_crlfile"])
        context.verify_flags |= ssl.VERIFY_CRL_CHECK_LEAF
    if certificate := given.get("ssl_certfile", settings.tls_cert):
        # With no password at all, OpenSSL would ask for one on the terminal.
        secret = settings.tls_key_password
        password = str(given.get("ssl_password", secret.get_secret_value() if secret else ""))
        context.load_cert_chain(certificate, given.get("ssl_keyfile", settings.tls_key), password)
    elif given.keys() & {"ssl_keyfile", "ssl_password"}:
        raise ConfigError("kafka_options: ssl.keyfile and ssl.password need a client certificate")
    return context


def _user_options(settings: KafkaSettings) -> dict[str, Any]:
    known = {**kafka.KafkaConsumer.DEFAULT_CONFIG, **kafka.KafkaProducer.DEFAULT_CONFIG}
    options = {}
    for dotted, value in settings.kafka_options.items():
        name = dotted.replace(".", "_")
        if name == "group_protocol":
            raise ConfigError("kafka_options: group.protocol needs --client confluent-kafka")
        if name not in known or name in ("ssl_context", "ssl_ciphers"):  # these would do nothing
            raise ConfigError(f"kafka_options: kafka-python has no option {dotted!r}")
        options[name] = str(value) if name.endswith("file") else value
        if isinstance(value, str) and isinstance(known[name], int | float):
            try:
                options[name] = json.loads(value)
            except ValueError:
                raise ConfigError(f"kafka_options: {dotted} takes a number or boolean") from None
    return options


@contextmanager
def _attempt(action: str) -> Iterator[None]:
    try:
        yield
    except errors.FencedInstanceIdError as error:
        raise ConfigError(seam.FENCED) from error
    except errors.BrokerResponseError as error:
        # It may come with the whole request and response, so keep its name alone.
        raise seam.failure(action, error.errno, error.message) from error
    except errors.KafkaError as error:
        raise seam.failure(action, None, error) from error


class _Admin:
    def __init__(self, admin: Any) -> None:
        self._admin = admin

    def describe(self, topic: str) -> Topic | None:
        with _attempt(f"look up topic {topic}"):
            (found,) = self._admin.describe_topics([topic])
            problem = errors.for_code(found["error_code"])
            if problem is errors.UnknownTopicOrPartitionError:
                return None
            if problem is not errors.NoError:
                raise problem()
        return Topic(str(found.get("topic_id")).replace("-", ""), len(found["partitions"]))

    def create(self, topic: seam.NewTopic) -> None:
        wanted = {"num_partitions": topic.partitions, "configs": topic.config}
        action = f"create topic {topic.name}"
        with _attempt(action):
            (made,) = self._admin.create_topics({topic.name: wanted}, raise_errors=False)["topics"]
        problem = errors.for_code(made["error_code"])
        if problem not in (errors.NoError, errors.TopicAlreadyExistsError):
            cause = f"{problem.message} ({made.get('error_message') or problem.description})"
            raise seam.failure(action, made["error_code"], cause)

    def cleanup_policy(self, topic: str) -> str | None:
        resource = ConfigResource("TOPIC", topic, ["cleanup.policy"])
        with _attempt(f"look up topic {topic}"):
            found = self._admin.describe_configs([resource], config_filter="all")["topic"][topic]
        return str(found["cleanup.policy"]["value"]) if found else None

    def offsets(self, partitions: Collection[Partition], at: seam.Moment) -> dict[Partition, int]:
        spec = round(at.timestamp() * 1000) if isinstance(at, datetime) else OffsetSpec[at.upper()]
        wanted = {TopicPartition(*partition): spec for partition in partitions}
        with _attempt("look up offsets"):
            found = self._admin.list_partition_offsets(wanted, "read_committed")
        return {Partition(*partition): place.offset for partition, place in found.items()}

    def close(self) -> None:
        self._admin.close()


class _Producer:
    def __init__(self, producer: Any) -> None:
        repairs.survive_large_batches(producer)
        self._producer = producer

    def deliver(self, batch: Sequence[Outgoing]) -> list[int | None]:
        sent = {}
        for index, (topic, key, value, headers, partition, at_ms) in enumerate(batch):
            with _attempt(f"write to {topic}"), suppress(*repairs.TOO_LARGE):
                sent[index] = self._producer.send(topic, value, key, [*headers], partition, at_ms)
        with suppress(errors.KafkaError):  # each delivery tells its own fate
            self._producer.flush(seam.DELIVERY_SECONDS)
        offsets: list[int | None] = [None] * len(batch)
        for index, delivery in sent.items():
            with _attempt(f"write to {batch[index].topic}"), suppress(*repairs.TOO_LARGE):
                offsets[index] = delivery.get(0).offset
        return offsets

    def close(self) -> None:
        with suppress(errors.KafkaError):
            self._producer.close(timeout=0)


class _Transactor(_Producer):
    def __init__(self, producer: Any) -> None:
        super().__init__(producer)
        repairs.bound_transactions(producer)
        try:
            with _attempt("begin transactions"):
                producer.init_transactions()
        except BaseException:
            self.close()
            raise

    def publish(
        self,
        messages: Sequence[Outgoing],
        commits: Mapping[Partition, Commit],
        member: seam.Consumer,
    ) -> None:
        with _attempt("publish in a transaction"):
            self._producer.begin_transaction()
            deliver_all(self, messages)
            self._producer.send_offsets_to_transaction(_offsets(commits), member.membership())
            self._producer.commit_transaction()


class _Consumer(kafka.ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(self, consumer: Any, assignor: Any = None) -> None:
        repairs.bound_polls(consumer, lambda: self._share)
        repairs.read_in_pieces(consumer)
        self._share = seam.POLL_BYTES
        self._consumer = consumer
        self._assignor = assignor
        self._changes: list[tuple[Partition, bool]] = []
        self._member_id: str | None = None

    def subscribe(self, topics: Sequence[str]) -> None:
        self._consumer.subscribe(list(topics), listener=self)

    # These three run on the client's I/O thread while `poll` waits for it, and may not block.
    def on_partitions_assigned(self, assigned: Collection[Any]) -> None:
        self._consumer.pause(*assigned)
        self._changes += [(Partition(*partition), True) for partition in sorted(assigned)]

    def on_partitions_revoked(self, revoked: Collection[Any]) -> None:
        self._changes += [(Partition(*partition), False) for partition in revoked]

    def on_partitions_lost(self, lost: Collection[Any]) -> None:
        self._assignor.member_assignment = None  # or it claims them again when it rejoins
        self.on_partitions_revoked(lost)

    def changes(self) -> list[tuple[Partition, bool]]:
        changes, self._changes = self._changes, []
        return changes

    def joined(self) -> bool:
        return self._consumer.group_metadata().state is MemberState.STABLE

    def assign(self, partition: Partition | None, offset: int = 0) -> None:
        if partition:  # nothing is fetched between polls, so there is nothing to stop
            self._consumer.assign([TopicPartition(*partition)])
            self.seek(partition, offset)

    def poll(self, seconds: float) -> dict[Partition, Messages]:
        self._share = seam.share_bytes(len(self._consumer.assignment()))
        fetched = self._poll(seconds)
        if self._assignor:
            # A join that ends between two polls is thrown away, so leave no gaps until it ends.
            deadline = time.monotonic() + JOIN_SECONDS
            while not fetched and not self.joined() and time.monotonic() < deadline:
                fetched = self._poll(0.1)
            self._notice_eviction()
        return {Partition(*partition): _columns(rows) for partition, rows in fetched.items()}

    def _poll(self, seconds: float) -> Any:
        if self._assignor and not self.joined():
            repairs.keep_joining(self._consumer)
        with _attempt("read from Kafka"), suppress(errors.RetriableError):
            return self._consumer.poll(seconds * 1000)
        return {}

    def _notice_eviction(self) -> None:
        """The client reports no loss if it is evicted in the middle of a join."""
        group = self._consumer.group_metadata()
        if group.state is MemberState.STABLE and group.member_id != self._member_id:
            self._member_id = group.member_id
            reported = {partition for partition, _ in self._changes}
            kept = self._consumer.assignment() - reported
            self.on_partitions_revoked(kept)
            self.on_partitions_assigned(kept)

    def position(self, partition: Partition) -> int:
        with _attempt("read from Kafka"):
            position = self._consumer.position(TopicPartition(*partition), timeout_ms=0)
        return -1 if position is None else int(position)

    def seek(self, partition: Partition, offset: int) -> None:
        self._consumer.seek(TopicPartition(*partition), offset)

    def pause(self, partition: Partition) -> None:
        self._consumer.pause(TopicPartition(*partition))

    def resume(self, partition: Partition) -> None:
        self._consumer.resume(TopicPartition(*partition))

    def commit(self, commits: Mapping[Partition, Commit]) -> None:
        with _attempt("commit offsets"):
            self._consumer.commit(_offsets(commits), timeout_ms=seam.CONNECT_SECONDS * 1000)

    def committed(self, partition: Partition) -> Commit | None:
        with _attempt("read the group's offsets"):
            found = self._consumer.committed(TopicPartition(*partition), True, REQUEST_MS)
        return Commit(found.offset, (found.metadata or "").rstrip("\0")) if found else None

    def membership(self) -> object:
        return self._consumer.group_metadata()

    def close(self) -> None:
        with suppress(errors.KafkaError):
            self._consumer.close(autocommit=False, timeout_ms=seam.CONNECT_SECONDS * 1000)


def _offsets(commits: Mapping[Partition, Commit]) -> dict[Any, Any]:
    """confluent-kafka ends a note with a zero byte, and reads on past one that has none."""
    return {
        TopicPartition(*partition): OffsetAndMetadata(offset, f"{note}\0", -1)
        for partition, (offset, note) in commits.items()
    }


def _columns(rows: Sequence[Any]) -> Messages:
    pieces: list[Messages] = []
    for is_piece, run in groupby(rows, lambda row: isinstance(row.value, Messages)):
        alike = list(run)
        pieces += [row.value for row in alike] if is_piece else [_of_records(alike)]
    return seam.joined(pieces)


def _of_records(rows: Sequence[Any]) -> Messages:
    return Messages(
        [row.offset for row in rows],
        [row.timestamp for row in rows],
        [row.key for row in rows],
        [row.value for row in rows],
        lambda index: rows[index].headers,
    )
