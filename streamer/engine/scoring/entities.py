"""The bounded table of entities: a slot for each name, and the arrays that the slots index."""

from dataclasses import dataclass
from itertools import repeat

import numpy as np

from streamer.engine import views
from streamer.engine.features.encoding import TRACK
from streamer.engine.jit import Array
from streamer.engine.jit.lanes import groups
from streamer.engine.tuning import BLOCK
from streamer.records.batch import Cell, Column
from streamer.records.secrets import digest, is_digest
from streamer.records.values import label, name_of

SPARE = 0  # the slot on which a record is tried without being learned; the last one stays blank
MAX_OPEN = 5  # slots for incidents per entity; the last is only ever filled for a moment
MAX_TABLE_BYTES = 256 << 20  # a wide stream remembers fewer entities than the settings allow

ENTITY = np.dtype(
    [
        ("seen", "i8"),  # records
        ("last_index", "i8"),  # the stream's record count at its last record
        ("last_time", "f8"),
        ("lead", "f8"),  # how far that time was ahead of the stream's clock
        ("pressure", "f8"),  # a leaky sum of the evidence above the fields' peaks
        ("pressed_at", "i8"),  # `seen` when a fault last began
        ("open", "i8"),  # incidents
        ("rebased_at", "i8"),  # `seen` when it was given levels of its own, or 0
        ("flaps", "i8"),  # how often in a row it has failed again right after recovering
        ("closed_at", "i8"),  # `seen` at its last recovery, or 0
        ("closed_time", "f8"),
    ]
)
FIRST, WORST, LAST = range(3)
INCIDENT = np.dtype(
    [
        ("number", "i8"),  # the stream's record count when it opened; 0 for a free slot
        ("signal", "i8"),  # an event that is still to be raised
        ("cause", "i8"),  # with the signal OPENED: the field most to blame
        ("count", "i8"),  # flagged records
        ("dead_at", "i8"),  # its entity's `seen` when a field was last stuck or absent, or 0
        ("reported_count", "i8"),  # these three are as of its last event
        ("reported_time", "f8"),
        ("reported_surprise", "f8"),
        ("position", "i8", (3,)),  # these three describe its FIRST, WORST and LAST record
        ("time", "f8", (3,)),
        ("surprise", "f8", (3,)),
    ]
)
_ARRAYS = ("state", "incidents", "tracks", "views")


@dataclass
class Entities:
    # By slot; None where free. After a change of key, a digest until the entity is heard from.
    names: list[str | None]
    state: Array  # ENTITY
    incidents: Array  # (slots, MAX_OPEN) INCIDENT
    tracks: Array  # (slots, fields) TRACK
    views: Array  # (slots, groups) views.STATE

    def __post_init__(self) -> None:
        self.slots = {name: slot for slot, name in enumerate(self.names) if name is not None}
        self._free = [
            slot for slot in range(len(self.names) - 1, 0, -1) if self.names[slot] is None
        ]
        self._has_digests = any(map(is_digest, self.slots))
        self._room = MAX_TABLE_BYTES // sum(getattr(self, name)[:1].nbytes for name in _ARRAYS)

    @classmethod
    def blank(cls, fields: int, names: list[str | None] | None = None) -> "Entities":
        slots = len(names := names or [None]) + 1
        return cls(
            names,
            np.zeros(slots, ENTITY),
            np.zeros((slots, MAX_OPEN), INCIDENT),
            np.zeros((slots, fields), TRACK),
            np.zeros((slots, groups(fields)), views.STATE),
        )

    def find(self, cell: Cell) -> int:
        """The entity's slot, or the spare's if it is unknown."""
        slot = self.slots.get(name := name_of(cell), SPARE)
        return (
            self.slots.get(digest(label(name)), SPARE) if self._has_digests and not slot else slot
        )

    def admit(self, cell: Cell, limit: int) -> int:
        """The entity's slot, which may be new. The arrays may be replaced by larger ones."""
        name = name_of(cell)
        if slot := self.slots.get(name):
            return slot
        if self._has_digests and (slot := self.find(name)):
            del self.slots[str(self.names[slot])]
        elif self._free:
            slot = self._free.pop()
        else:
            slot, limit = len(self.names), min(limit, self._room)
            self.names.append(None)
            if slot + 1 >= len(self.state):
                self._grow(max(min(2 * slot, limit + BLOCK + 2), slot + BLOCK * (slot > limit) + 2))
        self.slots[name], self.names[slot] = slot, name
        return slot

    def admit_all(self, keys: Column | None, count: int, limit: int) -> Array:
        if keys is None:
            return np.full(count, self.admit(None, limit))
        cells = keys.tolist()
        slots = np.fromiter(map(self.slots.get, cells, repeat(SPARE)), np.int64, count)
        for row in np.flatnonzero(slots == SPARE).tolist():
            slots[row] = self.admit(cells[row], limit)
        return slots

    def chosen(self, slots: dict[str, int]) -> "Entities":
        """A table with copies of some entities, under these names."""
        rows = [-1, *slots.values(), -1]
        return Entities([None, *slots], *(getattr(self, name)[rows] for name in _ARRAYS))

    def surplus(self, limit: int) -> list[int]:
        """The slots to give up: one-off keys before regulars, and then those silent longest."""
        if len(self.slots) <= (limit := min(limit, self._room)):
            return []
        slots = np.fromiter(self.slots.values(), np.int64, len(self.slots))
        state = self.state[slots]
        worth = np.where(state["open"] > 0, 2, state["seen"] > 2)
        # A regular that has long been silent must not keep newcomers out for ever.
        worth[state["last_index"] < state["last_index"].max() - 100 * max(limit, 10_000)] = 0
        order = np.lexsort((slots, state["last_index"], worth))
        return sorted(slots[order[: len(slots) - limit + limit // 16]].tolist())

    def evict(self, slots: list[int]) -> None:
        for slot in slots:
            del self.slots[str(self.names[slot])]
            self.names[slot] = None
        self._free = sorted([*self._free, *slots], reverse=True)
        for name in _ARRAYS:
            getattr(self, name)[slots] = 0

    def _grow(self, size: int) -> None:
        for name in _ARRAYS:
            old = getattr(self, name)
            new = np.zeros((size, *old.shape[1:]), old.dtype)
            new[: len(old)] = old
            setattr(self, name, new)
