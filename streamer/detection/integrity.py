"""Checks on a loaded state. Compiled code trusts its arrays, so a forged file must not reach it."""

from typing import Any

import numpy as np

from streamer.detection.job import Job
from streamer.detection.model import Model
from streamer.detection.schema import number_entities
from streamer.detection.scorer import Scorer
from streamer.detection.stream import Stream
from streamer.stats.calibration import CALIBRATION
from streamer.stats.clock import CLOCK
from streamer.stats.compiled import Array
from streamer.stats.daily import Diary, blank_diary
from streamer.stats.evidence import GAUGE
from streamer.stats.incidents import MAX_OPEN
from streamer.stats.lanes import WIDTH
from streamer.stats.mixture import GROUP, SLOTS
from streamer.stats.monitor import MOMENTS
from streamer.stats.preparation import (
    CATEGORY,
    CURVE_GRID,
    EFFECT,
    FIELD,
    SLOTS_PER_DAY,
    TRACK,
    padded,
)
from streamer.stats.running import BLOCK


def check_stream(stream: Stream) -> None:
    """Raises ValueError unless every shape fits and every index is in range."""
    if stream.scorer:
        _check_scorer(stream.scorer)
        _require(stream.window.filled == stream.scorer.count % BLOCK, "the window's length")
    if stream.adapter.previous:
        _check_model(stream.adapter.previous)
    if stream.adapter.job:
        _check_job(stream.adapter.job)
    _require(stream.first_job is None or stream.first_job.lesson.legacy is None, "the warm-up")
    batches = [*stream.window.parts, *(block.records for block in stream.window.blocks)]
    batches += [job.lesson.window for job in (stream.first_job, stream.adapter.job) if job]
    for batch in batches:
        _expect(batch.numbers, np.float64, (len(batch), len(batch.names)))
        columns = [*batch.cells.values(), *batch.meta.values()]
        _require(all(column.shape == (len(batch),) for column in columns), "the window's columns")


def _check_model(model: Model) -> None:
    fields, baseline = len(model.schema.names), model.baseline
    layout, groups = baseline.layout, padded(fields) // WIDTH
    _require(fields > 0, "the fields")
    _expect(layout.fields, FIELD, (fields,))
    _expect(layout.effects, EFFECT, (layout.effects.size,))
    _expect(layout.tables, np.float32, (layout.tables.size,))
    _expect(layout.profile, np.float64, (SLOTS_PER_DAY, fields))
    _expect(baseline.densities.gauges, GAUGE, (groups,))
    _within(baseline.densities.gauges["blanket_size"], SLOTS)
    _expect(baseline.densities.calibration, CALIBRATION, (3,))
    for table in baseline.yardstick:
        _expect(table, np.float32, (MOMENTS + fields, groups, WIDTH))
    _expect(model.clock, CLOCK, (1,))
    _expect(model.tracks, TRACK, (len(model.entity_names), fields))
    _check_groups(baseline.densities.groups, model)
    _check_diary(model.diary, fields)
    kinds = np.array([len(spec.categories) for spec in model.schema.scored])
    _require((layout.fields["kinds"] == kinds).all(), "the categories")
    _require(((layout.fields["kind"] == CATEGORY) == (kinds > 0)).all(), "the fields' kinds")
    _within(layout.effects["field"], fields)
    for starts, sizes in (
        (layout.fields["table"], 2 * kinds),
        (layout.effects["table"], np.where(kinds, kinds, len(CURVE_GRID))[layout.effects["field"]]),
    ):
        _within(np.concatenate([starts, starts + sizes]), len(layout.tables) + 1)


def _check_scorer(scorer: Scorer) -> None:
    _check_model(scorer.model)
    _check_groups(scorer.groups, scorer.model)
    _check_diary(scorer.diary, len(scorer.model.schema.names))
    blank = Scorer.blank(scorer.model, len(scorer.entities.state))
    for actual, expected in (
        (scorer, blank),
        (scorer.entities, blank.entities),
        (scorer.monitor, blank.monitor),
    ):
        for name, array in vars(expected).items():
            if isinstance(array, np.ndarray):
                _expect(getattr(actual, name), array.dtype, array.shape)
    _within(scorer.monitor.suspects, len(scorer.model.schema.names))
    _require(0 < len(scorer.entities.names) < len(scorer.entities.state), "the entities")
    _within(scorer.entities.tracks["owner"], MAX_OPEN + 1)


def _check_job(job: Job) -> None:
    if legacy := job.lesson.legacy:
        fields = len(legacy.schema.names)
        names, _ = number_entities(job.lesson.window, job.settings.key)
        _expect(legacy.tracks, TRACK, (len(names), fields))
        _expect(legacy.repairs, np.float64, (len(job.lesson.window), fields))
        _check_diary(legacy.diary, fields)


def _check_groups(groups: Array, model: Model) -> None:
    width = padded(len(model.schema.names))
    _expect(groups, GROUP, (width // WIDTH,))
    _within(groups["column"], width + 2 + len(model.baseline.layout.effects))


def _check_diary(diary: Diary, fields: int) -> None:
    for actual, expected in zip(diary, blank_diary(fields), strict=True):
        _expect(actual, expected.dtype, expected.shape)


def _expect(array: Array, dtype: Any, shape: tuple[int, ...]) -> None:
    _require(array.dtype == dtype and array.shape == shape, "an array's type or shape")


def _within(indexes: Array, size: int) -> None:
    _require(((indexes >= 0) & (indexes < size)).all(), "an index")


def _require(condition: Any, what: str) -> None:
    if not condition:
        raise ValueError(f"something is wrong with {what}")
