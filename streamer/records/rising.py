"""Numbers that run one way: sequences, which are not scored, and counters, which are as rates."""

from typing import NamedTuple

import numpy as np

from streamer.records.batch import Array, Batch, Floats
from streamer.records.missing import blanked
from streamer.records.names import Hints, hints
from streamer.records.sorting import ranks
from streamer.records.spec import FieldSpec
from streamer.records.values import numbers
from streamer.settings import Role

_MANY = 10  # steps that establish a habit
_STRAY_FALLS = 0.12  # per rise: late records, and resets
_RESET = 0.1  # a counter that starts anew is back under this share of its last value
_LEAST_RESET = 0.8  # a smaller step back is never taken for one, however often it comes
_REFUTING_STEPS = 16
_EVEN, _FALLS = "a rising sequence", "only falls, so it is scored as a rate"


class Steps(NamedTuple):
    """Changes from one value to the next."""

    before: Floats
    sizes: Floats

    @classmethod
    def of(cls, values: Floats, entities: Array | None = None) -> "Steps":
        """Within each entity, or else along the stream."""
        if entities is None:
            return cls(values[:-1], values[1:] - values[:-1])
        order = np.argsort(entities, kind="stable")
        is_own = np.diff(entities[order]) == 0
        return cls(values[order][:-1][is_own], np.diff(values[order])[is_own])

    @property
    def ups(self) -> int:
        return int(np.count_nonzero(self.sizes > 0))

    @property
    def downs(self) -> int:
        return int(np.count_nonzero(self.sizes < 0))

    @property
    def pace(self) -> float:
        """The size that four in five steps have, or 0."""
        usual = float(np.median(self.sizes)) if len(self.sizes) >= _MANY else 0.0
        return usual if usual and np.isclose(self.sizes, usual).mean() > 0.8 else 0.0

    @property
    def go_both_ways(self) -> bool:
        """Whether they refute every role of this module, with a wide margin."""
        return min(self.ups, self.downs) >= max(_REFUTING_STEPS, (self.ups + self.downs) / 4)


def rising_role(
    name: str, values: Floats, entities: Array, earlier: FieldSpec | None
) -> FieldSpec | None:
    """The role of numbers that run one way, along the stream or within each entity."""
    hint, is_whole = hints(name), bool((values == np.rint(values)).all())
    is_lone = entities.min() == entities.max()
    own = Steps.of(values, None if is_lone else entities)
    for steps in [own] if is_lone else [Steps.of(values), own]:
        if reason := _sequence(hint, steps, values, is_whole):
            return FieldSpec(name, Role.IDENTIFIER, reason, runs_one_way=True)
    # A counter that has stood still for a while is a counter yet.
    known = earlier if earlier and earlier.role is Role.COUNTER else None
    share, fell = (known.resets_below, _counts_down(known)) if known else (0.0, False)
    if (fell and own.ups <= max(1, _STRAY_FALLS * own.downs)) or (
        own.downs >= max(2 * _MANY, len(own.sizes) / 2) and not own.ups
    ):
        return FieldSpec(name, Role.COUNTER, _FALLS, runs_one_way=True, resets_below=min(share, 0))
    stays = known and not fell and own.downs <= max(1, _STRAY_FALLS * own.ups)
    if not (stays or _counts_up(hint, own, is_whole)):
        return None
    share = max(_reset_share(hint, own), share)
    reason = "only grows, so it is scored as a rate"
    return FieldSpec(name, Role.COUNTER, reason, runs_one_way=True, resets_below=share)


def refuted(specs: list[FieldSpec], block: Batch, entities: Array) -> list[str]:
    """The fields that were taken to run one way, and plainly do not in these records."""
    if not specs:
        return []
    values = np.array([blanked(numbers(block.column(it.name)), it.missing) for it in specs])
    # Most blocks have few falls within an entity, and then need no closer look.
    order = np.argsort(entities, kind="stable")
    with np.errstate(invalid="ignore"):
        sizes = np.diff(values[:, order])[:, np.diff(entities[order]) == 0]
    is_calm = (np.count_nonzero(~(sizes >= 0), axis=1) < _REFUTING_STEPS) & sizes.any(axis=1)
    names = []
    for index in np.flatnonzero(~is_calm).tolist():
        spec, is_present = specs[index], np.isfinite(values[index])
        present = values[index, is_present]
        steps, own = Steps.of(present), Steps.of(present, entities[is_present])
        # A sequence that has stopped may be a ramp that has reached its level.
        has_stopped = (
            spec.reason == _EVEN and len(own.sizes) > len(block) / 2 and not own.sizes.any()
        )
        if has_stopped or (steps.go_both_ways and own.go_both_ways):
            names.append(spec.name)
    return names


