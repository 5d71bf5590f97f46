"""What is new in a field's evidence: how far it rises above its own peak, which slowly fades.

A real stream is mildly odd much of the time, so a page needs more than a small p-value. This view
adds nothing to the evidence, and comes after all that do.
"""

import numpy as np

from streamer.engine import tuning
from streamer.engine.jit import Array, Struct, step
from streamer.engine.jit.lanes import lanes, larger, spread_out, table, where
from streamer.engine.views.protocol import Sample, Trial, View

ECHO_SPANS = 2.8  # over so many of the sample's spans, a field with memory forgets its evidence
SHIFT_MARGIN = 2.0  # a slow view that has paged must have so many times the z^2 to page again

PARAMETERS = table("weight", "memory", "echo", "first_peak")


@step
def score(record: Struct, before: Struct, after: Struct, out: Struct) -> None:
    own, evidence = lanes(record), out.part + 0 * out.misfit  # NaN if the field is missing
    peak = where(before.seen, before.peak, larger(before.peak, own.first_peak))
    out.rise = larger(evidence - peak, 0)
    out.new_shift = where(out.shift > before.shift_peak, out.shift, 0)
    after.peak = larger(evidence, out.fading * peak)
    has_paged, faded = out.new_shift > tuning.SHIFTED**2, out.fading * before.shift_peak
    after.shift_peak = where(has_paged, SHIFT_MARGIN * out.shift, faded) + 0 * evidence
    after.echo = out.last_part = larger(own.memory * evidence, own.echo * before.echo)
    out.echo += after.echo
    out.statistic = where(own.weight, evidence, out.statistic)


def fit(sample: Sample, trial: Trial) -> list[Array]:
    """An entity starts from the peak that the training set has left."""
    own = np.zeros(len(sample.columns), PARAMETERS)
    own["weight"], own["memory"] = 1, spread_out(sample.memory)
    own["echo"] = np.exp(-1 / (ECHO_SPANS * sample.span))
    # What a provisional model takes for an anomaly may yet prove to be a way of being normal.
    evidence = trial.statistics([own])[(sample.weights > 0) | (sample.share < 1)]
    age = np.arange(len(evidence), dtype=np.float32)[::-1, None] / tuning.PEAK_RECORDS
    own["first_peak"] = spread_out(np.fmax.reduce(evidence * np.exp(-age), initial=0))
    return [own]


VIEW = View("peaks", 1, PARAMETERS, fit, score, state=("peak", "shift_peak", "echo"))
