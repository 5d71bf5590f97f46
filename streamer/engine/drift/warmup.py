"""Scoring during the warm-up, so that a slow or short stream is not left unwatched.

A provisional model is learned from the first few records, and learned afresh each time that they
have tripled. The last is the model of the whole warm-up. Until then nothing counts as drift.
"""

from dataclasses import replace

import numpy as np

from streamer.engine import tuning
from streamer.engine.drift.relearning import Context, Job
from streamer.engine.incidents.lifecycle import fields_of
from streamer.engine.jit import Array
from streamer.engine.model.learning import Model, TrainingSet, learn
from streamer.engine.scoring.controls import Controls
from streamer.errors import InputError
from streamer.records.batch import Batch
from streamer.records.history import newest
from streamer.records.keys import number_entities
from streamer.settings import MIN_WARMUP, DetectorSettings


def next_size(size: int, settings: DetectorSettings) -> int:
    """The number of records, above this one, at which the next model is learned."""
    shares = tuning.EARLY_SHARES if settings.score_early else ()
    sizes = (round(share * settings.warmup) for share in shares)
    return next((it for it in sizes if it > size and it >= MIN_WARMUP), settings.warmup)


def renewal_size(size: int, settings: DetectorSettings) -> int:
    """The same after a model of so many records, or 0 if those are the whole warm-up."""
    return next_size(size, settings) if size < settings.warmup else 0


def is_telling(model: Model) -> bool:
    """A few records say nothing of what is normal if nothing moved, or no entity recurred."""
    return not model.renew_at or bool(model.spread.any() and model.depth >= tuning.EARLY_ROWS)


def pooled(records: Batch, controls: Controls) -> Model | None:
    """A provisional model for one partition, from the records of all. None if they tell too little.

    It holds no more entities than a warm-up could, since every partition gets a copy.
    """
    settings = controls.settings
    entities = number_entities(records, settings.key)[1]
    records = newest([records[np.isin(entities, entities[-settings.warmup :])]], len(records))
    is_full = len(records) >= settings.warmup
    least = max(next_size(0, settings), tuning.EARLY_ROWS * len(records.fields))
    if not is_full and len(records) < least:
        return None
    try:
        model = learn(TrainingSet(records, renew_at=next_size(len(records), settings)), settings)
    except InputError:
        return None
    model.clock["gap"], model.clock["ticks"] = model.clock["gap"] * controls.partitions, 0
    return model if is_full or is_telling(model) else None


def renewal(context: Context, accepted: list[str]) -> Job:
    """Learn from all records so far, less the values in incidents that are still open.

    An incident that fills most of its entity's records, or is `accepted`, is learned and ends.
    """
    scorer, history, settings = context.scorer, context.history, context.controls.settings
    kept = history.everything(scorer.entries["incident"])
    records = kept.records
    names, entities = number_entities(records, settings.key)
    slots = np.array([scorer.entities.slots.get(name, -1) for name in names])[entities]
    is_faulty, ended = np.zeros((len(records), len(scorer.tally)), bool), []
    for number, known in context.incidents.open.items():
        is_own = slots == known.entity
        rows = is_own & (kept.incidents >= number)
        if 2 * rows.sum() > is_own.sum() or known.cause in accepted:
            ended.append(number)
        else:
            is_faulty[rows] |= fields_of(scorer.entities, known.entity, known.slot)
    records = _without(records, dict(zip(scorer.model.schema.names, is_faulty.T, strict=True)))
    training = TrainingSet(records, renew_at=renewal_size(history.size, settings))
    return Job(training, settings, started=scorer.count, due=scorer.count, accepted=ended)


def _without(records: Batch, masks: dict[str, Array]) -> Batch:
    """With these fields missing in the rows of their masks."""
    numbers = records.numbers.copy()
    for name, column in zip(records.names, numbers.T, strict=True):
        column[masks.get(name, [])] = np.nan
    cells = {name: column.copy() for name, column in records.cells.items()}
    for name, column in cells.items():
        column[masks.get(name, [])] = None
    return replace(records, numbers=numbers, cells=cells)
