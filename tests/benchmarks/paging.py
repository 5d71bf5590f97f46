"""The pages that a person on call would get from the labelled streams, and how they are ranked.

python -m tests.benchmarks.paging STREAMS_FOLDER [--hold] [--flags] [--each]

`--hold` puts relearns off, `--flags` adds a run at a false alarm rate of 1%, and `--each` lists the
streams. The first half of a suite is every second stream.
"""

import sys

import numpy as np
import pandas as pd

from streamer import Detector
from tests.benchmarks import measures
from tests.benchmarks.measures import SUITES, incident_f1, load, table

RATE = 0.01
COLUMNS = [*SUITES, *(f"F1, {suite} (found, false)" for suite in SUITES[:3]), "Blame"]


def measure(stream, policy, with_flags):
    result = Detector(warmup=stream.warmup, policy=policy).process(stream.records)
    row = {"suite": stream.suite, "name": stream.name}
    row["auc"], row["precision"] = measures.ranking(stream, result.score)
    row["spans"], row["found"], row["false"] = measures.pages(stream, result.alerts)
    row["blame"] = measures.blame(stream, result.top_field) if stream.causes else np.nan
    if with_flags:
        detector = Detector(warmup=stream.warmup, policy=policy, false_alarm_rate=RATE)
        flagged = detector.process(stream.records).flagged
        row["flags"] = measures.false_flags(stream, flagged, RATE)
        row["composite"] = measures.composite_f1(stream, flagged)
    return row


def summary(name, rows):
    suites = [rows[rows.suite == suite] for suite in SUITES]
    counts = [each[["spans", "found", "false"]].sum() for each in suites[:3]]
    return [
        name,
        *(f"{each.auc.mean():.3f} / {each.precision.mean():.3f}" for each in suites),
        *(f"{incident_f1(*it):.2f} ({it.found} of {it.spans}, {it.false})" for it in counts),
        f"{rows.blame.mean():.2f}",
    ]


def main(folder, *options):
    policy = "hold" if "--hold" in options else "adapt"
    rows = pd.DataFrame([measure(it, policy, "--flags" in options) for it in load(folder)])
    if "--each" in options:
        table(list(rows), rows.round(2).to_numpy())
    is_first = rows.groupby("suite").cumcount() % 2 == 0
    halves = {"first halves": rows[is_first], "second halves": rows[~is_first], "all": rows}
    table(["Streams", *COLUMNS], [summary(name, each) for name, each in halves.items()])
    if "--flags" in options:
        flags = rows.groupby("suite", sort=False).agg(
            {"flags": ["mean", "median"], "composite": "mean"}
        )
        header = ["Suite", "False flags over the rate, mean", "Median", "Composite F1"]
        table(header, flags.round(2).reset_index().to_numpy())


if __name__ == "__main__":
    main(*sys.argv[1:])
