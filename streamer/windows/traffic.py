"""Folds raw events into one record for each interval, and reports the senders that surge.

The events of a sender that surges are left out of those records. So the surge is one incident, and
the rest of the traffic stays watched meanwhile.
"""

import math
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from streamer.engine.incidents import relevance
from streamer.events import FieldExplanation
from streamer.records.batch import Array, Floats, objects
from streamer.settings import DetectorSettings
from streamer.windows import rhythm, surges
from streamer.windows.aggregates import OTHER, Aggregates, field_of
from streamer.windows.assembly import Assembled
from streamer.windows.clock import LEAST_REACH
from streamer.windows.incidents import Incidents, Raised
from streamer.windows.rows import LABEL, NUMBER
from streamer.windows.settings import WindowSettings, given_seconds, spelled
from streamer.windows.shifts import Shifts
from streamer.windows.surges import Burst, Surges
from streamer.windows.tables import Table, column_of, factorized, join, size, take

EVENTS, FEWEST_EVENTS = 70, 10  # wanted in an interval of up to a minute, and in a longer one
LEAST_POOLED = 40  # events that a share or a typical value is taken from
LEARNING_INTERVALS = 80  # before a surge counts; as long as the aggregates' first model takes
MAX_WAITING = 2_000_000  # events in open windows, beyond which the lateness is cut short
_LOOKS = [1 << it for it in range(10, 19)]  # the interval is inferred from so many events
_LEAST_SPAN = 5.0  # seconds that they must cover
_FAR_AHEAD = 3600.0  # of the clock; such an event's window would not close for long
_USUAL_SURGES, _USUAL_WITHIN = 3, 6 * 3600.0  # so many senders within this time raise the bar


