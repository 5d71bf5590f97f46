"""What the blankets earn: the same scorer on other subspaces, as irrelevant fields are added.

python -m tests.benchmarks.ablation STREAMS_FOLDER [--views]

`--views` shows instead what each view of a series earns, on every second stream.
"""

import sys
from dataclasses import replace
from unittest import mock

import numpy as np
import pandas as pd
from sklearn.mixture import GaussianMixture

from streamer import Detector
from streamer.engine import views
from streamer.engine.model import baseline
from streamer.engine.structure.blankets import learn_structure
from streamer.engine.views.gaussians import COMPONENTS
from tests.benchmarks import paging
from tests.benchmarks.measures import Labelled, load, ranking, table
from tests.benchmarks.peers import standardised
from tests.streams import network


def with_members(choose, stream):
    def structure(values, is_category):
        found = learn_structure(values, is_category)
        members = [choose(field, own, len(is_category)) for field, own in enumerate(found.members)]
        curved = [
            [m for m in own if m in chosen]
            for own, chosen in zip(found.curved, members, strict=True)
        ]
        return replace(found, members=members, curved=curved)

    with mock.patch.object(baseline, "learn_structure", structure):
        return Detector(warmup=stream.warmup).process(stream.values).score


def at_random(field, members, fields):
    others = np.delete(np.arange(fields), field)
    return np.random.default_rng(field).choice(others, len(members), replace=False).tolist()


def all_at_once(stream):
    """Our kernel holds seven fields, so this is scikit-learn's mixture of as many Gaussians."""
    values = standardised(stream)
    model = GaussianMixture(COMPONENTS, reg_covar=1e-2, max_iter=10, tol=1, random_state=0)
    return -model.fit(values[: stream.warmup]).score_samples(values)


SCORERS = {
    "blankets": lambda stream: with_members(lambda field, own, fields: own, stream),
    "single fields": lambda stream: with_members(lambda *_: [], stream),
    "random subspaces": lambda stream: with_members(at_random, stream),
    "all fields at once": all_at_once,
}


def broken_relations(seed):
    """One record in fifty has one field's value from another record: ordinary by itself."""
    random, values = np.random.default_rng(seed), network(6000, 12, seed)
    labels = random.random(6000) < 0.02
    fields = random.integers(12, size=labels.sum())
    values[labels, fields] = values[random.integers(6000, size=labels.sum()), fields]
    return Labelled("broken relations", str(seed), values, labels, 2000, [])


def diluted(stream, extra):
    size = min(len(stream.labels), stream.warmup + 5000)
    noise = np.random.default_rng(1234).normal(size=(size, extra))
    return replace(
        stream, values=np.hstack([stream.values[:size], noise]), labels=stream.labels[:size]
    )


def without(names, streams):
    series = views.averages.VIEWS

    def fit(sample, trial):
        fitted = series[0].fit(sample, trial)
        for view, own in zip(series, fitted, strict=True):
            if view.name in names:
                own["weight"] *= 1e-20  # at 0, the view would count as lacking, and start a relearn
        return fitted

    silenced = tuple(it._replace(fit=fit) if it in series else it for it in views.VIEWS)
    with mock.patch.object(views, "VIEWS", silenced):
        return pd.DataFrame([paging.measure(stream, "adapt", False) for stream in streams])


def compare_views(folder):
    streams, names = list(load(folder))[::2], [view.name for view in views.averages.VIEWS]
    left_out = {"nothing": [], **{name: [name] for name in names}, "all of these": names}
    rows = [paging.summary(label, without(each, streams)) for label, each in left_out.items()]
    table(["Without", *paging.COLUMNS], rows)


def compare_subspaces(folder):
    suites = {"simulated": [broken_relations(seed) for seed in range(5)]}
    suites |= {suite: list(load(folder, [suite])) for suite in ("tabular", "plant")}
    rows = []
    for suite, streams in suites.items():
        for extra in (0, 100):
            wide = [diluted(stream, extra) for stream in streams]
            means = [
                np.mean([ranking(each, score(each)) for each in wide], axis=0)
                for score in SCORERS.values()
            ]
            rows.append(
                [suite, extra, *(f"{auc:.3f} / {precision:.3f}" for auc, precision in means)]
            )
    table(["Streams", "Irrelevant fields", *SCORERS], rows)


if __name__ == "__main__":
    (compare_views if "--views" in sys.argv else compare_subspaces)(sys.argv[1])
