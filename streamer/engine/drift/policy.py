"""When the baseline changes.

- A change is noticed as an incident, as drift, in the schema, or in the daily pattern.
- Once it has lasted, a relearn starts on the latest records and a sample of the past. Its candidate
  is due a fixed number of records later, and takes over if those records suit it. Otherwise the
  next try waits longer.
- A gross incident stands on after that, and the baseline that it left is remembered. When the
  stream returns to a remembered baseline, that takes over again.
- A state that keeps recurring is learned too, and is remembered beside the present baseline.
- A change in a minority of the entities gives those entities new levels, and relearns nothing.
- A large fleet is learned from a panel of its entities, and again as they recur. That is no change
  of the baseline, and no more is a provisional model's successor; neither is announced.
- A stuck or held field is never part of a new baseline, unless the user accepts it.
- A command touches only the fields that it names.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from itertools import islice, takewhile
from typing import Literal

import numpy as np

from streamer.engine import tuning
from streamer.engine.drift import past, relearning, returning, revision, standing, warmup
from streamer.engine.drift.changes import field_changes, has_moved
from streamer.engine.drift.detection import Change, DriftDetector, SchemaDetector, SeasonDetector
from streamer.engine.drift.panel import Panel
from streamer.engine.drift.rebasing import rebase_accepted, rebase_entities
from streamer.engine.drift.recurrence import Recurrence
from streamer.engine.drift.regimes import Regime, Regimes
from streamer.engine.drift.relearning import Cause, Context, Job, Triage
from streamer.engine.drift.revision import Revisions
from streamer.engine.features.encoding import DAY
from streamer.engine.jit import Array, Floats
from streamer.engine.model.learning import Model, aligned, match
from streamer.engine.scoring.scorer import Scorer
from streamer.engine.tuning import BLOCK
from streamer.events import Event, Reason
from streamer.records.batch import Batch
from streamer.records.history import Block
from streamer.records.keys import number_entities

Setback = Literal["rejected", "failed"]
OUTCOMES = ("adopted", "rejected", "failed")


@dataclass
class Policy:
    drift: DriftDetector = field(default_factory=DriftDetector)
    schema: SchemaDetector = field(default_factory=SchemaDetector)
    seasons: SeasonDetector = field(default_factory=SeasonDetector)
    recurrence: Recurrence = field(default_factory=Recurrence)
    regimes: Regimes = field(default_factory=Regimes)
    panel: Panel = field(default_factory=Panel)
    revisions: Revisions = field(default_factory=Revisions)
    job: Job | None = None
    previous: Model | None = None
    past: Batch | None = None  # a sample of the present regime's earlier records
    accepting: list[str] = field(default_factory=list)  # the fields of an `accept` that waits
    accepted: list[int] = field(default_factory=list)  # standing, until the next record
    rebasing: list[int] = field(default_factory=list)  # accepted by key, until the block ends
    outdated_at: int | None = None  # the record count at which the settings left the model behind
    adopted_count: int = 0
    adopted_time: float = math.nan
    next_try: int = 0
    last_try: int = 0
    setbacks: int = 0  # relearns in a row that did not take over
    restlessness: int = 0  # relearns in a row that drift alone has caused
    outcomes: dict[str, int] = field(default_factory=lambda: dict.fromkeys(OUTCOMES, 0))

    def __post_init__(self) -> None:
        self._decided: tuple[Job, Model | Setback] | None = None

    def review(self, context: Context) -> tuple[Scorer, list[Event]]:
        """After a block: end what stands no longer, and go back if the stream has."""
        scorer, incidents, regimes = context.scorer, context.incidents, self.regimes
        is_away = regimes.earlier and returning.is_worth_a_look(context)
        self.rebasing = [number for number in self.rebasing if number in incidents.open]
        events = rebase_accepted(context, regimes, self.rebasing) if self.rebasing else []
        if incidents.standing or is_away:
            context.history.redact()
            block = context.history.blocks[-1]
            recovered = standing.recovered(context, regimes, block)
            may_be_back = is_away or recovered
            if regime := may_be_back and returning.regime_of(context, regimes, block, recovered):
                scorer, raised = self.go_back(context, regime)
                context, events = context._replace(scorer=scorer), events + raised
            events += incidents.close(scorer, recovered, context.place, "recovered")
            events += standing.rebaseline(context, regimes, standing.overdue(context))
        regimes.prune(incidents)
        if self.past is None and not (self.drift.change or self.schema.change):
            self.past = past.collect(context, max(self.adopted_count, self.outdated_at or 0))
        stay, incidents.stay = incidents.stay, None
        if stay and not self.job and (training := self.recurrence.update(context, stay)):
            due = scorer.count + delay(scorer)
            settings = context.controls.settings
            self.job = Job(training, settings, "recurrence", started=scorer.count, due=due)
            self.job.is_running(context.controls.submit)
        return scorer, events

    def revise(self, context: Context, block: Batch) -> list[Event]:
        """After a block: see which guesses about fields it refutes."""
        names, events = self.revisions.update(context, block)
        if names:
            self.past = self.past and self.past.without(names)
            self.panel.parts = [part.without(names) for part in self.panel.parts]
            self.schema.announced |= dict.fromkeys(names, "changed_type")  # it has not "appeared"
        return events

    def until_renewal(self, context: Context) -> float:
        """The records to come before a provisional model is learned again; infinite for another."""
        if not (size := context.scorer.model.renew_at):
            return math.inf
        left = min(size, context.controls.settings.warmup) - context.history.size
        if self.accepting:  # a model of the whole topic may have seen few records of its own
            left = min(left, warmup.next_size(0, context.controls.settings) - context.history.size)
        return max(left, self.next_try - context.scorer.count, 0)

    def consider(self, context: Context) -> list[Event]:
        """Start a relearn if one is called for, or give single entities new levels."""
        if context.scorer.model.renew_at:
            if not (self.job or self.until_renewal(context)):
                self.job, self.accepting = warmup.renewal(context, self.accepting), []
                self.job.is_running(context.controls.submit)
            return []
        if not (self.job or self.accepting or self.schema.lost):
            self._start_revision(context)
        if self.job or not (self.accepting or self._may_be_due(context)):
            return []
        self.next_try = context.scorer.count + 2 * BLOCK
        triage, events = relearning.triage(context, self._commanded(context)), list[Event]()
        if self._cause(context, triage)[0] is None:
            return events
        recent = context.history.latest(self._training_size(context, triage))
        if recent and triage.accepted and (recent.incidents > 0).mean() < 0.5:
            triage, events = rebase_entities(
                context, self.regimes, recent, triage, bool(self.accepting)
            )
            if events and not triage.accepted:
                self.accepting = []
        cause, change = self._cause(context, triage)
        if recent and cause is not None:
            self._start(context, recent, triage, cause, change)
        return events

    def decide(self, context: Context, job: Job) -> Model | Setback:
        """The candidate of a job that is due, if it may take over. Changes nothing."""
        if self._decided and self._decided[0] is job:
            return self._decided[1]
        try:
            outcome = self._judge(context, job.result(), job)
        except Exception:  # whatever went wrong in learning, the old model still works
            outcome = "failed"
        self._decided = job, outcome
        return outcome

    def conclude(self, context: Context, job: Job) -> tuple[Scorer, list[Event]]:
        """Let a candidate that is due take over, or not. Returns the scorer from here on."""
        model, current = self.decide(context, job), context.scorer
        self.job = self._decided = None
        if isinstance(model, str):
            self.outcomes[model] += 1
            self.setbacks = min(self.setbacks + 1, tuning.MAX_SETBACKS)
            self.next_try = current.count + context.controls.lasting_records // 4 * 2**self.setbacks
            return current, []
        # The gaps in a training set say nothing of the stream's pace, unless it has all records.
        if job.cause == "warm-up":
            current.clock["gap"] = model.clock["gap"]
        model = replace(model, clock=current.clock.copy())
        if job.cause in ("warm-up", "fleet"):
            return self._hand_over(context, model, model.shift, [], job.accepted)
        self.outcomes["adopted"] += 1
        if job.cause == "recurrence":
            self.regimes.add(current.count, model, context.incidents)
            return current, [
                context.announce("a state that keeps recurring is normal too", model, [])
            ]
        age = (current.count - self.adopted_count) / context.controls.lasting_records
        restlessness = min(self.restlessness + (job.cause == "drift"), tuning.MAX_RESTLESSNESS)
        self.previous, self.restlessness = (
            current.model,
            restlessness * (age < tuning.RESTLESS_SPAN),
        )
        if job.started >= self._renewed_at(context):
            self.outdated_at = None
        event = context.announce(f"new baseline ({job.cause})", model, job.suspects, job.found_at)
        # A model with a refuted role is no baseline to return to.
        is_refuted = job.cause == "roles" and job.resolves
        ended = (
            job.accepted if is_refuted else standing.let_stand(context, self.regimes, job, model)
        )
        self.panel.keep(self.panel.rows["count"] >= job.since)
        return self._hand_over(context, model, model.shift, [event], ended)

    def go_back(self, context: Context, regime: Regime) -> tuple[Scorer, list[Event]]:
        """Let an earlier regime take over."""
        causes = [it.cause for it in context.incidents.open.values() if it.is_return]
        event = context.announce("back to an earlier baseline", regime.model, causes)
        ended = returning.enter(context, self.regimes, regime)
        self.withdraw()
        self.previous, self.past, self.panel = None, None, Panel(self.panel.share)
        return self._hand_over(context, regime.model, regime.shift, [event], ended, "recovered")

    def settle_accepted(self, context: Context) -> list[Event]:
        numbers, self.accepted = self.accepted, []
        return standing.rebaseline(context, self.regimes, numbers)

    def hold(self, context: Context, names: Collection[str]) -> None:
        """Give up what would change the baseline of these fields, and nothing else."""
        if self.job and not {*self.job.suspects, *self.job.commanded}.isdisjoint(names):
            self.withdraw()
        self.accepting = [name for name in self.accepting if name not in names]
        self.accepted = sorted(set(self.accepted) - standing.of_fields(context, names))

    def accept(self, context: Context, names: list[str]) -> list[Event]:
        numbers = standing.of_fields(context, names)
        self.accepted = sorted({*self.accepted, *numbers})
        if numbers and not (context.incidents.open or self.drift.change):
            return []  # the model has adapted already
        self.withdraw()
        self.accepting = sorted({*self.accepting, *names})
        return self.consider(context)

    def accept_entities(self, context: Context, numbers: list[int]) -> None:
        self.accepted = sorted({*self.accepted, *(context.incidents.standing.keys() & numbers)})
        self.rebasing = sorted({*self.rebasing, *(context.incidents.open.keys() & numbers)})

    def withdraw(self) -> None:
        """Drop the relearn that is under way. An `accept` that it served waits again."""
        if self.job:
            self.accepting, self.job = sorted({*self.accepting, *self.job.commanded}), None

    def roll_back(self, context: Context, model: Model) -> tuple[Scorer, list[Event]]:
        """What stood since the last relearn is closed. If it goes on, the old model pages again."""
        current, ended = context.scorer.model, self.regimes.undo(model)
        shift = -aligned(current.shift, match(current.schema, model.schema))
        event = context.announce("baseline rolled back", model, [])
        self.previous = self.job = self.past = None
        self.panel = Panel(self.panel.share)
        return self._hand_over(context, model, shift, [event], ended, "reconfigured")

    def _judge(self, context: Context, model: Model, job: Job) -> Model | Setback:
        if job.cause in ("accept", "recurrence", "warm-up", "roles"):
            return model
        changes = field_changes(context.scorer.model, model, job.suspects)
        # Drift that lay only in the protected fields leaves nothing to adopt.
        is_idle = job.cause == "drift" and job.protected and not any(map(has_moved, changes))
        return model if not is_idle and relearning.fits_better(context, model, job) else "rejected"

    def _start_revision(self, context: Context) -> None:
        is_waiting = self.setbacks and context.scorer.count < self.next_try
        if is_waiting or not (names := self.revisions.due(context)):
            return
        size = min(context.controls.settings.warmup, context.scorer.count - self.regimes.entered)
        if size >= min(context.controls.settings.warmup, tuning.MIN_ACCEPTED) and (
            recent := context.history.latest(size)
        ):
            recent = revision.with_newcomers(context, recent, names)
            self._start(context, recent, revision.triage(context, names), "roles", None)

    def _start(
        self, context: Context, recent: Block, triage: Triage, cause: Cause, change: Change | None
    ) -> None:
        scorer, names = context.scorer, context.scorer.model.schema.names
        held, departed = scorer.held & ~self._commanded(context), scorer.departures.sizes > 1
        earlier, since = None, self._onset(triage)
        revised = self.revisions.due(context) if cause == "roles" else []
        if revised:  # a change in another field has not lasted, so it is not learned
            held, since = ~np.isin(names, revised), self.regimes.entered
        if cause == "fleet" or self._is_too_thin(context, recent):
            if (sampled := self.panel.since(since)) is None:
                return
            recent = sampled
        elif self.past and cause not in ("accept", "settings") and not self.schema.change:
            earlier = past.still_valid(context, self.past, recent.records, triage.protected)
        if earlier:
            latest = slice(-past.size(context.controls.settings.warmup), None)
            recent = Block(recent.records[latest], recent.incidents[latest])
        training = relearning.training_set(context, recent, triage, held & departed, earlier)
        if training is None:
            return
        incidents = [context.incidents.open[number] for number in triage.accepted]
        suspects = revised + [incident.cause for incident in incidents]
        suspects += [names[index] for index in np.flatnonzero(departed & ~held)]
        self.job = Job(
            training,
            context.controls.settings,
            cause,
            since=since,
            started=scorer.count,
            due=scorer.count // BLOCK * BLOCK + (BLOCK if cause == "accept" else delay(scorer)),
            found_at=incidents[0].place if incidents else change.place if change else None,
            accepted=triage.accepted,
            suspects=list(dict.fromkeys(suspects)),
            commanded=self.accepting,
            resolves=bool(self.accepting or self.revisions.refuted.keys() & revised),
        )
        self.job.is_running(context.controls.submit)
        self.accepting, self.last_try = [], scorer.count

    def _hand_over(
        self,
        context: Context,
        model: Model,
        shift: Floats,
        announced: list[Event],
        ended: list[int],
        reason: Reason = "rebaselined",
    ) -> tuple[Scorer, list[Event]]:
        """Close the `ended` incidents, and those whose fields the successor does not score."""
        incidents, successor = context.incidents, context.scorer.succeeded_by(model, shift)
        self.regimes.follow(context.scorer.model, model, shift)
        self.drift, self.schema = DriftDetector(found=self.drift.found), SchemaDetector()
        self.seasons.has_changed, self.setbacks, self.revisions = False, 0, Revisions()
        self.adopted_count, self.adopted_time = successor.count, successor.elapsed
        events = [*announced, *incidents.close(successor, ended, context.place, reason)]
        lost = incidents.without_fields(successor)
        events += incidents.close(successor, lost, context.place, "rebaselined")
        self.regimes.prune(incidents)
        return successor, events

    def _may_be_due(self, context: Context) -> bool:
        if self.setbacks and self._has_plain_change(context):
            self.setbacks = self.next_try = 0
        if context.scorer.count < self.next_try or (
            context.scorer.held.all() and self.outdated_at is None
        ):
            return False
        if any(map(context.controls.is_held, self.schema.lost)):
            return False
        oldest = next(iter(context.incidents.open.items()), None)
        is_ripe = oldest is not None and context.has_lasted(oldest[0], oldest[1].since)
        is_ripe |= any(it.is_followed for it in islice(context.incidents.open.values(), 1000))
        return (
            is_ripe or self._cause(context, None)[0] is not None
        ) and not self.drift.is_escalating

    def _has_plain_change(self, context: Context) -> bool:
        """Whether one has come since the last try. Old setbacks must not delay it."""
        if self.schema.change and self.schema.change.record > self.last_try:
            return True
        known, counts = context.incidents.open, context.scorer.entities.incidents["count"]
        numbers = takewhile(lambda number: number > self.last_try, reversed(known))
        flagged = sum(counts[known[n].entity, known[n].slot] for n in islice(numbers, 1000))
        return bool(flagged > context.controls.lasting_records / 4)

    def _cause(self, context: Context, triage: Triage | None) -> tuple[Cause | None, Change | None]:
        drift, schema, count = self.drift.change, self.schema.change, context.scorer.count
        if self.accepting:
            return "accept", drift
        if triage and triage.accepted:
            return "incident", None
        # This comes before a mild drift: entities look different once their levels have settled.
        depth = context.scorer.model.depth
        is_far = context.scorer.departures.sizes.max() > tuning.MILD_DRIFT
        if depth < tuning.DEEP and not is_far and self.panel.depth >= tuning.DEEPER * depth:
            return "fleet", None
        # A stream that never holds still is followed at ever longer intervals.
        rest = context.controls.lasting_records * 2**self.restlessness
        if (
            drift
            and count - self.adopted_count >= rest
            and context.has_lasted(drift.record, drift.elapsed)
        ):
            return "drift", drift
        # A new field hides no fault, so it need not wait for the clock.
        if schema and context.has_lasted(
            schema.record, schema.elapsed if self.schema.lost else None
        ):
            return "schema", schema
        if drift:
            return None, None  # a relearn now would take in a change that may yet pass
        if self.outdated_at is not None and count >= self._renewed_at(context):
            return "settings", None
        if context.scorer.model.baseline.lacks_views and not context.scorer.held.any():
            return (
                "upgrade" if context.history.size > context.controls.settings.warmup else None,
                None,
            )
        if self.seasons.has_changed:
            return "time of day", None
        every = context.controls.settings.relearn_every
        return "schedule" if every and count - self.adopted_count >= every else None, None

    def _renewed_at(self, context: Context) -> int:
        """The count from which a whole training set has been kept under the present settings."""
        return (self.outdated_at or 0) + context.controls.settings.warmup + BLOCK

    def _commanded(self, context: Context) -> Array:
        return np.isin(context.scorer.model.schema.names, self.accepting)

    def _onset(self, triage: Triage) -> int:
        """The count from which the records are as the next baseline should be."""
        changes = (self.drift.change, self.schema.change if len(self.panel.rows) else None)
        middle = triage.accepted[(len(triage.accepted) - 1) // 2 :][:1]  # the oldest may be chance
        onsets = [*middle, *(it.record for it in changes if it)]
        return max(min(onsets, default=0), self.regimes.entered)

    def _is_too_thin(self, context: Context, recent: Block) -> bool:
        """Whether entities do recur, but too seldom to do so in these records."""
        if self.panel.depth < tuning.DEEPER:
            return False
        names = number_entities(recent.records, context.controls.settings.key)[0]
        return len(recent.records) < tuning.DEEPER * len(names)

    def _training_size(self, context: Context, triage: Triage) -> int:
        """How many of the latest records came after the change. 0 if they are too few."""
        full, history = context.controls.settings.warmup, context.history
        closed = context.scorer.count - history.filled
        size = min(closed - self._onset(triage), full, history.size - history.filled)
        least = min(full, tuning.MIN_ACCEPTED, context.controls.lasting_records - 1)
        return size if size >= least else 0


def delay(scorer: Scorer) -> int:
    """Records between the start of a relearn and its taking over."""
    seconds = tuning.LEARNING_SECONDS * max(len(scorer.tally) / tuning.LEARNING_FIELDS, 1)
    blocks = math.ceil(seconds * scorer.records_per_day / DAY / BLOCK)
    return min(max(blocks, tuning.MIN_DELAY), tuning.MAX_DELAY) * BLOCK
