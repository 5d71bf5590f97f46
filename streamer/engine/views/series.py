"""Views of a series that each entity derives from a field, such as one of its moving averages.

A series is judged against two references, each a centre and a width to either side of it: the old
one of the training set, and a recent one that follows the stream. With z the distance in widths,
the evidence is the mean of log(1 + z^2) over both. A slow series that is far from the old one opens
an incident by itself.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from streamer.engine import tuning
from streamer.engine.jit import Array, Struct, kernel, step
from streamer.engine.jit.lanes import (
    WIDTH,
    Lanes,
    known,
    lanes,
    larger,
    log,
    smaller,
    splat,
    spread_out,
    sqrt,
    table,
    where,
)
from streamer.engine.views.protocol import Remark, Sample, Trial, Units, View

SIGMAS = 2.5  # one-sided standard deviations in a width
MIN_WIDTH = 0.15  # about that of a slow average of independent values
CLIP = 1.5  # a reference learns a value as at most this many widths out
RECENT_SPANS = 56  # of the sample behind the recent reference: a week, or some 2,000 records
MIN_RECENT = 100  # records
DEAD_ZONE = 9.0  # taken off z^2 in a field without memory, so that averages dilute no single record
ECHO_DEAD_ZONE = 0.5  # the same in the echo
SLUGGISH = 25  # a field that remembers more records wanders, and has an echo that much weaker
# A provisional z^2 counts by its share of the warm-up to this power, without memory and with it.
EARLY_DOUBT = (0.5, 3)
_ROUGH_ROWS = 600  # that show about where a centre lies
_LARGEST = 1e9  # of z^2, so that products fit in a float32

CENTRE, BELOW, ABOVE = range(3)  # of a reference; the widths are squared
PARAMETERS = table(
    *("weight", "dead_zone", "echo", "alertness", "autocorrelation", "span", "gain"),
    old=(3,),
    recent=(3,),
)


@dataclass(frozen=True)
class Series:
    name: str
    # Compiled: (parameters, state before, state after, evidence). Sets the column `name` of the
    # state after the record, and returns it.
    follow: Callable[[Struct, Struct, Struct, Struct], Lanes]
    words: Callable[[Units, Array], str]  # for its value, and its usual low and high
    extra_state: tuple[str, ...] = ()
    is_two_sided: bool = True
    is_level: bool = False  # if so, it counts for less in a field that wandered in training
    min_width: float = MIN_WIDTH
    # Its three uses.
    counts: bool = True  # its evidence is part of the field's
    echo: float = 0.0  # the weight of its evidence in the echo, in a stream with memory
    slow_span: int = 0  # records behind it, if it can open an incident by itself,
    alertness: float = 1.0  # for which its z^2 counts so many times

    def steps(self) -> tuple[Callable[..., None], Callable[..., None]]:
        name, follow = self.name, self.follow
        # For Python's own True and False, `_weigh` would be compiled once for each combination.
        uses = (self.is_two_sided, self.counts, self.echo, self.slow_span)
        is_two_sided, counts, echoes, opens = np.array(uses, bool)

        def score(record: Struct, before: Struct, after: Struct, out: Struct) -> None:
            own = lanes(record)
            _weigh(own, follow(own, before, after, out), is_two_sided, counts, echoes, opens, out)

        def update(record: Struct, after: Struct, _: Lanes, evidence: Struct) -> None:
            if counts or echoes:
                _learn(lanes(record), lanes(after[name])[0], evidence.learns)

        return step(score), step(update)

    def remark(self, own: dict[str, Array], state: dict[str, Array], units: Units) -> Remark:
        (centre, below, above), value = own["old"], state[self.name]
        if not own["weight"] or (value < centre and not self.is_two_sided):
            return Remark(0, "")
        ends = centre + np.sqrt([below, above]) * [-1, 1]
        distance = (value - centre) ** 2 / (above if value > centre else below)
        return Remark(float(distance), self.words(units, np.array([value, *ends])))


def views_of(family: Sequence[Series]) -> tuple[View, ...]:
    """They are fitted together, since one pass over the sample gives the values of all."""
    fit = partial(_fit, family)
    return tuple(
        View(it.name, 1, PARAMETERS, fit, *it.steps(), it.remark, (it.name, *it.extra_state))
        for it in family
    )


def _fit(family: Sequence[Series], sample: Sample, trial: Trial) -> list[Array]:
    def each(name: str) -> Array:
        return np.array([getattr(series, name) for series in family])[:, None, None]

    own, rows = np.zeros((len(family), len(sample.columns)), PARAMETERS), len(sample.points)
    own["weight"], own["autocorrelation"] = 1, spread_out(sample.autocorrelation)
    own["span"], order = sample.span, np.argsort(sample.entities, kind="stable")
    for part in (order[:_ROUGH_ROWS], order):  # an average starts from what the first round finds
        normal = np.flatnonzero(sample.weights[part] == 1)
        for group in range(len(sample.columns)):
            states = trial.states(list(own), group, part)
            own["old"][:, group] = _references([states[it.name] for it in family], normal)
    widths = np.maximum(own["old"][:, :, BELOW:], each("min_width")[..., None] ** 2)
    # A few spans of an entity do not show how far a slow series goes, if it may have memory.
    memory = spread_out(sample.memory)
    depth = rows / np.count_nonzero(np.bincount(sample.entities))
    doubt = 2 * each("slow_span") / depth * np.clip(memory + 1 / np.sqrt(depth), 0, 1)
    own["old"][:, :, BELOW:] = widths * (1 + doubt[:, :, None]) ** 2
    recent = max(RECENT_SPANS * sample.span, MIN_RECENT)
    own["recent"], own["gain"] = own["old"], tuning.LEARN_EVERY / min(rows, recent)
    own["weight"] = np.where(each("is_level"), spread_out(sample.steadiness), 1)
    own["dead_zone"] = (1 - memory) * DEAD_ZONE
    briskness = np.minimum((1 - own["autocorrelation"]) * SLUGGISH, 1)
    own["echo"] = each("echo") * memory.max() * briskness
    trust = sample.share ** np.interp(memory, [0, 1], EARLY_DOUBT)
    caution = tuning.BURSTY_CAUTION ** (memory * sample.is_bursty)
    caution = np.maximum(caution, tuning.caution(sample.fields))
    own["alertness"] = each("alertness") * trust / caution
    return list(own)


def _references(columns: list[Array], rows: Array) -> Array:
    """(series, 3, WIDTH), from these `rows` of each series' (rows, WIDTH) values."""
    references = np.full((len(columns), 3, WIDTH), _LARGEST, np.float32)
    references[:, CENTRE] = 0
    for values, reference in zip(columns, references, strict=True):
        _settle(values.take(rows, axis=0), reference)
    return references


