"""Events for one record type: their ids, and what was last said about each open incident."""

import math
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np

from streamer.engine.incidents import lifecycle
from streamer.engine.incidents.explanation import Explainer
from streamer.engine.incidents.relevance import least_change, matters
from streamer.engine.jit import Struct
from streamer.engine.jit.lanes import WIDTH
from streamer.engine.scoring.controls import Controls
from streamer.engine.scoring.entities import MAX_OPEN
from streamer.engine.scoring.scorer import Scorer
from streamer.engine.tuning import BLOCK, HEALING
from streamer.events import (
    Event,
    EventType,
    FieldExplanation,
    KafkaSource,
    Reason,
    RowSource,
    SchemaChange,
    Severity,
    Sighting,
    Source,
    id_of,
)
from streamer.records.values import moment
from streamer.settings import DetectorSettings

SMALLEST_P = 1e-300
_MAX_FIELDS = 5  # in an event
_MENDING = 2 * HEALING  # the health of two normal values in a row
_ENDINGS = {
    "recovered": "recovered",
    "rebaselined": "is taken as the new normal",
    "superseded": "goes on as part of a new incident",
    "evicted": "is no longer followed, to make room for other keys",
    "reconfigured": "is no longer followed, after a rollback or a change of settings",
}


@dataclass(slots=True)
class Place:
    """The record at which something happens. Its `repr` is part of an incident's id."""

    topic: str | None
    partition: int
    position: int  # the Kafka offset, or else the row
    part: int
    time: float

    def source(self, position: int | None = None) -> Source:
        position = self.position if position is None else position
        if self.topic is None:
            return RowSource(row=position)
        return KafkaSource(topic=self.topic, partition=self.partition, offset=position)


@dataclass
class Standing:
    """What is left of an incident once the model has adapted to it, and no longer objects."""

    regime: int | None  # the number of the one that it left; None for its entity's earlier levels
    fields: list[str]  # those that were far off
    count: int
    sightings: list[tuple[int, float, float]]  # position, time and surprise: first, worst and last
    calm: int = 0  # its latest records that fit the baseline that it left
    last_error: tuple[int, int] | None = None  # in an unscored field: the stream's and own count


@dataclass
class Stay:
    """The span of an incident that has recovered."""

    start: int  # record counts
    end: int
    seconds: float  # NaN without a time
    flagged: int


@dataclass
class OpenIncident:
    entity: int
    slot: int
    cause: str
    place: Place
    since: float  # elapsed time when it opened, or was unmuted
    id: str | None = None  # None until it is reported
    sentence: str = ""
    fields: list[FieldExplanation] = field(default_factory=list)
    rank: int = 0  # sets its `dedup_key` apart from those of standing incidents with its cause
    is_return: bool = False  # to an earlier regime, and so not reported
    near: int = 0  # its latest records in a row that were normal in that regime
    ignored: list[str] = field(default_factory=list)  # fields whose departure did not matter
    is_muted: bool = False  # and so not learned
    unmuted: int = 0  # the record count at which it last stopped being so
    is_followed: bool = False  # its change has lasted in another partition
    standing: Standing | None = None


