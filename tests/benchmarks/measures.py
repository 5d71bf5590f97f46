"""The labelled streams, and the measures of their protocol."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from sklearn.metrics import average_precision_score, roc_auc_score

SUITES = ("tabular", "servers", "plant")


@dataclass
class Labelled:
    suite: str
    name: str
    values: np.ndarray
    labels: np.ndarray
    warmup: int
    causes: list


def load(folder, suites=SUITES):
    for entry in json.loads(Path(folder, "index.json").read_text()):
        if entry["suite"] in suites:
            table = pq.read_table(Path(folder, entry["file"])).to_pandas()
            labels = table.pop("label").to_numpy() > 0
            values = np.ascontiguousarray(table.to_numpy(float))
            causes = entry.get("causes", [])
            yield Labelled(entry["suite"], entry["name"], values, labels, entry["warmup"], causes)


def ranking(stream, scores):
    """ROC AUC and average precision after the warm-up."""
    labels, scores = stream.labels[stream.warmup :], scores[stream.warmup :]
    return roc_auc_score(labels, scores), average_precision_score(labels, scores)


def composite_f1(stream, flagged):
    labels, flagged = stream.labels[stream.warmup :], flagged[stream.warmup :]
    edges = np.flatnonzero(np.diff(labels, prepend=False, append=False)).reshape(-1, 2)
    recall = np.mean([flagged[start:end].any() for start, end in edges])
    precision = labels[flagged].mean() if flagged.any() else 0
    return 2 * recall * precision / (recall + precision or 1)


def false_flags(stream, flagged, rate):
    return flagged[stream.warmup :][~stream.labels[stream.warmup :]].mean() / rate


def blame(stream, top_field):
    def commonest(cause):
        names, counts = np.unique(top_field[cause["start"] : cause["end"]], return_counts=True)
        return names[counts.argmax()]

    return np.mean([commonest(cause) in cause["fields"] for cause in stream.causes])


def table(header, rows):
    """Print a Markdown table."""
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print()
