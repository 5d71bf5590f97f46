"""The arrays of a running model, as the compiled record path sees them."""

from typing import NamedTuple

import numpy as np

from streamer.stats.compiled import Array, Floats
from streamer.stats.preparation import Layout

BLOCK = 256  # statistics move, and drift is tested, after every so many records
SPARE = 0  # the entity on which a record is tried without being learned
GOOD, BAD = range(2)

CONTROL = np.dtype(
    [
        ("count", "i8"),  # records since the warm-up
        ("carry", "f8"),  # how much of an entity's last score is kept; 0 without memory
        ("usual_score", "f8"),
        ("most_habit", "f8"),
        ("trim", "f8"),  # the surprise from which a record counts as strange
        ("flag", "f8"),  # ... is flagged
        ("alarm", "f8"),  # ... opens an incident
        ("per_day", "f8"),  # records, as of the last block
        ("stop_when_flagged", "i8"),
    ]
)
OUTCOME = np.dtype(
    [
        ("score", "f8"),  # the surprise by the baseline's own table, which never moves
        ("needs_event", "i8"),
        ("surprise", "f8"),  # minus the log of the p-value
        ("excess", "f8"),  # the evidence for an incident, less what opens one
        ("top", "i8"),  # the field most to blame, or -1 if there was nothing to score
    ]
)
MOMENT = np.dtype(
    [
        ("time", "f8"),  # NaN if it is wild
        ("incident", "i8"),  # the number of the entity's newest incident, or 0
    ]
)


class Running(NamedTuple):
    layout: Layout
    groups: Array  # GROUP
    gauges: Array  # GAUGE
    learns: Array  # (groups, WIDTH) 1, or 0 for a subspace that is held
    baseline: Array  # the CALIBRATION tables as they were learned
    calibration: Array  # the same, following the stream
    clock: Array  # one CLOCK
    control: Array  # one CONTROL
    entities: Array  # ENTITY
    incidents: Array  # (entities, MAX_OPEN) INCIDENT
    tracks: Array  # (entities, fields) TRACK
    trends: Array  # (entities, TREND, groups, WIDTH)
    # The current block.
    points: Array  # (BLOCK, columns), less the fields in incidents
    notes: Floats  # (BLOCK, NOTES, fields)
    moments: Array  # (BLOCK,) MOMENT
    tally: Array  # (2, fields) GOOD and BAD values
    # The current record.
    point: Array  # whole
    reading: Array
    verdict: Array