@dataclass
class IncidentLog:
    record_type: str | None
    open: dict[int, OpenIncident] = field(default_factory=dict)  # by number, oldest first
    standing: dict[int, OpenIncident] = field(default_factory=dict)  # the same, but in no slot
    stay: Stay | None = None  # the longest that has ended in this block

    def __post_init__(self) -> None:
        self._by_entity: dict[int, dict[int, OpenIncident]] = {}
        for number, known in self.standing.items():
            self._by_entity.setdefault(known.entity, {})[number] = known

    def everything(self) -> dict[int, OpenIncident]:
        return self.standing | self.open

    def standing_of(self, entity: int) -> dict[int, OpenIncident]:
        return self._by_entity.get(entity, {})

    def faults(self) -> list[int]:
        """The open incidents that are no return."""
        return [number for number, known in self.open.items() if not known.is_return]

    def event(
        self,
        kind: EventType,
        place: Place,
        summary: str,
        cause: str = "",
        key: str | None = None,
        **details: Any,
    ) -> Event:
        about = (place.topic, self.record_type, key or None, cause or kind)
        return Event(
            id=id_of(kind, about, place.partition, place.position, place.part, place.time, summary),
            type=kind,
            dedup_key=id_of(about),
            source=place.source(),
            time=moment(place.time),
            key=key or None,
            record_type=self.record_type,
            summary=summary,
            **details,
        )

    def schema_changed(self, place: Place, change: SchemaChange) -> Event:
        summary = f"field {change.name} {change.change.replace('_', ' ')}"
        cause = f"{change.name} {change.change}"
        return self.event("schema_changed", place, summary, cause, schema_changes=[change])

    def anomaly(
        self, explainer: Explainer, place: Place, outcome: Struct, settings: DetectorSettings
    ) -> list[Event]:
        found, sentence = explainer.explain(int(outcome["top"]))
        if not matters(found, settings):
            return []
        key, p_value = explainer.scorer.entities.names[explainer.who], _p_value(outcome["surprise"])
        details = {"p_value": p_value, "fields": [found], "severity": _floor([found], settings)}
        return [self.event("anomaly", place, sentence, found.name, key, **details)]

    def mute(self, scorer: Scorer, controls: Controls, place: Place) -> list[Event]:
        """Follow the mutes. What outlasts one must last anew before it can become normal.

        An incident stays open for a while after its fault. If its mute ends in that while, an
        update says so, and another follows if the fault comes back.
        """
        events, entities = [], scorer.entities
        for known in self.open.values():
            was_muted = known.is_muted
            known.is_muted = controls.is_muted(entities.names[known.entity], known.cause)
            if known.is_muted or not was_muted:
                continue
            known.unmuted, known.since = scorer.count, scorer.elapsed
            owned = lifecycle.fields_of(entities, known.entity, known.slot)
            if known.id and (entities.tracks["health"][known.entity, owned] >= _MENDING).all():
                lifecycle.postpone(entities.incidents[known.entity, known.slot])
                summary = f"{known.cause} looks normal again ({known.sentence})"
                events.append(self._event("updated", scorer, known, place, summary, mending=True))
        return events

    def describe(self, scorer: Scorer) -> list[Event]:
        """Each open incident that was reported, as an update that is dated like its opening."""
        return [
            self._event("updated", scorer, known, known.place, known.sentence)
            for known in self.everything().values()
            if known.id
        ]

    def follow(
        self, explainer: Explainer, place: Place, controls: Controls, returns: Collection[int]
    ) -> list[Event]:
        """The events that one entity's incidents signal.

        They are put off before alerts begin, and for the slots of `returns` to an earlier regime.
        """
        scorer, who = explainer.scorer, explainer.who
        events, incidents = [], scorer.entities.incidents[who]
        for slot in sorted(
            np.flatnonzero(incidents["signal"]).tolist(), key=lambda it: -incidents["signal"][it]
        ):
            incident = incidents[slot]
            number, signal = int(incident["number"]), incident["signal"]
            incident["signal"], ended = 0, list[Event]()
            if signal == lifecycle.OPENED:
                cause = scorer.model.schema.names[incident["cause"]]
                ended = self._make_room(scorer, who, slot, "" if slot in returns else cause, place)
                events += ended
                is_muted = controls.is_muted(scorer.entities.names[who], cause)
                self.open[number] = OpenIncident(
                    who, slot, cause, place, scorer.elapsed, is_muted=is_muted
                )
            if signal == lifecycle.RECOVERED:
                events += self.close(scorer, [number], place, "recovered")
                continue
            self.open[number].is_return = slot in returns
            if slot in returns:
                if incident["count"] < 2 * BLOCK:  # from then on, it is looked at when it grows
                    lifecycle.postpone(incident)
            elif place.position < controls.alert_from:
                lifecycle.postpone(incident)
            elif controls.settings.alerts == "incidents":
                known = self.open[number]
                events += self._report(explainer, known, place, controls.settings, bool(ended))
        return events

    def _make_room(
        self, scorer: Scorer, who: int, slot: int, cause: str, place: Place
    ) -> list[Event]:
        """A pager knows one incident for each cause, and an entity has only so many."""
        numbers = sorted(self.open.keys() & set(scorer.entities.incidents["number"][who].tolist()))
        is_full = len(numbers) + 1 >= MAX_OPEN
        ended = [it for it in numbers if self.open[it].cause == cause] or numbers[:is_full]
        for number in ended:
            lifecycle.supersede(scorer.entities, who, self.open[number].slot, slot)
        return self.close(scorer, ended, place, "superseded")

    def without_fields(self, scorer: Scorer) -> list[int]:
        """The incidents whose fields this scorer does not score."""
        scored = set(np.delete(scorer.model.schema.names, scorer.excluded).tolist())
        return [
            number
            for number, known in self.everything().items()
            if (
                scored.isdisjoint(known.standing.fields) and not known.standing.last_error
                if known.standing
                else not lifecycle.fields_of(scorer.entities, known.entity, known.slot).any()
            )
        ]

    def stand(self, scorer: Scorer, fields: dict[int, list[str]], regime: int | None) -> None:
        """Keep these incidents open, but free their slots and fields for the next fault."""
        is_sorted = min(fields, default=math.inf) > next(reversed(self.standing), 0)
        for number in sorted(fields):
            known = self.standing[number] = self.open.pop(number)
            known.standing = Standing(regime, fields[number], *_figures(scorer, known))
            self._by_entity.setdefault(known.entity, {})[number] = known
            lifecycle.end(scorer.entities, known.entity, known.slot)
        if not is_sorted:
            self.standing = dict(sorted(self.standing.items()))

    def add_standing(self, count: int, known: OpenIncident) -> None:
        """Open an incident that takes no slot, under the latest number that is free."""
        number = next(
            n for n in range(count, -(2**62), -1) if n not in self.open and n not in self.standing
        )
        is_sorted = number > next(reversed(self.standing), 0)
        self.standing[number] = self._by_entity.setdefault(known.entity, {})[number] = known
        if not is_sorted:
            self.standing = dict(sorted(self.standing.items()))

    def close(
        self, scorer: Scorer, numbers: Iterable[int], place: Place, reason: Reason
    ) -> list[Event]:
        events = []
        for number in sorted(set(numbers)):
            if not (known := self.open.pop(number, None) or self.standing.pop(number, None)):
                continue
            count = _figures(scorer, known)[0]
            if known.id:
                summary = (
                    f"{known.cause} {_ENDINGS[reason]} (flagged records: {count}; {known.sentence})"
                )
                events.append(self._event("closed", scorer, known, place, summary, reason=reason))
            is_longest = not self.stay or count > self.stay.flagged
            if reason == "recovered" and is_longest and not (known.is_return or known.is_muted):
                self.stay = Stay(number, scorer.count, scorer.elapsed - known.since, count)
            if not known.standing:
                _forget_peaks(scorer, known)
                lifecycle.end(scorer.entities, known.entity, known.slot)
                continue
            del self._by_entity[known.entity][number]
            if not self._by_entity[known.entity]:
                del self._by_entity[known.entity]
        return events

    def _report(
        self,
        explainer: Explainer,
        known: OpenIncident,
        place: Place,
        settings: DetectorSettings,
        supersedes: bool,
    ) -> list[Event]:
        """Nothing while no field of it matters, unless it has taken a reported one's place."""
        scorer = explainer.scorer
        owned = np.flatnonzero(lifecycle.fields_of(scorer.entities, known.entity, known.slot))
        ranked = explainer.ranked(owned.tolist(), known.cause)
        relevant = _relevant(explainer, known, ranked, settings, place is known.place)
        explained = list(islice(relevant, _MAX_FIELDS))
        if ranked and not explained:
            if not supersedes:
                return []
            explained = [explainer.explain(ranked[0])]
        if explained:
            known.fields, known.sentence = [found for found, _ in explained], explained[0][1]
            if not known.id and known.cause in known.ignored:
                known.cause = known.fields[0].name
        summary = known.sentence
        if len(explained) > 1:
            rest = len(owned) - _MAX_FIELDS if len(explained) == _MAX_FIELDS else 0
            more = f" and {rest} more" if rest else ""
            summary += f"; also odd: {', '.join(it.name for it in known.fields[1:])}{more}"
        return self.announce(scorer, known, place, summary, settings)

    def announce(
        self,
        scorer: Scorer,
        known: OpenIncident,
        place: Place,
        summary: str,
        settings: DetectorSettings,
    ) -> list[Event]:
        """Its `opened` event, or else an update."""
        kind: EventType = "updated" if known.id else "opened"
        if not known.id:
            known.id, others = (
                id_of(place, self.record_type, known.cause),
                self.standing_of(known.entity),
            )
            ranks = [it.rank for it in others.values() if it.cause == known.cause and it.id]
            known.rank = max(ranks, default=-1) + 1
        severity = _floor(known.fields, settings)
        return [self._event(kind, scorer, known, place, summary, severity=severity)]

    def _event(
        self,
        kind: EventType,
        scorer: Scorer,
        known: OpenIncident,
        place: Place,
        summary: str,
        **details: Any,
    ) -> Event:
        count, sightings = _figures(scorer, known)
        first, worst, last = (
            Sighting(source=place.source(position), time=moment(time), p_value=_p_value(surprise))
            for position, time, surprise in sightings
        )
        return self.event(
            kind,
            place,
            summary,
            f"{known.cause}\0{known.rank}" if known.rank else known.cause,
            scorer.entities.names[known.entity],
            incident=known.id,
            p_value=(worst if kind == "closed" else last).p_value,
            fields=known.fields,
            count=count,
            first=first,
            worst=worst,
            last=last,
            **details,
        )


