"""A model that is being learned, in the background or when it is needed."""

from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Literal

from streamer.detection.announcer import Place
from streamer.detection.model import Lesson, Model, learn
from streamer.detection.rules import Submit
from streamer.settings import DetectorSettings

Cause = Literal["warm-up", "accept", "incident", "drift", "schema", "time of day", "schedule"]


@dataclass
class Job:
    lesson: Lesson
    settings: DetectorSettings
    cause: Cause = "warm-up"
    started: int = 0  # record counts
    due: int = 0
    found_at: Place | None = None
    accepted: list[int] = field(default_factory=list)  # the incidents that it would end
    suspects: list[str] = field(default_factory=list)  # the fields that were seen to change

    def __post_init__(self) -> None:
        self._future: Future[Model] | None = None

    def is_running(self, submit: Submit | None) -> bool:
        """Starts it first, if there is a background to run in."""
        if self._future is None and submit is not None:
            self._future = submit(learn, self.lesson, self.settings)
        return self._future is not None and not self._future.done()

    def result(self) -> Model:
        return self._future.result() if self._future else learn(self.lesson, self.settings)
