"""When the baseline changes.

- A change is noticed as an incident, as drift, in the schema, or in the daily pattern.
- Once it has lasted, a relearn starts on the latest records. Its candidate is due a fixed number
  of records later, and takes over if those records suit it. Otherwise the next try waits longer.
- A change in a minority of the entities gives those entities new levels, and relearns nothing.
- A stuck or held field is never part of a new baseline, unless the user accepts it.
"""

import math
from dataclasses import dataclass, field
from itertools import islice, takewhile

import numpy as np

from streamer.detection import relearning
from streamer.detection.announcer import Place
from streamer.detection.changes import describe, field_changes, has_moved
from streamer.detection.drift import Change, DayWatch, DriftWatch, SchemaWatch
from streamer.detection.job import Cause, Job
from streamer.detection.model import Model, aligned, match
from streamer.detection.rebasing import rebase_entities
from streamer.detection.relearning import Docket
from streamer.detection.scene import Scene
from streamer.detection.scorer import Scorer
from streamer.detection.window import Block
from streamer.events import Event
from streamer.stats.compiled import Array
from streamer.stats.preparation import DAY
from streamer.stats.running import BLOCK

_LEAST_DELAY, _MOST_DELAY = 2, 128  # blocks
_LEARNING_SECONDS = 2.0  # of event time that a relearn gets before the stream waits for it
_LEAST_ACCEPTED = 500  # records since the change that an `accept` waits for


