"""Writes to the terminal, so that text from records can never act on it."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from streamer.report.text import printable

__all__ = ["columns", "printable", "progress_bar", "say", "show"]

_WIDEST_COLUMN = 40


def say(*lines: str) -> None:
    """Tell the user something, on standard error."""
    print(*map(printable, lines), sep="\n", file=sys.stderr)


def show(*lines: str) -> None:
    """Write a result, on standard output."""
    print(*map(printable, lines), sep="\n", flush=True)


def columns(rows: Sequence[Sequence[str]]) -> list[str]:
    """Rows as lines of aligned cells. Nothing is wrapped or cut, so the lines can be searched."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [min(_WIDEST_COLUMN, max(map(len, column))) for column in zip(*cells, strict=True)]
    return ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


@contextmanager
def progress_bar() -> Iterator[Callable[[float | None, int], None]]:
    """Gives a function to call with the share done and the record count. Shows on terminals."""
    if not sys.stderr.isatty():
        yield lambda share, records: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn

    parts = BarColumn(), TaskProgressColumn(), "{task.description}", TimeRemainingColumn()
    console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
    with Progress(
        *parts, console=console, transient=True, redirect_stdout=sys.stdout.isatty()
    ) as bar:
        task = bar.add_task("", total=None)
        yield lambda share, records: bar.update(
            task, total=share and 1, completed=share, description=f"{records:,} records"
        )
