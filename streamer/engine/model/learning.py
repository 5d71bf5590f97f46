"""A model, and how it is learned from a training set."""

from dataclasses import dataclass, replace

import numpy as np
from threadpoolctl import ThreadpoolController

from streamer.engine import tuning
from streamer.engine.features.clock import start_clock
from streamer.engine.features.daily import DailyMeans
from streamer.engine.features.encoding import CATEGORY, COUNTER, FIELD, NUMBER, TRACK
from streamer.engine.features.robust import centre_and_spread, quantiles
from streamer.engine.features.standardising import CARRIED, Rows, standardise
from streamer.engine.jit import Array, Floats
from streamer.engine.model.baseline import Baseline, learn_baseline
from streamer.engine.structure.blankets import Structure
from streamer.records.batch import Batch, Cell
from streamer.records.inference import infer_schema
from streamer.records.keys import KAFKA, NONE, number_entities
from streamer.records.schema import FieldSpec, Schema
from streamer.results import FieldSummary, ModelSummary, Relation
from streamer.settings import DetectorSettings, Role

TIME_OF_DAY = "time_of_day"
_THREADS = ThreadpoolController()
# glibc hands freed memory back once it exceeds twice the largest block freed so far (mallopt(3)).
# Without a large one, learning spends a fifth of its time on faulting the same pages in again.
np.empty(2**24, np.uint8)


@dataclass(frozen=True)
class Model:
    schema: Schema
    baseline: Baseline
    blankets: dict[str, dict[str, Relation]]
    typical: list[Cell]  # per scored field: the median, or the commonest category
    spread: Floats
    shift: Floats  # how far the entities' levels lie from those of the model before
    learned_from: int  # records
    # The state in which the training set leaves its entities, its clock and its daily means.
    entity_names: list[str]
    tracks: Array
    clock: Array
    daily: DailyMeans | None  # they are large, so a scorer takes them over
    renew_at: int = 0  # if it is provisional: the number of records to learn the next one from

    @property
    def depth(self) -> float:
        """Training rows for each entity."""
        return self.learned_from / max(len(self.entity_names), 1)

    @property
    def settled_schema(self) -> Schema | None:
        """A provisional model's roles may be wrong, and so must not decide what is kept."""
        return None if self.renew_at else self.schema

    def detached(self, settings: DetectorSettings) -> "Model":
        """For records that need not follow the training set's: no clock, and no last values."""
        clock, tracks = self.clock.copy(), self.tracks.copy()
        clock[["now", "elapsed", "landed"]], clock["strays"], tracks["run"] = np.nan, 0, 0
        schema = Schema(
            self.schema.fields, settings.time or self.schema.time_source, settings.timezone
        )
        return replace(self, schema=schema, clock=clock, tracks=tracks)

    def summary(self, record_type: str | None, settings: DetectorSettings) -> ModelSummary:
        baseline, excluded = self.baseline, self.schema.excluded(settings)
        fields = {
            it.name: FieldSummary(it.name, it.role, it.reason, {}, None, None)
            for it in self.schema.fields
        }
        qualities = zip(
            self.schema.names,
            baseline.strength.tolist(),
            baseline.sufficiency.tolist(),
            strict=True,
        )
        for name, strength, sufficiency in qualities:
            blanket = {
                other: how for other, how in self.blankets[name].items() if other not in excluded
            }
            fields[name] = replace(
                fields[name], blanket=blanket, strength=strength, sufficiency=sufficiency
            )
        for name in excluded:
            fields[name] = FieldSummary(
                name, Role.IGNORED, "left out by the settings", {}, None, None
            )
        is_timeless = self.schema.time_source == KAFKA and np.isnan(self.clock["gap"][0])
        source = NONE if is_timeless else self.schema.time_source
        return ModelSummary(record_type, self.learned_from, source, list(fields.values()))


@dataclass(frozen=True)
class Prior:
    """What a relearn takes over from the running model. Arrays are in its order of fields."""

    schema: Schema
    fields: Array  # FIELD
    tracks: Array  # (the training set's entities, fields)
    daily: DailyMeans
    repairs: Floats  # (rows, protected fields) amounts that stand in for theirs, or NaN
    protected: list[str]  # stuck or held, so that their present values must not be learned


@dataclass(frozen=True)
class TrainingSet:
    """All that learning needs. It is plain data, so a relearn can be run again after a restart."""

    records: Batch
    prior: Prior | None = None
    renew_at: int = 0  # see `Model`


