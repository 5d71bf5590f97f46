"""Share a record's evidence among its entity's incidents, and open one for what is left."""

import numpy as np

from streamer.stats import incidents as rules
from streamer.stats.calibration import PLAIN, locate, surprise_of
from streamer.stats.compiled import Array, Floats, Struct, step
from streamer.stats.evidence import BLAME, SUPPORT, smooth
from streamer.stats.judging import judge, member
from streamer.stats.lanes import WIDTH
from streamer.stats.mixture import OWN
from streamer.stats.preparation import AMOUNT, hide
from streamer.stats.running import BLOCK, Running

_ODD = 4.0  # evidence from which a field has a share in a flagged record


@step
def group(
    running: Running, who: int, rest: float, outcome: Struct, place: int, time: float
) -> bool:
    """Returns whether an incident has an event to raise. `rest` is the record's surprise.

    Each open incident, oldest first, takes its fields out of the point. So a younger one is judged
    without the older faults, and the fields that are left stay watched.
    """
    control, now, row = running.control[0], running.clock[0].now, running.control[0].count - 1
    entity, incidents = running.entities[who], running.incidents[who]
    point, notes = running.points[row % BLOCK], running.notes[row % BLOCK]
    moment = running.moments[row % BLOCK]
    top, score, signals = outcome.top, entity.score, 0
    moment.incident, outcome.excess = 0, -np.inf
    while entity.open:
        slot = rules.next_oldest(incidents, moment.incident)
        if slot < 0:
            break
        incident = incidents[slot]
        moment.incident = incident.number
        hide(running.layout, running.tracks[who], slot + 1, point, notes)
        support, is_ill = _tend(running, who, slot, notes, time)
        if rest >= control.flag and support > _ODD:
            rules.witness(incident, place, time, rest, now)
            outcome.excess = max(outcome.excess, rest - control.alarm)
        if not is_ill:
            rules.recover(entity, incident, now)
        signals += incident.signal
        rest, top, score = _judge_rest(running, who, point, notes)
    entity.rest_score = score
    if top < 0:
        return signals > 0

    evidence = rules.press(entity, rest, running.calibration[PLAIN].run)
    if rest >= control.flag:
        outcome.excess = max(outcome.excess, evidence - control.alarm)
    if rest < control.flag or evidence < control.alarm:
        return signals > 0
    # Weak evidence next to a faulty field is that fault spreading. A sudden fault is its own.
    related = _neighbouring_incident(running, who, top) if rest < control.alarm else -1
    slot = rules.admit(entity, incidents, related, top, control.count, now)
    if not incidents[slot].count:
        outcome.surprise = max(outcome.surprise, rest)
        rules.witness(incidents[slot], place, time, rest, now)
    moment.incident = max(moment.incident, incidents[slot].number)
    _take_fields(running, who, slot, top, point, notes)
    return True


@step
def _tend(running: Running, who: int, slot: int, notes: Floats, time: float) -> tuple[float, bool]:
    """Let an incident's fields heal. Returns their largest evidence, and whether any is left."""
    entity = running.entities[who]
    most, is_ill = 0.0, False
    for field, track in enumerate(running.tracks[who]):
        if track.owner == slot + 1:
            support = running.verdict[SUPPORT, field // WIDTH, field % WIDTH]
            if np.isnan(support) and not np.isnan(notes[AMOUNT, field]):
                support = 0.0
            if support > most:
                most = support
            rules.heal(entity, track, support, time - entity.last_time)
            is_ill |= track.owner != 0
    return most, is_ill


@step
def _neighbouring_incident(running: Running, who: int, field: int) -> int:
    for slot in range(OWN):
        other = member(running, field, slot)
        if other >= 0 and running.tracks[who, other].owner:
            return int(running.tracks[who, other].owner - 1)
    return -1


@step
def _take_fields(
    running: Running, who: int, slot: int, top: int, point: Array, notes: Floats
) -> None:
    """Give an incident the field to blame, then more and more while the rest is still alarming."""
    entity, tracks, blame = running.entities[who], running.tracks[who], running.verdict[BLAME]
    entity.rest_score = score = 0.0
    for share in (np.inf, 0.5, 0.1):
        least = max(share * max(blame[top // WIDTH, top % WIDTH], 1.0), _ODD)
        for field, track in enumerate(tracks):
            if field == top or (blame[field // WIDTH, field % WIDTH] >= least and not track.owner):
                track.owner, track.health = slot + 1, 0.0
        hide(running.layout, tracks, slot + 1, point, notes)
        rest, top, score = _judge_rest(running, who, point, notes)
        if not rest >= running.control[0].alarm:
            break
    entity.rest_score = score


@step
def _judge_rest(
    running: Running, who: int, point: Array, notes: Floats
) -> tuple[float, int, float]:
    table = running.calibration[PLAIN]
    score, rule, _, top, _ = judge(running, who, point, notes)
    score = smooth(score, running.entities[who].rest_score, running.control[0].carry)
    surprise = max(surprise_of(table, score, locate(table, score)), rule)
    return surprise if top >= 0 else np.nan, top, score
