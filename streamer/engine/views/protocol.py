"""What a view of a subspace is, and what views have in common.

A view turns a record into one statistic per subspace, and the statistic into evidence: about
log(1 + z^2), for a distance z from what is usual. Its compiled steps see WIDTH subspaces at a time.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from streamer.engine.jit import Array, Floats, step
from streamer.engine.jit.lanes import (
    by_field,
    table,
)

PLAIN_NUMBER, RESTING, CATEGORICAL = range(3)  # what a column of a point holds

PREDICTION = table(
    "expected",  # the field's position, given its blanket
    "spread",  # its standard deviation there
    "conditional",  # minus the log density of its true position there
    "joint",  # the same of the whole subspace; NaN if a member is missing
)
EVIDENCE = table(
    # What the views are given, besides the prediction.
    *PREDICTION.names or (),
    "position",  # NaN if the field is missing or hidden
    "residual",  # (position - expected) / spread, logarithmic when it is large
    "rule",  # the surprise of a new, rare or stuck value
    "restart",  # 1 if the entity's averages start afresh
    "fading",  # what a peak keeps from the entity's last record to this one
    "learns",  # 1, or 0 where nothing may be learned
    # What they add to.
    "part",  # the field's evidence
    "echo",  # what is left of earlier disturbances, which counts for ranking alone
    "last_part",  # what is left of its earlier evidence, which counts for blame
    "misfit",  # the surprise of the field given its blanket
    "alone",  # the same, as far as it may decide about the whole record
    "spill",  # how much the field's value upsets its neighbours' subspaces
    "blame",  # how well it explains the record, besides its evidence
    "shift",  # the largest z^2 of a slow view
    "new_shift",  # the same if it is above its fading peak
    "rise",  # of the evidence above its fading peak
    "statistic",  # of the last view that has a weight, for fitting it
    "unexplained",  # by the whole blanket, faulty members included; above 1 is a fault of its own
    # As they were before the field was hidden. NaN if it is missing.
    "own_part",
    "own_shift",
    "own_rise",
    "own_blame",
)


@dataclass
class Sample:
    """A training set as points, in order, and the subspaces to fit to it."""

    points: Array  # (rows, columns)
    entities: Array
    fields: int
    columns: Array  # (groups, SLOTS, WIDTH): each subspace's members, and last its own field
    kinds: Array  # per column: PLAIN_NUMBER, RESTING or CATEGORICAL
    floors: Floats  # per column: the least variance
    rare_states: list[Array]  # the rows of each rare value that recurs in a discrete field
    span: float  # an entity's records in the time for which a disturbance counts in the ranking
    share: float  # of the warm-up, for a provisional model; otherwise 1
    is_bursty: bool  # and so odder at times than any training set shows
    # Per field.
    autocorrelation: Floats  # with its entity's last value
    memory: Floats  # the same from 0, where that value says nothing, to 1
    steadiness: Floats  # the share of its variance that is not a wandering of its level
    # The view that predicts sets these two, for itself and for those after it.
    held_out: Array  # (rows, groups) PREDICTION, by models that have not seen the row
    weights: Floats  # per row: 1 if normal, near 0 if strange, and 0 if it is an anomaly

    @property
    def own_columns(self) -> Array:
        return by_field(self.columns)[:, -1]


class Trial(Protocol):
    """Runs the views that are being fitted over the sample, after those before them."""

    def statistics(self, parameters: Sequence[Array]) -> Array:
        """(rows, subspaces), of the last view that has a weight."""

    def states(self, parameters: Sequence[Array], group: int, rows: Array) -> Array:
        """The STATE after each of these rows. All groups at once would take much memory."""


class Units(Protocol):
    """Turns one field's positions into the user's units."""

    spread: float  # of its position, given its blanket

    def amounts(self, positions: Array) -> Floats: ...

    def sizes(self, differences: Array) -> Floats: ...

    def usually(self, subject: str, values: Floats) -> str:
        """Words for a value, and the low and the high that are usual for it."""


class Remark(NamedTuple):
    distance: float  # z^2
    text: str


@step
def _nothing(_: Any, __: Any, ___: Any, ____: Any) -> None:
    pass


class View(NamedTuple):
    """Parameters that are all 0 must give no evidence: a saved model may predate the view."""

    name: str
    version: int  # of its saved parameters and state
    parameters: np.dtype[Any]  # a `table` of what all entities share, with a `weight`
    # The parameters, one record per group, of each of the views in a row that share this function.
    fit: Callable[[Sample, Trial], Sequence[Array]]
    # Compiled: (parameters, state before, state after, evidence). Adds to the evidence, and sets
    # its columns of the state after the record; NaN leaves one as it was.
    score: Callable[..., None]
    # Compiled: (parameters, state after, weight, evidence). Only a sample of records comes here,
    # and `weight` is that of a normal one.
    update: Callable[..., None] = _nothing
    # (parameters, state, units) of one subspace: what is odd, other than the value itself.
    remark: Callable[[dict[str, Array], dict[str, Array], Units], Remark] | None = None
    state: tuple[str, ...] = ()  # what it remembers for each entity; the names are its alone
    refresh: Callable[[Array], None] = lambda _: None  # moves the parameters after each block
    derived: tuple[str, ...] = ()  # the parameters that `derive` computes; they are not saved
    derive: Callable[[Array], None] = lambda _: None
    # The expected range. Compiled, for one point: (parameters, columns, point, prediction).
    predict: Callable[..., None] = _nothing
    # The same for many: (parameters, columns, points) to (points, groups) PREDICTION.
    expect: Callable[[Array, Array, Array], Array] | None = None


def flat(predictions: Array, name: str) -> Array:
    """One column of (rows, groups) records, as (rows, subspaces)."""
    return predictions[name].reshape(len(predictions), -1)


def residuals(points: Array, predictions: Array) -> Array:
    """(rows, subspaces): how many spreads each position lies from the expected one."""
    expected = flat(predictions, "expected")
    return np.asarray((points[:, : expected.shape[1]] - expected) / flat(predictions, "spread"))
