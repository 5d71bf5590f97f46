"""The known values of a category, and two special kinds: versions, and errors among nulls."""

import math
import re
from collections import Counter
from dataclasses import replace

import numpy as np

from streamer.records import values as cells
from streamer.records.alarms import is_error
from streamer.records.batch import Array, Cell, Column
from streamer.records.names import hints
from streamer.records.roles import MAX_CATEGORIES, keeps_changing
from streamer.records.secrets import digest, is_digest
from streamer.records.sorting import runs
from streamer.records.spec import ANY_ERROR, NO_ERROR, FieldSpec
from streamer.settings import Role

MOST_VERSIONS = 32  # in use at once
_VERSION = re.compile(r"v?\d+\.\d+\.\d+([-+][\w.+-]+)?")
_MOST_ERRORS = 0.5  # of the records; a field that has a value more often is an ordinary one


def present_labels(column: Column) -> tuple[list[Cell], int]:
    """The labels of the cells that have a value, and the longest gap between them."""
    labels = cells.labels(column)
    is_present = np.not_equal(labels, np.array(None))
    return labels[is_present].tolist(), longest_gap(is_present)


def longest_gap(present: Array) -> int:
    starts, lengths = runs(present)
    return int(lengths[~present[starts]].max(initial=0))


def with_categories(spec: FieldSpec, labels: list[Cell], earlier: FieldSpec | None) -> FieldSpec:
    counts = Counter(labels)
    if keeps_changing(labels) or len(counts) > MAX_CATEGORIES:
        reason = f"{spec.reason}, and new ones are usual"
        return replace(spec, reason=reason, categories=_ranked(counts, None))
    return replace(spec, categories=_ranked(counts, earlier), novelty=_novelty(counts))


def error_spec(name: str, column: Column, earlier: FieldSpec | None) -> FieldSpec | None:
    """For a field that is mostly null and else reports an error, null is the usual category."""
    may_report = column.dtype == object or hints(name).error_code
    if not (may_report and (labels := present_labels(column)[0])):
        return None
    if not (earlier and earlier.reports_errors):
        is_sparse = len(labels) < _MOST_ERRORS * len(column)
        if not is_sparse or 2 * sum(is_error(name, it) for it in labels) <= len(labels):
            return None
    counts = Counter[Cell]({NO_ERROR: len(column) - len(labels)})
    is_text = (earlier and earlier.hides_text) or any(" " in str(it) for it in labels)
    is_varied = len(set(labels)) >= MAX_CATEGORIES or (len(labels) > 20 and keeps_changing(labels))
    if is_text or is_varied:
        counts[ANY_ERROR], earlier = len(labels), None
    else:
        counts.update(labels)
    reason, ranked = "has a value only when it reports an error", _ranked(counts, earlier)
    return FieldSpec(name, Role.CATEGORY, reason, ranked, _novelty(counts), reports_errors=True)


def version_spec(spec: FieldSpec, column: Column, earlier: FieldSpec | None) -> FieldSpec | None:
    """Versions come and go by plan. A new one is news once, and their shares are none."""
    is_named = hints(spec.name).version and spec.role is not Role.EMPTY
    is_label = column.dtype == object and spec.role in (Role.CATEGORY, Role.CONSTANT)
    if spec.reports_errors or not (is_named or is_label):
        return None
    labels, gap = present_labels(column)
    if len(counts := Counter(labels)) > min(MOST_VERSIONS, len(labels) / 5):
        return None
    spelled = [str(it) for it in counts if not is_digest(it)]
    if not (is_named or (spelled and all(map(_VERSION.fullmatch, spelled)))):
        return None
    before = [*earlier.categories, *earlier.versions] if earlier and earlier.is_version else []
    usual, *others = list(dict.fromkeys([*_ranked(counts, None), *before]))[
        : max(len(counts), MOST_VERSIONS // 2)
    ]
    reason = "a version; each new one is reported once"
    spec = FieldSpec(spec.name, Role.CATEGORY, reason, [usual], _novelty(Counter()), gap)
    return replace(spec, is_version=True, versions=others)


def _ranked(counts: Counter[Cell], earlier: FieldSpec | None) -> list[Cell]:
    """Commonest first. While the usual value stays, the rare ones of before remain known."""
    ranked = sorted(counts, key=lambda kind: (-counts[kind], str(kind)))
    if earlier and earlier.novelty and earlier.categories[0] in counts:
        known = {*counts, *map(digest, counts)}
        ranked += [kind for kind in earlier.categories if known.isdisjoint([kind, digest(kind)])]
    return ranked[:MAX_CATEGORIES]


def _novelty(counts: Counter[Cell]) -> float:
    """Good and Turing: a new kind is about as likely as all those that were seen once."""
    singles = sum(count == 1 for count in counts.values())
    return -math.log((singles + 0.1) / max(counts.total(), 2000))
