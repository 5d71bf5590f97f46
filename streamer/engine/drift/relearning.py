"""What a relearn learns from, and whether its candidate takes over."""

import copy
from collections.abc import Collection
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from streamer.engine import tuning, views
from streamer.engine.drift.changes import describe, field_changes
from streamer.engine.drift.misfit import Comparison
from streamer.engine.features.clock import seconds_since
from streamer.engine.features.encoding import (
    CATEGORY,
    amounts,
    encode_all,
    without,
)
from streamer.engine.features.robust import means
from streamer.engine.incidents.reporting import IncidentLog, Place
from streamer.engine.jit import Array, Floats
from streamer.engine.jit.lanes import WIDTH
from streamer.engine.kernel import OUTCOME, score_records
from streamer.engine.model.learning import Model, Prior, TrainingSet, learn
from streamer.engine.scoring.controls import Controls, Submit
from streamer.engine.scoring.entities import Entities
from streamer.engine.scoring.scorer import Scorer
from streamer.events import Event
from streamer.records.batch import Batch
from streamer.records.history import Block, History, joined
from streamer.records.keys import number_entities
from streamer.settings import DetectorSettings

Cause = Literal[
    "warm-up",
    "accept",
    "incident",
    "drift",
    "schema",
    "time of day",
    "schedule",
    "settings",
    "upgrade",
    "recurrence",
    "fleet",
    "roles",
]


class Context(NamedTuple):
    """A stream at the moment of a decision about its baseline."""

    scorer: Scorer
    incidents: IncidentLog
    history: History
    controls: Controls
    place: Place

    def announce(
        self, title: str, model: Model, suspects: list[str], found_at: Place | None = None
    ) -> Event:
        """How this model differs from the running one."""
        changes = field_changes(self.scorer.model, model, suspects)
        return self.incidents.event(
            "baseline_changed",
            self.place,
            f"{title}: {describe(changes)}",
            changes=changes,
            found_at=found_at.source() if found_at else None,
        )

    def compare(self, records: Batch, faults: Collection[int] = ()) -> Comparison:
        return Comparison(self.scorer, records, self.controls.settings.key, faults)

    def has_lasted(self, count: int, elapsed: float | None) -> bool:
        """Whether a change that began at this record count, and time, is a lasting one."""
        if self.scorer.count - count < self.controls.lasting_records:
            return False
        if elapsed is None or not self.scorer.has_time:
            return True
        return (
            not seconds_since(self.scorer.clock[0], count, elapsed)
            < self.controls.settings.lasting_seconds
        )


@dataclass
class Job:
    """A model that is being learned, in the background or when it is needed."""

    training: TrainingSet
    settings: DetectorSettings
    cause: Cause = "warm-up"
    since: int = 0  # record counts: that of the change,
    started: int = 0
    due: int = 0
    found_at: Place | None = None
    accepted: list[int] = field(default_factory=list)  # the incidents that it would end
    suspects: list[str] = field(default_factory=list)  # the fields that were seen to change
    commanded: list[str] = field(default_factory=list)  # those that the user has accepted
    resolves: bool = False  # whether even the gross incidents end with it

    def __post_init__(self) -> None:
        self._future: Future[Model] | None = None

    @property
    def protected(self) -> list[str]:
        return self.training.prior.protected if self.training.prior else []

    def is_running(self, submit: Submit | None) -> bool:
        """Starts it first, if there is a background to run in."""
        if self._future is None and submit is not None:
            self._future = submit(learn, self.training, self.settings)
        return self._future is not None and not self._future.done()

    def result(self) -> Model:
        return self._future.result() if self._future else learn(self.training, self.settings)


class Triage(NamedTuple):
    """The open incidents, by number, sorted by what a relearn may do with them."""

    accepted: list[int]  # they last, and become normal
    protected: list[int]  # stuck, absent, held or muted: they must not
    young: list[int]


def triage(context: Context, commanded: Array) -> Triage:
    """`commanded` masks the fields that the user accepts, stuck or held as they may be."""
    scorer, known = context.scorer, context.incidents.open
    numbers, wanted = (
        np.array(list(known), np.int64),
        np.array(scorer.model.schema.names)[commanded],
    )
    who, slots = np.array([(it.entity, it.slot) for it in known.values()], int).reshape(-1, 2).T
    tracks, dead_at = scorer.entities.tracks[who], scorer.entities.incidents["dead_at"][who, slots]
    owned = tracks["owner"] == slots[:, None] + 1
    # A dead field that has just been repaired is about to recover, and is no lasting change.
    is_dead = (dead_at > 0) & (scorer.entities.state["seen"][who] - dead_at < tuning.RECOVERY)
    is_guarded = (scorer.held | is_dead[:, None]) & ~commanded
    is_guarded |= np.array([it.is_muted for it in known.values()], bool)[:, None] & ~commanded
    is_protected = (owned & is_guarded).any(axis=1)
    # A fault that only recurs now and then is no new normal, however long it goes on.
    is_active = (owned & ((tracks["health"] < tuning.MENDING) | commanded)).any(axis=1)
    causes = {
        known[number].cause
        for number in numbers[is_active & ~is_protected].tolist()
        if context.has_lasted(max(number, known[number].unmuted), known[number].since)
        or known[number].is_followed
        or known[number].cause in wanted
    }
    # A change that has lasted in one entity is the same change in those that showed it later.
    is_accepted = np.array([it.cause in causes for it in known.values()], bool) & ~is_protected
    if commanded.any():  # the user does not wait for other faults to pass, nor accept them
        is_protected = ~is_accepted
    masks = (is_accepted, is_protected, ~is_accepted & ~is_protected)
    return Triage(*(numbers[mask].tolist() for mask in masks))


