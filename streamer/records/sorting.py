"""Runs, counts and quantiles of one column.

They are asked for field by field, and on a small window numpy's own spend most of their time on
their options.
"""

import math

import numpy as np

from streamer.records.batch import Array


def runs(values: Array, breaks: Array | bool = False) -> tuple[Array, Array]:
    """Where each run of equal values starts, and its length. `breaks` end a run after a value."""
    is_edge = np.ones(len(values) + 1, bool)
    is_edge[1:-1] = (values[1:] != values[:-1]) | breaks
    edges = is_edge.nonzero()[0]
    return edges[:-1], edges[1:] - edges[:-1]


def counted(values: Array) -> tuple[Array, Array]:
    """The different values in rising order, and how often each occurs."""
    starts, counts = runs(ordered := np.sort(values))
    return ordered[starts], counts


def ranks(values: Array, ties: float) -> Array:
    """For each value, the number of smaller ones plus this share of the equal ones."""
    order, found = values.argsort(), np.empty(len(values))
    starts, counts = runs(values[order])
    found[order] = (starts + ties * counts).repeat(counts)
    return found


def quantile(ordered: Array, level: float) -> float:
    """`np.quantile` of sorted numbers."""
    place = level * (len(ordered) - 1)
    low, high = ordered[math.floor(place)].item(), ordered[math.ceil(place)].item()
    return float(low + (high - low) * (place % 1))


def median(values: Array) -> float:
    return quantile(np.sort(values), 0.5)
