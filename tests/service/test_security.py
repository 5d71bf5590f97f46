"""TLS, SASL, access rules and topic policies, with both clients against a real broker."""

import re
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from kafka.admin import (
    ACL,
    ACLOperation,
    ACLPermissionType,
    ConfigResource,
    ResourcePattern,
    ResourceType,
)

from streamer.connectors.kafka import client_for
from streamer.connectors.kafka.seam import NewTopic, Outgoing, Partition
from streamer.connectors.kafka.settings import KafkaSettings
from streamer.connectors.kafka.topics import ensure_topic, read_messages
from streamer.errors import ConfigError, TransportError
from tests.service.cluster import CLIENTS, Cluster, unique, wait_for
from tests.service.pumps import opened_at, pumps
from tests.service.secured import PASSWORD, secured_broker, unsigned_token
from tests.service.workers import Group, finished

each_client = pytest.mark.parametrize("client", CLIENTS)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return tmp_path_factory.mktemp("secrets")


@pytest.fixture(scope="module")
def secured(new_broker, need, files):
    need("openssl", "javac")
    with secured_broker(new_broker, files) as broker:
        (files / "password").write_text(f"{PASSWORD}\n")
        (files / "token").write_text(unsigned_token("admin"))
        yield broker


@pytest.fixture
def ways(secured, files):
    """Settings that the broker accepts, by name."""
    login = {"brokers": secured.addresses["LOGIN"], "tls_ca": files / "ca.pem"}
    user = {**login, "sasl_username": "admin"}
    return {
        "certificate": {
            "brokers": secured.addresses["MUTUAL"],
            "tls_ca": files / "ca.pem",
            "tls_cert": files / "client.pem",
            "tls_key": files / "client.key",
            "tls_key_password": PASSWORD,
        },
        "plain": {**user, "sasl_mechanism": "PLAIN", "sasl_password": PASSWORD},
        "scram-256": {**user, "sasl_mechanism": "SCRAM-SHA-256", "sasl_password": PASSWORD},
        "scram-512": {
            **user,
            "sasl_mechanism": "SCRAM-SHA-512",
            "sasl_password_file": files / "password",
        },
        "token": {**login, "sasl_mechanism": "OAUTHBEARER", "sasl_password_file": files / "token"},
    }


def as_variables(settings):
    return {f"STREAMER_{name.upper()}": str(it) for name, it in settings.items() if it is not None}


def start(client, settings):
    arguments = ["--client", client, "--topic", "pumps", "--alerts-topic", "alerts"]
    return finished("run", *arguments, variables=as_variables(settings))


def grant(cluster, kind, name, *operations):
    resource = ResourcePattern(ResourceType[kind], name)
    rules = [
        ACL("User:limited", "*", ACLOperation[operation], ACLPermissionType.ALLOW, resource)
        for operation in operations
    ]
    with cluster.operator() as operator:
        assert not operator.create_acls(rules)["failed"]


@each_client
@pytest.mark.parametrize("way", ["certificate", "plain", "scram-256", "scram-512", "token"])
def test_each_way_of_signing_in_works(ways, client, way):
    kafka, topic = client_for(KafkaSettings(client=client, **ways[way])), unique("secured")
    with closing(kafka.admin()) as admin:
        ensure_topic(admin, NewTopic(topic, 1))
    with closing(kafka.producer()) as producer:
        producer.send([Outgoing(topic, None, b"hello")])
    with closing(kafka.reader()) as reader:
        (messages,) = read_messages(reader, Partition(topic, 0), 0, 1)
    assert messages.values == [b"hello"]


