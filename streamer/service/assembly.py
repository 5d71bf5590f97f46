"""Builds a worker's parts, and registers each for closing."""

from collections.abc import Mapping
from contextlib import ExitStack, closing, suppress
from hashlib import sha256

from streamer.connectors.formats import Decoder, FormatSettings
from streamer.connectors.kafka.seam import Admin, Client, Consumer, Partition
from streamer.detector import Detector
from streamer.service.assignment import Assignment
from streamer.service.background import Background
from streamer.service.commands import CommandLog
from streamer.service.commits import Committer
from streamer.service.documents import FirstStart
from streamer.service.endpoints import serve
from streamer.service.logs import log
from streamer.service.monitor import Monitor
from streamer.service.outbox import Outbox, Sender
from streamer.service.recovery import Recovery, settle_first_starts
from streamer.service.reporter import Reporter
from streamer.service.settings import ServiceSettings
from streamer.service.state_topic import StateTopic
from streamer.service.stream import Stream
from streamer.service.worker import Worker


def assemble(
    stack: ExitStack,
    client: Client,
    admin: Admin,
    formats: FormatSettings,
    service: ServiceSettings,
    starts: Mapping[str, FirstStart],
    template: Detector,
) -> Worker:
    learning = stack.enter_context(closing(Background("learning")))
    outbox = stack.enter_context(closing(Outbox(Sender(client))))
    commands = CommandLog(service.commands_topic, stack.enter_context(closing(client.reader())))
    monitor = stack.enter_context(closing(Monitor(admin, service.topics, commands)))
    storage = stack.enter_context(closing(Background("storage")))
    reader, sender = _clients_of(stack, storage, client, service.group_id)
    state = StateTopic(service.state_topic, admin, reader, sender)
    model = sha256(service.model.read_bytes()).hexdigest() if service.model else None
    starts = settle_first_starts(state, starts)
    recovery = Recovery(admin, reader, state, commands, starts, template, model)
    consumer = stack.enter_context(closing(client.member(service.group_id, service.instance_id)))

    def open_stream(partition: Partition) -> Stream:
        start = recovery.open(partition)
        start.detector.submit = learning.submit
        return Stream(partition, start, Decoder(formats), outbox, service)

    committer = Committer(consumer, outbox, storage, service.snapshot_seconds)
    assignment = Assignment(consumer, committer, storage, open_stream)
    reporter = Reporter(assignment, committer, outbox, monitor)
    address = (service.metrics_host, service.metrics_port)
    checks = (reporter.why_dead, reporter.why_unready)
    url = stack.enter_context(serve(reporter.metrics, *address, *checks))
    log.info(
        "group %s watches %s; events go to %s; metrics at %s/metrics",
        *(service.group_id, ", ".join(service.topics), service.alerts_topic, url),
    )
    consumer.subscribe(service.topics)
    return Worker(consumer, assignment, committer, storage, monitor, reporter, template.settings)


def _clients_of(
    stack: ExitStack, storage: Background, client: Client, group: str
) -> tuple[Consumer, Sender]:
    """The state topic's thread has clients of its own, so that a snapshot delays no alert."""
    reader, sender = client.reader(group), Sender(client)

    @stack.callback
    def close_after_its_last_job() -> None:
        storage.submit(sender.close)
        with suppress(TimeoutError):
            storage.submit(reader.close).result(1)

    return reader, sender
