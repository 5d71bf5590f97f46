"""How far records lie from a model, which need not be the running one.

A field's misfit is its residual or its position, whichever is larger, with its sign: about its
distance in standard deviations. A new or stuck value counts by its surprise.
"""

from collections.abc import Collection

import numpy as np

from streamer.engine import tuning, views
from streamer.engine.features.encoding import COUNTER, NUMBER, encode_all, without
from streamer.engine.features.robust import quantiles
from streamer.engine.jit import Array, Floats
from streamer.engine.model.departures import MOMENTS, Departures
from streamer.engine.model.learning import Model, aligned, match
from streamer.engine.scoring.scorer import Scorer
from streamer.engine.views.protocol import residuals
from streamer.records.batch import Batch
from streamer.records.keys import number_entities
from streamer.settings import Key


class Comparison:
    """Some records of a running scorer. Arrays are in its order of fields.

    The fields of the `faults`, which are open incidents, count as missing. `rates` are those of
    the counters, for records that come without their predecessors.
    """

    def __init__(
        self,
        scorer: Scorer,
        records: Batch,
        key: Key,
        faults: Collection[int] = (),
        rates: Floats | None = None,
    ) -> None:
        self._scorer, self._records, self._rates = scorer, records, rates
        self._names, self._entities = number_entities(records, key)
        self.entities = np.array([scorer.entities.slots.get(name, -1) for name in self._names])
        self.slots = self.entities[self._entities]  # per record; the last slot is blank
        is_fault = np.zeros((len(self._names), scorer.entities.incidents.shape[1] + 1), bool)
        is_fault[:, 1:] = np.isin(scorer.entities.incidents["number"][self.entities], list(faults))
        self._tracks = scorer.entities.tracks[self.entities]
        self.hidden = np.take_along_axis(is_fault, self._tracks["owner"], axis=1)[self._entities]
        self.hidden[:, scorer.excluded] = True

    def misfits(self, model: Model | None = None, shift: Floats | float = 0.0) -> Floats:
        """(records, fields) under this model or the running one, with the levels moved by `shift`.

        NaN where the record has no value, or the model no such field.
        """
        model = model or self._scorer.model
        baseline, (points, rules) = model.baseline, self._encoded(model, shift)
        found = residuals(points, views.expect(baseline.parameters, baseline.columns, points))
        found = found[:, : rules.shape[1]].astype(np.float64)
        for other in (
            points[:, : rules.shape[1]],
            np.where(rules > tuning.FAR_MISFIT, rules, np.nan),
        ):
            found = np.where(np.isnan(found) | (np.abs(other) > np.abs(found)), other, found)
        # By name alone: a field that the model reads in another role must not seem to fit it.
        places = {name: index for index, name in enumerate(model.schema.names)}
        names = self._scorer.model.schema.names
        return aligned(found, np.array([places.get(name, -1) for name in names]), np.nan)

    def has_other_relations(self) -> bool:
        """Whether a residual follows another field, or has spread out though its field has not.

        The drift test asks the same, but does not see the fields that are in incidents.
        """
        baseline, points = self._scorer.model.baseline, self._encoded(self._scorer.model, 0)[0]
        reference, found = baseline.reference, Departures.start(baseline.reference)
        for turn, start in enumerate(range(0, len(points), tuning.BLOCK)):
            block = points[start : start + tuning.BLOCK]
            found.update(baseline.parameters, baseline.columns, reference, block, turn)
        is_off = np.abs(found.summary - reference.usual) > reference.tolerance
        is_looser = is_off[MOMENTS - 1] & ~is_off[: MOMENTS - 1].any(axis=0)
        return bool((is_looser | is_off[MOMENTS:].any(axis=0))[: len(found.sizes)].any())

    def _encoded(self, model: Model, shift: Floats | float) -> tuple[Array, Floats]:
        """The points, and the surprises of new or stuck values, in the model's order of fields."""
        encoding, places = model.baseline.encoding, match(self._scorer.model.schema, model.schema)
        fields, numbers = encoding.fields.copy(), model.schema.encode(self._records)
        if self._rates is not None:
            is_counter = fields["kind"] == COUNTER
            numbers[:, is_counter] = aligned(self._rates, places, np.nan)[..., is_counter]
            fields["kind"][is_counter] = NUMBER
        tracks, fields["has_levels"] = self._levels(model, places, shift), True
        encoding, times = encoding._replace(fields=fields), model.schema.times(self._records)
        points, rules = encode_all(encoding, numbers, times, self._entities, tracks, "rule")
        hidden = aligned(self.hidden, places)
        return without(encoding, points, hidden), rules * ~hidden

    def _levels(self, model: Model, places: Array, shift: Floats | float) -> Array:
        """The tracks that the entities would have if the model took over, with levels that stay."""
        tracks, fields = aligned(self._tracks, places), model.baseline.fields
        tracks["level"] += shift
        if model is not self._scorer.model:
            learned = dict(zip(model.entity_names, range(len(model.tracks)), strict=True))
            for index, name in enumerate(self._names):
                if name in learned:
                    tracks[index] = model.tracks[learned[name]]
        is_rebased = self._scorer.entities.state["rebased_at"][self.entities, None] > 0
        is_own = (fields["has_levels"] | is_rebased) & (tracks["count"] > 0)
        tracks["level"] = np.where(is_own, tracks["level"], fields["centre"])
        tracks["count"], tracks["run"] = tuning.LEVEL_RECORDS, 0
        return tracks


def worst(misfits: Floats) -> Floats:
    """The largest size in each record, or NaN."""
    return np.asarray(np.fmax.reduce(np.abs(misfits), axis=-1, initial=np.nan))


def typical_sizes(misfits: Floats) -> Floats:
    """Each field's median size in these records, or 0."""
    return quantiles(np.abs(misfits), [0.5])[0] if len(misfits) else np.zeros(misfits.shape[1])


def gross_fields(misfits: Floats) -> Array:
    """A mask of the fields that are far off in most of these records."""
    return typical_sizes(misfits) > tuning.FAR_MISFIT
