"""Writes the worker's log to standard error, one line per entry, as text or as JSON."""

import json
import logging
from datetime import UTC, datetime

from streamer.cli.terminal import printable
from streamer.connectors.kafka.seam import Partition
from streamer.service.logs import log


class LineFormatter(logging.Formatter):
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
