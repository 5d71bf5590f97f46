"""A model at work: the statistics that follow the stream, and its entities."""

import copy
import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streamer.engine import tuning, views
from streamer.engine.features.calibration import recalibrate
from streamer.engine.features.daily import DailyMeans
from streamer.engine.features.encoding import DAY, VALUE, Encoding, blank_points, has_bursts
from streamer.engine.jit import Array, Floats
from streamer.engine.jit.lanes import WIDTH, spread_out
from streamer.engine.model.departures import Departures
from streamer.engine.model.learning import Model, aligned, match
from streamer.engine.model.surprise import RANK
from streamer.engine.scoring.controls import Controls
from streamer.engine.scoring.entities import Entities
from streamer.engine.tuning import BLOCK
from streamer.records.batch import Batch
from streamer.settings import DetectorSettings

PROGRESS = np.dtype(
    [
        ("count", "i8"),  # records since the warm-up
        ("scored", "i8"),  # those of them that had a scored field
        ("flagged", "i8"),
        ("per_day", "f8"),  # records, as of the last block
        ("odd_share", "f8"),  # EWMA, among the records of a large fleet's settled entities
    ]
)
THRESHOLDS = np.dtype(
    [
        ("flag", "f8"),  # the surprise from which a record is flagged
        ("alarm", "f8"),  # ... may open an incident; infinite for none at all
        ("gross", "f8"),  # ... may do so without pressure
        ("report", "f8"),  # ... gets an event of its own
        ("expects_bursts", "f8"),  # 1 or 0
        ("fading", "f8"),  # how much faster than by default the fields' peaks fade
        ("sure", "f8"),  # beyond this surprise, a provisional model's counts
        ("trust", "f8"),  # by this share; 1 for any other model
    ]
)
ENTRY = np.dtype(  # one record of the block
    [
        ("time", "f8"),  # NaN if it is wild
        ("offset", "f8"),  # of the wall clock from it
        ("entity", "i8"),  # its slot
        ("incident", "i8"),  # the number of the entity's newest incident, or 0
    ]
)
TALLY = np.dtype([("good", "i8"), ("bad", "i8")])  # one field's values in the block


class Arrays(NamedTuple):
    """A scorer as compiled code sees it."""

    # The model.
    encoding: Encoding
    columns: Array
    members: Array  # (fields, MAX_MEMBERS), padded with -1
    blanket_sizes: Array
    # What follows the stream.
    parameters: views.Parameters
    learns: Array  # (groups, WIDTH) 1, or 0 for a subspace that is held
    calibration: Array
    clock: Array  # one CLOCK
    progress: Array  # one PROGRESS
    thresholds: Array  # one THRESHOLDS
    heard: Array  # per field: the record count at its last value
    # By entity.
    entities: Array
    incidents: Array
    tracks: Array
    views: Array
    # The current block.
    points: Array  # (BLOCK, columns), less the fields in incidents
    values: Array  # (BLOCK, fields) VALUE
    entries: Array  # (BLOCK,) ENTRY
    tally: Array  # (fields,) TALLY
    # The current record.
    point: Array  # whole
    scratch: views.Scratch


