"""Writes each record's score as CSV, JSON Lines or Parquet."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from streamer.errors import ConfigError
from streamer.results import Result

_SCHEMA = pa.schema(
    {
        "row": pa.int64(),
        "score": pa.float64(),
        "p_value": pa.float64(),
        "flagged": pa.bool_(),
        "top_field": pa.string(),
    }
)
_Line = msgspec.defstruct("Line", _SCHEMA.names, gc=False)
_FORMULA = r"^([-=+@\t\r])"  # what makes a spreadsheet evaluate a cell


class ScoreWriter(ExitStack):
    """A file of scores, in the format that its ending names. Unscored records have nulls."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._kind = kind_of(path)
        self._file = self.enter_context(path.open("wb"))
        self._rows = 0
        self._writer: Any = None
        if self._kind == ".parquet":
            from pyarrow import parquet

            self._writer = self.enter_context(parquet.ParquetWriter(self._file, _SCHEMA))
        elif self._kind == ".csv":
            self._file.write(",".join(_SCHEMA.names).encode() + b"\n")
            options = csv.WriteOptions(include_header=False)
            writer = csv.CSVWriter(self._file, _SCHEMA, write_options=options)
            self._writer = self.enter_context(writer)

    def write(self, result: Result) -> None:
        """Append the scores of the next records."""
        rows = np.arange(self._rows, self._rows + len(result.score))
        self._rows += len(rows)
        values = rows, result.score, result.p_value, result.flagged, result.top_field
        if not self._writer:
            lines = list(map(_Line, *(column.tolist() for column in values)))
            self._file.write(msgspec.json.Encoder().encode_lines(lines))  # with null for NaN
            return
        columns = [
            pa.array(column, kind, from_pandas=True)  # which turns NaN into null
            for column, kind in zip(values, _SCHEMA.types, strict=True)
        ]
        if self._kind == ".csv":
            columns[-1] = pc.replace_substring_regex(columns[-1], _FORMULA, r"'\1")
        self._writer.write_table(pa.table(columns, schema=_SCHEMA))


def kind_of(path: Path) -> str:
    """The path's ending, if scores can be written under it."""
    ending = path.suffix.lower()
    if ending not in (".csv", ".jsonl", ".ndjson", ".parquet"):
        raise ConfigError(f"--scores {path}: the name must end in .csv, .jsonl or .parquet")
    return ending
