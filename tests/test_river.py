"""The river estimator keeps river's contract."""

import numpy as np
import pytest
from river import anomaly, checks, compose, datasets, preprocessing

from streamer.river import MarkovBlanketDetector
from tests.streams import PROBE, machine, network, records


class StandIn:
    """In place of the card data that river's checks would download."""

    def take(self, count):
        values, is_fraud = network(count, 6), np.arange(count) % 40 == 39
        values[is_fraud, 2] += 15
        stream = records({f"V{index}": column for index, column in enumerate(values.T)})
        return list(zip(stream, is_fraud.astype(int).tolist(), strict=True))


@pytest.mark.parametrize("warmup", [100, 250])
def test_it_passes_rivers_checks(monkeypatch, warmup):
    monkeypatch.setattr(datasets, "CreditCard", StandIn)
    checks.check_estimator(MarkovBlanketDetector(warmup=warmup, ignore=["id"]))


def test_it_works_in_a_pipeline_and_a_filter():
    gate = anomaly.QuantileFilter(MarkovBlanketDetector(warmup=500), q=0.995)
    model = compose.Discard("mode") | preprocessing.StandardScaler() | gate
    scores = []
    for record in records(machine(3000)):
        scores.append(model.score_one(record))
        model.learn_one(record)

    assert scores[:500] == [0] * 500
    assert gate.classify(model.score_one(PROBE))
    assert not gate.classify(np.median(scores[500:]))