def learn(training: TrainingSet, settings: DetectorSettings) -> Model:
    records, prior = training.records, training.prior
    schema = infer_schema(
        records, settings, *((prior.schema, prior.protected) if prior else (None, []))
    )
    names, entities = number_entities(records, settings.key)
    times = schema.times(records)
    clock, tame = start_clock(times["utc"].copy(), entities)
    times[np.isnan(tame)] = np.nan
    share = min(len(records) / settings.warmup, 1) if training.renew_at else 1
    # The matrices are small: more threads would only spin, and could round differently.
    with _THREADS.limit(limits=1):
        rows = standardise(_rows(training, schema, times, entities))
        baseline, structure = learn_baseline(rows, entities, _echo_span(tame, entities), share)
    medians = quantiles(rows.amounts, [0.5])[0].tolist()
    return Model(
        schema,
        baseline,
        _blankets(schema.names, structure, baseline.follows_time),
        [(spec.categories or [mid])[0] for spec, mid in zip(schema.scored, medians, strict=True)],
        centre_and_spread(rows.amounts)[1],
        rows.shift,
        len(records),
        names,
        rows.tracks,
        clock,
        rows.daily,
        training.renew_at,
    )


def _echo_span(times: Floats, entities: Array) -> float:
    """How many records an entity sends in ECHO_SECONDS."""
    order = np.argsort(entities, kind="stable")
    gaps = np.diff(times[order])[np.diff(entities[order]) == 0]
    gap = max(quantiles(np.append(gaps, np.nan)[:, None], [0.5])[0, 0], 1)
    return float(np.clip(tuning.ECHO_SECONDS / gap, 1, tuning.MAX_ECHO_SPAN))


def blank_fields(schema: Schema) -> Array:
    """FIELD records with what the schema says filled in."""
    fields = np.zeros(len(schema.scored), FIELD)
    fields["kind"] = [_kind(spec) for spec in schema.scored]
    fields["kinds"] = [len(spec.categories) for spec in schema.scored]
    fields["novelty"] = [spec.novelty for spec in schema.scored]
    fields["resets_below"] = [0 if spec.angle else spec.resets_below for spec in schema.scored]
    fields["period"] = [spec.angle.period if spec.angle else 0 for spec in schema.scored]
    return fields


def _rows(training: TrainingSet, schema: Schema, times: Array, entities: Array) -> Rows:
    numbers, fields, prior = schema.encode(training.records), blank_fields(schema), training.prior
    if prior is None:
        tracks = np.zeros((entities.max() + 1, len(fields)), TRACK)
        return Rows(fields, np.zeros(len(fields), bool), numbers, times, entities, {}, tracks, None)
    places = match(prior.schema, schema)
    for name in CARRIED:
        fields[name] = aligned(prior.fields[name], places)
    fields["per_second"] &= np.isfinite(times["utc"]).any()
    repairs = dict(zip(map(schema.names.index, prior.protected), prior.repairs.T, strict=True))
    tracks, daily = aligned(prior.tracks, places), prior.daily.aligned(places)
    return Rows(fields, places >= 0, numbers, times, entities, repairs, tracks, daily)


def match(old: Schema, new: Schema) -> Array:
    """For each scored field of `new`, its place in `old`, or -1 if it is new or of another kind."""
    places = {(it.name, _kind(it), it.leader): index for index, it in enumerate(old.scored)}
    return np.array([places.get((it.name, _kind(it), it.leader), -1) for it in new.scored])


def aligned(array: Array, places: Array, fill: float = 0) -> Array:
    """An array whose last axis is the fields of one schema, in the order of another."""
    result = np.take(array, places, axis=-1)
    result[..., places < 0] = fill
    return result


def _kind(spec: FieldSpec) -> int:
    return CATEGORY if spec.categories else COUNTER if spec.is_rate else NUMBER


def _blankets(
    names: tuple[str, ...], structure: Structure, follows_time: Array
) -> dict[str, dict[str, Relation]]:
    graph = structure.graph
    found: list[dict[int, Relation]] = []
    for index in range(len(names)):
        groups: dict[Relation, set[int]] = {
            "parent": graph.parents[index],
            "child": graph.children(index),
            "neighbour": graph.undirected(index),
            "spouse": graph.spouses(index),
        }
        found.append({other: kind for kind, group in groups.items() for other in sorted(group)})
    for copy, sources in structure.sources.items():
        if len(sources) == 1:  # it has the same neighbours as its original
            found[copy] |= {other: how for other, how in found[sources[0]].items() if other != copy}
        for source in sources:
            found[copy][source] = found[source][copy] = "copy"
    blankets = {
        name: {names[other]: relation for other, relation in members.items()}
        for name, members in zip(names, found, strict=True)
    }
    for index in np.flatnonzero(follows_time).tolist():
        blankets[names[index]][TIME_OF_DAY] = "parent"
    return blankets
