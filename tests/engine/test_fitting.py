"""The quick statistics of learning agree with numpy's, and held-out predictions are held out."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import rankdata

from streamer.engine.features.robust import even_sample, quantiles
from streamer.engine.jit.lanes import WIDTH, spread_out
from streamer.engine.views import em, gaussians, mixture
from streamer.records import sorting
from tests.streams import network

NUMBERS = st.lists(st.integers(-3, 3) | st.floats(-1e6, 1e6), min_size=1, max_size=30)


@given(NUMBERS, st.floats(0, 1))
@settings(derandomize=True, deadline=None, database=None)
def test_order_statistics_are_those_of_numpy(numbers, level):
    values = np.array(numbers, float)
    with_gaps = np.column_stack([np.append(values, np.nan), np.full(len(values) + 1, np.nan)])
    nearest = np.quantile(values, level, method="nearest")

    np.testing.assert_array_equal(sorting.counted(values), np.unique(values, return_counts=True))
    np.testing.assert_array_equal(sorting.ranks(values, 0.5), rankdata(values) - 0.5)
    assert sorting.quantile(np.sort(values), level) == pytest.approx(
        np.quantile(values, level), abs=1e-6
    )
    assert quantiles(values[:, None], [level]).tolist() == [[nearest]]
    assert quantiles(with_gaps, [level]).tolist() == [[nearest, 0]]


@pytest.mark.parametrize("cycle", [2, 3, 4, 24])
def test_a_sample_of_rows_follows_no_cycle_and_the_next_is_another(cycle):
    first, second = (even_sample(2400, 600, turn) for turn in range(2))

    # No phase is further from its share than chance would leave it.
    np.testing.assert_allclose(
        np.bincount(first % cycle), 600 / cycle, atol=2 * (600 / cycle) ** 0.5
    )
    assert not set(first) & set(second)


def test_a_stretch_like_no_other_is_learned_but_surprises_its_held_out_mixtures():
    points, stretch = network(1200, WIDTH, 0).astype(np.float32), slice(510, 590)
    points[stretch] += 20 * points.std(axis=0)
    columns = spread_out(np.array([np.roll(range(WIDTH), -it)[1:] for it in range(WIDTH)], "i4"))
    blank, weights = np.zeros(1, mixture.PARAMETERS), np.ones(len(points))
    blank["floor"] = 1e-4
    groups = em.fit(blank, columns, points, weights)
    held_out = em.finish(groups, columns, points, weights, 0 * weights)["joint"]
    gap = held_out - gaussians.sweep(groups, columns, points)["joint"]

    assert gap[stretch].min() > 10
    assert abs(np.median(gap)) < 0.5
