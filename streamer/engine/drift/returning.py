"""Going back to an earlier regime is a recovery, and never a page.

The running model objects to it, and opens an incident. That stays unreported for as long as each
of its records fits a remembered baseline, which soon takes over again. The same holds on the way
there, while the incident that left that baseline still stands.
"""

from itertools import compress

import numpy as np

from streamer.engine import tuning
from streamer.engine.drift.misfit import Comparison, typical_sizes, worst
from streamer.engine.drift.regimes import Regime, Regimes
from streamer.engine.drift.relearning import Context
from streamer.engine.incidents import lifecycle
from streamer.engine.jit import Array, Floats
from streamer.records.batch import Batch
from streamer.records.history import Block

_LOOK_BLOCKS = 8


class Recognition:
    """Which of the incidents that the record just scored has signalled are a return."""

    def __init__(self, context: Context, regimes: Regimes, who: int, record: Batch) -> None:
        self.slots: list[int] = []
        self.regime: Regime | None = None  # one that is ready to take over
        self.has_old_levels = False  # the entity is ready to get its earlier levels back
        self._context, self._regimes, self._who = context, regimes, who
        if not regimes.earlier and who not in regimes.levels:
            return
        scorer, known = context.scorer, context.incidents.open
        incidents = scorer.entities.incidents[who]
        numbers, signals = incidents["number"].tolist(), incidents["signal"].tolist()
        faults = [it for it in numbers if it in known and not known[it].is_return]
        rates = scorer.values["amount"][(scorer.count - 1) % tuning.BLOCK]
        for slot, (number, signal) in enumerate(zip(numbers, signals, strict=True)):
            if signal in (lifecycle.OPENED, lifecycle.UPDATED) and number not in faults:
                compared = Comparison(scorer, record, context.controls.settings.key, faults, rates)
                self._recognise(compared, slot, number, int(incidents["count"][slot]))

    def _recognise(self, compared: Comparison, slot: int, number: int, count: int) -> None:
        scorer, who = self._context.scorer, self._who
        owned = lifecycle.fields_of(scorer.entities, who, slot)
        standing = self._context.incidents.standing_of(who)
        shift, is_known = self._regimes.levels.get(who), number in self._context.incidents.open
        if shift is not None and self._fits(
            compared.misfits(shift=shift)[0], owned, None, is_known
        ):
            self.slots.append(slot)
            self.has_old_levels = count >= tuning.RETURN_RECORDS
            return
        for regime in reversed(self._regimes.earlier):
            if regime.faults and standing.keys().isdisjoint(regime.faults):
                continue
            misfits = compared.misfits(regime.model, regime.shift)[0]
            left = misfits
            if self._mends(owned, regime.number):  # what lies between the two is on its way back
                present = compared.misfits()[0]
                is_between = (misfits * present < 0) | (np.abs(present) < tuning.NEAR_MISFIT)
                left = np.where(is_between, 0, misfits)
            if self._fits(left, owned, regime.number, is_known):
                self.slots.append(slot)
                # In a fleet, one entity does not speak for all: a whole block decides.
                is_steady = count >= max(
                    tuning.RETURN_RECORDS, tuning.RETURN_SHARE * (scorer.count - number)
                )
                is_alone = scorer.entities.state["seen"][who] == scorer.count
                if known := self._context.incidents.open.get(number):
                    # On the way there, the earlier model would object at once.
                    known.near = (known.near + 1) * bool(worst(misfits[owned]) < tuning.NEAR_MISFIT)
                    is_steady &= known.near >= tuning.ARRIVED_RECORDS
                if is_steady and is_alone and worst(misfits) < tuning.FAR_MISFIT:
                    self.regime = regime
                return

    def _fits(self, misfits: Floats, owned: Array, regime: int | None, is_known: bool) -> bool:
        """The incident's fields must. At first all others must too, unless it mends what stands."""
        if not worst(misfits[owned]) < tuning.FAR_MISFIT:
            return False
        return bool(is_known or worst(misfits) < tuning.FAR_MISFIT) or self._mends(owned, regime)

    def _mends(self, owned: Array, regime: int | None) -> bool:
        """Whether an incident stands on these fields or their blankets, and waits for a regime."""
        model = self._context.scorer.model
        names = list(compress(model.schema.names, owned))
        names += [member for name in names for member in model.blankets[name]]
        return any(
            it.standing
            and it.standing.regime == regime
            and np.isin(it.standing.fields, names).any()
            for it in self._context.incidents.standing_of(self._who).values()
        )


def is_worth_a_look(context: Context) -> bool:
    """Whether most of a block is in incidents. Old ones that are no return are seldom looked at."""
    scorer, known = context.scorer, context.incidents.open
    if not (scorer.entries["incident"] > 0).mean() > 0.5:
        return False
    blocks = (scorer.count - scorer.entries["incident"].max()) // tuning.BLOCK
    is_due = blocks < _LOOK_BLOCKS or blocks % _LOOK_BLOCKS == 0
    return bool(is_due or any(it.is_return for it in known.values()))


def regime_of(
    context: Context, regimes: Regimes, block: Block, recovered: list[int]
) -> Regime | None:
    """The earlier regime that a block has gone back to, if there is one.

    A model that was learned from noise has no objection to the calm, so a recovery also counts.
    """
    compared = context.compare(block.records)
    present = typical_sizes(compared.misfits())
    if not (recovered or (present > tuning.FAR_MISFIT).any()):
        return None
    is_over = recovered and len(recovered) == len(context.incidents.standing)
    rows = slice(-tuning.RETURN_RECORDS if is_over else 0, None)
    for regime in reversed(regimes.earlier):
        if not regime.faults or not context.incidents.standing.keys().isdisjoint(regime.faults):
            misfits = compared.misfits(regime.model, regime.shift)[rows]
            is_on_the_way = np.minimum(present, typical_sizes(misfits)) > tuning.NEAR_MISFIT
            fits = worst(misfits) < tuning.FAR_MISFIT
            if fits.mean() >= tuning.RETURN_SHARE and not is_on_the_way.any():
                return regime
    return None


def enter(context: Context, regimes: Regimes, regime: Regime) -> list[int]:
    """Make it the present regime. Returns the incidents that end, in the entities that are back."""
    incidents, faults = context.incidents, set(regime.faults)
    ended = [number for number, it in incidents.open.items() if it.is_return]
    back = {incidents.open[number].entity for number in ended}
    for number, known in incidents.standing.items():
        if known.standing and known.standing.regime is not None and number not in faults:
            known.standing.regime = regime.number
            ended += [number] * (known.entity in back)
    regimes.leave(context.scorer.model, regime.number, regime.faults)
    regimes.entered = context.scorer.count
    return ended
