"""A record's way through the statistics: prepare, read, weigh, calibrate, group, learn."""

from typing import NamedTuple

import numpy as np

from streamer.stats import incidents as rules
from streamer.stats.calibration import GROSS, locate, surprise_of
from streamer.stats.clock import believable, tick
from streamer.stats.compiled import Array, Floats, Struct, kernel, step
from streamer.stats.evidence import (
    BLAME,
    PART,
    SUDDEN,
    SUPPORT,
    clear,
    combine,
    remember,
    smooth,
    weigh,
)
from streamer.stats.lanes import WIDTH, lanes
from streamer.stats.mixture import OWN, absorb, read
from streamer.stats.preparation import AMOUNT, LARGEST, RULE, Layout, hide, prepare, settle

BLOCK = 256  # statistics move, and drift is tested, after every so many records
SPARE = 0  # the entity on which a record is tried without being learned
STRANGE_WEIGHT = 0.005  # how much the strangest normal records teach
GOOD, BAD = range(2)
_SAMPLING = 4  # one record in so many is learned
_RULE = 7.0  # a rule's surprise stands by itself from here on

CONTROL = np.dtype(
    [
        ("count", "i8"),  # records since the warm-up
        ("carry", "f8"),  # how much of an entity's last score is kept
        ("trim", "f8"),  # the surprise from which a record counts as strange
        ("flag", "f8"),  # ... is flagged
        ("alarm", "f8"),  # ... opens an incident
        ("per_day", "f8"),  # records, as of the last block
        ("stop_when_flagged", "?"),
        ("lone", "f8"),("k1", "f8"),("k2", "f8"),("k3", "f8"),
    ],
    align=True,
)
OUTCOME = np.dtype(
    [
        ("surprise", "f8"),
        ("needs_event", "i8"),
        ("excess", "f8"),  # the evidence for an incident, less what opens one
        ("top", "i8"),  # the field most to blame, or -1
        ("raw", "f8"),
    ]
)
MOMENT = np.dtype(
    [
        ("time", "f8"),  # NaN if it is wild
        ("incident", "i8"),  # the number of the entity's newest incident, or 0
    ]
)


class Scoring(NamedTuple):
    """The arrays of one running model."""

    layout: Layout
    groups: Array  # GROUP
    gauges: Array  # GAUGE
    learns: Array  # (groups, WIDTH) 1, or 0 for a subspace that is held
    calibration: Array  # one CALIBRATION
    clock: Array  # one CLOCK
    control: Array  # one CONTROL
    entities: Array  # ENTITY
    incidents: Array  # (entities, MAX_OPEN) INCIDENT
    tracks: Array  # (entities, fields) TRACK
    trends: Array  # (entities, TREND, groups, WIDTH)
    points: Array  # (BLOCK, columns): this block's points, less the fields in incidents
    notes: Floats  # (BLOCK, NOTES, fields): this block's notes
    block: Array  # (BLOCK,) MOMENT
    tally: Array  # (2, fields): this block's GOOD and BAD values
    # The rest describe the last record.
    point: Array
    reading: Array
    verdict: Array


