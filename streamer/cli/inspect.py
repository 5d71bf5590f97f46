"""`streamer inspect`: what a model has learned."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from streamer.cli.terminal import show
from streamer.errors import ConfigError


def inspect(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A file from `streamer learn`.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print everything as JSON.")] = False,
    dot: Annotated[bool, typer.Option("--dot", help="Print the graph for Graphviz.")] = False,
    mermaid: Annotated[bool, typer.Option("--mermaid", help="Print it for Mermaid.")] = False,
) -> None:
    """Show each field's role and blanket, and how strong and how sufficient the blanket is."""
    if as_json + dot + mermaid > 1:
        raise ConfigError("choose one of --json, --dot and --mermaid")
    from streamer.cli.descriptions import blanket_lines, role_lines
    from streamer.detector import Detector
    from streamer.report.graph import to_dot, to_mermaid

    detector = Detector.load(model)
    models = detector.describe()
    if as_json:
        document = {
            "blankets": detector.blankets,
            "models": [asdict(each) for each in models],
            "settings": detector.settings.model_dump(mode="json"),
        }
        print(json.dumps(document, indent=2), flush=True)
    elif dot or mermaid:
        show(*(to_dot if dot else to_mermaid)(models))
    elif models:
        show(*role_lines(models), "", *blanket_lines(models))
    else:
        show("This detector was saved during its warm-up, and has learned nothing yet.")
