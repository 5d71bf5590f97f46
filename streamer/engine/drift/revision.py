"""Guesses about fields that later records have refuted. Each is revised without delay.

- A sequence or a counter that goes up and down is neither, nor is a sequence that stands still.
  Its earlier values are dropped, and it is learned anew from a few blocks.
- New values of a category, or errors, that keep coming are learned, however seldom they come.
- A new version is reported once, and is then known.
- A far code that has repeated is read as missing, and a counter's usual step back as a reset.
"""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from statistics import median

import numpy as np

from streamer.engine import tuning
from streamer.engine.drift import relearning
from streamer.engine.drift.relearning import Context, Triage
from streamer.engine.incidents import lifecycle
from streamer.engine.incidents.explanation import show
from streamer.engine.jit import Array
from streamer.engine.model.learning import blank_fields
from streamer.engine.tuning import BLOCK
from streamer.events import Event
from streamer.records import missing
from streamer.records.alarms import find_alarms
from streamer.records.batch import Batch
from streamer.records.categories import MOST_VERSIONS
from streamer.records.history import Block, Redactor, concealed
from streamer.records.rising import Steps, refuted, reset_share
from streamer.records.secrets import masked_digest
from streamer.records.spec import FieldSpec
from streamer.records.values import labels, numbers
from streamer.settings import Role

FRESH_RECORDS = 2 * BLOCK  # from which a field is learned in its new role
USUAL_BLOCKS = 4  # that bring new values, before those count as usual
_FORGOTTEN = 8  # warm-ups without a new value, after which the count starts again


@dataclass
class Newcomers:
    """The blocks in which a field had values that the model does not know."""

    first: int  # record counts
    last: int
    elapsed: float  # at the first
    blocks: int = 0


@dataclass
class Revisions:
    refuted: dict[str, int] = field(default_factory=dict)  # field: the count since which it is kept
    newcomers: dict[str, Newcomers] = field(default_factory=dict)
    codes: dict[str, list[float]] = field(default_factory=dict)  # far ones, once for each sighting
    resets: dict[str, list[float]] = field(default_factory=dict)  # a counter's steps back
    flagged: int = 0  # the scorer's count at the last block

    def update(self, context: Context, block: Batch) -> tuple[list[str], list[Event]]:
        """After a block. Returns the fields whose earlier values no longer count, and events."""
        scorer, events = context.scorer, list[Event]()
        # A new value or a code is flagged, so most blocks need no look.
        if self.flagged != (flagged := int(scorer.progress["flagged"][0])):
            self.flagged = flagged
            if scorer.entries["incident"].any():
                events += self._admit_codes(context, block) + self._admit_resets(context, block)
            self._count_newcomers(context, block)
            events += self._admit_versions(context, block)
        if scorer.model.renew_at:  # it is soon learned afresh anyway
            return [], events
        specs = [
            spec
            for spec in scorer.model.schema.one_way
            if spec.name not in self.refuted and not context.controls.is_held(spec.name)
        ]
        names = refuted(specs, block, scorer.entries["entity"])
        if names:
            self.refuted |= dict.fromkeys(names, scorer.count)
            for name in set(names).difference(scorer.model.schema.names):
                _use(context, FieldSpec(name, Role.EMPTY, "its values are collected"), "")
            context.history.drop(names)
        return names, events

    def due(self, context: Context) -> list[str]:
        """The fields for which a relearn is called for now."""
        count = context.scorer.count
        names = [name for name, since in self.refuted.items() if count - since >= FRESH_RECORDS]
        for name, it in self.newcomers.items():
            # The records to learn from must hold the value, so it has to be a recent one.
            is_usual = it.blocks >= USUAL_BLOCKS and count - it.last <= 2 * BLOCK
            if is_usual and context.has_lasted(it.first, it.elapsed):
                names.append(name)
        return [name for name in names if not context.controls.is_held(name)]

    def _count_newcomers(self, context: Context, block: Batch) -> None:
        scorer = context.scorer
        for name in _unknown_values(context, block):
            known = self.newcomers.get(name)
            if (
                not known
                or scorer.count - known.last > _FORGOTTEN * context.controls.settings.warmup
            ):
                known = self.newcomers[name] = Newcomers(scorer.count, 0, scorer.elapsed)
            known.last, known.blocks = scorer.count, known.blocks + 1

    def _admit_codes(self, context: Context, block: Batch) -> list[Event]:
        """Only once real values have come back: a field that is stuck at a code is at fault."""
        scorer, events, encoded = context.scorer, [], context.scorer.model.schema.encode(block)
        encoded[np.isinf(encoded)] = np.nan
        ends = np.transpose([np.fmin.reduce(encoded), np.fmax.reduce(encoded)]).tolist()
        for spec, extremes in zip(scorer.model.schema.scored, ends, strict=True):
            if not spec.extent or not any(map(missing.looks_like_code, extremes)):
                continue
            if spec.name in context.controls.settings.roles or context.controls.is_held(spec.name):
                continue
            values = missing.blanked(numbers(block.column(spec.name)), spec.missing)
            is_present = np.isfinite(values)
            for code in missing.find_codes(values[is_present], spec.extent, 1):
                seen = self.codes.get(spec.name, []) + [code] * int((values == code).sum())
                seen = self.codes[spec.name] = seen[-4 * missing.REPEATS :]
                steps = Steps.of(values[is_present], scorer.entries["entity"][is_present])
                if seen.count(code) >= missing.REPEATS and steps.sizes[steps.before == code].any():
                    revised = missing.with_codes(scorer.model.schema.specs[spec.name], [code])
                    events.append(_use(context, revised, missing.sentence([code])))
        return events

    def _admit_resets(self, context: Context, block: Batch) -> list[Event]:
        """A tank that is emptied again and again is meant to be."""
        scorer, events = context.scorer, []
        for spec in scorer.model.schema.one_way:
            if spec.role is not Role.COUNTER or context.controls.is_held(spec.name):
                continue
            if abs(spec.resets_below) < 1 and (
                share := reset_share(spec, block, scorer.entries["entity"])
            ):
                seen = self.resets[spec.name] = [*self.resets.get(spec.name, []), share]
                if len(seen) >= tuning.TURNS:
                    revised = replace(spec, resets_below=median(self.resets.pop(spec.name)))
                    events.append(_use(context, revised, "such a step back is read as a reset"))
        return events

    def _admit_versions(self, context: Context, block: Batch) -> list[Event]:
        """Once one has opened an incident, or has kept coming. The rest of a rollout is quiet."""
        events, scorer, log = list[Event](), context.scorer, context.incidents
        for name, seen in list(self.newcomers.items()):
            spec = scorer.model.schema.specs.get(name)
            if not (spec and spec.is_version) or context.controls.is_held(name):
                continue
            opened = [number for number, it in log.open.items() if it.cause == name]
            if seen.last < scorer.count or not (opened or seen.blocks >= USUAL_BLOCKS):
                continue
            column = concealed(name, block.column(name), context.controls.settings.reveal)
            new = list(dict.fromkeys(labels(column[spec.encode(column) < 0]).tolist()))
            if len(new) + len(spec.versions) > MOST_VERSIONS:  # a relearn will say what it is
                continue
            revised = replace(spec, versions=[*new, *spec.versions])
            events.append(_use(context, revised, f"{show(masked_digest(new[0]))} is known"))
            alone = [it for it in opened if _has_only(context, it, [name])]
            events += log.close(scorer, alone, context.place, "rebaselined")
            del self.newcomers[name]
        return events


