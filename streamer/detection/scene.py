"""A stream at the moment of a decision about its baseline."""

from typing import NamedTuple

import numpy as np

from streamer.detection.announcer import Announcer, Place
from streamer.detection.rules import Rules
from streamer.detection.scorer import Scorer
from streamer.detection.window import Window
from streamer.stats.compiled import Array


class Scene(NamedTuple):
    scorer: Scorer
    announcer: Announcer
    window: Window
    rules: Rules
    place: Place

    @property
    def held(self) -> Array:
        """A mask over the scored fields."""
        return np.asarray(self.scorer.learns.ravel()[: len(self.scorer.model.schema.names)] == 0)

    def has_lasted(self, count: int, time: float) -> bool:
        """Whether a change that began at this record count and clock time is a lasting one."""
        if self.scorer.count - count < self.rules.lasting_records:
            return False
        # In a backlog that raises no alerts, there is no pager to protect by waiting.
        is_timed = self.scorer.has_time and self.place.position >= self.rules.alert_from
        return not (is_timed and self.scorer.now - time < self.rules.settings.lasting_seconds)
