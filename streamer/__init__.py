"""Explained anomaly detection for streams, from each field's Markov blanket."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from streamer.detector import Detector

__all__ = ["Detector"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `streamer --help` does not wait for numba.
    if name == "Detector":
        from streamer.detector import Detector

        return Detector
    raise AttributeError(f"module 'streamer' has no attribute {name!r}")
