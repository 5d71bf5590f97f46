"""Draws the report's plots, as SVG."""

import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.sparse.csgraph import reverse_cuthill_mckee

from streamer.report.closeup import AFTER, Closeup
from streamer.report.findings import Findings
from streamer.report.graph import Graph
from streamer.report.text import printable
from streamer.report.timeline import FLAGGED_SCORE, LABELLED, SCORE, TIME

INK, USUAL, ALARM, CHANGE, LABEL = "#1f4e79", "#9db4cc", "#c62828", "#6a3fb5", "#e09b00"
MAX_NAMED_NODES = 60

_LONGEST_LABEL = 28
_MAX_CATEGORY_TICKS = 12
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",  # text stays text, in whatever script
    "svg.hashsalt": "streamer",
    "text.parse_math": False,  # a $ in a name is a $
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
_LINKS: dict[str, dict[str, Any]] = {
    "parent": {"arrowstyle": "-|>", "color": INK},
    "neighbour": {"arrowstyle": "-", "color": INK},
    "spouse": {"arrowstyle": "-", "color": USUAL, "linestyle": "--"},
    "copy": {"arrowstyle": "-", "color": INK, "linewidth": 3},
}


@contextmanager
def house_style() -> Iterator[None]:
    """Draw within this, so that the user's own matplotlib settings play no part."""
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE)
        warnings.filterwarnings("ignore", "Glyph")  # the browser's fonts draw the text
        yield


def timeline_chart(findings: Findings) -> str:
    """The score of every record, with incidents, baseline changes and labels."""
    timeline = findings.timeline
    figure = Figure((11, 2.9), layout="constrained")
    axes = figure.subplots()
    score = timeline.series(SCORE)
    rows = (np.arange(len(score)) + 0.5) * timeline.width
    axes.plot(rows, score, color=INK, linewidth=0.7, label="score")
    axes.plot(rows, timeline.series(FLAGGED_SCORE), ".", color=ALARM, ms=3, label="flagged")
    bands: list[tuple[Any, float, dict[str, Any]]] = [
        (_in_incident(findings), 0, {"color": ALARM, "alpha": 0.15, "label": "incident"}),
        (timeline.series(LABELLED) > 0, 0.96, {"color": LABEL, "label": "labelled"}),
    ]
    whole_height = axes.get_xaxis_transform()
    for buckets, bottom, look in bands:
        edges = np.flatnonzero(np.diff(buckets, prepend=False, append=False)) * timeline.width
        spans = [(start, end - start) for start, end in edges.reshape(-1, 2).tolist()]
        if spans:
            axes.broken_barh(spans, (bottom, 1), transform=whole_height, linewidth=1, **look)
    if changed := [row for row, event in findings.changes if event.type == "baseline_changed"]:
        axes.vlines(changed, 0, 1, CHANGE, "--", label="baseline changed", transform=whole_height)
    for row in findings.partition_starts:
        axes.axvline(row, color="grey", linewidth=0.5)
    axes.set(xlim=(0, timeline.records), ylabel="score")
    _label_rows(axes, timeline.series(TIME), timeline.width)
    figure.legend(loc="outside upper right", ncols=5)
    return _svg(figure)


def incident_chart(closeup: Closeup) -> str:
    """The blamed field against its expected band, and against its strongest neighbour."""
    figure = Figure((11, 2.7), layout="constrained")
    over_time, relation = figure.subplots(1, 2, width_ratios=(3, 2))
    name = closeup.blamed.name
    y, categories = closeup.axis(name)
    since = closeup.rows >= closeup.row
    broken = (closeup.flagged & since) | (closeup.rows == closeup.row)
    near = slice(max(0, int(np.sum(~since)) - AFTER), None)
    rows, (low, high) = closeup.rows[near], closeup.band[near].T
    if not categories:
        over_time.fill_between(
            rows, low, high, step="mid", color=USUAL, linewidth=0, label="expected range"
        )
    over_time.plot(rows, y[near], ".", color=INK, ms=3, label="value")
    over_time.plot(closeup.rows[broken], y[broken], ".", color=ALARM, label="flagged")
    over_time.set_xlabel("record")
    over_time.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    over_time.xaxis.set_major_formatter("{x:,.0f}")
    over_time.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, borderaxespad=0)
    _name_axis(over_time.yaxis, closeup.title(name), categories)
    if neighbour := closeup.strongest_neighbour():
        x, x_categories = closeup.axis(neighbour)
        jitter = np.random.default_rng(0).uniform(-0.15, 0.15, (2, len(x)))
        x, y = x + jitter[0] * bool(x_categories), y + jitter[1] * bool(categories)
        before = ~since & ~closeup.flagged
        relation.plot(x[before], y[before], ".", color=USUAL, ms=4, label="before", rasterized=True)
        relation.plot(x[broken], y[broken], ".", color=ALARM, label="flagged")
        relation.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, borderaxespad=0)
        _name_axis(relation.xaxis, closeup.title(neighbour), x_categories)
        _name_axis(relation.yaxis, closeup.title(name), categories)
    else:
        relation.set_axis_off()
        relation.text(0.5, 0.5, "No neighbour: this field is watched by itself.", ha="center")
    return _svg(figure)