class Scorer:
    def __init__(self, model: Model, entities: Entities, daily: DailyMeans) -> None:
        baseline, fields = model.baseline, len(model.schema.names)
        self.model, self.entities, self.daily = replace(model, daily=None), entities, daily
        self.parameters = tuple(own.copy() for own in baseline.parameters)
        self.learns = np.ones((len(baseline.columns), WIDTH), np.float32)
        self.excluded: list[int] = []  # fields that count as missing until the next relearn
        self.calibration, self.clock = baseline.calibration.copy(), model.clock.copy()
        self.progress, self.thresholds = np.zeros(1, PROGRESS), np.full(1, np.inf, THRESHOLDS)
        self.thresholds[["fading", "sure", "trust"]] = 1, 0, 1
        # Where fields burst, some other one soon will, in a way that the training set lacked.
        is_bursty = has_bursts(baseline.fields)
        self._caution = tuning.caution(fields) if is_bursty else 1.0
        self.thresholds["expects_bursts"] = is_bursty or model.learned_from < tuning.SURE_ROWS
        self.heard = np.zeros(fields, np.int64)
        self.progress["per_day"] = self.records_per_day
        self.departures = Departures.start(baseline.reference)
        self.points = blank_points(BLOCK, baseline.encoding)
        self.values, self.tally = np.full((BLOCK, fields), np.nan, VALUE), np.zeros(fields, TALLY)
        self.entries = np.array([(np.nan, 0, 0, 0)] * BLOCK, ENTRY)
        self.point = self.points[0].copy()
        self.scratch = views.Scratch.blank(len(baseline.columns))
        self._arrays: Arrays | None = None

    @classmethod
    def start(cls, model: Model, settings: DetectorSettings) -> "Scorer":
        """With the entities of the model's training set."""
        names = model.entity_names[: settings.max_entities]
        entities = Entities.blank(len(model.schema.names), [None, *names])
        entities.tracks[1:-1] = model.tracks[: len(names)]
        assert model.daily is not None
        return cls(model, entities, copy.deepcopy(model.daily))

    def succeeded_by(self, model: Model, shift: Floats, old: Entities | None = None) -> "Scorer":
        """A scorer of another model that goes on with these entities, their levels moved."""
        old, places = old or self.entities, match(self.model.schema, model.schema)
        # A provisional model's successor has learned all that it had, and perhaps in other units.
        is_afresh = bool(self.model.renew_at) and model.daily is not None
        tracks = aligned(old.tracks, places)
        if is_afresh:
            tracks[["level", "count", "variance", "degrees"]] = 0
        tracks["level"] += shift * (tracks["count"] > 0)
        fresh = np.zeros((len(tracks), len(model.baseline.columns)), views.STATE)
        for name in ("peak", "shift_peak"):  # or a fault that goes on would page again
            peaks = aligned(old.views[name].reshape(len(tracks), -1), places)
            peaks *= (tracks["owner"] > 0) | (not is_afresh)
            fresh[name] = np.moveaxis(spread_out(peaks.T), 1, 0)
        entities = Entities(list(old.names), old.state.copy(), old.incidents.copy(), tracks, fresh)
        slots = np.array([entities.slots.get(name, -1) for name in model.entity_names], np.intp)
        for name in ("level", "count", "variance", "degrees"):
            tracks[name][slots[slots >= 0]] = model.tracks[name][slots >= 0]
        entities.state["pressure"] = 0
        daily = copy.deepcopy(model.daily) if is_afresh else None
        scorer = Scorer(model, entities, daily or self.daily.aligned(places))
        scorer.clock[:], scorer.progress[:], scorer.entries[:] = (
            self.clock,
            self.progress,
            self.entries,
        )
        scorer.tally, scorer.heard = aligned(self.tally, places), aligned(self.heard, places)
        scorer.values = aligned(self.values, places, np.nan)
        if is_afresh:
            scorer.values["centred"] = np.nan  # the new daily means hold these records already
        return scorer

    @property
    def portable_model(self) -> Model:
        """With all that another scorer needs to start from it."""
        return replace(self.model, daily=self.daily)

    @property
    def count(self) -> int:
        return int(self.progress.item(0)[0])

    @property
    def elapsed(self) -> float:
        """Event time in seconds, which never goes back; or NaN."""
        return float(self.clock["elapsed"][0])

    @property
    def records_per_day(self) -> float:
        gap = float(self.clock["gap"][0])
        is_timeless = math.isnan(gap + self.clock["now"][0])
        return tuning.RECORDS_WITHOUT_TIME if is_timeless else DAY / max(gap, 1e-6)

    @property
    def has_time(self) -> bool:
        """Whether the latest records had any."""
        return not np.isnan(self.entries["time"]).all()

    @property
    def held(self) -> Array:
        """A mask over the scored fields."""
        return np.asarray(self.learns.ravel()[: len(self.tally)] == 0)

    @property
    def arrays(self) -> Arrays:
        entities, baseline = self.entities, self.model.baseline
        if self._arrays is None or self._arrays.entities is not entities.state:
            self._arrays = Arrays(
                encoding=baseline.encoding,
                columns=baseline.columns,
                members=baseline.members,
                blanket_sizes=baseline.blanket_sizes,
                parameters=self.parameters,
                learns=self.learns,
                calibration=self.calibration,
                clock=self.clock,
                progress=self.progress,
                thresholds=self.thresholds,
                heard=self.heard,
                entities=entities.state,
                incidents=entities.incidents,
                tracks=entities.tracks,
                views=entities.views,
                points=self.points,
                values=self.values,
                entries=self.entries,
                tally=self.tally,
                point=self.point,
                scratch=self.scratch,
            )
        return self._arrays

    def numbers(self, batch: Batch) -> Floats:
        numbers = self.model.schema.encode(batch)
        if self.excluded:
            numbers[:, self.excluded] = np.nan
        return numbers

    def use_seasons(self, fields: Array, profile: Floats) -> None:
        """Go on with other trends and another profile, and the rest of the model as it is."""
        baseline = replace(self.model.baseline, fields=fields, profile=profile)
        self.model = replace(self.model, baseline=baseline)
        self._arrays = None

    def obey(self, controls: Controls) -> None:
        """Follow the settings and the holds."""
        settings, schema = controls.settings, self.model.schema
        self.learns.flat[: len(self.tally)] = [not controls.is_held(name) for name in schema.names]
        self.excluded = list(map(schema.names.index, schema.excluded(settings)))
        self.thresholds["flag"] = flag = -math.log(settings.false_alarm_rate)
        self.thresholds["report"] = flag if settings.alerts == "records" else np.inf
        if self.model.renew_at:
            rows = self.model.learned_from
            trust = min(rows / settings.warmup, 1) ** tuning.EARLY_TRUST
            self.thresholds[["sure", "trust"]] = math.log(rows), trust
        self._share_budget(controls)

    def _share_budget(self, controls: Controls) -> None:
        per_day = float(self.progress["per_day"][0])
        alarm = tuning.ALARM_SLOPE * math.log(per_day / controls.budget) - tuning.ALARM_OFFSET
        if alarm > tuning.LONE:  # two tests share the budget: of all fields, and of the oddest
            alarm += math.log(2)
        alarm *= self._caution
        gross = max(alarm, min(alarm + tuning.GROSS_MARGIN, tuning.GROSS))
        if self.model.renew_at:  # the less time it has seen, the nearer to gross a page must be
            seconds = self.model.learned_from / per_day * DAY
            alarm += (gross - alarm) * max(1 - seconds / tuning.EARLY_SECONDS, 0)
        self.thresholds[["alarm", "gross"]] = alarm, gross
        self.thresholds["fading"] = math.sqrt(controls.settings.alert_budget)

    def end_block(self, controls: Controls) -> None:
        """Let the statistics move, and see how far the block is from the baseline."""
        views.refresh(self.parameters)
        memory = tuning.CALIBRATION_FLAGS / controls.settings.false_alarm_rate
        recalibrate(self.calibration[:RANK], min(max(memory, 2e3), 1e6))
        if not math.isnan(now := self.clock["now"][0]):
            local, fields = (
                self.entries["time"] + self.entries["offset"],
                self.model.baseline.fields,
            )
            self.daily.add(local, self.values["centred"], fields, now)
            self.progress["per_day"] = self.records_per_day
            self._share_budget(controls)
        self.tally.view(np.int64)[:] = 0
        baseline, turn = self.model.baseline, self.count // BLOCK
        self.departures.update(
            baseline.parameters, baseline.columns, baseline.reference, self.points, turn
        )
