"""How a new detector learns from what its partition held before alerts begin.

It reads a long backlog, to meet slow devices and daily patterns. The newest records are what
counts as normal, so a change that is still unsettled near the end is accepted.
"""

from streamer.detector import Detector
from streamer.service.documents import Command

WARMUPS = 10
MESSAGES = 200_000  # read within seconds
ACCEPT_NEWEST = Command(id="backlog", action="accept")

_TAKEOVER_MESSAGES = 256  # that an accepted baseline needs
_SURPRISING_FLAGS = 100


def first_offset(alert_from: int, warmup: int) -> int:
    return alert_from - max(MESSAGES, WARMUPS * warmup)


def accept_offset(alert_from: int, warmup: int) -> int:
    """A change after this offset is a minority of the newest records, and so may be a fault."""
    return alert_from - warmup // 2 - _TAKEOVER_MESSAGES


def was_steady(detector: Detector) -> bool:
    """If so, accepting would only swap the model for one learned from fewer records."""
    status = detector.status()
    expected = detector.settings.false_alarm_rate * status.scored_records
    return not status.drifting and status.flagged_records < 2 * expected + _SURPRISING_FLAGS
