"""A record's way through compiled code: encode, score, calibrate, group into incidents, learn."""

import numpy as np

from streamer.engine import tuning, views
from streamer.engine.features.calibration import locate, surprise_of
from streamer.engine.features.clock import believable, tick, tolerance
from streamer.engine.features.encoding import encode, follow_absences, restart_rates, update_levels
from streamer.engine.incidents.lifecycle import follow_record
from streamer.engine.jit import Array, Floats, kernel, step
from streamer.engine.model.surprise import CALM, ODDEST, RANK, RECENT
from streamer.engine.scoring.attribution import doubted, judge, weigh
from streamer.engine.scoring.entities import SPARE
from streamer.engine.scoring.scorer import Arrays
from streamer.engine.tuning import BLOCK, GROSS
from streamer.records.values import LARGEST

OUTCOME = np.dtype(
    [
        ("score", "f8"),  # the surprise, with the echo, by a calibration that never moves
        ("needs_event", "i8"),
        ("surprise", "f8"),  # minus the log of the p-value
        ("calm", "f8"),  # the surprise among records outside incidents
        ("excess", "f8"),  # the evidence for an incident, less what opens one
        ("top", "i8"),  # the field most to blame, or -1 if there was nothing to score
    ]
)


@kernel
def score_records(
    scorer: Arrays,
    numbers: Floats,
    times: Array,
    slots: Array,
    positions: Array,
    outcomes: Array,
    start: int,
    stop: int,
    commit: bool,
) -> int:
    """Score and learn rows up to `stop`, or up to one that needs an event. Returns the next row.

    Without `commit`, only the first row is scored, and nothing is learned.
    """
    progress, limits, clock = scorer.progress[0], scorer.thresholds[0], scorer.clock[0]
    calm, recent, ranks = (
        scorer.calibration[CALM],
        scorer.calibration[RECENT],
        scorer.calibration[RANK],
    )
    for row in range(start, stop):
        who = slots[row] if commit else _borrow(scorer, slots[row])
        entity, tracks, outcome = scorer.entities[who], scorer.tracks[who], outcomes[row]
        point, values = scorer.points[progress.count % BLOCK], scorer.values[progress.count % BLOCK]

        # Encode. A rate needs two times by one clock, and an entity's may just have been set ahead.
        stated, local = times[row].utc, times[row].local
        time = believable(clock, stated)
        lead = entity.lead if np.isnan(time - clock.now) else time - clock.now
        if lead - entity.lead > tolerance(clock):
            restart_rates(scorer.encoding, tracks)
        is_new = encode(
            scorer.encoding,
            numbers[row],
            time,
            local,
            tracks,
            entity.rebased_at > 0,
            scorer.point,
            values,
        )
        follow_absences(
            scorer.encoding, numbers[row], tracks, scorer.heard, entity.last_index, values
        )
        for column in range(len(point)):
            point[column] = scorer.point[column]

        # Score, and calibrate.
        fade = (time - entity.last_time) / tuning.PEAK_SECONDS if entity.seen else 0.0
        fade = fade if fade > 1 / tuning.PEAK_RECORDS else 1 / tuning.PEAK_RECORDS
        views.begin(scorer.scratch, scorer.views[who], max(1 - limits.fading * fade, 0.0))
        weigh(scorer, who, point, values)
        found = judge(scorer, who, values)
        place, outcome.top = locate(calm, found.evidence), found.echoed_top
        surprise = outcome.score = outcome.surprise = np.nan
        if found.top >= 0:
            surprise, own = found.surprise, surprise_of(calm, found.evidence, place)
            own = own if own >= GROSS else surprise_of(recent, found.evidence, place)
            rank = surprise_of(ranks, found.rank, locate(ranks, found.rank))
            outcome.surprise = max(doubted(scorer, own), found.shown)
            outcome.score = max(doubted(scorer, rank), min(found.shown, tuning.FIRM_RULE))
        outcome.calm = surprise
        if not commit:
            break

        # Group.
        _count(scorer, who, numbers[row], time, local)
        tick(clock, stated, who, progress.count)
        entity.seen += 1
        has_signal = follow_record(scorer, who, found, outcome, positions[row], stated)
        entity.last_index, entity.last_time, entity.lead = progress.count, time, lead
        progress.scored += outcome.top >= 0
        progress.flagged += outcome.surprise >= limits.flag

        # Learn.
        if surprise < GROSS and not (is_new or found.firm):
            recent.counts[int(place)] += 1
            calm.counts[int(place)] += not entity.open
            scorer.calibration[ODDEST].counts[found.oddest_bin] += not entity.open
        state = scorer.views[who]
        views.advance(state, scorer.scratch)
        if progress.count * tuning.GOLDEN % 1 * tuning.LEARN_EVERY < 1:
            weight = 1.0 if surprise < tuning.STRANGE_SURPRISE else tuning.STRANGE_WEIGHT
            weight *= surprise < limits.flag
            views.update(scorer.parameters, state, scorer.scratch, scorer.learns, weight)
        update_levels(tracks, values, surprise >= limits.flag)

        outcome.needs_event = has_signal or outcome.surprise >= limits.report
        if outcome.needs_event:
            return row + 1
    return stop


@step
def _count(scorer: Arrays, who: int, numbers: Floats, time: float, local: float) -> None:
    progress = scorer.progress[0]
    entry = scorer.entries[progress.count % BLOCK]
    entry.time, entry.offset, entry.entity = time, local - time, who
    progress.count += 1
    for field, tally in enumerate(scorer.tally):
        if abs(numbers[field]) < LARGEST:
            tally.good, scorer.heard[field] = tally.good + 1, progress.count
        tally.bad += abs(numbers[field]) >= LARGEST


@step
def _borrow(scorer: Arrays, who: int) -> int:
    """Copy an entity's state to the spare one. The spare's own slot stands for a new entity."""
    source = who if who != SPARE else len(scorer.entities) - 1
    scorer.entities[SPARE] = scorer.entities[source]
    for field in range(scorer.tracks.shape[1]):
        scorer.tracks[SPARE, field] = scorer.tracks[source, field]
    for group in range(scorer.views.shape[1]):
        views.copy_state(scorer.views[source, group], scorer.views[SPARE, group])
    return SPARE