def training_set(
    context: Context,
    recent: Block,
    sorted_: Triage,
    drifting_held: Array,
    past: Batch | None = None,
) -> TrainingSet | None:
    """The past, and the recent records without passing faults; None if a young one fills many."""
    scorer, records = context.scorer, recent.records
    is_passing = ~np.isin(recent.incidents, [0, *sorted_.accepted, *sorted_.protected])
    if is_passing.mean() <= tuning.PASSING_SHARE:
        records = records[~is_passing]
    elif np.isin(recent.incidents, sorted_.young).mean() > tuning.PASSING_SHARE:
        return None
    records = joined([past, records]) if past else records
    names, entities = number_entities(records, context.controls.settings.key)
    slots = [scorer.entities.slots.get(name, -1) for name in names]  # the last slot is blank
    tracks, place = scorer.entities.tracks[slots], {slot: index for index, slot in enumerate(slots)}
    faulty = np.zeros(tracks.shape, bool) | drifting_held
    for incident in map(context.incidents.open.__getitem__, sorted_.protected):
        if (index := place.get(incident.entity)) is not None:
            faulty[index] |= tracks["owner"][index] == incident.slot + 1
    model, fields = scorer.model, np.flatnonzero(faulty.any(axis=0))
    repairs = _repairs(scorer, records, entities, tracks, faulty[entities], fields)
    protected, daily = [model.schema.names[index] for index in fields], copy.deepcopy(scorer.daily)
    return TrainingSet(
        records, Prior(model.schema, model.baseline.fields, tracks, daily, repairs, protected)
    )


def _repairs(
    scorer: Scorer, records: Batch, entities: Array, tracks: Array, faulty: Array, fields: Array
) -> Floats:
    """Draw what the faulty `fields` would have been, so that the new model keeps their old ways."""
    repairs, baseline = np.full((len(records), len(fields)), np.nan), scorer.model.baseline
    if not len(fields):
        return repairs
    fresh, times = tracks.copy(), scorer.model.schema.times(records)
    fresh["run"] = 0
    points, bases, units = encode_all(
        baseline.encoding, scorer.numbers(records), times, entities, fresh, "base", "unit"
    )
    points = without(baseline.encoding, points, faulty | (tracks["owner"] != 0)[entities])
    random = np.random.default_rng(0)
    for column, index in zip(repairs.T, fields, strict=True):
        if baseline.fields["kind"][index] != CATEGORY:
            rows, group = faulty[:, index], [index // WIDTH]
            found = views.expect(scorer.parameters, baseline.columns[group], points[rows], group)[
                :, 0
            ]
            noise = found["spread"][:, index % WIDTH] * random.standard_normal(rows.sum())
            points[rows, index] = drawn = found["expected"][:, index % WIDTH] + noise
            column[rows] = amounts(
                drawn, bases[rows, index], units[rows, index], baseline.fields[index]
            )
    return repairs


def fits_better(context: Context, candidate: Model, job: Job) -> bool:
    """Whether the records since the job began look normal to the candidate, or more so."""
    current = context.scorer
    held_out = context.history.latest(min(current.count - job.started, 4 * tuning.BLOCK))
    if held_out is None:
        return False
    names, entities = number_entities(held_out.records, job.settings.key)
    few = current.entities.chosen({name: current.entities.slots.get(name, -1) for name in names})
    new, old = _stand_ins(current, candidate, few)
    scores = [_rehearse(it, held_out.records, entities + 1, job) for it in (new, old)]
    surprises = np.log1p(np.column_stack(scores))
    after, before = means(surprises)
    if not 0 < after < max(tuning.CANDIDATE_CALM, tuning.CANDIDATE_GAIN * before):
        return False
    # A candidate that ends incidents must also accept the very records that kept them open.
    after, before = means(
        surprises[np.isin(held_out.incidents, job.accepted) & (scores[1] > tuning.ODD_SURPRISE)]
    )
    return bool(after <= tuning.CANDIDATE_GAIN_ON_ODD * before)


def _stand_ins(current: Scorer, candidate: Model, entities: Entities) -> tuple[Scorer, Scorer]:
    """Throwaway scorers of the candidate and of the current model, as it stands."""
    old = current.succeeded_by(current.model, np.zeros(len(current.tally)), entities)
    old.parameters, old.calibration = copy.deepcopy((current.parameters, current.calibration))
    return current.succeeded_by(candidate, candidate.shift, entities), old


def _rehearse(scorer: Scorer, records: Batch, slots: Array, job: Job) -> Floats:
    """The surprises of past records, without the protected fields and without incidents."""
    scorer.entities.state["open"] = scorer.entities.tracks["run"] = 0
    schema, size = scorer.model.schema, len(records)
    numbers, outcomes = schema.encode(records), np.zeros(size, OUTCOME)
    left_out = {*job.protected, *schema.excluded(job.settings)}
    numbers[:, [name in left_out for name in schema.names]] = np.nan
    score_records(
        scorer.arrays, numbers, schema.times(records), slots, slots, outcomes, 0, size, True
    )
    return outcomes["calm"]
