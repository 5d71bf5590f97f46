"""The stage that reads the input topics: the detector, and the relay to the windows topic."""

import math
import time
from collections.abc import Callable, Sequence
from functools import cache, partial

from streamer.connectors.formats import Decoder, FormatSettings
from streamer.connectors.kafka.records import decode_messages
from streamer.connectors.kafka.topics import require_topic
from streamer.detector import Detector
from streamer.errors import TransportError
from streamer.events import Event
from streamer.records.batch import Batch
from streamer.service.alerts import AlertIndex, IncidentTracker, entry_of, incident_message
from streamer.service.background import Background
from streamer.service.ops.logs import about, log
from streamer.service.ops.metrics import Meter, Observation
from streamer.service.ops.observer import Observer, RoleLog
from streamer.service.outbox import Publication
from streamer.service.pooling import pooled_reader
from streamer.service.relaying import Courier
from streamer.service.settings import ServiceSettings
from streamer.service.state.documents import OpenIncident
from streamer.service.state.restore import StageFactory, Start
from streamer.service.wiring import Shared, Wiring
from streamer.settings import DetectorSettings
from streamer.stage import Change, Command, Configuration
from streamer.windows.reader import Reader
from streamer.windows.relay import LOOKS
from streamer.windows.settings import WindowSettings
from streamer.windows.wording import of_layout

# A new detector reads a long backlog, to meet slow devices and daily patterns.
BACKLOG_WARMUPS = 10
BACKLOG_MESSAGES = 200_000  # read within seconds
LOOK_SECONDS = 10  # after which the layout is inferred from however few records have come
SETTLING_MESSAGES = 8  # for the stream's clock to follow a jump
EVERYTHING = 1 << 30  # records
RETIRED_COMMAND = "backlog"  # the id of an `accept` that the first release put in new ledgers


class DetectStage:
    """A partition's `Reader`, which is its detector and its relay, as a `Stage`."""

    def __init__(self, learning: Background, data: bytes, shards: int = 1) -> None:
        """`shards` is the number of lanes that assemble metrics."""
        self.reader = Reader.from_bytes(data)
        self.reader.relay.shards = shards
        self.detector.submit = learning.submit

    @property
    def detector(self) -> Detector:
        return self.reader.detector

    @property
    def publish_from(self) -> int:
        return self.detector.alert_from

    @publish_from.setter
    def publish_from(self, offset: int) -> None:
        self.detector.alert_from = offset

    @property
    def configuration(self) -> Configuration:
        detector, windows = self.detector, self.reader.relay.windows.model_dump()
        return Configuration(
            settings=detector.settings, partitions=detector.partitions, windows=windows
        )

    def process(self, batch: Batch) -> list[Event]:
        return self.reader.process(batch).events

    def apply(self, change: Change) -> list[Event]:
        if isinstance(change, Configuration):
            windows = (
                WindowSettings(**change.windows) if change.windows else self.reader.relay.windows
            )
            return self.reader.reconfigure(change.settings, windows, change.partitions)
        if change.action == "rollback" and self.reader.relay.assembles:
            return []  # the lanes have the models
        return obey(self.detector, change)

    def headroom(self) -> int:
        return EVERYTHING if self.reader.relay.assembles else self.detector.headroom()

    def to_bytes(self) -> bytes:
        return self.reader.to_bytes()

    def open_incidents(self) -> list[Event]:
        return self.reader.open_incidents()


def obey(detector: Detector, command: Command) -> list[Event]:
    if command.id == RETIRED_COMMAND:
        return []
    if command.action == "rollback":
        return detector.rollback()
    if command.action == "mute":
        return detector.mute(command.scopes)
    if command.action == "follow":
        return detector.follow(command.fields, command.origin) if command.origin else []
    if command.action == "hold":
        return detector.hold(command.fields)
    return detector.accept(command.fields, command.key)


class Announcer:
    """Hands a stage's events to the pages stage, and closes the incidents that it has lost."""

    def __init__(
        self, service: ServiceSettings, tracker: IncidentTracker, observer: Observer
    ) -> None:
        self._message = partial(incident_message, service.incidents_topic, service.group_id)
        self._tracker, self._observer, self.listed = tracker, observer, tracker.listed

    def encode(self, outputs: Sequence[Event], offset: int, live: bool) -> list[Publication]:
        inherited = self._tracker.inherited() if live else []
        events = [*self._tracker.close_orphans(offset), *outputs] if live else []
        self._tracker.note(outputs)
        self._observer.note(outputs, published=events)
        return [*(self._message(it, "open") for it in inherited), *map(self._message, events)]


