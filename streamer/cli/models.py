"""Makes the detectors that a command runs, with or without a model file."""

from pathlib import Path
from typing import TYPE_CHECKING

from streamer.cli.terminal import say
from streamer.settings import DetectorSettings

if TYPE_CHECKING:
    from streamer.detector import Detector


def new_detector(settings: DetectorSettings, model: Path | None = None) -> "Detector":
    """A detector at record 0. A model keeps its own settings, but for those the user gave."""
    from streamer.detector import Detector

    learned = Detector.load(model) if model else None
    if not Detector.is_compiled():
        say("Compiling the kernels. This takes some seconds, on the first start only.")
        Detector.compile()
    if learned is None:
        return Detector.from_settings(settings)
    given = {name: getattr(settings, name) for name in settings.model_fields_set}
    return learned.branch(learned.settings.model_copy(update=given))