@kernel
def score_records(
    scoring: Scoring,
    values: Floats,
    times: Floats,
    entities: Array,
    places: Array,
    outcomes: Array,
    start: int,
    stop: int,
    commit: bool,
) -> int:
    """Score and learn rows up to `stop`, or up to one that needs an event. Returns the next row.

    Without `commit`, only the surprise of the first row is found, and nothing changes.
    """
    control, clock, table = scoring.control[0], scoring.clock[0], scoring.calibration[0]
    for row in range(start, stop):
        who = entities[row] if commit else _borrow(scoring, entities[row])
        entity, tracks, outcome = scoring.entities[who], scoring.tracks[who], outcomes[row]
        point, notes = scoring.points[control.count % BLOCK], scoring.notes[control.count % BLOCK]
        moment = scoring.block[control.count % BLOCK]
        time = believable(clock, times[row])
        own_level = entity.rebased_at > 0
        is_new = prepare(scoring.layout, values[row], time, tracks, own_level, scoring.point, notes)
        for column in range(len(point)):
            point[column] = scoring.point[column]

        clear(scoring.verdict)
        score, rule, top = _judge(scoring, who, point, notes)
        entity.score = smooth(score, entity.score, control.carry) if entity.seen else score
        place = locate(table, entity.score)
        surprise = max(surprise_of(table, entity.score, place), rule) if top >= 0 else np.nan
        outcome.surprise, outcome.top = surprise, top
        outcome.raw = entity.score
        if not commit:
            break

        control.count += 1
        tick(clock, times[row])
        entity.seen += 1
        for field, value in enumerate(values[row]):
            scoring.tally[GOOD, field] += abs(value) < LARGEST
            scoring.tally[BAD, field] += abs(value) >= LARGEST
        moment.time = time
        has_signal = _group(scoring, who, point, notes, outcome, moment, places[row], times[row])
        entity.last_index, entity.last_time = control.count, time

        if surprise < control.k1 and not (is_new or rule or (entity.open and control.k2)):
            table.counts[int(place)] += 1
        if control.count % _SAMPLING == 0 and surprise < control.flag:
            weight = 1.0 if surprise < control.trim else STRANGE_WEIGHT
            for index in range(len(scoring.groups)):
                learns = lanes(scoring.learns)[index] * weight
                absorb(scoring.groups[index], point, scoring.reading, index, learns)
        settle(tracks, notes, surprise >= control.flag)
        remember(scoring.point, scoring.verdict, scoring.trends[who])
        outcome.needs_event = has_signal or (control.stop_when_flagged and surprise >= control.flag)
        if outcome.needs_event:
            return row + 1
    return stop


@step
def _judge(scoring: Scoring, who: int, point: Array, notes: Floats) -> tuple[float, float, int]:
    """The point's score, the surprise of the rules that it breaks, and the field to blame."""
    verdict, fields = scoring.verdict, notes.shape[1]
    for index in range(len(scoring.groups)):
        read(scoring.groups[index], point, scoring.reading, index)
        weigh(scoring.gauges[index], scoring.reading, point, scoring.trends[who], index, verdict)
    top = sudden = -1
    rule = 0.0
    most = most_sudden = -0.5
    for field in range(fields):
        index, lane = field // WIDTH, field % WIDTH
        blame, own_rule = verdict[BLAME, index, lane], notes[RULE, field]
        if own_rule > 0:
            if not verdict[SUPPORT, index, lane] > own_rule:
                verdict[SUPPORT, index, lane] = own_rule
            if own_rule >= _RULE:
                rule = max(rule, own_rule)
                blame = max(blame, own_rule * own_rule)
            else:
                verdict[PART, index, lane] += own_rule * own_rule
                blame = max(blame, own_rule)
            verdict[BLAME, index, lane] = blame
        if blame > most:
            top, most = field, blame
        if verdict[SUDDEN, index, lane] > most_sudden:
            sudden, most_sudden = field, verdict[SUDDEN, index, lane]
    if not rule and scoring.control[0].carry and sudden >= 0 and not _stands_alone(scoring, top):
        top = sudden
    return combine(verdict, fields, scoring.control[0].lone), rule, top


