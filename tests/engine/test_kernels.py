"""Each compiled loop agrees with a plain numpy statement of it."""

import math

import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from streamer.engine.features import calibration
from streamer.engine.features.clock import start_clock
from streamer.engine.features.daily import DailyMeans
from streamer.engine.features.encoding import (
    COUNTER,
    EFFECT,
    FIELD,
    SLOTS_PER_DAY,
    TRACK,
    Encoding,
    amounts,
    encode_all,
)
from streamer.engine.jit.lanes import (
    WIDTH,
    exp,
    gather,
    highest,
    lanes,
    log,
    splat,
    spread_out,
    total,
)
from streamer.engine.model import departures
from streamer.engine.structure.regression import RegressionTest, expand
from streamer.engine.views import em, gaussians, mixture
from streamer.engine.views.gaussians import COMPONENTS, SLOTS
from streamer.engine.views.protocol import residuals
from streamer.records.times import in_zone
from tests.streams import START, network

seeded = settings(max_examples=20, deadline=None, derandomize=True)
SEEDS = st.integers(0, 2**32)
COLUMNS = (np.arange(WIDTH)[:, None] + np.arange(1, SLOTS + 1) % SLOTS).astype(np.int32) % WIDTH
FLOOR = 0.01


@numba.njit
def apply_lanes(values, order, out):
    x, rows = gather(values, order), lanes(out)
    rows[0], rows[1] = log(x), exp(0 - x)
    rows[2], rows[3] = splat(total(x)), splat(highest(x))


@seeded
@given(SEEDS)
def test_lanes(seed):
    random = np.random.default_rng(seed)
    values = (10 ** random.uniform(-8, 1.4, 20)).astype(np.float32)
    order, out = random.integers(20, size=WIDTH, dtype=np.int32), np.empty((4, WIDTH), np.float32)
    apply_lanes(values, order, out)
    x = values[order]

    np.testing.assert_allclose(out[0], np.log(x), atol=1e-5)
    np.testing.assert_allclose(
        out[1:], np.broadcast_arrays(np.exp(-x), x.sum(), x.max()), rtol=1e-4
    )


def fitted(seed):
    points = network(600, WIDTH, seed).astype(np.float32)
    blank = np.zeros(1, mixture.PARAMETERS)
    blank["floor"] = FLOOR
    return em.fit(blank, spread_out(COLUMNS), points, np.ones(len(points))), points


def symmetric(pairs):
    matrix = np.zeros((SLOTS, SLOTS))
    matrix[np.tril_indices(SLOTS)] = pairs
    return matrix + np.tril(matrix, -1).T


def components(group, lane):
    weights = group["count"][:, lane] / group["count"][:, lane].sum()
    return zip(
        weights,
        group["mean"][:, :, lane],
        map(symmetric, group["covariance"][:, :, lane]),
        strict=True,
    )


def log_densities(group, lane, x, slots):
    """Per component, and without the factors of two pi, which no score needs."""
    return np.array(
        [
            np.log(weight)
            + stats.multivariate_normal(mean[slots], cov[np.ix_(slots, slots)]).logpdf(x[slots])
            + len(slots) * np.log(2 * np.pi) / 2
            for weight, mean, cov in components(group, lane)
        ]
    )


@seeded
@given(SEEDS, st.sets(st.integers(1, WIDTH - 1), max_size=4))
def test_reading_with_and_without_gaps(seed, missing):
    groups, points = fitted(seed)
    point = points[0] + 0.5
    point[list(missing)] = np.nan
    reading = gaussians.sweep(groups, spread_out(COLUMNS), point[None])[0, 0]

    x = point[COLUMNS[0]].astype(float)
    members = np.flatnonzero(~np.isnan(x[:-1])).tolist()
    blanket, joint = (
        log_densities(groups[0], 0, x, slots) for slots in (members, [*members, SLOTS - 1])
    )
    centres, variances = [], []
    for _, mean, cov in components(groups[0], 0):
        slopes = np.linalg.solve(cov[np.ix_(members, members)], cov[members, -1])
        centres.append(mean[-1] + slopes @ (x - mean)[members])
        variances.append(cov[-1, -1] - slopes @ cov[members, -1])
    shares = special.softmax(blanket)
    expected = shares @ centres
    spread = np.sqrt(shares @ (variances + np.square(centres - expected)))
    whole = -special.logsumexp(joint) if len(members) == SLOTS - 1 else np.nan
    plain = [whole, special.logsumexp(blanket) - special.logsumexp(joint), expected, spread]
    found = [reading[name][0] for name in ("joint", "conditional", "expected", "spread")]
    np.testing.assert_allclose(found, plain, atol=2e-3)


@pytest.mark.parametrize("memory", [0.0, 300.0])
def test_learning_is_a_step_of_expectation_maximisation(memory):
    groups, points = fitted(0)
    before, fresh = groups[0].copy(), points[:200] + 0.2
    gaussians.sweep(groups, spread_out(COLUMNS), fresh, np.ones(200))
    gaussians.refresh(groups, memory)

    rows = fresh[:, COLUMNS[2]].astype(float)
    shares = np.array(
        [special.softmax(log_densities(before, 2, x, list(range(SLOTS)))) for x in rows]
    )
    keep = memory / (memory + 200)
    for k in range(COMPONENTS):
        old_count, old_mean = keep * before["count"][k, 2], before["mean"][k, :, 2]
        count = old_count + shares[:, k].sum()
        mean = (old_count * old_mean + shares[:, k] @ rows) / count
        scatter = keep * symmetric(before["scatter"][k, :, 2]) + (rows - mean).T * shares[:, k] @ (
            rows - mean
        )
        scatter += old_count * np.outer(old_mean - mean, old_mean - mean) + symmetric(
            before["prior"][:, 2]
        )
        covariance = scatter / (count + before["prior_count"][2]) + FLOOR * np.eye(SLOTS)
        np.testing.assert_allclose(groups[0]["mean"][k, :, 2], mean, atol=2e-3)
        np.testing.assert_allclose(
            symmetric(groups[0]["covariance"][k, :, 2]), covariance, atol=2e-3
        )