def reset_share(spec: FieldSpec, block: Batch, entities: Array) -> float | None:
    """The `resets_below` that would cover a counter's largest step back, if that is scored now."""
    values = blanked(numbers(block.column(spec.name)), spec.missing)
    steps = Steps.of(values[np.isfinite(values)], entities[np.isfinite(values)])
    sign = -1 if _counts_down(spec) else 1
    low, high = np.sort([steps.before, steps.before + steps.sizes], axis=0)
    shares = (low / np.maximum(high, 1e-100))[(sign * steps.sizes < 0) & (low >= 0)]
    shares = shares[(shares > abs(spec.resets_below) - 1e-9) & (shares < _LEAST_RESET)]
    return sign * min(float(shares.min()) + _RESET, _LEAST_RESET) if len(shares) else None


def order_agreement(values: Floats) -> float:
    """The rank correlation of the values with their places: 1 if they only rise."""
    values = values[np.isfinite(values)]
    if len(values) < 3 or values.min() == values.max():
        return 0.0
    if (values[1:] > values[:-1]).all():
        return 1.0
    return float(np.corrcoef(ranks(values, 0), np.arange(len(values)))[0, 1])


def _counts_down(spec: FieldSpec) -> bool:
    return spec.reason.startswith(_FALLS)


def _sequence(hint: Hints, steps: Steps, values: Floats, is_whole: bool) -> str | None:
    """Why the values merely number the records, if they do."""
    ups, downs = steps.ups, steps.downs
    if hint.counter or hint.gauge or downs > _STRAY_FALLS * ups:
        return None
    if hint.serial and is_whole and len(steps.sizes) >= _MANY and (ups or values.min() > 0):
        return "a serial number"
    if hint.elapsed and ups >= 2:
        return "the time since some start"
    # An oven that heats evenly is no sequence. Nor is an hour, which starts again and again.
    is_numbering = is_whole and (hint.id or hint.position or steps.pace == 1)
    goes_on = downs < 3 or ups > 100 * downs or order_agreement(values) > 0.9
    return _EVEN if is_numbering and ups >= _MANY and goes_on else None


def _counts_up(hint: Hints, steps: Steps, is_whole: bool) -> bool:
    ups, downs = steps.ups, steps.downs
    if ups >= _MANY:
        if hint.counter:
            return downs <= _STRAY_FALLS * ups
        return downs <= 0.02 * ups and not _is_sawtooth(steps)
    if downs or hint.code or hint.id or len(steps.sizes) < _MANY:
        return False
    if hint.counter and ups >= (1 if is_whole else 3):
        return True
    # One that rarely moves. A single step from 0 to 1 is rather a switch.
    ticks = ups == 1 and steps.sizes.max() == 1 and steps.before.min() > 1
    return is_whole and (hint.tally or ((ups > 1 or ticks) and not hint.gauge))


def _reset_share(hint: Hints, steps: Steps) -> float:
    """The less sure a counter is, the more of its falls are scored: it may be a tank that fills."""
    if hint.gauge:
        return 0.0
    signs = hint.counter + (steps.ups >= _MANY)
    falls = (steps.sizes < 0) & (steps.before > 0)
    left = 1 + steps.sizes[falls] / steps.before[falls]
    resets = left[left < 0.5].max(initial=0)
    return max((0.0, _RESET, 1.0)[signs], 2 * float(resets))


def _is_sawtooth(steps: Steps) -> bool:
    """Whether it starts again at about one height, as wear does. A counter does so at any."""
    peaks = steps.before[steps.sizes < 0]
    if len(peaks) < _MANY or peaks.std() > 0.2 * peaks.mean():
        return False
    return not any(0.99 * 2**bits < peaks.max() < 2**bits for bits in (15, 16, 31, 32))  # overflow