@each_client
def test_each_refusal_says_why_and_keeps_the_secret(ways, files, client):
    plain, mutual = ways["plain"], ways["certificate"]
    by_name = plain["brokers"].replace("127.0.0.1", "localhost")
    refused = [
        ("wrong user name, password", {**plain, "sasl_password": "wrong-horse"}),
        ("wrong user name, password", {**ways["scram-256"], "sasl_password": "wrong-horse"}),
        ("check tls_ca", {**plain, "tls_ca": files / "stranger.pem"}),
        ("check tls_ca", {**plain, "tls_ca": None, "tls": True}),
        ("host names", {**plain, "brokers": by_name}),
        ("TLS|tls_cert", {**mutual, "tls_cert": None, "tls_key": None}),
        ("expect TLS or SASL", {"brokers": plain["brokers"]}),
        ("expect TLS or SASL", {"brokers": plain["brokers"], "tls_ca": files / "ca.pem"}),
    ]
    with ThreadPoolExecutor(4) as pool:  # each waits for its timeout
        attempts = [(reason, pool.submit(start, client, given)) for reason, given in refused]
    for reason, attempt in attempts:
        code, _, said = attempt.result()
        assert code == 1
        assert re.fullmatch(f"streamer: cannot connect to Kafka at .*({reason}).*\n", said), said
        assert "horse" not in said


@each_client
def test_a_key_with_the_wrong_password_is_a_wrong_setting(ways, client):
    settings = KafkaSettings(client=client, **{**ways["certificate"], "tls_key_password": "wrong"})
    with pytest.raises(ConfigError, match="key"):
        client_for(settings).admin()


def sign_in(client, settings, options=None):
    settings = KafkaSettings(client=client, **settings, kafka_options=options or {})
    with closing(client_for(settings).admin()) as admin:
        return admin.describe("absent") is None


