"""How well some fields predict another, and the test of independence that follows from it.

Each field is expanded into a few features: a number into itself and three bends, a category into
indicators. Every regression is then a small Cholesky factorisation of their covariances.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamer.engine import tuning
from streamer.engine.jit import Array, Floats, kernel, long_step, step
from streamer.records.sorting import counted, ranks

MAX_INDICATORS = 11
MAX_FEATURES = 96
_BATCHES = 20  # runs of rows whose means reveal slow autocorrelation
_RIDGE = 1e-6
_KNOTS = np.array([[0.25], [0.5], [0.75]])  # the ranks at which a number may bend


class Features(NamedTuple):
    """Covariances of all features. Those of one field are adjacent and orthonormal."""

    covariance: Floats  # (3, features, features): plain, at lag 1, and between batch means
    start: Array  # (fields + 1,) each field's first feature
    straight: Array  # (fields,) how many of its features stand for the field itself
    bends: Array  # (target, predictor): whether the relation is curved
    memory: Floats  # (fields, 2) lag-1 autocorrelation and batch variance ratio
    presence: Floats  # (fields,) share of rows that have a value
    rows: int


def expand(values: Floats, is_category: Array) -> Features:
    """`values` is (rows, fields) in time order, with NaN missing and categories as codes."""
    rows = len(values)
    presence = np.maximum(np.isfinite(values).mean(axis=0), 1 / rows)
    numbers = iter(_with_bends(_impute(values[:, ~is_category]).T))
    blocks = [
        _indicators(column) if category else next(numbers)
        for column, category in zip(values.T, is_category, strict=True)
    ]
    widths = np.array([len(block) for block in blocks])
    start, matrix = np.concatenate([[0], np.cumsum(widths)]), np.concatenate(blocks)
    del numbers, blocks  # they are as large as the matrix
    length = max(rows // _BATCHES, 1)
    batches = matrix[:, : rows // length * length].reshape(len(matrix), -1, length).sum(axis=2)
    covariance = np.empty((3, start[-1], start[-1]))
    covariance[0] = matrix @ matrix.T / rows
    matrix = matrix.astype(np.float32)  # precise enough for what is never inverted
    covariance[1] = matrix[:, 1:] @ matrix[:, :-1].T / rows
    covariance[2] = batches @ batches.T / rows
    first = start[:-1]
    straight = np.where(is_category, widths, 1)
    is_straight = np.arange(start[-1]) < np.repeat(first + straight, widths)
    explained = np.add.reduceat(covariance[0, is_straight] ** 2, np.cumsum(straight) - straight)
    curved, line = np.add.reduceat(explained, first, axis=1), explained[:, first]
    left = np.maximum(1 - curved / straight[:, None], _RIDGE)
    chance = left * (tuning.BEND_EVIDENCE + 5 * (straight[:, None] - 1)) / rows
    # A straight relation bends a little when read from effect to cause. That must earn nothing.
    bends = curved - line > np.maximum(chance, 0.15 * np.minimum(left, line))
    memory = np.ascontiguousarray(covariance[1:, first, first].T)
    return Features(covariance, start, straight, bends, memory, presence, rows)


@step
def width(features: Features, target: int, predictor: int) -> int:
    """How many features of `predictor` are used to predict `target`."""
    if features.bends[target, predictor]:
        return int(features.start[predictor + 1] - features.start[predictor])
    return int(features.straight[predictor])


@long_step
def regress(
    features: Features, target: int, predictors: Array, work: Floats
) -> tuple[float, float, float]:
    """The log share of the target's variance that is left, and the memory of what is left.

    `work` is (MAX_FEATURES + 2, MAX_FEATURES). Predictors that do not fit in it are left out.
    """
    chosen, weights = work[MAX_FEATURES], work[MAX_FEATURES + 1]
    used = 0
    for predictor in predictors:
        for feature in range(width(features, target, predictor)):
            if used < MAX_FEATURES - MAX_INDICATORS:
                chosen[used] = features.start[predictor] + feature
                used += 1
    for feature in range(features.straight[target]):
        chosen[used + feature] = features.start[target] + feature

    left = 1.0
    for row in range(used + features.straight[target]):
        for column in range(row + 1):
            rest = features.covariance[0, int(chosen[row]), int(chosen[column])]
            for earlier in range(column):
                rest -= work[row, earlier] * work[column, earlier]
            if column < row:
                work[row, column] = rest * work[column, column]
            else:
                rest = max(rest, 0.0) + _RIDGE
                work[row, row] = 1 / np.sqrt(rest)
                if row >= used:
                    left *= rest

    # These weights turn the features into the residual, scaled to variance 1.
    weights[used] = work[used, used]
    for row in range(used - 1, -1, -1):
        rest = 0.0
        for later in range(row + 1, used + 1):
            rest -= work[later, row] * weights[later]
        weights[row] = rest * work[row, row]
    lagged = batched = 0.0
    for row in range(used + 1):
        for column in range(used + 1):
            product = weights[row] * weights[column]
            lagged += product * features.covariance[1, int(chosen[row]), int(chosen[column])]
            batched += product * features.covariance[2, int(chosen[row]), int(chosen[column])]
    return np.log(left), lagged, batched


@step
def inflation(
    features: Features, target: int, predictor: int, lagged: float, batched: float
) -> float:
    """How many rows carry the evidence of one, given the residual's memory (Bartlett's formula)."""
    shared = min(max(lagged * features.memory[predictor, 0], 0.0), 0.999)
    # Lag 1 misses a slow signal under noise. Batch means see it, but saturate at their length.
    length = features.rows / _BATCHES
    own, other = batched, features.memory[predictor, 1]
    own, other = own / max(1 - own / length, 0.2), other / max(1 - other / length, 0.2)
    slow = 1.4 * own * other / (own + other + 2)
    presence = features.presence[target] * features.presence[predictor]
    return float(max((1 + shared) / (1 - shared), slow) / presence)


class RegressionTest:
    """A likelihood ratio test: does either field help to predict the other, beside `given`?"""

    def __init__(self, features: Features) -> None:
        self._features, self._work = features, workspace()

    def __call__(self, field: int, others: Sequence[int], given: Sequence[int]) -> list[float]:
        out, predictors = np.empty(len(others)), np.array([*given, 0], np.int64)
        _test(self._features, field, np.array(others, np.int64), predictors, self._work, out)
        return list(out.tolist())


@kernel
def _test(
    features: Features, field: int, others: Array, predictors: Array, work: Floats, out: Floats
) -> None:
    given = predictors[:-1]
    own = regress(features, field, given, work)
    for index, other in enumerate(others):
        out[index] = 0.0
        for target, predictor in ((field, other), (other, field)):
            before = own if target == field else regress(features, target, given, work)
            predictors[-1] = predictor
            left, lagged, batched = regress(features, target, predictors, work)
            rows = features.rows / inflation(features, target, predictor, lagged, batched)
            freedom = width(features, target, predictor) * features.straight[target]
            statistic = max(rows - len(predictors) - 1, 0.0) * max(before[0] - left, 0.0)
            # Wilson and Hilferty's cube root makes chi-squared normal; then the normal tail.
            variance = 2 / (9 * freedom)
            z = max(((statistic / freedom) ** (1 / 3) - 1 + variance) / np.sqrt(variance), 0.0)
            surprise = z * z / 2 + np.log((z + np.sqrt(z * z + 8 / np.pi)) * np.sqrt(np.pi / 2))
            out[index] = max(out[index], surprise - np.log(2))  # two directions were tried


def workspace() -> Floats:
    return np.zeros((MAX_FEATURES + 2, MAX_FEATURES))


def _with_bends(columns: Floats) -> list[Floats]:
    """The (features, rows) of each of the (fields, rows) numbers."""
    blocks = np.empty((len(columns), 1 + len(_KNOTS), columns.shape[1]))
    for block, column in zip(blocks, columns, strict=True):
        block[0] = column
        # Bends are functions of the rank, so that no single value can dominate them.
        np.maximum(ranks(block[0], 0) / len(column) - _KNOTS, 0, out=block[1:])
    return _orthonormal(blocks)


def _indicators(codes: Floats) -> Floats:
    present = np.isfinite(codes)
    kinds, counts = counted(codes[present])
    # An indicator of a handful of rows would make coincidences look significant.
    common = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts >= 5)]
    chosen = common[:MAX_INDICATORS] if len(common) > MAX_INDICATORS else common[1:]
    centred = ((codes == kinds[chosen, None]) - counts[chosen, None] / counts.sum()) * present
    (block,) = _orthonormal(centred[None] if len(chosen) else np.zeros((1, 1, len(codes))))
    # The first feature speaks for the field's memory, so it is the one with the most.
    lagged = block[:, 1:] @ block[:, :-1].T
    return np.asarray(np.linalg.eigh(-lagged - lagged.T)[1].T @ block)


def _orthonormal(blocks: Floats) -> list[Floats]:
    """Gram-Schmidt in each of the (fields, features, rows) blocks, less what adds nothing."""
    rows, is_kept = blocks.shape[2], np.empty(blocks.shape[:2], bool)
    blocks -= blocks.mean(axis=2, keepdims=True)
    for index in range(blocks.shape[1]):
        own, earlier = blocks[:, index], blocks[:, :index]
        if index:
            own -= np.vecmat(np.matvec(earlier, own) / rows, earlier)
        spread = np.sqrt(np.vecdot(own, own) / rows)
        is_kept[:, index] = spread > 1e-6
        own *= (is_kept[:, index] / np.maximum(spread, 1e-6))[:, None]
    return [
        block if all(kept) else block[kept] if any(kept) else block[:1]
        for block, kept in zip(blocks, is_kept.tolist(), strict=True)
    ]


def _impute(values: Floats, sweeps: int = 20) -> Floats:
    """Draw each missing number given the others. A fixed fill would invent dependence."""
    missing = np.isnan(values)
    if not missing.any():
        return values
    random = np.random.default_rng(0)
    mean = np.nansum(values, axis=0) / np.maximum((~missing).sum(axis=0), 1)
    filled = np.where(missing, 0, values - mean)
    rows, fields = filled.shape
    ridge = np.eye(fields) * (1e-4 + 0.1 * (fields / rows) ** 2)
    for _ in range(sweeps):
        precision = np.linalg.inv(filled.T @ filled / rows + ridge)
        for field in np.flatnonzero(missing.any(axis=0)):
            gaps, own = missing[:, field], precision[field, field]
            noise = random.standard_normal(gaps.sum()) / np.sqrt(own)
            filled[gaps, field] += noise - filled[gaps] @ precision[field] / own
    return filled
