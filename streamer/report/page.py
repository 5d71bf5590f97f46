"""Puts a replay's findings on one self-contained web page."""

from collections.abc import Sequence
from importlib.resources import files

import numpy as np
from jinja2 import Environment, StrictUndefined
from markupsafe import Markup

from streamer.detection.results import ModelSummary
from streamer.report import charts, text
from streamer.report.findings import Findings
from streamer.report.graph import graph_of
from streamer.report.timeline import SCORE, TIME

MAX_GRAPHS = 12

_DAY_SECONDS = 86_400
_DAY_RECORDS = 100_000  # what the alert budget takes for a day where there is no time


def render(
    source: str, summary: Sequence[str], findings: Findings, models: Sequence[ModelSummary]
) -> str:
    """The page's HTML."""
    environment = Environment(
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda it: text.printable(it) if type(it) is str else it,
    )
    template = environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8"))
    incidents = sorted(findings.incidents.values(), key=lambda each: each.number)
    graphs = [graph_of(model) for model in models[:MAX_GRAPHS]]
    with charts.house_style():
        return template.render(
            source=source,
            summary=summary,
            findings=findings,
            incidents=incidents,
            models=models,
            timeline=Markup(charts.timeline_chart(findings)),
            closeups={
                each.number: Markup(charts.incident_chart(each.closeup))
                for each in incidents
                if each.closeup
            },
            graphs=[Markup(charts.graph_chart(graph)) if graph.names else "" for graph in graphs],
            period=_scored_period(findings),
            text=text,
        )


def _scored_period(findings: Findings) -> tuple[float, str]:
    """How many of the alert budget's periods were scored, and what one is called."""
    timeline = findings.timeline
    times = timeline.series(TIME)[~np.isnan(timeline.series(SCORE))]
    times = np.sort(times[~np.isnan(times)])
    if len(times) > 2 and times[-1] > times[0]:
        # Quantiles, so that one wild date does not stretch the period.
        low, high = np.quantile(times, (0.02, 0.98))
        return float((high - low) / 0.96 or times[-1] - times[0]) / _DAY_SECONDS, "day"
    return findings.scored / _DAY_RECORDS, f"{_DAY_RECORDS:,} records"
