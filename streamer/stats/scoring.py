"""A record's way through the statistics: prepare, judge, calibrate, group, learn."""

import numpy as np

from streamer.stats.calibration import GROSS, LONE, NEWS, PLAIN, habituate, locate, surprise_of
from streamer.stats.clock import believable, tick
from streamer.stats.compiled import Array, Floats, kernel, step
from streamer.stats.evidence import clear, meet, remember, smooth
from streamer.stats.grouping import group
from streamer.stats.judging import judge
from streamer.stats.lanes import lanes
from streamer.stats.mixture import absorb
from streamer.stats.preparation import LARGEST, prepare, settle
from streamer.stats.running import BAD, BLOCK, GOOD, SPARE, Running

_STRANGE_WEIGHT = 0.05
_SAMPLING = 4  # the densities learn one record in so many


@kernel
def score_records(
    running: Running,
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

    Without `commit`, only the first row is scored, and nothing is learned.
    """
    control, clock = running.control[0], running.clock[0]
    plain, news = running.calibration[PLAIN], running.calibration[NEWS]
    for row in range(start, stop):
        who = entities[row] if commit else _borrow(running, entities[row])
        entity, tracks, outcome = running.entities[who], running.tracks[who], outcomes[row]
        point, notes = running.points[control.count % BLOCK], running.notes[control.count % BLOCK]

        time = believable(clock, times[row])
        own_level = entity.rebased_at > 0
        is_new = prepare(running.layout, values[row], time, tracks, own_level, running.point, notes)
        for column in range(len(point)):
            point[column] = running.point[column]

        meet(point, running.trends[who], control.carry)
        clear(running.verdict)
        score, rule, mark, outcome.top, lone_bin = judge(running, who, point, notes)
        entity.score = score = smooth(score, entity.score, control.carry) if entity.seen else score
        fresh, entity.habit = habituate(
            score, entity.habit, control.usual_score, control.most_habit
        )

        plain_bin, news_bin = locate(plain, score), locate(news, fresh)
        surprise = outcome.score = outcome.surprise = np.nan
        if outcome.top >= 0:
            outcome.score = max(surprise_of(running.baseline[PLAIN], score, plain_bin), mark)
            outcome.surprise = max(surprise_of(news, fresh, news_bin), mark)
            surprise = max(surprise_of(plain, score, plain_bin), rule)
        if not commit:
            break

        _count(running, values[row], times[row], time)
        entity.seen += 1
        has_signal = group(running, who, surprise, outcome, places[row], times[row])
        entity.last_index, entity.last_time = control.count, time

        # The tables stand still during an incident. Habit shields the news from it instead.
        if not (is_new or rule):
            plain.counts[int(plain_bin)] += surprise < GROSS and not entity.open
            running.calibration[LONE].counts[lone_bin] += not entity.open
            is_shielded = control.carry > 0 or not entity.open
            news.counts[int(news_bin)] += outcome.surprise < GROSS and is_shielded
        if control.count % _SAMPLING == 0 and surprise < control.flag:
            _learn(running, point, 1.0 if surprise < control.trim else _STRANGE_WEIGHT)
        settle(tracks, notes, surprise >= control.flag)
        remember(running.gauges, running.point, running.verdict, running.trends[who], control.carry)

        is_wanted = control.stop_when_flagged != 0 and outcome.surprise >= control.flag
        outcome.needs_event = has_signal or is_wanted
        if outcome.needs_event:
            return row + 1
    return stop


@step
def _count(running: Running, values: Floats, stated_time: float, time: float) -> None:
    control = running.control[0]
    running.moments[control.count % BLOCK].time = time
    control.count += 1
    tick(running.clock[0], stated_time)
    for field in range(len(values)):
        running.tally[GOOD, field] += abs(values[field]) < LARGEST
        running.tally[BAD, field] += abs(values[field]) >= LARGEST


@step
def _learn(running: Running, point: Array, weight: float) -> None:
    for index in range(len(running.groups)):
        weights = lanes(running.learns)[index] * weight
        absorb(running.groups[index], point, running.reading, index, weights)


@step
def _borrow(running: Running, who: int) -> int:
    """Copy an entity's state to the spare one. The spare's own number stands for a new entity."""
    source = who if who != SPARE else len(running.entities) - 1  # the last is always blank
    running.entities[SPARE] = running.entities[source]
    for field in range(running.tracks.shape[1]):
        running.tracks[SPARE, field] = running.tracks[source, field]
    trends = lanes(running.trends)
    for row in range(trends.shape[1]):
        for index in range(trends.shape[2]):
            trends[SPARE, row, index] = trends[source, row, index]
    return SPARE
