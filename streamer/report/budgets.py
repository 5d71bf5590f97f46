"""Estimates how many incidents other alert budgets would have given, from one replay."""

from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import NDArray

FACTORS = (0.01, 0.1, 1, 10, 100)  # times the budget in use
QUIET_RECORDS = 10  # of one entity, after which its next evidence counts as a new incident

_MAX_ENTITIES = 200_000


class Budgets:
    """Counts each entity's runs of records whose evidence suffices at each budget."""

    def __init__(self, budget: float) -> None:
        self.in_use = budget
        self.budgets = [budget * factor for factor in FACTORS]
        self.incidents = [0] * len(FACTORS)
        self._codes: dict[Hashable, int] = {}
        self._seen = np.zeros(0, np.int64)  # by entity: its records so far
        self._last = np.zeros((len(FACTORS), 0))  # by budget and entity: its last in an incident

    def add(self, evidence: NDArray[np.float64], entities: Sequence[Hashable]) -> None:
        """Note the next records, and whose they are."""
        codes = self._code(entities)
        order = np.argsort(codes, kind="stable")
        codes, evidence = codes[order], evidence[order]
        own_number = self._seen[codes] + np.arange(len(codes)) - np.searchsorted(codes, codes)
        self._seen[codes] = own_number + 1
        for index, budget in enumerate(self.budgets):
            who, when = codes[evidence <= budget], own_number[evidence <= budget]
            same_entity = np.diff(who, prepend=-1) == 0
            before = np.where(same_entity, np.roll(when, 1), self._last[index, who])
            self.incidents[index] += int((when - before > QUIET_RECORDS).sum())
            self._last[index, who] = when

    def _code(self, entities: Sequence[Hashable]) -> NDArray[np.intp]:
        if len(self._codes) > _MAX_ENTITIES:
            self._codes, self._seen, self._last = {}, self._seen[:0], self._last[:, :0]
        for entity in dict.fromkeys(entities):
            self._codes.setdefault(entity, len(self._codes))
        new = len(self._codes) - len(self._seen)
        self._seen = np.pad(self._seen, (0, new))
        self._last = np.pad(self._last, ((0, 0), (0, new)), constant_values=-np.inf)
        return np.fromiter(map(self._codes.__getitem__, entities), np.intp, len(entities))