@step
def _weigh(
    own: Struct,
    value: Lanes,
    is_two_sided: bool,
    counts: bool,
    echoes: bool,
    opens: bool,
    out: Struct,
) -> None:
    is_there = own.weight * known(value)
    old = where(is_there, _squared_distance(own.old, value, is_two_sided), 0)
    if opens:
        out.shift = larger(out.shift, own.weight * own.alertness * old)
    if counts or echoes:
        # What the training set calls normal is never odd: going back to it is a recovery.
        recent = smaller(_squared_distance(own.recent, value, is_two_sided), 1 + old)
        recent = where(is_there, recent, 0)
        if counts:
            out.part += own.weight * _evidence(old - own.dead_zone, recent - own.dead_zone)
        if echoes:
            least = ECHO_DEAD_ZONE / DEAD_ZONE * own.dead_zone
            out.echo += own.weight * own.echo * _evidence(old - least, recent - least)
    out.statistic = where(own.weight, value, out.statistic)


@step
def _evidence(old: Lanes, recent: Lanes) -> Lanes:
    return 0.5 * log((1 + larger(old, 0)) * (1 + larger(recent, 0)))


@step
def _squared_distance(reference: Lanes, value: Lanes, is_two_sided: bool) -> Lanes:
    gap = value - reference[CENTRE]
    gap = gap if is_two_sided else larger(gap, 0)
    return smaller(gap * gap / where(gap > 0, reference[ABOVE], reference[BELOW]), _LARGEST)


@step
def _clipped_square(reference: Lanes, gap: Lanes) -> Lanes:
    square = smaller(gap * gap, CLIP**2 * where(gap > 0, reference[ABOVE], reference[BELOW]))
    return where(known(gap), square, 0)


@step
def _learn(own: Struct, value: Lanes, learns: Lanes) -> None:
    """EWMAs of the clipped value, and of its squared distance on either side."""
    gap = value - own.recent[CENTRE]
    gain, square = learns * own.gain, _clipped_square(own.recent, gap)
    own.recent[CENTRE] += gain * sqrt(square) * (2 * (gap > 0) - 1)
    for side, is_there in ((BELOW, gap < 0), (ABOVE, gap > 0)):
        width = own.recent[side] + gain * (2 * SIGMAS**2 * is_there * square - own.recent[side])
        own.recent[side] = larger(width, MIN_WIDTH**2)
    least = tuning.LEARN_EVERY / larger(RECENT_SPANS * own.span, MIN_RECENT)
    own.gain = where(own.weight, larger(own.gain - gain * gain, least), 0)  # 1 / records learned


@kernel
def _settle(values: Array, start: Array) -> None:
    """Move a reference to the fixed point of `_learn` on (rows, WIDTH) values."""
    reference = lanes(start)
    for turn in range(7):  # the first finds the mean
        count = total = below = above = splat(1e-9)
        for row in range(0, len(values), 1 if turn > 3 else len(values) // _ROUGH_ROWS + 1):
            gap = lanes(values)[row] - reference[CENTRE]
            square = _clipped_square(reference, gap)
            count, total = count + known(gap), total + sqrt(square) * (2 * (gap > 0) - 1)
            below, above = below + square * (gap < 0), above + square * (gap > 0)
        reference[CENTRE] += total / count
        if turn:
            reference[BELOW] = larger(2 * SIGMAS**2 * below / count, MIN_WIDTH**2)
            reference[ABOVE] = larger(2 * SIGMAS**2 * above / count, MIN_WIDTH**2)