def test_an_authority_without_key_usage_is_trusted_where_python_is_strict(ways, monkeypatch):
    default_context = ssl.create_default_context

    def as_from_python_3_13(**options):
        context = default_context(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", as_from_python_3_13)
    assert sign_in("kafka-python", ways["plain"])


@pytest.mark.parametrize(
    ("client", "option"), [("kafka-python", "ssl.crlfile"), ("confluent-kafka", "ssl.crl.location")]
)
def test_a_revoked_certificate_is_refused(ways, files, client, option):
    assert sign_in(client, ways["plain"], {option: str(files / "before.crl")})
    with pytest.raises(TransportError, match=r"certificate (revoked|verify failed)"):
        sign_in(client, ways["plain"], {option: str(files / "after.crl")})


def test_kafka_pythons_own_tls_options_take_effect(ways, files):
    by_name = ways["certificate"]["brokers"].replace("127.0.0.1", "localhost")
    options = {
        "ssl.cafile": str(files / "ca.pem"),
        "ssl.certfile": str(files / "client.pem"),
        "ssl.keyfile": str(files / "client.key"),
        "ssl.password": PASSWORD,
        "ssl.check.hostname": "false",
    }
    assert sign_in("kafka-python", {"brokers": by_name, "tls": True}, options)
    assert sign_in("kafka-python", {"brokers": by_name}, {**options, "security.protocol": "SSL"})


@pytest.mark.parametrize(
    ("client", "tls", "option"),
    [
        ("kafka-python", True, "ssl.ciphers"),
        ("kafka-python", True, "ssl.context"),
        ("kafka-python", True, "ssl.keyfile"),
        ("kafka-python", True, "ssl.password"),
        ("kafka-python", False, "ssl.crlfile"),
        ("confluent-kafka", True, "ssl.crlfile"),
        ("confluent-kafka", False, "ssl.crl.location"),
    ],
)
def test_a_tls_option_that_would_do_nothing_is_refused(secured, client, tls, option):
    with pytest.raises(ValueError, match=option) as caught:
        sign_in(client, {"brokers": secured.address, "tls": tls}, {option: PASSWORD})
    assert PASSWORD not in str(caught.value)


@each_client
def test_a_topic_gets_the_best_settings_that_a_policy_allows(secured, client, caplog):
    compact = {"cleanup.policy": "compact", "segment.bytes": str(64 << 20)}
    with Cluster(secured.address, client) as cluster, cluster.operator() as operator:

        def made(stem, config):
            name = cluster.topic(1, unique(stem), config)
            found = operator.describe_configs([ConfigResource("TOPIC", name)])["topic"][name]
            return {key: it["value"] for key, it in found.items()}

        assert made("free", compact) == compact
        assert made("managed", compact) == {"cleanup.policy": "compact"}
        assert made("managed", {"retention.ms": "-1"}) == {"retention.ms": "604800000"}
        assert "segments are ours" in caplog.text
        with pytest.raises(TransportError, match="no compaction in this tier") as caught:
            made("managed-basic", compact)
    assert str(caught.value).endswith("--partitions 1 --config cleanup.policy=compact")
    assert "Grant access" not in str(caught.value)


def test_a_broker_without_the_consumer_protocol_says_so(secured):
    options = {"group.protocol": "consumer"}
    settings = KafkaSettings(brokers=secured.address, client=CLIENTS[1], kafka_options=options)
    with closing(client_for(settings).member(unique("group"), None)) as member:
        member.subscribe(["absent"])
        with pytest.raises(TransportError, match=r"(?i)ConsumerGroupHeartbeat|protocol"):
            wait_for(lambda: member.poll(0.1), 30)


@each_client
def test_the_documented_rights_suffice_and_a_missing_topic_is_spelled_out(secured, ways, client):
    limited = {**ways["plain"], "sasl_username": "limited"}
    with Cluster(secured.address, client) as cluster, Group(cluster) as group:
        names = group.names
        group.produce([*pumps(1000, probes={900}), b"rubbish"])
        grant(cluster, "GROUP", names.group_id, "READ")
        grant(cluster, "TOPIC", group.topic, "READ")
        for topic in (names.alerts_topic, names.dead_letters):
            grant(cluster, "TOPIC", cluster.topic(name=topic), "WRITE")
        grant(cluster, "TOPIC", cluster.topic(name=names.commands_topic), "READ")
        grant(cluster, "TOPIC", names.state_topic, "READ", "WRITE")
        for topic in (names.incidents_topic, names.windows_topic):
            grant(cluster, "TOPIC", cluster.topic(name=topic), "READ", "WRITE")
        flags = ["--from-beginning", "--brokers", limited.pop("brokers")]

        refused = group.process(*flags, variables=as_variables(limited))
        assert refused.process.wait(120) == 1
        said = refused.log[-1]["message"]
        assert "Grant access" in said
        assert f"--create --topic {names.state_topic} --partitions 4 --config cleanup" in said

        cluster.topic(4, names.state_topic, {"cleanup.policy": "compact"})
        missing = {names.pages_group, names.windows_group}
        while missing:
            refused = group.process(*flags, variables=as_variables(limited))
            assert refused.process.wait(120) == 1
            (named,) = [it for it in missing if it in refused.log[-1]["message"]]
            grant(cluster, "GROUP", named, "READ")
            missing.remove(named)

        worker = group.process(*flags, variables=as_variables(limited))
        worker.until(group.caught_up)
        worker.until_ready()
        assert worker.end() == 0
        assert opened_at(group.pages()) == [900]
        assert f"Write on the transactional id {names.pages_group}" in worker.describe()
        state = b"".join(message.value or b"" for message in cluster.read(names.state_topic))
        assert PASSWORD not in worker.describe() + state.decode("latin-1")


def test_without_write_on_the_commands_a_new_baseline_is_published_all_the_same(secured, ways):
    limited = {**ways["plain"], "sasl_username": "limited"}
    with Cluster(secured.address, CLIENTS[0]) as cluster, Group(cluster, 2) as group:
        names = group.names
        for name in (names.group_id, names.pages_group, names.windows_group):
            grant(cluster, "GROUP", name, "READ")
        cluster.topic(4, names.state_topic, {"cleanup.policy": "compact"})
        own = [names.state_topic, names.incidents_topic, names.windows_topic, names.dead_letters]
        for topic in (group.topic, names.alerts_topic, *own):
            grant(cluster, "TOPIC", cluster.topic(name=topic), "READ", "WRITE")
        grant(cluster, "TOPIC", cluster.topic(name=names.commands_topic), "READ")
        flags = ["--from-beginning", "--lasting-seconds=0", "--brokers", limited.pop("brokers")]
        worker = group.process(*flags, variables=as_variables(limited))
        for partition, count in ((1, 50), (0, 2000)):
            group.produce(pumps(1000) + pumps(count, 1000, fan_shift=400), partition)
            worker.until(group.caught_up)
        worker.until(lambda: "baseline_changed" in [it["type"] for it in group.pages()])
        assert f"Grant Write on topic {names.commands_topic}" in worker.describe()
