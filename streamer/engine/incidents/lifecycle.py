"""The life of an incident. Every change of an incident's state is in this file.

- Each open incident, oldest first, hides its fields. The rest of the record is judged without them,
  so a younger incident is judged without the older faults, and the other fields stay watched.
- Evidence that rises above each field's own fading peak adds to the entity's pressure.
- A fault begins with a surprise beyond the alert budget and enough pressure, or with a slow view
  that is far out. On top of an incident, and under a provisional model, it needs more pressure.
- A gross surprise in the rest needs none. Where bursts are to be expected it only adds to the
  pressure, so that a lone spike pages if it is new, and any fault if it goes on. It does neither
  under a provisional model, or if the field often had a burst of that size.
- It also begins with a strange record while most of a large fleet is strange, though none is gross.
- Its field joins the incident of a fault that began just before, or of a faulty member of its
  blanket that explains it, or else **opens** one. That **supersedes** an incident with the same
  cause, and the oldest if there are too many.
- An incident is **updated** when its odd records have grown tenfold, when it is far worse, when a
  field joins it, and when a field's departure has doubled or changed sides.
- A field leaves its incident once it has been normal for a while. A missing value proves nothing.
- An incident that has no field left has **recovered**. A new baseline, an eviction or a change of
  settings can also **end** it.

Compiled code only sets an incident's `signal`; `reporting.py` turns that into an event.
"""

import numpy as np

from streamer.engine import tuning
from streamer.engine.features.encoding import CATEGORY, departure, hide
from streamer.engine.jit import Array, Struct, step
from streamer.engine.jit.lanes import WIDTH, highest, known, lanes, larger, splat, total, where
from streamer.engine.scoring.attribution import Judgement, handicap, has_faulty_member, judge, weigh
from streamer.engine.scoring.entities import FIRST, LAST, WORST, Entities
from streamer.engine.scoring.scorer import Arrays

OPENED, UPDATED, RECOVERED = 1, 2, 3


@step
def follow_record(
    scorer: Arrays, who: int, whole: Judgement, outcome: Struct, position: int, time: float
) -> bool:
    """Returns whether an incident has a signal."""
    limits, now, count = scorer.thresholds[0], scorer.clock[0].elapsed, scorer.progress[0].count
    entity, incidents, row = scorer.entities[who], scorer.incidents[who], (count - 1) % tuning.BLOCK
    point, values, entry = scorer.points[row], scorer.values[row], scorer.entries[row]
    rest, signals, entry.incident, outcome.excess = whole, 0, 0, -np.inf
    while entity.open:
        slot = _next_oldest(incidents, entry.incident)
        if slot < 0:
            break
        incident = incidents[slot]
        entry.incident = incident.number
        is_odd, has_fields = _heal(scorer, who, slot, values, rest.surprise >= limits.flag, time)
        if is_odd:
            _count_odd(incident, position, time, rest.surprise, now)
            outcome.excess = max(outcome.excess, rest.surprise - limits.alarm, 0)
        if not has_fields:
            incident.signal, entity.closed_at, entity.closed_time = RECOVERED, entity.seen, now
        signals += incident.signal
        rest = _without(scorer, who, slot, point, values)

    field = _new_fault(scorer, who, whole, rest) if limits.alarm < np.inf else -1
    if field < 0:
        return signals > 0
    slot = _carried_by(scorer, who, field)
    slot = slot if slot >= 0 else _join_or_open(entity, incidents, field, count, time, now)
    if incidents[slot].count and scorer.tracks[who, field].owner:
        return signals > 0  # the same fault, in a field that an incident has already
    if not incidents[slot].count:
        outcome.surprise, outcome.top = max(outcome.surprise, whole.surprise), field
        outcome.excess = max(whole.surprise - limits.alarm, 0)
        _count_odd(incidents[slot], position, time, whole.surprise, now)
    incidents[slot].signal = incidents[slot].signal or UPDATED
    entry.incident = max(entry.incident, incidents[slot].number)
    _take_fields(scorer, who, slot, field, point, values)
    return True


