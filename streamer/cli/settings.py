"""The settings and arguments that `learn`, `replay` and `demo` have to themselves."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer
from pydantic import BaseModel, ConfigDict, Field, field_validator

from streamer.errors import ConfigError

SourceName = Annotated[
    str,
    typer.Argument(
        metavar="SOURCE", help="A file, `-` for standard input, or kafka://HOST:PORT/TOPIC."
    ),
]


class SourceSettings(BaseModel):
    """Which part of a source to read."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    label: str | None = Field(
        None, description="Field that marks the true anomalies. The detector never sees it."
    )
    partitions: tuple[int, ...] = Field((), description="Partitions of a topic. Default: all.")
    start: datetime | int | None = Field(None, description="First offset or time of a topic.")
    end: datetime | int | None = Field(None, description="Offset or time to stop before.")

    @field_validator("start", "end", mode="plain")
    @classmethod
    def _read_bound(cls, bound: object) -> datetime | int:
        if str(bound).isdecimal():
            return int(str(bound))
        try:
            moment = datetime.fromisoformat(str(bound))
        except ValueError:
            raise ValueError("expected an offset, or a time such as 2027-01-02T10:15") from None
        return moment.replace(tzinfo=moment.tzinfo or UTC)


class ReplaySettings(BaseModel):
    """What a replay starts from."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    model: Path | None = Field(
        None, description="Model from `streamer learn` to start from, instead of a warm-up."
    )


class DemoSettings(BaseModel):
    """Where the demo serves its metrics."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    metrics_port: int | None = Field(
        None, ge=0, le=65535, description="Port of /metrics. Default: as for `streamer run`."
    )


def check_outputs(outputs: dict[str, Path | None], inputs: list[Path | None]) -> None:
    """Refuse, before any work is done, an output that cannot be written or that we would read."""
    taken = {path.resolve() for path in inputs if path}
    for flag, path in outputs.items():
        if path is None:
            continue
        if path.is_dir() or not path.parent.is_dir():
            raise ConfigError(f"{flag} {path}: name a file in a folder that exists")
        if path.resolve() in taken:
            raise ConfigError(f"{flag} {path}: that would overwrite another file of this command")
        taken.add(path.resolve())