@dataclass
class Traffic:
    incidents: Incidents = field(default_factory=Incidents)
    note: str = ""
    late: int = 0
    is_steady: bool = False  # and so not watched
    interval: float = 0.0  # until it is inferred
    lateness: float = 0.0
    usual_rate: float = 0.0
    aggregates: Aggregates | None = None
    surges: Surges | None = None
    shifts: Shifts | None = None
    surging: dict[int, tuple[int, str]] = field(default_factory=dict)  # by surge: field and value
    peaks: list[tuple[float, float]] = field(default_factory=list)  # time and size of past surges
    waiting: list[Table] = field(default_factory=list)  # for the interval, and then in open windows
    pool: Table = field(default_factory=dict)  # of closed windows that had too few events
    open_from: int = 0
    blanks: list[tuple[int, int]] = field(default_factory=list)  # windows in or beside a silence
    clock: float = math.nan
    latest: Table = field(default_factory=dict)  # the last event's `source` and `live`

    def process(
        self, events: Table, settings: DetectorSettings, windows: WindowSettings
    ) -> tuple[list[Assembled], list[Raised]]:
        """`events` are arrivals, each with the stream's `clock`."""
        if self.is_steady:
            return [], []
        if not self.interval:
            events = self._survey(events, windows)
        if not size(events):
            return [], []
        assert self.aggregates and self.surges
        senders = [column_of(events, name, object) for name in self.aggregates.senders]
        slots = self.surges.slots_of(senders, size(events))
        table = self.aggregates.encode(events) | {"slots": slots}
        table |= {name: events[name] for name in ("time", "source", "live", "clock")}
        floors = np.array([_floor(it, settings) for it in self.aggregates.senders]).reshape(-1, 2)
        records, raised, row = list[Assembled](), list[Raised](), 0
        while row < size(events):
            found = self.surges.count(slots, events["clock"], floors, row, settings.lasting_seconds)
            start, (row, signal, surge, detail, burst) = row, found
            records += self._fold(take(table, slice(start, row)))
            if signal == surges.BEGAN:
                self.surging[surge] = detail, senders[detail][row - 1]
                raised += self._begin(surge, burst, take(table, slice(row - 1, row)))
            elif signal == surges.ENDED:
                raised += self._end(surge, bool(detail), take(table, slice(row, row + 1)))
        return records, raised

    def rest(self, seconds: float) -> list[Assembled]:
        """No event has come for so long. The last window stays open, since it is not whole."""
        if not (self.interval and self.latest):
            return []
        passed = math.floor((self.clock + min(seconds - self.lateness, 0)) / self.interval)
        return self._close(np.array([passed]), self.latest)

    def hurry(self) -> list[Assembled]:
        """Close windows early if they hold too much."""
        return self.rest(math.inf) if sum(map(size, self.waiting)) > MAX_WAITING else []

    def _survey(self, events: Table, windows: WindowSettings) -> Table:
        """Hold events until they show their pace. Only raw events have labels or numbers."""
        if not self.waiting:
            if not (described := np.flatnonzero(_is_described(events))).size:
                return {}
            events = take(events, slice(described[0], None))
        had = sum(map(size, self.waiting))
        self.waiting.append(events)
        for look in (it for it in _LOOKS if had < it <= had + size(events)):
            table = join(self.waiting)
            sample = take(table, slice(look))
            low, high = np.quantile(sample["time"], [0.05, 0.95])
            is_described = _is_described(sample)[-look // 8 :].any()
            if not is_described or (high - low < _LEAST_SPAN and look == _LOOKS[-1]):
                self.waiting = []
                return self._survey(take(table, slice(look, None)), windows)
            if high - low >= _LEAST_SPAN:
                self.waiting, self.is_steady = [], _is_steady(sample)
                if not self.is_steady:
                    self._settle(sample, 0.9 * look / (high - low), windows)
                return {} if self.is_steady else table
        return {}

    def _settle(self, sample: Table, rate: float, windows: WindowSettings) -> None:
        wanted = max(1, min(EVENTS / rate, max(60, FEWEST_EVENTS / rate)))
        given = given_seconds(windows.interval)
        self.usual_rate, self.interval = rate, given or rhythm.rounded_up(wanted)
        lateness = given_seconds(windows.lateness)
        if lateness is None:
            lateness = rhythm.lateness_for(0, sample["time"], np.zeros(size(sample), np.int64))
        self.lateness, self.aggregates = lateness, Aggregates.of(sample)
        senders, learning = self.aggregates.senders, LEARNING_INTERVALS * self.interval
        scale = max(surges.FAST_SECONDS, min(self.interval, 300))
        self.surges = Surges(scale, learning, np.zeros(len(senders)))
        self.shifts = Shifts(
            list(self.aggregates.names), self.interval, Incidents(self.incidents.topic)
        )
        why = "as set" if given else f"as about {rate:.3g} events come a second"
        watched = ", ".join(it for it in self.aggregates.names if not it.endswith(OTHER))
        self.note = (
            f"The records are raw events, as they come at no steady pace. Their traffic is "
            f"watched every {spelled(self.interval)}, {why} (--interval); a window waits "
            f"{spelled(lateness)} for late ones (--lateness). Watched: {watched}"
            + "".join(f"; surges of one {field_of(it)}" for it in senders)
            + "."
        )

    def _fold(self, events: Table) -> list[Assembled]:
        records, before = [], np.append(self.clock, events["clock"][:-1])
        restarts = np.flatnonzero(~(events["clock"] >= before)).tolist()
        for start, stop in pairwise(sorted({0, *restarts, size(events)})):
            part = take(events, slice(start, stop))
            if start in restarts:  # the first event, or a clock that was set back
                self.clock, self.waiting, self.blanks = float(part["clock"][0]), [], []
                self.open_from = math.floor(self.clock / self.interval)
                self.blanks.append((self.open_from, self.open_from))
            records += self._add(part)
        return records

    def _add(self, events: Table) -> list[Assembled]:
        clocks, before = events["clock"], np.append(self.clock, events["clock"][:-1])
        # A silence is an incident of its own. The windows beside it are not whole.
        for row in np.flatnonzero(clocks - before > max(LEAST_REACH, 20 / self.usual_rate)):
            self.blanks.append(
                (int(before[row] // self.interval), int(clocks[row] // self.interval))
            )
        passed = np.floor((clocks - self.lateness) / self.interval).astype(np.int64)
        ticks = np.floor(events["time"] / self.interval).astype(np.int64)
        is_timely = (ticks >= np.maximum(passed, self.open_from)) & (
            events["time"] < clocks + _FAR_AHEAD
        )
        self.late += int((~is_timely).sum())
        kept = {
            name: it
            for name, it in events.items()
            if name not in ("time", "source", "live", "clock")
        }
        self.waiting.append(self._without_surges(take(kept | {"tick": ticks}, is_timely)))
        self.clock = float(clocks[-1])
        self.latest = {name: events[name][-1:] for name in ("source", "live")}
        return self._close(passed, events)

    def _without_surges(self, events: Table) -> Table:
        assert self.surges
        if not (self.surging and events):
            return events
        slots = self.surges.open["slot"][list(self.surging)]
        return take(events, np.isin(events["slots"], slots).sum(axis=1) == 0)

    def _close(self, passed: Array, causes: Table) -> list[Assembled]:
        """`passed` is, for each row of `causes`, the first window that is open after it."""
        assert self.aggregates
        if (end := int(passed[-1])) <= self.open_from:
            return []
        spans, start = [], self.open_from
        for first, last in [*self.blanks, (end, end)]:
            spans.append(np.arange(start, min(first, end)))
            start = max(start, last + 1)
        ticks, table = np.concatenate(spans), join(self.waiting)
        self.open_from, self.blanks = end, [it for it in self.blanks if it[1] >= end]
        self.waiting = [take(table, table["tick"] >= end)] if table else []
        if not len(ticks):
            return []
        table = table or self.aggregates.encode({"time": np.zeros(0)}) | {"tick": ticks[:0]}
        table = take(table, np.isin(table["tick"], ticks))
        table = take(table, np.argsort(table["tick"], kind="stable"))
        counts = np.bincount(ticks.searchsorted(table["tick"]), minlength=len(ticks))
        values, pooled, others = self._pooled(table, counts)
        numbers = np.column_stack([counts / self.interval, values])
        rows = passed.searchsorted(ticks, "right")
        about = {name: causes[name][rows] for name in ("source", "live")}
        about |= {"cause": about["source"], "time": (ticks + 1) * self.interval}
        # What a value is multiplied by to give a count. A share is in percent.
        about["exposure"] = np.repeat(pooled[:, None] / 100, numbers.shape[1], axis=1)
        about["exposure"][:, 0], about["others"] = self.interval, others
        return [Assembled(self.aggregates.names, numbers, {}, about)]

    def _pooled(self, events: Table, counts: Array) -> tuple[Floats, Floats, Array]:
        """Few events give noisy shares. So a thin window has none, and passes its events on."""
        assert self.aggregates
        least = max(LEAST_POOLED, self.usual_rate * self.interval / 2)
        ends, sizes, held = [], [], size(self.pool)
        for index, count in enumerate(counts.tolist()):
            if (held := held + count) >= least:
                ends.append(index)
                sizes.append(held)
                held = 0
        events = join([self.pool, {name: it for name, it in events.items() if name != "slots"}])
        self.pool = take(events, slice(sum(sizes), None))
        values = np.full((len(counts), len(self.aggregates.names) - 1), np.nan)
        pooled, others = np.zeros(len(counts)), np.full(len(counts), {}, object)
        if ends:
            grouped = (
                take(events, slice(sum(sizes))),
                np.repeat(np.arange(len(ends)), sizes),
                len(ends),
            )
            values[ends], pooled[ends] = self.aggregates.values(*grouped), sizes
            others[ends] = objects(self.aggregates.others(*grouped))
        return values, pooled, others

    def _begin(self, surge: int, burst: Burst, event: Table) -> list[Raised]:
        assert self.aggregates and self.surges
        self.waiting = list(map(self._without_surges, self.waiting))
        if not event["live"][0]:
            return []
        column, value = self.surging[surge]
        name, (count, usual, seconds) = field_of(self.aggregates.senders[column]), burst
        key, span = value if name == "key" else f"{name}={value}", spelled(round(seconds))
        found = _explained(name, count, usual)
        summary = (
            f"{key} has sent {found.value} events within about {span}, expected {found.expected:g}"
        )
        p_value = math.exp(count - usual - count * math.log(count / usual))  # Chernoff's bound
        place = (int(event["source"][0]), float(event["clock"][0]), p_value)
        return self.incidents.begin(
            key, "traffic", *place, key=key, summary=summary, fields=[found]
        )

    def _end(self, surge: int, is_over: bool, event: Table) -> list[Raised]:
        assert self.aggregates and self.surges
        (column, value), now = self.surging.pop(surge), float(event["clock"][0])
        events = float(self.surges.open["events"][surge])
        self.surges.end(surge, is_accepted=not is_over)
        self.peaks = [it for it in self.peaks if now - it[0] < _USUAL_WITHIN][1 - _USUAL_SURGES :]
        self.peaks.append((now, events))
        if (
            len(self.peaks) == _USUAL_SURGES
        ):  # bursts of that size are how this topic's senders send
            self.surges.bars[column] = max(
                self.surges.bars[column], 1.5 * min(it for _, it in self.peaks)
            )
        name = field_of(self.aggregates.senders[column])
        key = value if name == "key" else f"{name}={value}"
        ending = "is back to its usual rate" if is_over else "is taken to send that much now"
        summary = f"{key} {ending}, after {events:.0f} events"
        return self.incidents.end(
            key, int(event["source"][0]), now, "recovered" if is_over else "rebaselined", summary
        )


def _explained(name: str, count: float, usual: float) -> FieldExplanation:
    return FieldExplanation(
        name=f"events per {name}",
        value=round(count),
        expected=float(f"{usual:.2g}"),
        low=0,
        high=math.ceil(usual + 3 * math.sqrt(usual)),
        given={},
        log_contrast=0,
    )


def _floor(sender: str, settings: DetectorSettings) -> tuple[float, float]:
    """What the settings ask of a surge: so many events, plus a share of the usual ones."""
    floods = [_explained(field_of(sender), 1e18, usual) for usual in (0, 1)]
    events, with_share = (relevance.least_change(it, settings) for it in floods)
    return events if relevance.matters(floods[0], settings) else math.inf, with_share - events


def _is_described(events: Table) -> Array:
    found = np.zeros(size(events), bool)
    for name, column in events.items():
        if name.startswith((LABEL, NUMBER)):
            found |= (
                np.not_equal(column, np.array(None))
                if column.dtype == object
                else ~np.isnan(column)
            )
    return found


def _is_steady(sample: Table) -> bool:
    """All partitions together show a steady pace that one of them may not."""
    labels = [it.tolist() for it in sample.values() if it.dtype == object]
    groupings = [factorized(it)[1] for it in ([0] * size(sample), *labels)]
    return any(rhythm.is_periodic(sample["time"], groups, 1) for groups in groupings)
