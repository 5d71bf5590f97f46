"""One point's score, and the field to blame for it."""

from typing import NamedTuple

import numpy as np

from streamer.stats.calibration import GROSS, LONE, locate, surprise_of
from streamer.stats.compiled import Array, Floats, step
from streamer.stats.evidence import BLAME, PART, SUDDEN, SUPPORT, combine, weigh
from streamer.stats.lanes import WIDTH
from streamer.stats.mixture import OWN, read
from streamer.stats.preparation import FLAT, RULE
from streamer.stats.running import Running

_FIRM_RULE = 7.0  # from this surprise on, a broken rule stands by itself
_CLEAR_BLAME = 8.0
_LOST_WITNESS = 1.6
_UNMISSABLE = 26.0  # about nine standard deviations


class Judgement(NamedTuple):
    score: float
    rule: float  # a surprise that stands by itself, whatever the score; or 0
    mark: float  # the part of that which the record's p-value shows
    top: int  # the field to blame, or -1 if there is nothing to score
    lone_bin: int


@step
def judge(running: Running, who: int, point: Array, notes: Floats) -> Judgement:
    verdict, fields = running.verdict, notes.shape[1]
    for index in range(len(running.groups)):
        read(running.groups[index], point, running.reading, index)
        weigh(running.gauges[index], running.reading, point, running.trends[who], index, verdict)
    top = sudden = -1
    rule = 0.0
    most = most_sudden = -0.5
    for field in range(fields):
        index, lane = field // WIDTH, field % WIDTH
        if notes[RULE, field] > 0:
            rule = max(rule, _apply_rule(verdict, index, lane, notes[RULE, field]))
        blame = verdict[BLAME, index, lane]
        if blame > _CLEAR_BLAME and _has_faulty_member(running, who, field):
            blame *= _LOST_WITNESS
        if blame > most:
            top, most = field, blame
        if verdict[SUDDEN, index, lane] > most_sudden:
            sudden, most_sudden = field, verdict[SUDDEN, index, lane]
    # In a series where several things are odd at once, the one that just moved is the news.
    if running.control[0].carry and not rule and sudden >= 0 and not _stands_alone(running, top):
        top = sudden
    score, oddest = combine(verdict, fields)
    place = locate(running.calibration[LONE], oddest)
    blatant = surprise_of(running.calibration[LONE], oddest, place)
    control = running.control[0]
    blatant *= blatant >= min(control.alarm, GROSS)
    # No habit hides what is very blatant. A flat line is a fault, but not of any one record.
    mark = max(rule * (rule != FLAT), blatant * (blatant >= _UNMISSABLE or not control.carry))
    return Judgement(score, max(rule, blatant), mark, top, int(place))


@step
def member(running: Running, field: int, slot: int) -> int:
    """The field in one slot of a subspace, or -1."""
    column = np.int64(running.groups[field // WIDTH].column[slot, field % WIDTH])
    effect = column - (len(running.point) - len(running.layout.effects))
    if effect >= 0:
        return int(running.layout.effects[effect].field)
    return int(column) if column < len(running.layout.fields) else -1


@step
def _apply_rule(verdict: Array, index: int, lane: int, surprise: float) -> float:
    """Let a rare, new or stuck value into the verdict. Returns its surprise if that is firm."""
    if not verdict[SUPPORT, index, lane] > surprise:
        verdict[SUPPORT, index, lane] = surprise
    if surprise >= _FIRM_RULE:
        verdict[BLAME, index, lane] = max(verdict[BLAME, index, lane], surprise * surprise)
        return surprise
    verdict[BLAME, index, lane] = max(verdict[BLAME, index, lane], surprise)
    verdict[PART, index, lane] += surprise * surprise
    return 0.0


@step
def _has_faulty_member(running: Running, who: int, field: int) -> bool:
    """Then its residual understates it, and it would lose every tie with its other neighbours."""
    for slot in range(running.gauges[field // WIDTH].blanket_size[field % WIDTH]):
        other = member(running, field, slot)
        if other >= 0 and running.tracks[who, other].owner and not running.tracks[who, field].owner:
            return True
    return False


@step
def _stands_alone(running: Running, top: int) -> bool:
    """Whether one field explains the record: the subspaces without it look normal."""
    blame = running.verdict[BLAME]
    most = blame[top // WIDTH, top % WIDTH]
    if most < _CLEAR_BLAME:
        return False
    rest, count = 0.0, 0
    for field in range(len(running.layout.fields)):
        touches = field == top
        for slot in range(OWN):
            touches |= member(running, field, slot) == top
        if not touches:
            if blame[field // WIDTH, field % WIDTH] > max(min(most / 2, 6), most / 8):
                return False
            rest, count = rest + min(blame[field // WIDTH, field % WIDTH], 6), count + 1
    return bool(rest <= count + 2 * np.sqrt(count))