def _has_only(context: Context, number: int, names: Collection[str]) -> bool:
    """Whether an open incident has none but these fields."""
    scorer, known = context.scorer, context.incidents.open[number]
    owned = np.flatnonzero(lifecycle.fields_of(scorer.entities, known.entity, known.slot))
    return all(scorer.model.schema.names[index] in names for index in owned.tolist())


def triage(context: Context, names: Collection[str]) -> Triage:
    """The incidents of these fields are learned. All others go on, as if their fields were held."""
    known, nothing = context.incidents.open, np.zeros(len(context.scorer.tally), bool)
    guarded = set(relearning.triage(context, nothing).protected)
    accepted = [it for it in known if it not in guarded and _has_only(context, it, names)]
    return Triage(accepted, sorted(known.keys() - set(accepted)), [])


def with_newcomers(context: Context, recent: Block, names: Collection[str]) -> Block:
    """The records that hold new values of these fields are no passing faults."""
    incidents = recent.incidents.copy()
    for name, rows in _unknown_values(context, recent.records).items():
        if name in names:
            incidents[rows] = 0
    return Block(recent.records, incidents)


def _unknown_values(context: Context, records: Batch) -> dict[str, Array]:
    """The rows with a value that the model does not know, for each field that has any."""
    schema = context.scorer.model.schema
    found = {
        spec.name: np.flatnonzero(spec.encode(records.column(spec.name)) < 0)
        for spec in schema.scored
        if spec.novelty
    }
    alarms = find_alarms(records, schema.filled, context.controls.settings)
    for name in sorted({it.field for it in alarms.values()}):
        found[name] = np.array([row for row, it in alarms.items() if it.field == name])
    return {name: rows for name, rows in found.items() if len(rows)}


def _use(context: Context, spec: FieldSpec, news: str) -> Event:
    """Go on with this spec, which leaves the model's shape as it is."""
    scorer, schema = context.scorer, context.scorer.model.schema.revised([spec])
    scorer.model = replace(scorer.model, schema=schema)
    fields = scorer.model.baseline.fields.copy()
    fields["resets_below"] = blank_fields(schema)["resets_below"]
    scorer.use_seasons(fields, scorer.model.baseline.profile)
    context.history.follow(Redactor(context.controls.settings, scorer.model.settled_schema))
    summary = f"{spec.name}: {news} from now on"
    return context.incidents.event("baseline_changed", context.place, summary)
