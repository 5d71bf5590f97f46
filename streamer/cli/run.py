"""`streamer run`: the long-running worker."""

import gc
import json
import logging
import os
import signal
import sys
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from threading import Event, Timer
from typing import TYPE_CHECKING

from streamer.cli.models import new_detector
from streamer.cli.options import with_settings
from streamer.cli.terminal import printable
from streamer.connectors.formats import FormatSettings
from streamer.connectors.kafka.seam import Partition
from streamer.connectors.kafka.settings import KafkaSettings
from streamer.connectors.notify.settings import NotifySettings
from streamer.errors import ConfigError, StreamerError
from streamer.service.ops.logs import log
from streamer.service.settings import ServiceSettings
from streamer.settings import DetectorSettings
from streamer.windows.settings import WindowSettings

if TYPE_CHECKING:
    from streamer.detector import Detector

GRACE_SECONDS = 25  # within the 30 that Kubernetes allows by default


@with_settings
def run(
    service: ServiceSettings,
    kafka: KafkaSettings,
    formats: FormatSettings,
    detector: DetectorSettings,
    windows: WindowSettings,
    notify: NotifySettings,
) -> None:
    """Score Kafka topics and publish explained alerts, until SIGTERM.

    Run the same command again to resume, or on more machines to share the partitions.
    """
    stop = Event()
    _stop_on_signals(stop)
    start_logging(as_json=service.log_format == "json")
    # An alert passes between threads several times. While a relearn runs, each handover would
    # otherwise wait 5 ms for the interpreter.
    sys.setswitchinterval(0.001)
    from streamer.service.launch import run_worker

    try:
        template = partial(_template, detector, service.model)
        run_worker(kafka, formats, service, template, stop, notify, windows)
    except StreamerError as error:
        if service.log_format != "json":
            raise
        log.error("%s", error)
        sys.exit(2 if isinstance(error, ConfigError) else 1)


def _template(settings: DetectorSettings, model: Path | None) -> "Detector":
    detector = new_detector(settings, model)
    detector.compile()
    gc.freeze()  # else each full collection walks all that numba has loaded, for some 100 ms
    return detector


class LineFormatter(logging.Formatter):
    """One line for each entry, as text or as JSON."""

    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        when = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        partition: Partition | None = getattr(record, "partition", None)
        level, message = record.levelname.lower(), record.getMessage()
        if self._as_json:
            place = {"topic": partition.topic, "partition": partition.number} if partition else {}
            return json.dumps({"time": when, "level": level, **place, "message": message})
        return printable(f"{when} {level:7} {f'{partition}: ' if partition else ''}{message}")


def start_logging(as_json: bool) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(LineFormatter(as_json))
    log.handlers = [handler]
    log.setLevel(logging.INFO)
    log.propagate = False


def _stop_on_signals(stop: Event) -> None:
    """A signal asks. A second Ctrl-C, or a client that hangs, ends the process like a crash."""

    def give_up() -> None:
        log.warning("stopping at once; the next owner repeats some events")
        os._exit(1)

    def on_signal(number: int, _: object) -> None:
        if stop.is_set() and number == signal.SIGINT:
            give_up()
        stop.set()
        timer = Timer(GRACE_SECONDS, give_up)
        timer.daemon = True
        timer.start()

    signal.signal(signal.SIGTERM, on_signal)
    signal.signal(signal.SIGINT, on_signal)
