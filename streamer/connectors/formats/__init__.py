"""Messages to records, whatever their producer wrote them in."""

from typing import TYPE_CHECKING, Any

from streamer.connectors.formats.settings import FormatSettings

if TYPE_CHECKING:
    from streamer.connectors.formats.decoder import Decoded, Decoder

__all__ = ["Decoded", "Decoder", "FormatSettings"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that a command's help does not wait for numpy.
    if name in __all__:
        from streamer.connectors.formats import decoder

        return getattr(decoder, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