class DetectBinding:
    """Messages of any format come in. Events go to the pages stage, and parcels to the lanes."""

    def __init__(
        self,
        formats: FormatSettings,
        service: ServiceSettings,
        shown_open: Callable[[Start[DetectStage]], list[OpenIncident]],
        roles: RoleLog,
        told: set[str],
        start: Start[DetectStage],
        meter: Meter,
    ) -> None:
        self.decode = partial(decode_messages, Decoder(formats), start.partition)
        self._observer, self._told, self._topic = (
            Observer(meter, roles),
            told,
            start.partition.topic,
        )
        tracker = IncidentTracker(start.stage.open_incidents(), shown_open(start))
        self._announcer = Announcer(service, tracker, self._observer)
        topic_id = (start.anew or {}).get("topic_id", start.writer.ledger.topic_id)
        shards = start.stage.reader.relay.shards
        self._courier = Courier(service.windows_topic, shards, start.partition, topic_id)
        self._look_at, self._looked = math.inf, 0
        # Messages that we have skipped leave a gap in the times, which is no silence.
        self._live_from = start.publish_from + SETTLING_MESSAGES if start.lost else 0

    def encode(self, outputs: Sequence[Event], offset: int, live: bool) -> list[Publication]:
        return self._announcer.encode(outputs, offset, live)

    def tend(self, stage: DetectStage, offset: int, drained_at: float) -> list[Publication]:
        relay, events = stage.reader.relay, []
        if (
            self._looked != relay.surveyed and 0 < relay.surveyed < LOOKS[0]
        ):  # a slow partition must not hold up the others
            self._look_at = min(self._look_at, time.monotonic() + LOOK_SECONDS)
            if drained_at and time.monotonic() >= self._look_at:
                events, self._looked = (
                    self.encode(stage.reader.look(), offset, True),
                    relay.surveyed,
                )
        return events + self._courier.collect(
            relay, max(stage.publish_from, self._live_from), drained_at
        )

    def observe(self, stage: DetectStage) -> Observation:
        relay, seen = stage.reader.relay, self._observer.observe(stage.detector)
        if not (relay.layout and relay.assembles):
            return seen._replace(problem=relay.problem or seen.problem)
        if (line := of_layout(relay.layout, relay.settings)) not in self._told:
            self._told.add(line)
            log.info("%s: %s", self._topic, line)
        totals = {**seen.totals, ("records_total", "assembled"): relay.records - relay.passed}
        return Observation(totals, seen.values if stage.detector.status().records else {})

    def open_incidents(self) -> tuple[OpenIncident, ...]:
        return self._announcer.listed()


def wire_detector(
    template: Detector,
    windows: WindowSettings,
    formats: FormatSettings,
    service: ServiceSettings,
    shared: Shared,
    model: str | None,
) -> dict[str, Wiring[DetectStage]]:
    """Each new partition of the input topics gets a copy of `template`.

    `model` is the checksum of the file that it came from. The windows topic must exist.
    """
    settings = template.settings
    backlog = 0 if model else max(BACKLOG_MESSAGES, BACKLOG_WARMUPS * settings.warmup)
    shards = require_topic(shared.admin, service.windows_topic).partitions
    load = partial(DetectStage, shared.background, shards=shards)
    pooled = cache(partial(pooled_reader, shared, formats, settings, windows))
    blank = Reader(template, windows).to_bytes()
    factory = StageFactory(load, blank, settings, backlog, model, pooled)
    indexes = [
        AlertIndex(shared.client, shared.admin, topic, service.group_id)
        for topic in (service.incidents_topic, service.alerts_topic)
    ]
    bind = partial(DetectBinding, formats, service, partial(_shown_open, indexes, settings))
    return {
        topic: Wiring(
            factory,
            partial(bind, RoleLog(topic), set()),
            service.dead_letters,
            windows.model_dump(),
        )
        for topic in service.topics
    }


def _shown_open(
    indexes: Sequence[AlertIndex], settings: DetectorSettings, start: Start[DetectStage]
) -> list[OpenIncident]:
    """The incidents that readers may take for open. Topics are read only if need be."""
    listed, saved = start.writer.ledger.open_incidents, start.stage.detector.settings
    # What was raised after the snapshot may not be raised again by other settings, or other code.
    may_differ = saved != settings or (listed is None and start.counted > start.mark.offset)
    found: list[OpenIncident] = []
    try:
        if start.lost or (may_differ and saved.alerts == "incidents"):
            for index in indexes:
                found += index.open_in(start.partition)
    except TransportError as error:
        tell = about(start.partition).warning if start.lost else about(start.partition).info
        tell(
            "%s; so only incidents that the group's own topics know of can be closed",
            error,
        )
        if listed is None and (replaced := start.replaced()):
            found += [entry_of(vars(it)) for it in replaced.open_incidents()]
    if start.lost:
        return [it.model_copy(update={"lost": True}) for it in (*found, *(listed or ()))]
    return [*(it for it in found if it.source.offset >= start.mark.offset), *(listed or ())]
