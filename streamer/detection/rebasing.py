"""A lasting change in a few entities gives them new levels, and leaves the model alone."""

import numpy as np

from streamer.detection.changes import describe, level_change
from streamer.detection.relearning import Docket
from streamer.detection.scene import Scene
from streamer.detection.schema import number_entities
from streamer.detection.window import Block
from streamer.events import Event
from streamer.stats.compiled import Array
from streamer.stats.preparation import TRACK, prepare_all

_LEAST_FLAGGED = 100  # the stream's count says little about an entity that reports seldom
_RELAPSE = 200  # an incident this soon after new levels shows that they did not help


def rebase_entities(
    scene: Scene, recent: Block, docket: Docket, is_commanded: bool
) -> tuple[Docket, list[Event]]:
    """The docket keeps as accepted those incidents that only a relearn can end."""
    table, names = scene.scorer.entities, scene.scorer.model.schema.names
    levels = _levels(scene, recent, docket.accepted)
    accepted, young, events = [], list(docket.young), []
    for number in docket.accepted:
        known = scene.announcer.open[number]
        new, state = levels.get(str(table.names[known.entity])), table.state[known.entity]
        flagged = table.incidents["count"][known.entity, known.slot]
        relapsed = state["rebased_at"] and state["seen"] - state["rebased_at"] < flagged + _RELAPSE
        if new is None or not (is_commanded or flagged >= _LEAST_FLAGGED):
            young.append(number)
        elif relapsed or known.cause not in names or not new["count"][names.index(known.cause)]:
            accepted.append(number)
        else:
            events += _rebase(scene, number, new)
    return Docket(accepted, docket.protected, young), events


def _levels(scene: Scene, recent: Block, incidents: list[int]) -> dict[str, Array]:
    """Each entity's tracks, from its records in these incidents alone."""
    model, records = scene.scorer.model, recent.records[np.isin(recent.incidents, incidents)]
    names, entities = number_entities(records, scene.rules.settings.key)
    tracks = np.zeros((len(names), len(model.schema.names)), TRACK)
    values, times = model.schema.encode(records), model.schema.times(records)
    prepare_all(model.baseline.layout, values, times, entities, tracks)
    return dict(zip(names, tracks, strict=True))


def _rebase(scene: Scene, number: int, new: Array) -> list[Event]:
    model, table, known = scene.scorer.model, scene.scorer.entities, scene.announcer.open[number]
    tracks, state = table.tracks[known.entity], table.state[known.entity]
    field = model.schema.names.index(known.cause)
    change = level_change(model, field, tracks["level"][field], new["level"][field])
    is_free = (new["count"] > 0) & np.isin(tracks["owner"], [0, known.slot + 1])
    tracks[["level", "count"]][is_free] = new[["level", "count"]][is_free]
    state["rebased_at"] = state["seen"]
    state["score"] = state["rest_score"] = table.trends[known.entity] = 0
    event = scene.announcer.event(
        "baseline_changed",
        scene.place,
        f"new baseline for this key: {describe([change])}",
        key=table.names[known.entity],
        changes=[change],
        found_at=known.place.source(),
    )
    return [event, *scene.announcer.close(scene.scorer, number, scene.place, "rebaselined")]
