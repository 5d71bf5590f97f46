"""The detector that Python programs, files and Kafka all drive."""

import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from streamer import snapshot
from streamer.engine.drift import following, rebasing, warmup
from streamer.engine.jit import is_cached
from streamer.engine.kernel import score_records
from streamer.engine.model.learning import Model, TrainingSet, learn
from streamer.engine.runs import Output
from streamer.engine.scoring.controls import EVERY_FIELD, Controls, Submit
from streamer.engine.state import MAX_RECORD_TYPES, State
from streamer.engine.tuning import BLOCK
from streamer.errors import ConfigError, InputError, SnapshotError
from streamer.events import Event
from streamer.records.batch import Array, Batch
from streamer.records.conversion import flatten, to_batches
from streamer.records.history import newest
from streamer.records.keys import by_record_type
from streamer.records.missing import record_without_codes
from streamer.records.scope import Origin, Scope
from streamer.records.values import name_of
from streamer.results import ModelSummary, Result, Status
from streamer.settings import MIN_WARMUP, DetectorSettings, first_problem

MAX_FIT_RECORDS = 100_000
_MAX_FIT_VALUES = 5_000_000  # so that a wide table is learned in bounded memory


class Detector:
    """Scores each record in its fields' Markov blankets, and then learns from it.

    The keyword arguments are those of `DetectorSettings`. Results depend on the records alone: not
    on where batches are cut, on the clock, or on a save and load in between.

    >>> import random
    >>> random.seed(0)
    >>> loads = [random.uniform(20, 80) for _ in range(2000)]
    >>> normal = [{"load": load, "temp": random.gauss(30 + load / 2, 1)} for load in loads]
    >>> detector = Detector().fit(normal)
    >>> detector.blankets
    {'load': ['temp'], 'temp': ['load']}
    >>> detector.process([{"load": 50, "temp": 55}, {"load": 25, "temp": 65}]).flagged.tolist()
    [False, True]
    """

    def __init__(self, **settings: Any) -> None:
        for name in ("ignore", "reveal"):
            if isinstance(fields := settings.get(name, ()), str | None):
                settings[name] = [fields] if fields else []
        try:
            self._state = State(Controls(DetectorSettings(**settings)))
        except ValidationError as error:
            raise ConfigError(first_problem(error)) from None

    @classmethod
    def from_settings(cls, settings: DetectorSettings) -> "Detector":
        return cls(**settings.model_dump())

    @property
    def settings(self) -> DetectorSettings:
        return self._state.controls.settings

    def process(self, records: Any, trace: bool = False) -> Result:
        """Score and learn dicts, a pandas, polars or Arrow table, or a 2-D array.

        A warm-up with nothing to score is raised as an error, and another begins. For a `Batch`,
        which comes from a source that goes on, it only shows in `status`.
        """
        state, batches, start = self._state, to_batches(records), 0
        output = Output(state.records, sum(map(len, batches)), trace)
        for batch in batches:
            for record_type, part, indexes in self._parts(batch):
                if stream := state.stream(record_type):
                    stream.process(part, indexes + start, output)
                else:
                    state.turned_away += len(part)
            start += len(batch)
        state.records += start
        if not isinstance(records, Batch):
            self._raise_warmup_error()
        return output.result(self.settings)

    def fit(self, records: Any) -> "Detector":
        """Learn from these records instead of a warm-up, and forget all that came before."""
        parts: dict[str, list[Batch]] = {}
        for batch in to_batches(records):
            for record_type, part, _ in by_record_type(batch, self.settings):
                parts.setdefault(record_type, []).append(part)
        models, problem = {}, InputError(f"learning needs at least {MIN_WARMUP} records")
        for record_type in list(parts)[:MAX_RECORD_TYPES]:
            width = max(1, *(len(part.fields) for part in parts[record_type]))
            count = min(MAX_FIT_RECORDS, _MAX_FIT_VALUES // width)
            try:
                if len(rows := newest(parts[record_type], count)) >= MIN_WARMUP:
                    models[record_type] = learn(TrainingSet(rows), self.settings)
            except InputError as error:
                problem = error
        if not models:
            raise problem
        self._start_from(models)
        return self

    def prime(self, records: Batch) -> None:
        """Start from provisional models of all partitions' records, until the own warm-up ends."""
        parts, controls = by_record_type(records, self.settings), self._state.controls
        models = {
            record_type: model
            for record_type, part, _ in islice(parts, MAX_RECORD_TYPES)
            if (model := warmup.pooled(part, controls))
        }
        self._start_from(models)

    def score_one(self, record: Mapping[Any, Any]) -> float:
        """The score that `process` would give this record now. Nothing changes."""
        state, flat = self._state, record_without_codes(flatten(record), self.settings)
        record_type = self._type_of(flat)
        return (state.streams.get(record_type) or state.new_stream(record_type)).score_one(flat)

    def learn_one(self, record: Mapping[Any, Any]) -> None:
        """`process` for one record whose results are not wanted."""
        state, flat = self._state, record_without_codes(flatten(record), self.settings)
        stream = state.stream(self._type_of(flat))
        state.records += 1
        if stream is None:
            state.turned_away += 1
            return
        stream.learn_one(flat, state.records - 1)
        if stream.error:
            self._raise_warmup_error()

    @property
    def blankets(self) -> dict[str, list[str]]:
        """Each scored field's blanket. With several record types, a field is named `type/field`."""
        models = self.describe()
        return {
            f"{model.record_type or ''}/{it.name}" if len(models) > 1 else it.name: sorted(
                it.blanket
            )
            for model in models
            for it in model.fields
            if it.strength is not None
        }

    def describe(self) -> list[ModelSummary]:
        """Roles and blankets, for each record type that has warmed up."""
        return [
            model.summary(name or None, self.settings) for name, model in self._models().items()
        ]

    def status(self) -> Status:
        return self._state.status()

    def hold(self, fields: Iterable[str] = ()) -> list[Event]:
        """Keep the baseline of these fields, or of all, until `accept`."""
        controls, names = self._state.controls, self._known(fields)
        controls.holds = (
            controls.holds | dict.fromkeys(names, True) if names else {EVERY_FIELD: True}
        )
        for stream, scorer in self._state.scoring():
            scorer.obey(controls)
            if not names:
                stream.policy.withdraw()
            stream.policy.hold(stream.context, names or scorer.model.schema.names)
        return []

    def mute(self, scopes: Iterable[Scope]) -> list[Event]:
        """Learn nothing that happens in these scopes, until they are replaced by others or none.

        Incidents are still reported: it is the pages stage that keeps them from the pager.
        """
        controls, events = self._state.controls, []
        controls.mutes = list(scopes)
        for stream, scorer in self._state.scoring():
            scorer.obey(controls)
            events += stream.incidents.mute(scorer, controls, stream.place)
        return events

    def open_incidents(self) -> list[Event]:
        """Each as an `updated` event, with the source and time of its opening."""
        streams = self._state.streams.values()
        return [event for it in streams if it.scorer for event in it.incidents.describe(it.scorer)]

    def accept(self, fields: Iterable[str] = (), key: str | None = None) -> list[Event]:
        """Take what these fields, or all, do now as normal, and end their `hold`.

        The new baseline takes over within a few hundred records, with an event from `process`.
        With a `key`, which may hold `*`, only those entities get new levels, and holds stay.
        """
        if key is not None:
            return self._accept_entities(Scope(key=key, fields=tuple(self._known(fields))))
        controls, names, events = self._state.controls, self._known(fields), []
        controls.holds = controls.holds | dict.fromkeys(names, False) if names else {}
        for stream, scorer in self._state.scoring():
            scorer.obey(controls)
            if own := [it for it in scorer.model.schema.names if it in names or not names]:
                events += stream.policy.accept(stream.context, own)
        return events

    def follow(self, fields: Iterable[str], origin: Origin) -> list[Event]:
        """Go along with another partition, in which a change of these fields has lasted."""
        stream = self._state.streams.get(origin.record_type)
        if not (stream and stream.settle()) or stream.place.topic != origin.topic:
            return []
        names = set(fields) - set(stream.policy.accepting)
        return following.follow(stream.context, stream.policy.regimes, names, origin.seconds)

    def rollback(self) -> list[Event]:
        """Return to the baseline before the last change, and hold it."""
        if not any(stream.policy.previous for stream, _ in self._state.scoring()):
            raise ConfigError("there is no earlier baseline to roll back to")
        events = self.hold()
        for stream, _ in self._state.scoring():
            if previous := stream.policy.previous:
                scorer, raised = stream.policy.roll_back(stream.context, previous)
                stream.use(scorer)
                events += raised
        return events

    def __reduce__(self) -> tuple[Any, ...]:
        # river copies and pickles its estimators; both go through the plain format.
        return self.from_bytes, (self.to_bytes(),)

    def to_bytes(self) -> bytes:
        return snapshot.dump(self._state)

    @classmethod
    def from_bytes(cls, data: bytes) -> "Detector":
        detector = cls()
        detector._state = snapshot.load(data)
        return detector

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the whole state. A crash leaves the old file or the new one, never a part."""
        path = Path(path)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=f".{path.name}.") as folder:
            with (draft := Path(folder, path.name)).open("wb") as file:
                file.write(self.to_bytes())
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Detector":
        """A detector that goes on exactly where the saved one stood."""
        try:
            return cls.from_bytes(Path(path).read_bytes())
        except SnapshotError as error:
            raise type(error)(f"{path}: {error}") from None

    def branch(self, settings: DetectorSettings) -> "Detector":
        """A detector for another stream, which starts from this one's models."""
        models = self._models()
        if not models:
            raise ConfigError("the model was saved during its warm-up, and has learned nothing yet")
        for model in models.values():
            model.schema.check_fits(self.settings, settings)
        other = self.from_settings(settings)
        other._start_from(models)
        return other

    def reconfigure(self, settings: DetectorSettings) -> list[Event]:
        """Go on with other settings, and close the incidents that cannot go on under them."""
        return self._state.reconfigure(settings)

    @property
    def partitions(self) -> int:
        """How many detectors share the alert budget."""
        return self._state.controls.partitions

    @partitions.setter
    def partitions(self, count: int) -> None:
        self._state.controls.partitions = count
        self._state.share_budget()

    @property
    def alert_from(self) -> int:
        """Records before this Kafka offset, or row, are learned from but raise no events."""
        return self._state.controls.alert_from

    @alert_from.setter
    def alert_from(self, position: int) -> None:
        self._state.controls.alert_from = position

    @property
    def submit(self) -> Submit | None:
        """An executor's `submit`, to learn in the background. Results stay the same."""
        return self._state.controls.submit

    @submit.setter
    def submit(self, submit: Submit | None) -> None:
        self._state.controls.submit = submit

    def headroom(self) -> int:
        """How many records `process` can take now without waiting for a model."""
        streams = self._state.streams
        rooms = [stream.headroom() for stream in streams.values()]
        return min(rooms if "" in streams and len(streams) == 1 else [*rooms, self.settings.warmup])

    @staticmethod
    def compile() -> None:
        """Compile the kernels, or load them, now instead of at the end of the first warm-up."""
        random = np.random.default_rng(0)
        times = np.arange(BLOCK + 100.0)
        numbers = np.column_stack([times, random.normal(size=(len(times), 3)).cumsum(axis=1)])
        Detector(warmup=100, time="x0").process(numbers)

    @staticmethod
    def is_compiled() -> bool:
        return is_cached(score_records)

    def _accept_entities(self, scope: Scope) -> list[Event]:
        found = [(it, rebasing.incidents_in(it.context, scope)) for it, _ in self._state.scoring()]
        if not any(numbers for _, numbers in found):
            raise ConfigError(f"no incident is open on a number in {scope}")
        for stream, numbers in found:
            stream.policy.accept_entities(stream.context, numbers)
        return []

    def _parts(self, batch: Batch) -> Iterator[tuple[str, Batch, Array]]:
        """By record type. A new type takes its share of the budget from its first record on."""
        parts, known = list(by_record_type(batch, self.settings)), self._state.streams
        firsts = [int(indexes[0]) for name, _, indexes in parts if name not in known]
        cuts = [it for it in firsts[: MAX_RECORD_TYPES - len(known)] if it]
        if not cuts:
            yield from parts
            return
        for bounds in pairwise([0, *cuts, len(batch)]):
            pieces = [(it, slice(*it[2].searchsorted(bounds))) for it in parts]
            found = [(name, part[at], indexes[at]) for (name, part, indexes), at in pieces]
            yield from sorted((it for it in found if len(it[2])), key=lambda it: it[2][0])

    def _type_of(self, record: Mapping[str, Any]) -> str:
        split_by = self._state.controls.settings.split_by
        return name_of(record.get(split_by)) if split_by else ""

    def _raise_warmup_error(self) -> None:
        """One record type among several may well hold nothing to score."""
        if (stream := self._state.streams.get("")) and (error := stream.error):
            stream.error = None
            raise error

    def _models(self) -> dict[str, Model]:
        streams = self._state.streams.items()
        return {name: stream.scorer.portable_model for name, stream in streams if stream.scorer}

    def _known(self, fields: Iterable[str]) -> list[str]:
        names = [fields] if isinstance(fields, str) else list(fields)
        scored = {name for _, scorer in self._state.scoring() for name in scorer.model.schema.names}
        if scored and (unknown := sorted(set(names) - scored)):
            raise ConfigError(f"no scored field is named {unknown[0]!r}")
        return names

    def _start_from(self, models: dict[str, Model]) -> None:
        state = self._state = State(replace(self._state.controls, holds={}))
        state.streams = {name: state.new_stream(name, model) for name, model in models.items()}
        state.share_budget()