@seeded
@given(SEEDS)
def test_encoding_takes_out_rates_levels_and_the_time_of_day(seed):
    random = np.random.default_rng(seed)
    fields = np.zeros(2, FIELD)
    fields["scale"], fields["fleet_scale"], fields["stuck_after"] = 2, 5, np.inf
    fields[0]["has_levels"], fields[1]["kind"], fields[1]["per_second"] = True, COUNTER, True
    profile = random.normal(size=(SLOTS_PER_DAY, 2)) * [1, 0]
    encoding = Encoding(fields, np.zeros(0, EFFECT), np.zeros(0, np.float32), profile)
    times = np.cumsum(random.uniform(1, 900, 50))
    values = np.column_stack([random.normal(0, 30, 50), random.uniform(0, 9000, 50).cumsum()])
    points, amount, base, unit = encode_all(
        encoding,
        values,
        in_zone(times, None),
        np.zeros(50, np.int64),
        np.zeros((1, 2), TRACK),
        "amount",
        "base",
        "unit",
    )

    own, seen = values[:, 0] - profile[(times // 300).astype(int), 0], np.arange(1, 50)
    deviation = (own[1:] - own.cumsum()[:-1] / seen) / (2 * np.sqrt(1 + 1 / seen))
    squashed = np.where(
        abs(deviation) > 3, np.sign(deviation) * 3 * (1 + np.log(abs(deviation) / 3)), deviation
    )
    np.testing.assert_allclose(points[1:, 0], squashed, atol=1e-5)
    np.testing.assert_allclose(amount[1:, 1], np.diff(values[:, 1]) / np.diff(times))
    restored = amounts(points[1:, :2], base[1:], unit[1:], fields)
    np.testing.assert_allclose(restored, amount[1:], atol=1e-3)


def test_calibration_follows_the_counts_and_then_an_exponential_tail():
    scores = np.random.default_rng(0).exponential(4, 100_000)
    tables, is_gross = calibration.calibrate(np.append(scores, [500] * 1000), 1.0)
    table = tables[0]

    inside = (table["edges"] > 0) & (table["edges"] < table["tail_start"])
    shares = (scores[:, None] >= table["edges"][inside]).mean(axis=0)
    np.testing.assert_allclose(table["surprise"][inside], -np.log(shares), atol=1e-6)
    assert table["tail_scale"] == pytest.approx(4, rel=0.25)
    assert is_gross.sum() == 1000 and is_gross[-1000:].all()


def test_the_independence_test_is_a_likelihood_ratio():
    values = network(3000, 4, seed=3) + np.random.default_rng(0).normal(size=(3000, 4))
    values[:, 3] = 0.07 * values[:, 0] + np.random.default_rng(1).normal(size=3000)
    (found,) = RegressionTest(expand(values, np.zeros(4, bool)))(3, [0], [1, 2])

    precision = np.linalg.inv(np.cov(values.T))
    partial = precision[0, 3] ** 2 / (precision[0, 0] * precision[3, 3])
    statistic = -3000 * math.log(1 - partial)
    assert statistic > 10
    assert found == pytest.approx(-stats.chi2.logsf(statistic, 1) - math.log(2), rel=0.15)


def test_the_departures_summarise_a_block():
    groups, points = fitted(2)
    predictions = gaussians.sweep(groups, spread_out(COLUMNS), points[:256])
    usual = departures.measure(points[:256], predictions, WIDTH).usual

    rows = points[:256:2]
    own = np.clip(rows, -4, 4)
    residual = np.clip(residuals(rows, predictions[::2]), -4, 4)
    steps, residual_steps = np.diff(own, axis=0), np.diff(residual, axis=0)
    energy = np.outer((steps**2).sum(axis=0), (residual_steps**2).sum(axis=0) + len(rows) / 8)
    moments = [each.mean(axis=0) for each in (own, abs(own), residual, abs(residual))]
    np.testing.assert_allclose(
        usual, [*moments, *steps.T @ residual_steps / np.sqrt(energy)], atol=1e-4
    )


def test_the_daily_means_keep_each_slots_mean():
    values, daily = np.random.default_rng(0).normal(size=(600, 2)), DailyMeans(*np.zeros((2, 2)))
    fields = np.ones(2, FIELD)
    daily.add(np.arange(450.0), values[:450] - 1, fields, 450.0)
    fields["centre"], fields["scale"] = 5, 9  # as a relearn may
    daily.add(np.arange(450.0, 600), values[450:] - 5, fields, 600.0)

    means = daily.origin + daily.unit * daily.cells(0)[:2]
    np.testing.assert_allclose(means, values.reshape(2, 300, 2).mean(axis=1), atol=1e-5)
    assert daily.days[0].counts.sum() == 1200


@seeded
@given(
    st.dictionaries(st.integers(0, 299), st.sampled_from([0.0, 4e9, START + 5000.0]), max_size=5)
)
def test_the_clock_is_the_earliest_of_the_last_eight_times_near_it(strays):
    times = START + np.arange(300.0)
    times[list(strays)] = list(strays.values())
    clock, tame = start_clock(times, np.zeros(300, np.int64))

    assert clock["now"][0] == np.delete(times, list(strays))[-8]
    np.testing.assert_array_equal(np.isnan(tame), abs(times - START) > 86400)
