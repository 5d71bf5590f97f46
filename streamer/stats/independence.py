"""A test of conditional independence for numbers and categories, curved relations included."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from streamer.stats.compiled import Array, Floats, kernel
from streamer.stats.regression import Features, inflation, regress, width, workspace


class IndependenceTest(Protocol):
    def __call__(self, field: int, others: Sequence[int], given: Sequence[int]) -> list[float]:
        """For each of `others`, minus the log p-value of its independence from `field`."""


class RegressionTest:
    """A likelihood ratio test: does either field help to predict the other, beside `given`?"""

    def __init__(self, features: Features) -> None:
        self._features = features
        self._work = workspace()

    def __call__(self, field: int, others: Sequence[int], given: Sequence[int]) -> list[float]:
        out = np.empty(len(others))
        predictors = np.array([*given, 0])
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
