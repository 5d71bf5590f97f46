"""What a stage of the pipeline is, and how an exception in one is traced to a record."""

from collections.abc import Callable, Sequence
from pathlib import Path
from traceback import extract_tb
from typing import TYPE_CHECKING, Any, Generic, Literal, NamedTuple, Protocol, TypeVar

from pydantic import BaseModel, ConfigDict, Field, field_serializer, model_serializer

from streamer.errors import StreamerError
from streamer.records.scope import Origin, Scope
from streamer.settings import DetectorSettings

if TYPE_CHECKING:
    from streamer.records.batch import Batch

Action = Literal["hold", "accept", "rollback"]

ALWAYS_TRIED = 64  # records of a run that all fail
LONGEST_STRIDE = 1024
NOT_TRIED = "not tried, since the many records before it all raised an exception"


class Plain(BaseModel):
    """Saved as JSON. A name that we do not know is a newer release's, and must not be dropped."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Command(Plain):
    """What an operator, or the pages stage, asked of a group."""

    version: Literal[1] = 1
    id: str = Field(min_length=1, max_length=130)
    action: Action | Literal["mute", "follow"]
    fields: tuple[str, ...] = ()
    key: str | None = None  # of an `accept`
    scopes: tuple[Scope, ...] = ()  # of a `mute`: all that are in force from now on
    origin: Origin | None = None  # of a `follow`

    def __str__(self) -> str:
        if self.action == "mute":
            return f"muting {'; '.join(map(str, self.scopes)) or 'nothing'}"
        if self.origin:
            return f"the lasting change of {', '.join(self.fields)} in {self.origin.topic}"
        words = ["baseline", self.action, ", ".join(self.fields), self.key and f"of {self.key}"]
        return " ".join(filter(None, words))

    @model_serializer(mode="wrap")
    def _without_unused(self, serialize: Callable[[Any], dict[str, Any]]) -> dict[str, Any]:
        return _without_empty(serialize(self), "key", "scopes", "origin")


class Configuration(Plain):
    """All that a stage is told besides records and commands."""

    settings: DetectorSettings
    partitions: int
    windows: dict[str, Any] = {}

    def __str__(self) -> str:
        return "a change of settings"

    @field_serializer("settings")
    def _without_defaults(self, settings: DetectorSettings) -> dict[str, object]:
        """So that a release can read it if it knows the settings that are in use."""
        return settings.model_dump(mode="json", exclude_defaults=True)

    @model_serializer(mode="wrap")
    def _without_unused(self, serialize: Callable[[Any], dict[str, Any]]) -> dict[str, Any]:
        return _without_empty(serialize(self), "windows")


def _without_empty(tree: dict[str, Any], *names: str) -> dict[str, Any]:
    """An earlier release can then read what makes no use of these."""
    return {name: it for name, it in tree.items() if it or name not in names}


Change = Command | Configuration
Output_co = TypeVar("Output_co", covariant=True)


class Stage(Protocol[Output_co]):
    """A function of one partition's records and changes: no I/O, no clock, no matter the cuts."""

    publish_from: int  # what it raises before this offset reaches nobody; saved with its state

    @property
    def configuration(self) -> Configuration: ...

    def process(self, batch: "Batch") -> Sequence[Output_co]: ...

    def apply(self, change: Change) -> Sequence[Output_co]:
        """Make a change between two records, or refuse it with `ConfigError`."""

    def headroom(self) -> int:
        """How many records `process` can take now without waiting for background work."""

    def to_bytes(self) -> bytes: ...


class _Savable(Protocol):
    def to_bytes(self) -> bytes: ...


S = TypeVar("S", bound=_Savable)
R = TypeVar("R")


class Attempt(NamedTuple, Generic[R]):
    """What came of the first `records` of a batch: a result, or the reason to set them aside."""

    records: int  # 0 while the record at fault is being sought
    result: R | None = None
    fault: str | None = None


class Guard(Generic[S, R]):
    """Finds the record that makes `process` raise, and leaves the state as it was before it.

    After an exception it returns to a checkpoint and bisects. A checkpoint serves for the next
    `journal_values` values, which are kept meanwhile.

    Each fault costs a restore. So of a long run of faults only every second record is tried, then
    every fourth and so on, which costs at most one good record for 32 bad ones when the run ends.
    Which are tried depends on `streak` alone, and so not on where batches are cut.
    """

    def __init__(
        self,
        stage: S,
        load: Callable[[bytes], S],
        process: Callable[[S, "Batch"], R],
        journal_values: int = 0,
        streak: int = 0,
    ) -> None:
        self.stage = stage
        self.streak = streak  # records set aside since the last that was processed
        self._load, self._process, self._journal_values = load, process, journal_values
        self._checkpoint: bytes | None = None
        self._journal: list[Batch] = []
        self._journaled = 0
        self._suspects = 0  # the next so many records hold a fault
        self._size: int | None = None  # of the next attempt, while faults are near

    def attempt(self, batch: "Batch") -> Attempt[R]:
        """Do one bounded piece of work on the start of a batch."""
        stride = min(LONGEST_STRIDE, 1 << (self.streak // ALWAYS_TRIED).bit_length())
        if untried := min(len(batch), -self.streak % stride):
            self.streak += untried
            return Attempt(untried, fault=NOT_TRIED)
        piece = batch[: 1 if self.streak else self._size]
        self._checkpoint = self._checkpoint or self.stage.to_bytes()
        try:
            result = self._process(self.stage, piece)
        except Exception as error:
            self._roll_back(self._checkpoint)
            self._size = max(1, len(piece) // 2)
            if len(piece) > 1:
                self._suspects = len(piece)
                return Attempt(0)
            self._suspects, self.streak = 0, self.streak + 1
            return Attempt(1, fault=f"processing it raised {without_values(error)}")
        self._suspects, self.streak = max(0, self._suspects - len(piece)), 0
        if self._size and len(piece) == self._size:
            self._size = max(1, self._suspects // 2) if self._suspects else 2 * self._size
        self._journal.append(piece)
        self._journaled += (len(piece) + 20) * (len(piece.fields) + 10)  # with a batch's overhead
        if self._journaled > self._journal_values:
            self._forget()
        return Attempt(len(piece), result)

    def change(self, make: Callable[[S], R]) -> R:
        """Alter the stage by other means than records. An exception leaves it as it was."""
        self._forget()
        checkpoint = self.stage.to_bytes()
        try:
            return make(self.stage)
        except Exception:
            self._roll_back(checkpoint)
            raise

    def _roll_back(self, checkpoint: bytes) -> None:
        self.stage = self._load(checkpoint)
        if self._journal:
            for piece in self._journal:
                self._process(self.stage, piece)
            self._forget()

    def _forget(self) -> None:
        self._checkpoint, self._journal, self._journaled = None, [], 0


def explain(error: BaseException) -> str:
    """Our own errors are written for the user. Of any other, the message is left out."""
    return str(error) if isinstance(error, StreamerError) else without_values(error)


def without_values(error: BaseException) -> str:
    """An exception's type and place. Its message may quote a record."""
    frame = extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} in {frame.name} ({Path(frame.filename).name}:{frame.lineno})"
