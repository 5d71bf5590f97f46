"""The seasonal profile: what the time of day, and the day of the week, add to each field.

Weekdays that do not differ are of one kind, and each kind has the mean shape of its latest days.
Every mean gives a day the same weight in all fields, which keeps their linear relations.
"""

from datetime import datetime, timedelta, timezone
from itertools import combinations
from typing import NamedTuple

import numpy as np

from streamer.engine import tuning
from streamer.engine.features.daily import DailyMeans
from streamer.engine.features.encoding import DAY, SLOTS_PER_DAY
from streamer.engine.features.robust import means, medians
from streamer.engine.features.trends import Trend, find_trend
from streamer.engine.jit import Array, Floats

_SLOTS = np.arange(SLOTS_PER_DAY)
_HOUR = np.ones(SLOTS_PER_DAY // 24)  # a product with it adds up an hour's slots
_SIGMAS_PER_MISS = 1.25  # a normal standard deviation over the mean absolute one


class Seasons(NamedTuple):
    profile: Floats  # (slots, fields) over a day, or over a week from Thursday, as 1970 began
    follows: Array  # per field: it clearly has a pattern
    trend: Trend  # of the days' levels


def find_seasons(daily: DailyMeans) -> Seasons:
    fields, dates = len(daily.unit), np.array(sorted(daily.days), np.int64)
    hours = np.reshape([_by_hour(daily.cells(date)) for date in dates], (-1, 24, fields))
    filled = (~np.isnan(hours)).any(axis=2).sum(axis=1)
    is_whole = filled >= 0.9 * medians(np.append(filled, filled.max(initial=0)))
    if is_whole.sum() < tuning.MIN_SEASON_DAYS:
        nothing = np.zeros((0, fields))
        return Seasons(nothing, np.zeros(fields, bool), find_trend(np.zeros(0), nothing))
    kinds, follows = _kinds_of_day(dates[is_whole], hours[is_whole])

    # Each day is taken around its own level, so that a lasting change is no pattern.
    members = [np.flatnonzero(kinds[dates % 7] == kind) for kind in range(kinds.max() + 1)]
    levels, offsets = np.empty((len(dates), fields)), np.zeros((len(members), fields))
    for days in members:
        levels[days] = _levels(hours[days], is_whole[days])
    usual = members[0][is_whole[members[0]]]
    for offset, days in zip(offsets[1:], members[1:], strict=True):
        near = np.abs(dates[days, None] - dates[usual]) < 7
        if near.any():
            offset[:] = _recurring((levels[days, None] - levels[usual])[near][:, None])[0]
    trend = find_trend(dates[is_whole] * DAY, (levels - offsets[kinds[dates % 7]])[is_whole])

    # Nor is a rise from day to day, which would otherwise leave a sawtooth.
    ramp = np.outer(_SLOTS / SLOTS_PER_DAY - 0.5, trend.slopes * DAY * trend.is_even)
    shapes = np.empty((len(members), SLOTS_PER_DAY, fields))
    for shape, days in zip(shapes, members, strict=True):
        latest = days[-tuning.SEASON_DAYS :]
        cells = np.array([daily.cells(dates[it]) - levels[it] - ramp for it in latest], np.float32)
        shape[:], has_shape = _shape(cells)
        follows |= has_shape
    shapes = (shapes + offsets[:, None]) * daily.unit
    profile = shapes[kinds if kinds.any() else 0].reshape(-1, fields)
    return Seasons(profile, follows, trend._replace(slopes=trend.slopes * daily.unit))


def wall_clock(when: datetime, offset: float, profile: Floats) -> str:
    """The place of a time in the profile, for people."""
    local = when.astimezone(timezone(timedelta(minutes=round(np.nan_to_num(offset) / 60))))
    return f"{local:%a %H:%M %Z}" if len(profile) > SLOTS_PER_DAY else f"{local:%H:%M %Z}"


def _by_hour(cells: Array) -> Floats:
    """(..., slots, fields) as (..., 24, fields)."""
    hours = cells.reshape(*cells.shape[:-2], 24, len(_HOUR), -1)
    is_filled = hours == hours
    counts = _HOUR @ is_filled
    sums = _HOUR @ np.where(is_filled, hours, 0)
    return np.asarray(sums / np.where(counts, counts, np.nan))


def _levels(hours: Floats, is_whole: Array) -> Floats:
    """Each day's mean, allowing for the hours that it lacks."""
    whole = hours[is_whole]
    shape = means(whole - means(whole.swapaxes(0, 1))[:, None])
    return means((hours - shape).swapaxes(0, 1), np.nan)


def _kinds_of_day(dates: Array, hours: Floats) -> tuple[Array, Array]:
    """Each weekday's kind, 0 being the commonest, and the fields in which the kinds differ.

    The two kinds that are most alike are merged, until all stand clear of each other: by the root
    mean square of their hours' differences, over its standard error.
    """
    kinds, groups = np.zeros(7, np.intp), [dates % 7 == day for day in np.unique(dates % 7)]
    if len(dates) < 7 + tuning.MIN_SEASON_DAYS - 1:
        return kinds, np.zeros(hours.shape[2], bool)
    levels = means(hours.swapaxes(0, 1), np.nan)
    hours = hours - np.array([medians(levels[abs(dates - it) <= 3]) for it in dates])[:, None]

    def summary(group: Array) -> tuple[Array, Floats, Floats]:
        middle, count = medians(hours[group]), group.sum()
        misses = np.abs(hours[group] - middle).reshape(-1, hours.shape[2])
        return group, middle, _SIGMAS_PER_MISS * means(misses) * count / max(count - 1, 1)

    found = list(map(summary, groups))
    while len(found) > 1:
        sizes = np.array([group.sum() for group, _, _ in found])
        noises = np.array([noise for _, _, noise in found])
        errors = np.maximum(noises, (sizes - 1) @ noises / (sizes - 1).sum()) ** 2 / sizes[:, None]
        gaps = {
            (a, b): means((found[a][1] - found[b][1]) ** 2) / (errors[a] + errors[b] + 1e-12)
            for a, b in combinations(range(len(found)), 2)
        }
        alike = [
            (gap.max(), pair)
            for pair, gap in gaps.items()
            if gap.max() < tuning.WEEKDAY_SIGMAS**2 or min(sizes[[*pair]]) < tuning.MIN_SEASON_DAYS
        ]
        if not alike:
            for kind, index in enumerate(np.argsort(-sizes, kind="stable")):
                kinds[dates[found[index][0]] % 7] = kind
            return kinds, np.max([*gaps.values()], axis=0) >= tuning.WEEKDAY_SIGMAS**2
        first, second = min(alike)[1]
        found[first] = summary(found[first][0] | found.pop(second)[0])
    return kinds, np.zeros(hours.shape[2], bool)


def _shape(cells: Array) -> tuple[Floats, Array]:
    """A day's shape around 0 from (days, slots, fields), and the fields that clearly have one."""
    # A spike has moved its day's mean, and so all its other slots. Medians undo that.
    hours = _by_hour(cells)
    levels = medians((hours - medians(hours)).swapaxes(0, 1))[:, None]
    levels += np.nan_to_num(medians(medians(hours - levels)))
    cells -= levels
    hourly, sigmas = _recurring(hours - levels)

    # First a line through the hours, each placed where its records fall.
    is_filled = ~np.isnan(cells).all(axis=(0, 2))
    middles = _by_hour(np.where(is_filled, _SLOTS, np.nan)[:, None])[:, 0]
    known = np.flatnonzero(~np.isnan(middles))
    follows = (sigmas > tuning.HOUR_SIGMAS).sum(axis=0) > tuning.SEASONAL_HOURS * len(known)
    shape = np.zeros(cells.shape[1:])
    if follows.any():
        ring = np.r_[known[-1], known, known[0]]  # midnight lies between the last and the first
        at = middles[ring] + np.r_[-SLOTS_PER_DAY, np.zeros(len(known)), SLOTS_PER_DAY]
        shares, before = np.modf(np.interp(_SLOTS, at, np.arange(len(ring))))
        low, high = (hourly[ring[before.astype(np.intp) + it]] for it in (0, 1))
        shape = low + (high - low) * shares[:, None]

    # An hour in which some slot stands out from that line is then taken slot by slot.
    bursts, sigmas = _recurring(np.subtract(cells, shape, out=cells))
    is_clear = sigmas > tuning.SLOT_SIGMAS
    shape += bursts * is_clear.reshape(24, -1).any(axis=1).repeat(SLOTS_PER_DAY // 24)[:, None]
    return shape - means(shape[is_filled]), follows | is_clear.any(axis=0)


def _recurring(cells: Array) -> tuple[Floats, Floats]:
    """The mean over days of (days, slots, fields), and its size in standard errors.

    A slot's oddest days, such as those of an incident, are left out, and further odd values are
    pulled in. `cells` is used up: it can be large.
    """
    middle, days = medians(cells), (~np.isnan(cells)).sum(axis=0)
    scatter = np.abs(cells - middle)
    scatter *= np.where(days > 1, days / np.maximum(days - 1, 1), np.nan)
    noise = _SIGMAS_PER_MISS * means(scatter.reshape(-1, cells.shape[2])) + 1e-6
    oddness = np.fmax.reduce(np.divide(scatter, noise, out=scatter), axis=2, initial=0)
    del scatter
    least, reach = np.sort(oddness, axis=0)[-max(len(cells) // 4, 1)], tuning.ODD_DAY_SIGMAS * noise
    cells[(oddness >= least) & (oddness > tuning.ODD_DAY_SIGMAS)] = np.nan
    np.clip(cells, middle - reach, middle + reach, out=cells)
    mean, count = means(cells), (~np.isnan(cells)).sum(axis=0)
    own_noise = np.sqrt(means(np.square(np.subtract(cells, mean, out=cells), out=cells)))
    error = np.maximum(noise, own_noise) / np.sqrt(np.maximum(count, 1))
    return mean, np.abs(mean) / error * (count >= tuning.MIN_SEASON_DAYS)
