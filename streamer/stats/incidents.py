"""When an entity's incidents open, grow and close.

- Evidence that no open incident explains builds up pressure. Enough of it blames a field.
- The blamed field opens an incident, or joins one that looks like the same fault.
- A field leaves its incident once it has been normal for a while, and only then.
- An incident that has no field left has recovered.
"""

import numpy as np

from streamer.stats.compiled import Array, Struct, step

MAX_OPEN = 4  # per entity; further faults join the newest
OPENED, UPDATED, RECOVERED = 1, 2, 3
_NORMAL = 3.0  # evidence below this speaks for health, and above it for a fault
_RELAPSE = 8.0
_PATIENCE = 64.0  # the health needed to recover: about 45 normal records
_SAME_FAULT = 16  # fields that fail within this many records of each other fail together
_UPDATE_SECONDS = 60.0

ENTITY = np.dtype(
    [
        ("seen", "i8"),
        ("last_index", "i8"),  # the stream's record count at its last record
        ("last_time", "f8"),
        ("score", "f8"),  # smoothed, of the whole record
        ("rest_score", "f8"),  # the same without the fields in incidents
        ("habit", "f8"),  # how far its recent scores lie above the usual
        ("pressure", "f8"),
        ("open", "i8"),
        ("rebased_at", "i8"),  # `seen` when it was given levels of its own, or 0
        ("flaps", "i8"),
        ("closed_at", "i8"),  # `seen` at its last recovery, or 0
        ("closed_time", "f8"),
    ]
)
FIRST, WORST, LAST = range(3)
INCIDENT = np.dtype(
    [
        ("number", "i8"),  # the stream's record count when it opened; 0 for a free slot
        ("signal", "i8"),  # an event that is still to be raised
        ("cause", "i8"),  # with the signal OPENED: the field most to blame
        ("grown_at", "i8"),
        ("count", "i8"),
        ("reported_count", "i8"),
        ("reported_time", "f8"),
        ("reported_surprise", "f8"),
        ("place", "i8", (3,)),  # these three describe its FIRST, WORST and LAST record
        ("time", "f8", (3,)),
        ("surprise", "f8", (3,)),
    ]
)


@step
def press(entity: Struct, surprise: float, run: float) -> float:
    """A cumulative sum in which `run` correlated records count as one. Returns the evidence."""
    entity.pressure = max(entity.pressure + (min(surprise, 12.0) - _NORMAL) * 0.9 / run, 0.0)
    return float(max(surprise, entity.pressure))


@step
def next_oldest(incidents: Array, after: int) -> int:
    """The slot of the oldest incident whose number is above `after`, or -1."""
    found = -1
    for slot, incident in enumerate(incidents):
        if incident.number > after and (found < 0 or incident.number < incidents[found].number):
            found = slot
    return found


@step
def admit(
    entity: Struct, incidents: Array, related: int, field: int, number: int, now: float
) -> int:
    """The slot for a newly blamed field. `related` is an incident that it follows from, or -1."""
    newest, free = 0, -1
    for slot, incident in enumerate(incidents):
        if incident.number > incidents[newest].number:
            newest = slot
        if not incident.number:
            free = slot
    entity.pressure = 0.0
    is_fresh = entity.open and entity.seen - incidents[newest].grown_at <= _SAME_FAULT
    if related >= 0 or is_fresh or free < 0:
        slot = related if related >= 0 else newest
        incidents[slot].grown_at = entity.seen
        if incidents[slot].signal == RECOVERED:
            incidents[slot].signal = 0
        return slot
    # An entity that fails again right after recovering must stay healthy for longer next time.
    quiet = entity.seen - entity.closed_at
    is_soon = quiet < 4**entity.flaps * _PATIENCE or now - entity.closed_time < 10
    entity.flaps = min(entity.flaps + 1, 6) if entity.closed_at and is_soon else 0
    entity.open += 1
    incident = incidents[free]
    incident.number, incident.signal, incident.cause = number, OPENED, field
    incident.grown_at, incident.count = entity.seen, 0
    incident.reported_count, incident.reported_time = 1, now
    return free


@step
def witness(incident: Struct, place: int, time: float, surprise: float, now: float) -> None:
    """Count a flagged record. An update is due at ten times the count or at twice the surprise."""
    is_worse = incident.count and surprise > 2 * incident.reported_surprise + 10
    for which in range(3):
        is_worst = which == WORST and surprise > incident.surprise[WORST]
        if not incident.count or is_worst or which == LAST:
            incident.place[which], incident.time[which] = place, time
            incident.surprise[which] = surprise
    incident.count += 1
    is_early = now - incident.reported_time < _UPDATE_SECONDS
    if is_worse or (incident.count >= 10 * incident.reported_count and not is_early):
        incident.signal = UPDATED
        incident.reported_count, incident.reported_time = incident.count, now
    if incident.signal:
        incident.reported_surprise = incident.surprise[WORST]


@step
def heal(entity: Struct, track: Struct, support: float, silence: float) -> None:
    """Weigh one value of a field in an incident. A missing value proves nothing."""
    if support > _RELAPSE:
        track.health = 0.0
    elif not np.isnan(support):
        pace = 4.0 if silence >= 60 else 1.0  # an hourly sensor should not need two days
        track.health = max(track.health + pace * (_NORMAL - support), 0.0)
    if track.health >= 4**entity.flaps * _PATIENCE:
        track.owner = 0
        track.health = 0.0


@step
def recover(entity: Struct, incident: Struct, now: float) -> None:
    incident.signal = RECOVERED
    entity.closed_at, entity.closed_time = entity.seen, now
