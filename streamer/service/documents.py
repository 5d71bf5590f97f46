"""The small JSON documents of the state and commands topics."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from streamer.settings import DetectorSettings

VERSION = 1

Action = Literal["hold", "accept", "rollback"]


class Document(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    version: int = VERSION


class Command(Document):
    """What an operator asked of a group's baselines."""

    id: str = Field(min_length=1, max_length=100)
    action: Action
    fields: tuple[str, ...] = ()

    def __str__(self) -> str:
        return " ".join([self.action, ", ".join(self.fields)]).strip()


class FirstStart(Document):
    """Where a topic's partitions ended when the group first ran. Alerts begin there."""

    topic_id: str
    ends: list[int]


class Configuration(BaseModel):
    """All that a worker tells a detector besides records and commands."""

    settings: DetectorSettings
    partitions: int


class Step(BaseModel):
    """A change to a detector, made just before the record at `offset`."""

    number: int
    offset: int
    change: Command | Configuration
    refusal: str | None = None  # why the detector would not make it


class Snapshot(BaseModel):
    """Where the chunks of a saved detector are, and what that detector had seen."""

    id: str
    offset: int = Field(ge=0)  # of the next record to process
    steps: int  # number of the next step to make
    saved_at: float
    sha256: str
    chunks: int = Field(ge=1, le=100_000)
    partition: int = Field(ge=0)  # of the state topic, as are the next two
    start: int = Field(default=0, ge=0)
    end: int = Field(default=0, ge=0)


class Ledger(Document):
    """All that is needed to rebuild one partition's detector.

    Each owner writes under a key of its own, in a later epoch than any that it found. So a worker
    that has lost the partition without knowing cannot undo what its successor wrote.
    """

    owner: str = ""
    epoch: int = 0
    serial: int = 0  # of this write, within the epoch
    topic_id: str
    model: str | None = None  # checksum of the model file that the detector started from
    snapshots: list[Snapshot] = []  # oldest first
    garbage: list[Snapshot] = []  # whose chunks may still be in the topic
    steps: list[Step] = []
    last_command: str | None = None
