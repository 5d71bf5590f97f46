"""Incidents for the steps in the aggregates of traffic that `steps.py` finds."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from streamer.engine.incidents import relevance
from streamer.engine.jit import Array, Floats
from streamer.events import Event, FieldExplanation
from streamer.settings import DetectorSettings
from streamer.windows.aggregates import RATE
from streamer.windows.incidents import Incidents, Raised
from streamer.windows.steps import (
    ADAPTED,
    BEGAN,
    CALM_RUN,
    GROWTH,
    LEAST_RATIO,
    RECOVERED,
    SERIES,
    follow,
)
from streamer.windows.tables import Table, conformed

DAY = 86400.0
LEVEL_SECONDS, LEVEL_WINDOWS = 3600, (12, 64)  # the level's memory, within so many windows
TOGETHER = 8  # steps within so many windows of each other are one incident
USUAL_STEPS, USUAL_WITHIN = 3, 6 * 3600.0  # so many in this time raise an aggregate's bar
SAME_TIME, REMEMBERED_DAYS = 1800.0, 8  # a step at about the time of an earlier day's is expected
YOUNG_SECONDS, YOUNG_WINDOWS = 4 * DAY, 2000  # until the detector knows the time of day
_MAX_REMEMBERED = 1000


class Step(NamedTuple):
    """One that has been seen. The end of an incident is a step back."""

    aggregate: int
    side: int
    time: float
    size: float  # a log ratio
    is_end: bool = False


@dataclass
class Shifts:
    names: list[str]
    interval: float
    incidents: Incidents
    series: Array = field(default_factory=lambda: np.zeros(0, SERIES))
    members: dict[int, str] = field(default_factory=dict)  # by aggregate: its incident's name
    latest: tuple[str, int] = ("", 0)  # the newest incident, and the window in which it opened
    past: list[Step] = field(default_factory=list)
    windows: int = 0
    born: float = math.inf
    untold: list[str] = field(default_factory=list)  # open incidents of the detector

    def __post_init__(self) -> None:
        self.series = conformed(self.series, SERIES)
        if len(self.series) != len(self.names):
            self.series = np.zeros(len(self.names), SERIES)
            self.series["is_count"] = [it == RATE or "=" in it for it in self.names]
            self.series["memory"] = np.clip(LEVEL_SECONDS / self.interval, *LEVEL_WINDOWS)

    def process(
        self, values: Floats, expected: Floats, about: Table, settings: DetectorSettings
    ) -> tuple[list[Raised], Floats]:
        """`values` and the detector's `expected` are (windows, names), as is `about["exposure"]`.

        Also gives the level that each value was compared with, or -1 within a step.
        """
        levels = np.full(values.shape, np.nan)
        given = [
            np.array(it, np.float64, order="C") for it in (values, about["exposure"], expected)
        ]
        signals, raised, row = np.zeros(len(self.names), np.int64), list[Raised](), 0
        while row < len(values):
            sides = self.series["side"].copy()
            row = follow(self.series, given[0], given[1], given[2], row, signals, levels)
            source, time = int(about["source"][row - 1]), float(about["time"][row - 1])
            for index in sorted(np.flatnonzero(signals).tolist(), key=lambda it: -self._z(it)):
                if signals[index] in (RECOVERED, ADAPTED):
                    if has_recovered := bool(signals[index] == RECOVERED):
                        self._remember(index, -sides[index], time - CALM_RUN * self.interval, True)
                    raised += self._end(index, has_recovered, source, time)
                elif signals[index] != BEGAN or not self._is_daily(index, time):
                    found = self._explained(index, float(values[row - 1, 0]))
                    other = about["others"][row - 1].get(found.name)
                    if not relevance.matters(found, settings):
                        self._await_least(index, found, relevance.least_change(found, settings))
                    elif about["live"][row - 1]:
                        raised += self._tell(index, found, other, self.windows + row, source, time)
        self.windows += len(values)
        self.born = min(self.born, float(about["time"][0]))
        return raised, levels

    def lets_pass(self, event: Event, levels: Floats) -> bool:
        """Whether an event of the detector is news. `levels` are those of its window.

        It is not if the step has been told. Nor is a gradual change, until days have been learned.
        """
        if event.type == "opened" and event.fields and event.time and event.incident:
            found = event.fields[0]
            level, value = levels[self.names.index(found.name)], float(found.value or 0)
            is_young = event.time.timestamp() - self.born < max(
                YOUNG_SECONDS, YOUNG_WINDOWS * self.interval
            )
            is_gradual = level / LEAST_RATIO <= value <= level * LEAST_RATIO
            if level < 0 or (is_young and is_gradual):
                self.untold.append(event.incident)
        if event.incident not in self.untold:
            return event.incident is not None or event.type != "schema_changed"
        if event.type == "closed":
            self.untold.remove(event.incident)
        return False

    def accept(self, fields: list[str], source: int, time: float) -> list[Raised]:
        """Take the present level of these aggregates, or of all, for the usual one."""
        chosen = [index for index, name in enumerate(self.names) if name in fields or not fields]
        raised = []
        for index in (it for it in chosen if self.series["side"][it]):
            one = self.series[index]
            self._adopt(index, one["sums"][1] / one["exposures"][1])
            raised += self._end(index, False, source, time)
        return raised

    def _await_least(self, index: int, found: FieldExplanation, least: float) -> None:
        """Have a step that is too small to tell signal again when it passes the `least` change."""
        one = self.series[index]
        level, needed = float(one["level"]), float(one["level"] + one["side"] * least)
        if abs(found.departure or 0) < least and min(level, needed) > 0:
            one["size"] = min(one["size"], abs(math.log(needed / level)) - GROWTH)

    def _z(self, index: int) -> float:
        return float(np.abs(self.series["scores"][index]).max())

    def _remember(self, index: int, side: int, time: float, is_end: bool) -> None:
        kept = [it for it in self.past if time - it.time < REMEMBERED_DAYS * DAY]
        step = Step(index, int(side), time, float(self.series["size"][index]), is_end)
        self.past = [*kept, step][-_MAX_REMEMBERED:]

    def _is_daily(self, index: int, time: float) -> bool:
        """Whether the step that has begun is an earlier day's. If so, the level follows it."""
        one, slack = self.series[index], max(SAME_TIME, 4 * self.interval)
        is_daily = any(
            (it.aggregate, it.side) == (index, one["side"])
            and time - it.time > DAY / 2
            and abs((time - it.time + DAY / 2) % DAY - DAY / 2) <= slack
            and one["size"] <= it.size + math.log(2)
            for it in self.past
        )
        self._remember(index, one["side"], time, False)
        if is_daily:
            self._adopt(index, one["run_sum"] / one["run_exposure"])
        return is_daily

    def _adopt(self, index: int, level: float) -> None:
        one = self.series[index]
        one["level"], one["sums"], one["side"], one["run"] = level, level * one["exposures"], 0, 0

    def _tell(
        self,
        index: int,
        found: FieldExplanation,
        other: str | None,
        window: int,
        source: int,
        time: float,
    ) -> list[Raised]:
        unit = " events a second" if index == 0 else "%" if "=" in found.name else ""
        given = "".join(f" given {it:g} events a second" for it in found.given.values())
        span = f"{found.low:g} to {found.high:g}{unit * (unit == '%')}"
        summary = f"{found.name} is {found.value:g}{unit}, expected {span}{given}"
        summary += f"; mostly {other}" if other else ""
        p_value = math.erfc(self._z(index) / math.sqrt(2))
        if index in self.members:
            is_own = self.members[index] == found.name
            return (
                self.incidents.update(found.name, source, time, p_value, summary, [found]) * is_own
            )
        name, opened_in = self.latest
        if name in self.incidents.open and window - opened_in <= TOGETHER:
            self.members[index] = name
            return []
        self.members[index], self.latest = found.name, (found.name, window)
        about = {"record_type": "traffic", "summary": summary, "fields": [found]}
        return self.incidents.begin(found.name, "traffic", source, time, p_value, **about)

    def _end(self, index: int, has_recovered: bool, source: int, time: float) -> list[Raised]:
        ends = (it for it in self.past if it.is_end and time - it.time < USUAL_WITHIN)
        sizes = [it.size for it in ends if it.aggregate == index]
        self.series["bar"][index] = (
            max(sizes) + math.log(LEAST_RATIO) if len(sizes) >= USUAL_STEPS else 0
        )
        name = self.members.pop(index, None)
        if name is None or name in self.members.values():
            return []
        ending = "recovered" if has_recovered else "is taken as the new normal"
        summary = f"{name} {ending} ({self.incidents.open[name].summary})"
        return self.incidents.end(
            name, source, time, "recovered" if has_recovered else "rebaselined", summary
        )

    def _explained(self, index: int, rate: float) -> FieldExplanation:
        one, name = self.series[index], self.names[index]
        level, exposure = float(one["level"]), float(one["run_exposure"])
        reach = 3 * math.sqrt(one["dispersions"][0] / exposure)
        if one["is_count"]:  # the square root of a count has an even spread
            root, reach = (
                math.sqrt(level),
                1.5 * math.sqrt(max(one["dispersions"][0], 1) / exposure),
            )
            low, high = max(root - reach, 0) ** 2, (root + reach) ** 2
        else:
            low, high = level * math.exp(-reach), level * math.exp(reach)
        value, expected, low, high, rate = (
            float(f"{it:.3g}") for it in (one["run_sum"] / exposure, level, low, high, rate)
        )
        low = round(low, 1 - math.floor(math.log10(high))) if 0 < low < high / 10 else low
        given = {RATE: rate} if index else {}
        return FieldExplanation(
            name=name,
            value=value,
            expected=expected,
            low=low,
            high=high,
            given=given,
            log_contrast=0,
        )
