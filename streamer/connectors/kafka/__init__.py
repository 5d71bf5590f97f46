"""Kafka, through either client library. Only the two adapters import one."""

from importlib.util import find_spec

from streamer.connectors.kafka.seam import Client
from streamer.connectors.kafka.settings import KafkaSettings
from streamer.errors import ConfigError


def client_for(settings: KafkaSettings) -> Client:
    """The adapter that the settings name. Nothing is connected yet."""
    if settings.client == "kafka-python":
        from streamer.connectors.kafka.kafka_python import KafkaPythonClient

        return KafkaPythonClient(settings)
    if find_spec("confluent_kafka") is None:
        raise ConfigError("client: confluent-kafka is not installed; install the `fast` extra")
    from streamer.connectors.kafka.confluent import ConfluentClient

    return ConfluentClient(settings)
