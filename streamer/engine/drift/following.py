"""A change has lasted in another partition, so a quiet one need not count its own records.

Entities whose field has moved to one side get new levels at once. Any other change is relearned
as soon as there are records enough to learn from.
"""

from collections.abc import Collection

import numpy as np

from streamer.engine.drift import standing
from streamer.engine.drift.rebasing import levels_in, rebase
from streamer.engine.drift.regimes import Regimes
from streamer.engine.drift.relearning import Context, triage
from streamer.engine.features.clock import seconds_since
from streamer.engine.features.encoding import DAY
from streamer.events import Event
from streamer.records.history import Block

ONE_SIDED = 0.9  # of a field's values, on one side of what was expected


def follow(
    context: Context, regimes: Regimes, names: Collection[str], seconds: float
) -> list[Event]:
    """These fields changed `seconds` before the other partition relearned them.

    A partition that gets a lasting change's worth of records in that time is left to itself, so
    its events do not depend on when it hears of this. So is one whose fault began much later.
    """
    scorer, known = context.scorer, context.incidents.open
    seconds = max(seconds, context.controls.settings.lasting_seconds)
    if scorer.records_per_day * seconds / DAY >= context.controls.lasting_records:
        return []
    protected = set(triage(context, np.zeros(len(scorer.tally), bool)).protected)
    numbers = [n for n in context.incidents.faults() if known[n].cause in names]
    if not (numbers := [it for it in numbers if it not in protected]):
        return []
    if not seconds_since(scorer.clock[0], numbers[0], known[numbers[0]].since) >= seconds / 2:
        return []
    for number in numbers:
        known[number].is_followed = True
    recent = context.history.everything(scorer.entries["incident"])
    moved = _moved(context, recent, numbers)
    numbers = [it for it in numbers if known[it].cause in moved]
    # Nothing stands under a provisional model, which has no baseline to return to.
    gross = {} if scorer.model.renew_at else standing.gross_incidents(context, recent, numbers)
    levels, events = levels_in(context, recent, numbers) if numbers else {}, list[Event]()
    for number in numbers:
        if (new := levels.get(str(scorer.entities.names[known[number].entity]))) is not None:
            events += rebase(context, regimes, number, new, gross.get(number))
    return [event for event in events if event.incident]  # the change was announced already


def _moved(context: Context, recent: Block, numbers: list[int]) -> set[str]:
    """The numeric fields that lie on one side in the records of these incidents."""
    records = recent.records[np.isin(recent.incidents, numbers)]
    if not len(records):
        return set()
    misfits = context.compare(records).misfits()
    above, below = (misfits > 0).sum(axis=0), (misfits < 0).sum(axis=0)
    is_moved = np.maximum(above, below) > ONE_SIDED * (above + below)
    specs = zip(context.scorer.model.schema.scored, is_moved, strict=True)
    return {spec.name for spec, it in specs if it and not spec.categories}
