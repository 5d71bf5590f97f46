"""Times whole processes: `streamer replay` beside a script that streams the file through river.

python -m tests.benchmarks.replay STREAMS_FOLDER [--rows N] [--river-rows N]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

STREAMER = [sys.executable, "-m", "streamer.cli"]
STREAMS = ("servers/omi-1.parquet", "servers/machine-1-6.parquet")
NORMAL_ROWS = 5000  # each stream starts with this many rows of normal operation
WRITERS = {
    "csv": pl.DataFrame.write_csv,
    "jsonl": pl.DataFrame.write_ndjson,
    "parquet": pl.DataFrame.write_parquet,
}
RIVER_SCRIPT = """
import csv, json, sys
from river import anomaly, preprocessing

path = sys.argv[1]
if path.endswith("csv"):
    records = ({k: float(v) for k, v in row.items()} for row in csv.DictReader(open(path)))
elif path.endswith("jsonl"):
    records = map(json.loads, open(path))
else:
    from pyarrow import parquet
    records = (row for part in parquet.ParquetFile(path).iter_batches() for row in part.to_pylist())
model = preprocessing.MinMaxScaler() | anomaly.HalfSpaceTrees(seed=0)
for record in records:
    model.score_one(record)
    model.learn_one(record)
"""


def measure(command):
    """CPU seconds and wall seconds of a process."""
    before, began = os.times(), time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    after = os.times()
    return sum(after[2:4]) - sum(before[2:4]), time.perf_counter() - began


def write_repeated(table, rows, path):
    WRITERS[path.suffix[1:]](table[np.arange(rows) % len(table)], path)


def river_seconds(table, path, rows, timed_rows):
    """With fewer timed rows, only the time that they add to a start is scaled up."""

    def run(count):
        write_repeated(table, count, path)
        return measure([sys.executable, "-c", RIVER_SCRIPT, path])[0]

    if timed_rows >= rows:
        return run(rows)
    start = run(1)
    return start + (run(timed_rows) - start) * rows / timed_rows


def print_start_times(folder, table):
    small = folder / "small.jsonl"
    small.write_text("".join(json.dumps(row) + "\n" for row in table.head(300).to_dicts()))
    commands = {
        "`streamer --help`": ["--help"],
        "`streamer replay --help`": ["replay", "--help"],
        "`streamer replay` of 300 records": ["replay", small],
    }
    print("| Command | CPU seconds | Seconds |\n|---|---|---|")
    for name, arguments in commands.items():
        cpu, wall = np.min([measure([*STREAMER, *arguments]) for _ in range(4)], axis=0)
        print(f"| {name} | {cpu:.2f} | {wall:.2f} |", flush=True)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("streams", type=Path, help="folder of the labelled streams")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--river-rows", type=int, default=50_000, help="river's time is scaled up")
    options = parser.parse_args(arguments)
    tables = [pl.read_parquet(options.streams / name).drop("label") for name in STREAMS]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        print_start_times(folder, tables[0])
        print("\n| Fields | Format | river | Normal rows | Ratio | Whole stream | Ratio |")
        print("|---|---|---|---|---|---|---|")
        for table in tables:
            for ending in WRITERS:
                path = folder / f"stream.{ending}"
                theirs = river_seconds(table, path, options.rows, options.river_rows)
                cells = [table.width, ending, f"{theirs:.0f}"]
                for part in (table.head(NORMAL_ROWS), table):
                    write_repeated(part, options.rows, path)
                    ours, _ = measure([*STREAMER, "replay", path])
                    cells += [f"{ours:.1f}", f"{theirs / ours:.1f}x"]
                path.unlink()
                print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    main()
