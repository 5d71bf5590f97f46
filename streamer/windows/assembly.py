"""Assembles samples of single metrics into one record for each entity and interval."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from streamer.records.batch import Array, Column, Floats, objects
from streamer.records.values import is_listed
from streamer.settings import DetectorSettings
from streamer.windows import pivot, rhythm
from streamer.windows.clock import CLOCK, fleet_mask, new_clock, read_clock
from streamer.windows.rows import PARTS
from streamer.windows.settings import WindowSettings, given_seconds, spelled
from streamer.windows.tables import (
    Memo,
    Slots,
    Table,
    blocks,
    conformed,
    factorized,
    grown,
    join,
    size,
    take,
)

MAX_METRICS = 1000  # fields of an assembled record
MAX_CELLS = 8_000_000  # entities times metrics
MAX_TEXTS = 10_000  # different values of metrics that are text
MAX_OPEN_WINDOWS = 1000  # of one entity, which bounds the lateness
_SURVEY_ROWS, _SURVEY_GAPS = (
    1 << 20,
    8,
)  # the interval is inferred after so many gaps in most series
_CHUNK_CELLS = 1 << 20


class Assembled(NamedTuple):
    """Records, in the order in which their windows closed."""

    names: tuple[str, ...]
    numbers: Floats
    texts: dict[str, Column]
    about: Table  # each one's `entity`, `time`, `source` and `live`; and `cause`, which closed it


@dataclass
class Assembly:
    """Memory follows the number of series: each has its last value, and its open windows."""

    note: str = ""  # what was inferred, and why
    late: int = 0  # samples that came after their window had closed
    refused: int = 0  # samples of one metric too many
    rows: int = 0
    waiting: list[Table] = field(default_factory=list)  # for the interval, and then in open windows
    constant: list[str] = field(default_factory=list)  # labels that only describe the entity
    keys: Slots = field(default_factory=Slots)
    names: Slots = field(default_factory=Slots)  # those of text end with PARTS
    texts: Slots = field(default_factory=Slots)
    clock: Array = field(default_factory=new_clock)
    grid: Array = field(default_factory=lambda: np.zeros(1, pivot.GRID))
    entities: Array = field(default_factory=lambda: np.zeros(0, pivot.ENTITY))
    rings: Array = field(default_factory=lambda: np.zeros((0, 1), np.int64))
    series: Array = field(default_factory=lambda: np.zeros((0, 0), pivot.SERIES))
    metrics: Array = field(default_factory=lambda: np.zeros(MAX_METRICS, pivot.METRIC))
    cause: int = 0  # the `source` of the latest sample

    def __post_init__(self) -> None:
        self.clock, self.grid = conformed(self.clock, CLOCK), conformed(self.grid, pivot.GRID)
        self.entities = conformed(self.entities, pivot.ENTITY)
        self.series = conformed(self.series, pivot.SERIES)
        self.metrics = grown(conformed(self.metrics, pivot.METRIC), MAX_METRICS)
        self._columns: Memo[str, int] | None = None

    @property
    def interval(self) -> float:
        """0 until it is known."""
        return float(self.grid["interval"][0])

    def process(
        self, samples: Table, settings: DetectorSettings, windows: WindowSettings
    ) -> Iterator[Assembled]:
        if not self.interval:
            samples = self._survey(samples, windows, is_last=False)
        for block, is_whole in blocks(samples, self.rows):
            yield from self._place(block, settings)
            if is_whole:
                yield from self._forget(settings.max_entities)

    def rest(
        self, seconds: float, settings: DetectorSettings, windows: WindowSettings
    ) -> Iterator[Assembled]:
        """No sample has come for so long. With infinity, none will."""
        if not self.interval and self.waiting and seconds == math.inf:
            yield from self.process(self._survey({}, windows, is_last=True), settings, windows)
        if self.interval and self.waiting:
            yield from self._sweep(self.clock["now"][0] + seconds, self.entities)

    def _survey(self, samples: Table, windows: WindowSettings, is_last: bool) -> Table:
        """Hold samples until they show the interval. It is looked for whenever they double."""
        had = sum(map(size, self.waiting))
        self.waiting.append(samples)
        count = had + size(samples)
        looks = [1 << it for it in range(4, 21) if had < 1 << it <= count] + [count] * is_last
        table = join(self.waiting) if looks else {}
        for look in looks:
            is_forced = look >= _SURVEY_ROWS or is_last
            if self._settle(take(table, slice(look)), windows, is_forced):
                self.waiting = []
                return table
        return {}

    def _settle(self, sample: Table, windows: WindowSettings, is_forced: bool) -> bool:
        entities, metrics = (
            factorized(sample["entity"].tolist()),
            factorized(sample["series"].tolist()),
        )
        codes = entities[1] * len(metrics[0]) + metrics[1]
        _, firsts, series, sizes = np.unique(codes, True, True, True)
        if not is_forced and sizes.max() <= _SURVEY_GAPS:
            return False
        gaps, owners = rhythm.gaps_within(sample["time"], series)
        gaps, owners = gaps[gaps > 0], owners[gaps > 0]
        counts = np.bincount(owners, minlength=series.max() + 1)
        # Where most series never come again, long ones tell.
        is_known = np.median(counts[series]) >= _SURVEY_GAPS or counts.max() >= 32 * _SURVEY_GAPS
        if not is_forced and (len(gaps) < 32 or not is_known):
            return False
        if interval := given_seconds(windows.interval):
            why = "as set"
        elif len(gaps):
            interval, why = rhythm.rounded(rhythm.period_of(gaps)), "the usual gap within a series"
        else:
            interval, why = 60.0, "since no series has come twice"
        lateness = given_seconds(windows.lateness)
        if lateness is None:
            lateness = rhythm.lateness_for(interval, sample["time"], entities[1])
        lateness = min(lateness, MAX_OPEN_WINDOWS * interval)
        self.grid["interval"], self.grid["lateness"] = interval, lateness
        self.rings = np.zeros((0, math.ceil(lateness / interval) + 3), np.int64)
        if any(PARTS in it for it in metrics[0]):
            each = take(sample, firsts)
            pairs = zip(each["entity"].tolist(), each["series"].tolist(), strict=True)
            self.constant = _constant_labels(list(pairs))
        self.note = (
            f"Metrics are assembled every {spelled(interval)}, {why} (--interval); "
            f"a window waits {spelled(lateness)} for late ones (--lateness)."
        )
        return True

    def _place(self, samples: Table, settings: DetectorSettings) -> Iterator[Assembled]:
        known, count = len(self.keys), size(samples)
        slots = self.keys.of(samples["entity"])
        self.entities, self.rings = (
            grown(it, len(self.keys)) for it in (self.entities, self.rings)
        )
        columns, values = self._cells(samples, settings)
        times = np.array(samples["time"], np.float64)
        clocks = read_clock(self.clock, times, slots, fleet_mask(slots, known))
        windows, closings = np.empty(count, np.int64), self._room(count)
        arrays = (self.grid, self.entities, self.rings, slots, times, clocks)
        closings = closings[: pivot.place(*arrays, known, windows, closings)]
        self.rows += count
        self.late += int((windows == pivot.LATE).sum())
        self.cause = int(samples["source"][-1])
        kept = {name: samples[name] for name in ("time", "source", "live")}
        kept |= {"window": windows, "column": columns, "value": values}
        self.waiting.append(take(kept, windows != pivot.LATE))
        yield from self._records(closings, samples["source"][closings["row"]])

    def _room(self, rows: int) -> Array:
        """For the closings of all windows that are open, or that so many rows can open."""
        return np.empty(rows + min(self.rings.size, sum(map(size, self.waiting))), pivot.CLOSING)

    def _cells(self, samples: Table, settings: DetectorSettings) -> tuple[Array, Floats]:
        """Each sample's column, or -1, and its value. A text is numbered."""
        if self._columns is None:
            self._columns = Memo(lambda series: self._column_of(series, settings))
        series, values = samples["series"], samples["value"]
        if "text" in samples and (is_text := np.not_equal(samples["text"], np.array(None))).any():
            series, values = series.copy(), values.copy()
            series[is_text] += PARTS
            codes = [self.texts.slot(it, MAX_TEXTS) for it in samples["text"][is_text].tolist()]
            values[is_text] = codes
        columns = self._columns.of(series.tolist(), len(series), np.int64)
        self.refused += int((columns == -1).sum())
        return columns, values

    def _column_of(self, series: str, settings: DetectorSettings) -> int:
        metric, *labels = series.removesuffix(PARTS).split(PARTS)
        labels = [it for it in labels if it.partition("=")[0] not in self.constant]
        name = metric + f"{{{','.join(labels)}}}" * bool(labels)
        if is_listed(metric, settings.ignore) or is_listed(name, settings.ignore):
            return -2
        return self.names.slot(name + PARTS * series.endswith(PARTS), MAX_METRICS)

    def _sweep(self, now: float, entities: Array) -> Iterator[Assembled]:
        closings = self._room(0)
        closings = closings[: pivot.sweep(self.grid, entities, self.rings, now, 0, closings, 0)]
        yield from self._records(closings, np.full(len(closings), self.cause))

    def _records(self, closings: Array, causes: Array) -> Iterator[Assembled]:
        if not len(closings):
            return
        table, order = join(self.waiting), np.argsort(closings["window"])
        found = order[closings["window"].searchsorted(table["window"], sorter=order) % len(order)]
        is_closed = closings["window"][found] == table["window"]
        self.waiting = [take(table, ~is_closed)] if not is_closed.all() else []
        rows = np.flatnonzero(is_closed)
        rows = rows[np.argsort(found[rows], kind="stable")]
        table = take(table, rows) | {"record": found[rows]}
        starts = table["record"].searchsorted(np.arange(len(closings) + 1))
        latest = starts[1:] - 1
        about = {name: table[name][latest] for name in ("source", "live")} | {"cause": causes}
        about["time"] = np.minimum.reduceat(table["time"], starts[:-1])
        about["entity"] = objects(
            list(map(self.keys.names.__getitem__, closings["entity"].tolist()))
        )
        self._widen()
        step = _CHUNK_CELLS // max(len(self.names), 1)
        for first in range(0, len(closings), step):
            part = slice(first, min(first + step, len(closings)))
            own = take(table, slice(starts[part.start], starts[part.stop]))
            yield self._filled(closings[part], own, first, take(about, part))

    def _widen(self) -> None:
        self.series = grown(self.series, len(self.keys))
        if self.series.shape[1] < len(self.names):
            self.series = np.ascontiguousarray(grown(self.series.T, len(self.names)).T)

    def _filled(self, closings: Array, samples: Table, first: int, about: Table) -> Assembled:
        """Several samples in a window give their mean, but for text and what is sent on change."""
        samples, width = take(samples, samples["column"] >= 0), len(self.names)
        cells = (samples["record"] - first) * width + samples["column"]
        lasts: Floats = np.full(len(closings) * width, np.nan)
        lasts[cells] = samples["value"]
        with np.errstate(invalid="ignore"):
            means = np.bincount(cells, samples["value"], len(lasts)) / np.bincount(
                cells, None, len(lasts)
            )
        means, lasts = (it.reshape(len(closings), width) for it in (means, lasts))
        is_text = np.array([name.endswith(PARTS) for name in self.names.names], bool)
        means[:, is_text] = lasts[:, is_text]
        pivot.carry(closings, means, lasts, self.series, self.metrics)
        if not is_text.any():
            return Assembled(tuple(self.names.names), means, {}, about)
        names = objects(self.names.names)
        numbers = dict(zip(names[~is_text].tolist(), means[:, ~is_text].T, strict=True))
        known, texts = objects([*self.texts.names, None]), {}
        for name, codes in zip(names[is_text].tolist(), means[:, is_text].T, strict=True):
            column = texts[name[:-1]] = known[np.nan_to_num(codes, nan=-1).astype(np.int64)]
            if (
                own := numbers.pop(name[:-1], None)
            ) is not None:  # a sensor that says "unavailable"
                column[~np.isnan(own)] = own[~np.isnan(own)]
        matrix = np.array(list(numbers.values())).reshape(len(numbers), len(closings)).T
        return Assembled(tuple(numbers), matrix, texts, about)

    def _forget(self, max_entities: int) -> Iterator[Assembled]:
        """Beyond the limits, the entities that have been quiet for longest go."""
        count, limit = len(self.keys), min(max_entities, MAX_CELLS // max(len(self.names), 1))
        if count <= limit:
            return
        kept = np.zeros(count, bool)
        kept[np.argsort(self.entities["touched"][:count], kind="stable")[count - limit :]] = True
        leaving = self.entities[:count].copy()
        leaving["is_known"] &= ~kept
        yield from self._sweep(math.inf, leaving)
        self._widen()
        self.keys.keep(kept)
        self.entities, self.rings, self.series = (
            it[:count][kept] for it in (self.entities, self.rings, self.series)
        )


def _constant_labels(pairs: list[tuple[str, str]]) -> list[str]:
    """Those that all series of an entity have, with one value: its region, say."""
    by_entity = defaultdict(list)
    for entity, series in pairs:
        by_entity[entity].append(series)
    names, varying = set[str](), set[str]()
    for own in set(map(frozenset, by_entity.values())):  # most entities have the same series
        labels = [set(series.split(PARTS)[1:]) for series in own]
        seen = set.union(*labels)
        names.update(it.partition("=")[0] for it in seen)
        varying.update(it.partition("=")[0] for it in seen - set.intersection(*labels))
    return sorted(names - varying) if len(pairs) > len(by_entity) else []