def graph_chart(graph: Graph) -> str:
    """The fields on a circle, ordered so that neighbours stand close together."""
    size = len(graph.names)
    linked = np.eye(size)
    for pair in graph.edges:
        linked[pair] = linked[pair[::-1]] = 1
    angles = np.argsort(reverse_cuthill_mckee(csr_array(linked))) * 2 * np.pi / size
    points = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    figure = Figure((4, 4) if size <= 12 else (7, 7))
    axes = figure.add_axes((0.15, 0.15, 0.7, 0.7), xlim=(-1.05, 1.05), ylim=(-1.05, 1.05))
    axes.set_axis_off()
    axes.plot(*points.T, "o", color=INK, ms=6 if size <= MAX_NAMED_NODES else 2, zorder=4)
    if size > MAX_NAMED_NODES:
        # One line with gaps draws thousands of edges quickly. The table has the names.
        gap = np.full(2, np.nan)
        direct = [pair for pair, link in graph.edges.items() if link != "spouse"]
        ends = [point for start, end in direct for point in (points[start], points[end], gap)]
        axes.plot(*np.reshape(ends, (-1, 2)).T, color=INK, linewidth=0.4, alpha=0.6)
        return _svg(figure)
    for (start, end), link in graph.edges.items():
        # Bent toward the middle, so that an edge does not run through the fields in between.
        bend = -0.2 * np.sin(angles[end] - angles[start])
        style = {"shrinkA": 4, "shrinkB": 4, "connectionstyle": f"arc3,rad={bend:.3f}"}
        axes.annotate("", points[end], points[start], arrowprops=style | _LINKS[link])
    for name, (x, y), angle in zip(graph.names, 1.07 * points, np.degrees(angles), strict=True):
        turn = 0 if size <= 12 else angle + 180 * (x < 0)
        side = "right" if x < 0 else "left"
        axes.text(x, y, _label(name), ha=side, va="center", rotation=turn, rotation_mode="anchor")
    return _svg(figure, "tight")


def _in_incident(findings: Findings) -> NDArray[np.bool_]:
    """For each bucket of the timeline, whether one of the listed incidents is open in it."""
    timeline = findings.timeline
    is_open = np.zeros(len(timeline.series(SCORE)), bool)
    ends = [*findings.partition_starts, timeline.records]
    for each in findings.incidents.values():
        last = each.row if each.opened.type == "anomaly" else each.end_row
        if last is None:
            last = next(end for end in ends if end > each.row) - 1
        is_open[each.row // timeline.width : last // timeline.width + 1] = True
    return is_open


def _label_rows(axes: Axes, times: NDArray[np.float64], width: int) -> None:
    """Ticks give the record number, and under it the event time if there is one."""

    def tick(row: float, _position: int) -> str:
        seconds = times[min(max(int(row) // width, 0), len(times) - 1)]
        if not 0 <= seconds < 2**37:
            return f"{row:,.0f}"
        return f"{row:,.0f}\n{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M}"

    axes.xaxis.set_major_locator(MaxNLocator(7, integer=True))
    axes.xaxis.set_major_formatter(FuncFormatter(tick))
    axes.set_xlabel("record" if np.isnan(times).all() else "record, and its time (UTC)")


def _name_axis(axis: Axis, name: str, categories: list[str]) -> None:
    axis.set_label_text(_label(name))
    if categories:
        step = -(-len(categories) // _MAX_CATEGORY_TICKS)
        axis.set_ticks(range(0, len(categories), step), [_label(it) for it in categories[::step]])


def _label(text: str) -> str:
    text = printable(text)
    return text if len(text) <= _LONGEST_LABEL else f"…{text[1 - _LONGEST_LABEL :]}"


def _svg(figure: Figure, crop: str | None = None) -> str:
    """The figure as an element for the page. matplotlib escapes the text in it."""
    file = io.StringIO()
    bare = dict.fromkeys(("Date", "Creator", "Format", "Type"))
    figure.savefig(file, format="svg", dpi=150, bbox_inches=crop, metadata=bare)
    markup = file.getvalue()
    return re.sub(r"\n\s*", "\n", markup[markup.index("<svg") :])