@dataclass
class Adapter:
    drift: DriftWatch = field(default_factory=DriftWatch)
    schema: SchemaWatch = field(default_factory=SchemaWatch)
    days: DayWatch = field(default_factory=DayWatch)
    job: Job | None = None
    previous: Model | None = None
    accepting: list[str] | None = None  # the fields of an `accept` that waits; empty for all
    adopted_count: int = 0
    adopted_time: float = math.nan
    next_try: int = 0
    setbacks: int = 0
    last_try: int = 0
    restlessness: int = 0  # relearns in a row that drift alone has caused
    outcomes: dict[str, int] = field(
        default_factory=lambda: dict.fromkeys(("adopted", "rejected", "failed"), 0)
    )

    def consider(self, scene: Scene) -> list[Event]:
        """Start a relearn if one is called for, or give single entities new levels."""
        if self.job or (self.accepting is None and not self._may_be_due(scene)):
            return []
        self.next_try = scene.scorer.count + 2 * BLOCK
        docket = self._docket(scene)
        if self._cause(scene, docket)[0] is None:
            return []
        recent = scene.window.latest(self._window_size(scene, docket))
        events: list[Event] = []
        if recent is None:
            return events
        if docket.accepted and (recent.incidents > 0).mean() < 0.5:
            is_commanded = self.accepting is not None
            docket, events = rebase_entities(scene, recent, docket, is_commanded)
            if events and not docket.accepted:
                self.accepting = None
        cause, change = self._cause(scene, docket)
        if cause is not None:
            self._start(scene, recent, docket, cause, change.place if change else None)
        return events

    def conclude(self, scene: Scene, job: Job) -> tuple[Scorer, list[Event]]:
        """Let a candidate that is due take over, or not. Returns the scorer from here on."""
        self.job, current = None, scene.scorer
        try:
            model = job.result()
        except (ValueError, ArithmeticError):  # nothing to score in the window, or no solution
            return self._set_back(scene, "failed"), []
        candidate = current.succeeded_by(model, model.shift)
        changes = field_changes(current.model, model, job.suspects)
        protected = job.lesson.legacy.protected if job.lesson.legacy else []
        is_news = any(map(has_moved, changes)) or not protected or job.cause != "drift"
        if job.cause != "accept" and not (
            is_news and relearning.fits_better(candidate, current, scene.window, job, protected)
        ):
            return self._set_back(scene, "rejected"), []
        self.outcomes["adopted"] += 1
        self.previous = current.model
        is_soon = current.count - self.adopted_count < 32 * scene.rules.lasting_records
        self.restlessness = min(self.restlessness + (job.cause == "drift"), 4) if is_soon else 0
        event = scene.announcer.event(
            "baseline_changed",
            scene.place,
            f"new baseline ({job.cause}): {describe(changes)}",
            changes=changes,
            found_at=job.found_at.source() if job.found_at else None,
        )
        causes = {scene.announcer.open[n].cause for n in job.accepted if n in scene.announcer.open}
        causes -= set(protected)
        ended = [n for n, each in scene.announcer.open.items() if each.cause in causes]
        return candidate, [event, *self._hand_over(scene, candidate, [*job.accepted, *ended])]

    def roll_back(self, scene: Scene, model: Model) -> tuple[Scorer, list[Event]]:
        current = scene.scorer.model
        shift = -aligned(current.shift, match(current.schema, model.schema))
        restored = scene.scorer.succeeded_by(model, shift)
        changes = field_changes(current, model, [])
        summary = f"baseline rolled back: {describe(changes)}"
        event = scene.announcer.event("baseline_changed", scene.place, summary, changes=changes)
        self.previous = self.job = self.accepting = None
        return restored, [event, *self._hand_over(scene, restored, [])]

    def _start(
        self, scene: Scene, recent: Block, docket: Docket, cause: Cause, found_at: Place | None
    ) -> None:
        held = scene.held & ~self._accepted_fields(scene)
        departed = scene.scorer.monitor.departures > 1
        lesson = relearning.prepare_lesson(scene, recent, docket, held & departed)
        if lesson is None:
            return
        count, names = scene.scorer.count, scene.scorer.model.schema.names
        incidents = [scene.announcer.open[number] for number in docket.accepted]
        suspects = [incident.cause for incident in incidents]
        suspects += [names[index] for index in np.flatnonzero(departed & ~held)]
        self.job = Job(
            lesson,
            scene.rules.settings,
            cause,
            started=count,
            due=count // BLOCK * BLOCK + (BLOCK if cause == "accept" else delay(scene.scorer)),
            found_at=incidents[0].place if incidents else found_at,
            accepted=docket.accepted,
            suspects=list(dict.fromkeys(suspects)),
        )
        self.job.is_running(scene.rules.submit)
        self.accepting, self.last_try = None, count

    def _hand_over(self, scene: Scene, successor: Scorer, ended: list[int]) -> list[Event]:
        """Close the `ended` incidents, and those whose fields the successor does not score."""
        self.drift, self.schema = DriftWatch(found=self.drift.found), SchemaWatch()
        self.days.has_news = False
        self.adopted_count, self.adopted_time, self.setbacks = successor.count, successor.now, 0
        events, ending = [], set(ended)
        for number, incident in list(scene.announcer.open.items()):
            owners = successor.entities.tracks["owner"][incident.entity]
            if number in ending or not (owners == incident.slot + 1).any():
                events += scene.announcer.close(successor, number, scene.place, "rebaselined")
        return events

    def _set_back(self, scene: Scene, outcome: str) -> Scorer:
        self.outcomes[outcome] += 1
        self.setbacks = min(self.setbacks + 1, 6)
        wait = scene.rules.lasting_records // 4 * 2**self.setbacks
        self.next_try = scene.scorer.count + wait
        return scene.scorer

    def _may_be_due(self, scene: Scene) -> bool:
        if self.setbacks and self._has_news(scene):
            self.setbacks = self.next_try = 0
        if scene.scorer.count < self.next_try or scene.held.all():
            return False
        if any(scene.rules.is_held(name) for name in self.schema.lost):
            return False
        oldest = next(iter(scene.announcer.open.items()), None)
        is_ripe = oldest is not None and scene.has_lasted(oldest[0], oldest[1].since)
        is_due = is_ripe or self._cause(scene, None)[0] is not None
        return is_due and not self.drift.is_escalating

    def _has_news(self, scene: Scene) -> bool:
        """Whether a plain change has come since the last try. Old setbacks must not delay it."""
        if self.schema.change and self.schema.change.count > self.last_try:
            return True
        numbers = takewhile(lambda number: number > self.last_try, reversed(scene.announcer.open))
        counts = scene.scorer.entities.incidents["count"]
        recent = map(scene.announcer.open.__getitem__, islice(numbers, 1000))
        flagged = sum(counts[incident.entity, incident.slot] for incident in recent)
        return bool(flagged > scene.rules.lasting_records / 4)

    def _cause(self, scene: Scene, docket: Docket | None) -> tuple[Cause | None, Change | None]:
        drift, schema = self.drift.change, self.schema.change
        every = scene.rules.settings.relearn_every
        if self.accepting is not None:
            return "accept", drift
        if docket and docket.accepted:
            return "incident", None
        # A stream that never holds still is followed at ever longer intervals.
        rest = scene.rules.lasting_records * 2**self.restlessness
        is_rested = scene.scorer.count - self.adopted_count >= rest
        if drift and is_rested and scene.has_lasted(drift.count, drift.time):
            return "drift", drift
        # A new field hides no fault, so it need not wait for the clock.
        if schema and scene.has_lasted(schema.count, schema.time if self.schema.lost else math.nan):
            return "schema", schema
        if drift:
            return None, None  # a relearn now would take in a change that may yet pass
        if self.days.has_news:
            return "time of day", None
        if every and scene.scorer.count - self.adopted_count >= every:
            return "schedule", None
        return None, None

    def _accepted_fields(self, scene: Scene) -> Array:
        names, wanted = scene.scorer.model.schema.names, self.accepting
        return np.array([wanted is not None and (not wanted or name in wanted) for name in names])

    def _docket(self, scene: Scene) -> Docket:
        accepted = self._accepted_fields(scene)
        wanted = {scene.scorer.model.schema.names[index] for index in np.flatnonzero(accepted)}
        lasting = {
            number
            for number, incident in scene.announcer.open.items()
            if incident.cause in wanted or scene.has_lasted(number, incident.since)
        }
        return relearning.sort_incidents(scene, lasting, accepted)

    def _window_size(self, scene: Scene, docket: Docket) -> int:
        """How many of the latest records came after the change. 0 if they are too few."""
        warmup, closed = scene.rules.settings.warmup, scene.scorer.count // BLOCK * BLOCK
        onsets = [*docket.accepted[:1], *([self.drift.change.count] if self.drift.change else [])]
        size = min(closed - min(onsets, default=0), warmup)
        return size if size >= min(warmup, _LEAST_ACCEPTED, scene.rules.lasting_records - 1) else 0


def delay(scorer: Scorer) -> int:
    """Records between the start of a relearn and its taking over."""
    seconds = _LEARNING_SECONDS * max(len(scorer.model.schema.names) / 40, 1)
    blocks = math.ceil(seconds * scorer.records_per_day / DAY / BLOCK)
    return min(max(blocks, _LEAST_DELAY), _MOST_DELAY) * BLOCK
