"""A lasting change in a few entities gives them new levels, and leaves the model alone."""

import numpy as np

from streamer.engine import tuning
from streamer.engine.drift import standing
from streamer.engine.drift.changes import describe, level_change
from streamer.engine.drift.regimes import Regimes
from streamer.engine.drift.relearning import Context, Triage
from streamer.engine.features.encoding import TRACK, encode_all
from streamer.engine.incidents.reporting import OpenIncident
from streamer.engine.jit import Array, Floats
from streamer.events import Event
from streamer.records.history import Block
from streamer.records.keys import number_entities
from streamer.records.scope import Scope


def rebase_entities(
    context: Context, regimes: Regimes, recent: Block, sorted_: Triage, is_commanded: bool
) -> tuple[Triage, list[Event]]:
    """The triage keeps as accepted those incidents that only a relearn can end."""
    table, names = context.scorer.entities, context.scorer.model.schema.names
    levels = levels_in(context, recent, sorted_.accepted)
    gross = {} if is_commanded else standing.gross_incidents(context, recent, sorted_.accepted)
    accepted, young, events = [], list(sorted_.young), []
    for number in sorted_.accepted:
        known = context.incidents.open[number]
        new, state = levels.get(str(table.names[known.entity])), table.state[known.entity]
        # The stream's count says little about an entity that reports seldom.
        flagged = table.incidents["count"][known.entity, known.slot]
        since = state["seen"] - state["rebased_at"]
        relapsed = state["rebased_at"] and since < flagged + tuning.REBASE_RELAPSE
        if new is None or not (is_commanded or flagged >= tuning.REBASE_FLAGGED):
            young.append(number)
        elif relapsed or known.cause not in names or not new["count"][names.index(known.cause)]:
            accepted.append(number)
        else:
            events += rebase(context, regimes, number, new, gross.get(number))
    return Triage(accepted, sorted_.protected, young), events


def incidents_in(context: Context, scope: Scope) -> list[int]:
    """The incidents in a scope that new levels can end: not those of a category."""
    scorer = context.scorer
    numeric = {it.name for it in scorer.model.schema.scored if not it.categories}
    return [
        number
        for number, it in context.incidents.everything().items()
        if it.cause in numeric and scope.covers(scorer.entities.names[it.entity] or None, it.cause)
    ]


def rebase_accepted(context: Context, regimes: Regimes, numbers: list[int]) -> list[Event]:
    """Give the entities of these open incidents new levels, if the kept records show them."""
    recent, events = context.history.latest(context.controls.settings.warmup), list[Event]()
    levels = levels_in(context, recent, list(context.incidents.open)) if recent else {}
    for number in numbers:
        name = context.scorer.entities.names[context.incidents.open[number].entity]
        if (new := levels.get(str(name))) is not None:
            events += rebase(context, regimes, number, new, None)
    return events


def restore_levels(context: Context, regimes: Regimes, who: int) -> list[Event]:
    """Give an entity its earlier levels back. Those it leaves are kept, unless they are a fault."""
    scorer, incidents, shift = context.scorer, context.incidents, regimes.levels.pop(who)
    own = incidents.standing_of(who).items()
    faults = [number for number, it in own if it.standing and it.standing.regime is None]
    if not faults:
        regimes.levels[who] = -shift
    numbers = scorer.entities.incidents["number"][who].tolist()
    returns = [it for it in numbers if it and incidents.open[it].is_return]
    levels = scorer.entities.tracks["level"][who] + shift
    event = _move(context, incidents.open[returns[0]], levels, "earlier baseline for this key")
    return [event, *incidents.close(scorer, [*faults, *returns], context.place, "recovered")]


def levels_in(context: Context, recent: Block, incidents: list[int]) -> dict[str, Array]:
    """Each entity's tracks, from its records in these incidents alone."""
    scorer, records = context.scorer, recent.records[np.isin(recent.incidents, incidents)]
    names, entities = number_entities(records, context.controls.settings.key)
    tracks, times = (
        np.zeros((len(names), len(scorer.tally)), TRACK),
        scorer.model.schema.times(records),
    )
    encode_all(scorer.model.baseline.encoding, scorer.numbers(records), times, entities, tracks)
    return dict(zip(names, tracks, strict=True))


def rebase(
    context: Context, regimes: Regimes, number: int, new: Array, gross: list[str] | None
) -> list[Event]:
    scorer, incidents = context.scorer, context.incidents
    known, fields = incidents.open[number], scorer.model.baseline.fields
    tracks, state = scorer.entities.tracks[known.entity], scorer.entities.state[known.entity]
    is_own = fields["has_levels"] | (state["rebased_at"] > 0)
    before = np.where(is_own & (tracks["count"] > 0), tracks["level"], fields["centre"])
    is_free = (new["count"] > 0) & np.isin(tracks["owner"], [0, known.slot + 1])
    tracks["count"][is_free], state["rebased_at"] = new["count"][is_free], state["seen"]
    levels = np.where(is_free, new["level"], tracks["level"])
    events = [_move(context, known, levels, "new baseline for this key")]
    # What stands already waits for the levels that it left, however often they move.
    waiting = [it.standing for it in incidents.standing_of(known.entity).values() if it.standing]
    shift = regimes.levels[known.entity] if any(it.regime is None for it in waiting) else 0
    regimes.levels[known.entity] = before - levels + shift
    for each in waiting:
        each.regime = None if each.regime == regimes.number else each.regime
    if gross:
        incidents.stand(scorer, {number: gross}, None)
    return events + (
        [] if gross else incidents.close(scorer, [number], context.place, "rebaselined")
    )


def _move(context: Context, known: OpenIncident, levels: Floats, title: str) -> Event:
    """Give an incident's entity these levels."""
    model, table = context.scorer.model, context.scorer.entities
    tracks = table.tracks[known.entity]
    causes = [model.schema.names.index(known.cause)] if known.cause in model.schema.names else []
    changes = [level_change(model, it, tracks["level"][it], levels[it]) for it in causes]
    tracks["level"] = levels
    table.views[known.entity] = 0
    return context.incidents.event(
        "baseline_changed",
        context.place,
        f"{title}: {describe(changes)}",
        key=table.names[known.entity],
        changes=changes,
        found_at=known.place.source(),
    )
