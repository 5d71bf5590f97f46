"""Notice a state that the stream keeps going into, such as a machine that is switched off.

No single stay need be lasting. Stays that look alike add up, as long as they fill a fair share of
the stream. A brief fault never counts, however often it recurs.
"""

from dataclasses import dataclass, field

import numpy as np

from streamer.engine import tuning
from streamer.engine.drift.misfit import worst
from streamer.engine.drift.relearning import Context, Triage, training_set
from streamer.engine.features.robust import quantiles
from streamer.engine.incidents.reporting import Stay
from streamer.engine.jit import Array, Floats
from streamer.engine.model.learning import TrainingSet
from streamer.records.batch import Batch
from streamer.records.history import Block


@dataclass
class Turns:
    """The stays in one state so far."""

    misfits: dict[str, float]  # typical of the last one, for the fields that were off
    last: Stay
    count: int = 1
    records: int = 0
    seconds: float = 0.0


@dataclass
class Recurrence:
    states: list[Turns] = field(default_factory=list)

    def update(self, context: Context, stay: Stay) -> TrainingSet | None:
        """Count a stay that has ended. Returns its state's records, if that is now normal."""
        scorer, history, names = context.scorer, context.history, context.scorer.model.schema.names
        if stay.flagged < tuning.MIN_STAY:
            return None
        if (latest := history.latest(scorer.count - stay.start + 1)) is None:
            return None
        misfits = context.compare(latest.records).misfits()
        if len(own := misfits[worst(misfits) > tuning.FAR_MISFIT]) < tuning.MIN_STAY:
            return None
        typical = quantiles(own, [0.5])[0]
        if not worst(typical) > tuning.FAR_MISFIT:
            return None
        turns = self._count(names, typical, stay)
        if turns.count < tuning.TURNS or turns.records < context.controls.lasting_records:
            return None
        if turns.seconds < context.controls.settings.lasting_seconds:  # NaN without a time
            return None
        kept = (history.latest(history.size) or latest).records
        records = kept[_is_like(context.compare(kept).misfits(), typical)]
        is_off = np.abs(typical) > tuning.FAR_MISFIT
        if (
            len(records) < tuning.MIN_STATE_ROWS
            or (is_off & (scorer.held | _stuck(context, records))).any()
        ):
            return None
        self.states.remove(turns)
        state = Block(records, np.zeros(len(records), np.int64))
        return training_set(context, state, Triage([], [], []), np.zeros_like(scorer.held))

    def _count(self, names: tuple[str, ...], typical: Floats, stay: Stay) -> Turns:
        turns = Turns(
            {
                n: it
                for n, it in zip(names, typical.tolist(), strict=True)
                if abs(it) > tuning.NEAR_MISFIT
            },
            stay,
        )
        turns.records, turns.seconds = stay.end - stay.start, stay.seconds
        for earlier in self.states:
            if _is_like(np.array([earlier.misfits.get(name, 0) for name in names]), typical):
                absence, length = (
                    stay.start - earlier.last.end,
                    earlier.last.end - earlier.last.start,
                )
                if absence < 0:  # another entity's part in the same stay
                    return earlier
                if absence <= tuning.MAX_ABSENCE * length:
                    turns.count += earlier.count
                    turns.records += earlier.records
                    turns.seconds += earlier.seconds
                self.states.remove(earlier)
                break
        self.states = [*self.states, turns][-tuning.MAX_STATES :]
        return turns


def _is_like(misfits: Floats, typical: Floats) -> Array:
    """Whether each record differs from the typical one by less than half of that one's size."""
    return np.asarray(worst(np.nan_to_num(misfits) - typical) < worst(typical) / 2)


def _stuck(context: Context, records: Batch) -> Array:
    """A mask of the numbers that keep one value in these records, unless they rest on 0."""
    numbers, specs = context.scorer.numbers(records), context.scorer.model.schema.scored
    low, high = quantiles(numbers, [0, 1])
    is_free = np.isfinite(context.scorer.model.baseline.fields["stuck_after"])
    return np.asarray((low == high) & (low != 0) & is_free & [not it.categories for it in specs])