def _relevant(
    explainer: Explainer,
    known: OpenIncident,
    fields: list[int],
    settings: DetectorSettings,
    is_onset: bool,
) -> Iterator[tuple[FieldExplanation, str]]:
    """Explain those that matter. The others are to signal as soon as they may."""
    for index in fields:
        found, sentence = explainer.explain(index)
        if matters(found, settings, is_onset):
            yield found, sentence
            continue
        known.ignored = sorted({*known.ignored, found.name})
        if abs(found.departure or 0) < (least := least_change(found, settings)):
            lifecycle.signal_beyond(explainer.scorer.entities, known.entity, index, least)


def _floor(fields: list[FieldExplanation], settings: DetectorSettings) -> Severity | None:
    """A change that the user has called large enough is never slight."""
    is_large = (0 < least_change(it, settings) <= abs(it.departure or 0) for it in fields)
    return "warning" if any(is_large) else None


def _forget_peaks(scorer: Scorer, known: OpenIncident) -> None:
    """A fault must rise above its field's latest peaks, but not above one that nobody heard of."""
    state = scorer.entities.views[known.entity]
    for index, name in enumerate(scorer.model.schema.names if known.ignored else ()):
        if name in known.ignored:
            for peak in ("peak", "shift_peak"):
                state[peak][index // WIDTH, index % WIDTH] = 0


def _figures(scorer: Scorer, known: OpenIncident) -> tuple[int, list[tuple[int, float, float]]]:
    """An incident's count of flagged records, and its sightings."""
    if known.standing:
        return known.standing.count, known.standing.sightings
    incident = scorer.entities.incidents[known.entity, known.slot]
    columns = (incident[name].tolist() for name in ("position", "time", "surprise"))
    return int(incident["count"]), list(zip(*columns, strict=True))


def _p_value(surprise: float) -> float:
    return max(math.exp(-surprise), SMALLEST_P)