@step
def _stands_alone(scoring: Scoring, top: int) -> bool:
    """Whether one field explains the record: nothing that it does not touch is nearly as odd."""
    blame = scoring.verdict[BLAME]
    most = blame[top // WIDTH, top % WIDTH]
    if most < 8:
        return False
    for field in range(len(scoring.layout.fields)):
        if blame[field // WIDTH, field % WIDTH] > min(most / 2, scoring.control[0].k3) and field != top:
            touches = False
            for slot in range(OWN):
                touches |= _member(scoring, field, slot) == top
            if not touches:
                return False
    return True


@step
def _member(scoring: Scoring, field: int, slot: int) -> int:
    """The field in one slot of a subspace, or -1."""
    column = scoring.groups[field // WIDTH].column[slot, field % WIDTH]
    effect = column - (len(scoring.point) - len(scoring.layout.effects))
    if effect >= 0:
        return int(scoring.layout.effects[effect].field)
    return int(column) if column < len(scoring.layout.fields) else -1


@step
def _group(
    scoring: Scoring,
    who: int,
    point: Array,
    notes: Floats,
    outcome: Struct,
    moment: Struct,
    place: int,
    time: float,
) -> bool:
    """Let the open incidents, oldest first, take their fields; what is left may open another."""
    control, table, now = scoring.control[0], scoring.calibration[0], scoring.clock[0].now
    entity, incidents, tracks = scoring.entities[who], scoring.incidents[who], scoring.tracks[who]
    rest, top, score = outcome.surprise, outcome.top, entity.score
    moment.incident, outcome.excess = 0, -700.0
    signals = 0
    slot = rules.next_oldest(incidents, moment.incident) if entity.open else -1
    while slot >= 0:
        incident = incidents[slot]
        moment.incident = incident.number
        hide(scoring.layout, tracks, slot + 1, point, notes)
        is_ill, most = False, 0.0
        for field, track in enumerate(tracks):
            if track.owner == slot + 1:
                support = scoring.verdict[SUPPORT, field // WIDTH, field % WIDTH]
                if np.isnan(support) and not np.isnan(notes[AMOUNT, field]):
                    support = 0.0
                most = max(most, support)
                rules.heal(entity, track, support, time - entity.last_time)
                is_ill |= track.owner != 0
        if rest >= control.flag and most > 4:
            rules.witness(incident, place, time, rest, now)
            outcome.excess = max(outcome.excess, rest - control.alarm)
        if not is_ill:
            rules.recover(entity, incident, now)
        signals += incident.signal
        rest, top, score = _judge_rest(scoring, who, point, notes)
        slot = rules.next_oldest(incidents, incident.number)
    entity.rest_score = score
    if top < 0:
        return signals > 0

    evidence = rules.press(entity, rest, table.run)
    if rest >= control.flag:
        outcome.excess = max(outcome.excess, evidence - control.alarm)
    if evidence < control.alarm or rest < control.flag:
        return signals > 0
    # Weak evidence next to a faulty field is that fault spreading. A sudden fault is its own.
    related = -1
    for member_slot in range(OWN if rest < control.alarm else 0):
        member = _member(scoring, top, member_slot)
        if member >= 0 and tracks[member].owner:
            related = tracks[member].owner - 1
    slot = rules.admit(entity, incidents, related, control.count, now)
    if incidents[slot].signal == rules.RECOVERED:
        incidents[slot].signal = 0
    if not incidents[slot].count:
        rules.witness(incidents[slot], place, time, rest, now)
    moment.incident = max(moment.incident, incidents[slot].number)
    incidents[slot].cause = top if incidents[slot].signal == rules.OPENED else -1
    entity.rest_score = 0.0
    for share in (2.0, 0.5, 0.1):  # first the one field, then more and more while it is not enough
        least = share * scoring.verdict[BLAME, top // WIDTH, top % WIDTH]
        for field, track in enumerate(tracks):
            blame = scoring.verdict[BLAME, field // WIDTH, field % WIDTH]
            if field == top or (blame >= max(least, 4.0) and not track.owner):
                track.owner, track.health = slot + 1, 0.0
        hide(scoring.layout, tracks, slot + 1, point, notes)
        rest, top, score = _judge_rest(scoring, who, point, notes)
        if not rest >= control.alarm:
            break
    entity.rest_score = score
    return True


@step
def _judge_rest(scoring: Scoring, who: int, point: Array, notes: Floats) -> tuple[float, int, float]:
    table = scoring.calibration[0]
    score, rule, top = _judge(scoring, who, point, notes)
    score = smooth(score, scoring.entities[who].rest_score, scoring.control[0].carry)
    surprise = max(surprise_of(table, score, locate(table, score)), rule)
    return surprise if top >= 0 else np.nan, top, score


@step
def _borrow(scoring: Scoring, who: int) -> int:
    """Copy an entity's state to the spare one. The spare's own number stands for a new entity."""
    source = who if who != SPARE else len(scoring.entities) - 1  # the last is always blank
    scoring.entities[SPARE] = scoring.entities[source]
    for field in range(scoring.tracks.shape[1]):
        scoring.tracks[SPARE, field] = scoring.tracks[source, field]
    trends = lanes(scoring.trends)
    for row in range(trends.shape[1]):
        for index in range(trends.shape[2]):
            trends[SPARE, row, index] = trends[source, row, index]
    return SPARE