def postpone(incident: Struct) -> None:
    """Ask for the event again at the next flagged record, which may be one that is reported."""
    incident["reported_count"], incident["reported_time"] = 0, -np.inf


def signal_beyond(entities: Entities, who: int, field: int, amount: float) -> None:
    """Have a field update its incident once it departs by this amount, if it would not sooner."""
    track = entities.tracks[who, field]
    track["above"], track["below"] = min(track["above"], amount), max(track["below"], -amount)


def release(entities: Entities, fields: list[int]) -> None:
    """Take these fields out of all incidents."""
    entities.tracks["owner"][:, fields] = 0


def fields_of(entities: Entities, who: int, slot: int) -> Array:
    """A mask of the incident's fields."""
    return np.asarray(entities.tracks["owner"][who] == slot + 1)


def supersede(entities: Entities, who: int, old: int, new: int) -> None:
    """Hand an incident's fields to a newer one, before it ends."""
    entities.tracks["owner"][who, fields_of(entities, who, old)] = new + 1


def end(entities: Entities, who: int, slot: int) -> None:
    entities.tracks["owner"][who, fields_of(entities, who, slot)] = 0
    entities.incidents[who, slot] = 0
    entities.state["open"][who] -= 1


@step
def _next_oldest(incidents: Array, after: int) -> int:
    """The slot of the oldest incident whose number is above `after`, or -1."""
    found = -1
    for slot, incident in enumerate(incidents):
        if incident.number > after and (found < 0 or incident.number < incidents[found].number):
            found = slot
    return found


