"""What the record types of one detector have in common: settings, and the user's commands."""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from streamer.settings import DetectorSettings

Submit = Callable[..., Future[Any]]
EVERY_FIELD = "*"


@dataclass
class Rules:
    settings: DetectorSettings
    holds: dict[str, bool] = field(default_factory=dict)  # by field, as commanded
    partitions: int = 1
    alert_from: int = 0

    def __post_init__(self) -> None:
        self.submit: Submit | None = None

    @property
    def lasting_records(self) -> int:
        return self.settings.lasting_records or self.settings.warmup * 3 // 2

    def is_held(self, name: str) -> bool:
        policy = self.settings.field_policy.get(name, self.settings.policy)
        return self.holds.get(name, self.holds.get(EVERY_FIELD, False)) or policy == "hold"
