"""Starts a worker: checks the cluster, makes the group's topics, and runs the loop."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from threading import Event
from typing import TYPE_CHECKING

from streamer.connectors.formats import FormatSettings
from streamer.connectors.kafka import client_for
from streamer.connectors.kafka.seam import Admin, NewTopic
from streamer.connectors.kafka.settings import KafkaSettings
from streamer.connectors.kafka.topics import ensure_topic, partitions_of, require_topic
from streamer.service.commands import commands_topic
from streamer.service.documents import FirstStart
from streamer.service.settings import ServiceSettings
from streamer.service.state_topic import prepare_state_topic

if TYPE_CHECKING:
    from streamer.detector import Detector


def run_worker(
    kafka: KafkaSettings,
    formats: FormatSettings,
    service: ServiceSettings,
    new_detector: Callable[[], "Detector"],
    stop: Event,
) -> None:
    """Score the topics until `stop` is set. Each new partition gets a copy of `new_detector()`."""
    client = client_for(kafka)
    with closing(client.admin()) as admin:
        # Noted before the seconds that the engine takes to load, so that what arrives meanwhile
        # is judged. Wrong addresses and names show early for the same reason.
        starts = {name: _start_now(admin, name, service.from_beginning) for name in service.topics}
        template = new_detector()
        template.compile()
        ensure_topic(admin, NewTopic(service.alerts_topic))
        ensure_topic(admin, NewTopic(service.dead_letters))
        ensure_topic(admin, commands_topic(service.commands_topic))
        prepare_state_topic(admin, service.state_topic)
        from streamer.service.assembly import assemble

        with ExitStack() as stack:
            assemble(stack, client, admin, formats, service, starts, template).run(stop)


def _start_now(admin: Admin, name: str, from_beginning: bool) -> FirstStart:
    topic = require_topic(admin, name)
    partitions = [] if from_beginning else partitions_of(name, topic)
    ends = admin.offsets(partitions, "latest") if partitions else {}
    return FirstStart(topic_id=topic.id, ends=[ends[partition] for partition in partitions])