@step
def _heal(
    scorer: Arrays, who: int, slot: int, values: Array, is_flagged: bool, time: float
) -> tuple[bool, bool]:
    """Weigh each value of an incident's fields. Returns whether any is odd, and any is left."""
    entity, is_odd, has_fields = scorer.entities[who], False, False
    pace = (time - entity.last_time) / tuning.SLOW_SECONDS
    pace = min(pace, tuning.SLOW_PACE) if pace > 1 else 1.0
    for field, track in enumerate(scorer.tracks[who]):
        if track.owner != slot + 1:
            continue
        evidence, lane = scorer.scratch.evidence[field // WIDTH], field % WIDTH
        shift = evidence.own_shift[lane]
        if values[field].rule >= tuning.COARSE_STUCK_SURPRISE:
            scorer.incidents[who, slot].dead_at = entity.seen
        if evidence.own_part[lane] > tuning.WELL or shift > tuning.STILL_SHIFTED**2:
            track.health, is_odd = 0.0, is_odd or is_flagged or shift > tuning.SHIFTED**2
            if _has_grown(scorer, who, field, values[field]):
                scorer.incidents[who, slot].signal = UPDATED
        elif not np.isnan(values[field].amount):
            track.health += tuning.HEALING * pace
        if track.health >= _health_needed(entity):
            track.owner, track.health = 0, 0.0
        has_fields |= track.owner != 0
    return is_odd, has_fields


@step
def _has_grown(scorer: Arrays, who: int, field: int, value: Struct) -> bool:
    """Whether a number has passed its track's limits, which then move on.

    Surprise saturates, so it cannot tell a fault of 50 MB from one of 3 GB.
    """
    track, spec = scorer.tracks[who, field], scorer.encoding.fields[field]
    evidence, lane = scorer.scratch.evidence[field // WIDTH], field % WIDTH
    expected, spread = float(evidence.expected[lane]), float(evidence.spread[lane])
    off, is_first = departure(spec, value, expected), track.above == track.below
    if spec.kind == CATEGORY or not (is_first or off > track.above or off < track.below):
        return False
    usual = off - departure(spec, value, expected + tuning.USUAL_SPREADS * spread)
    if not np.isnan(usual):
        track.above = max(track.above, tuning.UPDATE_DEPARTURE * max(off, usual))
        track.below = min(track.below, tuning.UPDATE_DEPARTURE * min(off, -usual))
    return not is_first


@step
def _health_needed(entity: Struct) -> float:
    return float(tuning.FLAP_FACTOR**entity.flaps * tuning.RECOVERY)


@step
def _without(scorer: Arrays, who: int, slot: int, point: Array, values: Array) -> Judgement:
    """Hide an incident's fields. Their neighbours are weighed again only if it matters to them."""
    hide(scorer.encoding, scorer.tracks[who], slot + 1, point, values)
    spills = False
    for field, track in enumerate(scorer.tracks[who]):
        if track.owner == slot + 1:
            evidence, lane = scorer.scratch.evidence[field // WIDTH], field % WIDTH
            spills |= evidence.spill[lane] > tuning.SPILL
            evidence.part[lane] = evidence.alone[lane] = evidence.new_shift[lane] = 0
            evidence.blame[lane] = -1
    if spills:
        weigh(scorer, who, point, values)
    return judge(scorer, who, values)


@step
def _new_fault(scorer: Arrays, who: int, whole: Judgement, rest: Judgement) -> int:
    """The field in which a fault begins with this record, or -1."""
    entity, limits = scorer.entities[who], scorer.thresholds[0]
    rises = top_rise = top_shift = splat(0)
    for group in scorer.scratch.evidence:
        rise = where(known(lanes(group).own_rise), lanes(group).own_rise, 0)
        rises, top_rise = rises + rise, larger(top_rise, rise)
        top_shift = larger(top_shift, lanes(group).new_shift)
    # The pressure leaks, unless the records stay odd with no incident to explain them.
    entity.pressure *= 1 if whole.surprise > tuning.STAYS_ODD and not entity.open else tuning.LEAK
    entity.pressure += max(
        total(rises) / np.sqrt(len(scorer.members)), tuning.ONE_FIELD * highest(top_rise)
    )
    needed = (tuning.OPENS_ANOTHER if entity.open else tuning.OPENS) / np.sqrt(limits.trust)
    needed *= tuning.BURSTY_SHARE if limits.expects_bursts else 1.0
    if _fails_with_fleet(scorer, entity, rest):
        return rest.top
    is_gross = rest.top >= 0 and rest.surprise > limits.gross
    if is_gross and limits.trust == 1 and not _is_usual_burst(scorer, rest.top):
        if not limits.expects_bursts:
            return rest.top
        entity.pressure += tuning.GROSS_PRESSURE
    if entity.pressure > needed and is_gross:
        return rest.top
    if entity.pressure > needed and whole.surprise > limits.alarm:
        return _most_risen(scorer, who)
    return _most_shifted(scorer, who) if highest(top_shift) > tuning.SHIFTED**2 else -1


@step
def _fails_with_fleet(scorer: Arrays, entity: Struct, rest: Judgement) -> bool:
    """Whether the record is strange, as were most of those that other entities have just sent."""
    progress = scorer.progress[0]
    if entity.seen < tuning.DEEP or progress.count - entity.last_index < tuning.FLEET_RECORDS:
        return False
    is_strange = rest.top >= 0 and rest.surprise > tuning.STAYS_ODD
    progress.odd_share += (is_strange - progress.odd_share) / tuning.FLEET_RECORDS
    return bool(is_strange and progress.odd_share > tuning.FLEET_ODD)


@step
def _is_usual_burst(scorer: Arrays, field: int) -> bool:
    spec, position = scorer.encoding.fields[field], scorer.point[field]
    reach = spec.highest if position > 0 else -spec.lowest
    return bool(tuning.ORDINARY < abs(position) < reach and reach > tuning.FAR_MISFIT)


@step
def _most_risen(scorer: Arrays, who: int) -> int:
    """The field most to blame. On top of an incident, only one that is above its peak can be."""
    found, most = -1, 0.0
    for field in range(len(scorer.members)):
        evidence, lane = scorer.scratch.evidence[field // WIDTH], field % WIDTH
        blame = evidence.own_blame[lane] * handicap(scorer, who, field)
        if blame > most and (evidence.own_rise[lane] > 0 or not scorer.entities[who].open):
            found, most = field, blame
    return found


@step
def _most_shifted(scorer: Arrays, who: int) -> int:
    """A slow change next to a faulty field is that fault spreading, and none of its own."""
    found, most = -1, tuning.SHIFTED**2
    for field, members in enumerate(scorer.members):
        shift = scorer.scratch.evidence[field // WIDTH].new_shift[field % WIDTH]
        if shift > most and not has_faulty_member(scorer, who, field, len(members)):
            found, most = field, shift
    return found


@step
def _count_odd(incident: Struct, position: int, time: float, surprise: float, now: float) -> None:
    is_worse = incident.count and surprise > 2 * incident.reported_surprise + 10
    for which in range(3):
        is_worst = which == WORST and surprise > incident.surprise[WORST]
        if not incident.count or is_worst or which == LAST:
            incident.position[which], incident.time[which] = position, time
            incident.surprise[which] = surprise
    incident.count += 1
    has_grown = incident.count >= tuning.UPDATE_GROWTH * incident.reported_count
    age = time - incident.time[FIRST]
    has_lasted = age >= tuning.UPDATE_AGE > age - (now - incident.reported_time)
    if (
        is_worse
        or has_lasted
        or (has_grown and not now - incident.reported_time < tuning.UPDATE_SECONDS)
    ):
        incident.signal = UPDATED
        incident.reported_count, incident.reported_time = incident.count, now
    if incident.signal:
        incident.reported_surprise = incident.surprise[WORST]


@step
def _carried_by(scorer: Arrays, who: int, field: int) -> int:
    """The slot of a faulty blanket member's incident, if the field only follows that; or -1."""
    tracks, evidence = scorer.tracks[who], scorer.scratch.evidence[field // WIDTH]
    if tracks[field].owner or not evidence.unexplained[field % WIDTH] < 1:
        return -1
    for other in scorer.members[field, : scorer.blanket_sizes[field]]:
        if tracks[other].owner:
            return int(tracks[other].owner - 1)
    return -1


@step
def _join_or_open(
    entity: Struct, incidents: Array, field: int, number: int, time: float, now: float
) -> int:
    """The slot for a newly blamed field."""
    newest, free = 0, -1
    for slot, incident in enumerate(incidents):
        if incident.number > incidents[newest].number:
            newest = slot
        if not incident.number:
            free = slot
    is_young = time - incidents[newest].time[FIRST] <= tuning.SAME_SECONDS
    reach = tuning.SAME_AT_MOST if is_young else tuning.SAME_FAULT
    is_same = entity.open and entity.seen - entity.pressed_at <= reach
    entity.pressed_at = entity.seen
    if is_same or free < 0:
        if incidents[newest].signal == RECOVERED:
            incidents[newest].signal = 0
        return newest
    # An entity that fails again right after recovering must stay healthy for longer next time.
    if not entity.open:
        is_soon = entity.seen - entity.closed_at < _health_needed(entity)
        is_soon &= not now - entity.closed_time > tuning.MAX_FLAP_SECONDS
        is_soon |= now - entity.closed_time < tuning.FLAP_SECONDS
        entity.flaps = (
            min(entity.flaps + 1, tuning.MAX_FLAPS) if entity.closed_at and is_soon else 0
        )
    entity.open += 1
    incident = incidents[free]
    incident.number, incident.signal, incident.cause, incident.count = number, OPENED, field, 0
    incident.reported_count, incident.reported_time = 1, now
    return free


@step
def _take_fields(
    scorer: Arrays, who: int, slot: int, top: int, point: Array, values: Array
) -> None:
    """Give an incident the field to blame, then more and more while the rest is still gross."""
    evidence = scorer.scratch.evidence
    for share in (np.inf, 0.5, 0.1):
        least = max(share * evidence[top // WIDTH].own_blame[top % WIDTH], tuning.WELL)
        for field, track in enumerate(scorer.tracks[who]):
            blame = evidence[field // WIDTH].blame[field % WIDTH]
            if field == top or (blame >= least and not track.owner):
                track.owner, track.health, track.above, track.below = slot + 1, 0.0, 0.0, 0.0
                _has_grown(scorer, who, field, values[field])
        rest = _without(scorer, who, slot, point, values)
        if rest.top < 0 or rest.surprise < tuning.GROSS:
            break
        top = rest.top
