"""A stream of bytes as blocks of text, handed on as soon as a pipe pauses."""

import io
import select
from collections.abc import Callable, Iterable, Iterator

import webencodings

from streamer.connectors.formats.message import MAX_MESSAGE_BYTES
from streamer.errors import ConfigError, InputError

BLOCK_BYTES = 2 * 2**20
_PAUSE_SECONDS = 0.05


def byte_blocks(stream: io.BufferedReader) -> Iterator[bytes]:
    """Large blocks while there is input, and whatever has come when there is none."""
    while block := stream.read1(BLOCK_BYTES):
        while not stream.seekable() and len(block) < BLOCK_BYTES:
            is_ready = select.select([stream], [], [], _PAUSE_SECONDS)[0]
            if not is_ready or not (more := stream.read1(BLOCK_BYTES)):
                break
            block += more
        yield block


def text_blocks(blocks: Iterable[bytes], encoding: str) -> Iterator[str]:
    """Decode, with every kind of line end as a newline. Invalid bytes become lone surrogates."""
    try:
        decoder = webencodings.IncrementalDecoder(encoding, "surrogateescape")
    except LookupError as error:
        raise ConfigError(f"encoding: {encoding!r} is unknown; try windows-1252") from error
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    for block in blocks:
        yield newlines.decode(decoder.decode(block))
    yield newlines.decode(decoder.decode(b"", final=True), final=True)


def whole_records(blocks: Iterable[str], end_of: Callable[[str], int]) -> Iterator[tuple[int, str]]:
    """Cut text only where `end_of` finds its last whole record to end; give each first line."""
    line, rest = 1, ""
    for block in blocks:
        text = rest + block
        end = end_of(text)
        if end:
            yield line, text[:end]
            line += text.count("\n", 0, end)
        rest = text[end:]
        if len(rest) > MAX_MESSAGE_BYTES:
            raise InputError(
                f"line {line}: a record is longer than {MAX_MESSAGE_BYTES // 2**20} MiB, "
                "or a quote is never closed"
            )
    if rest.strip():
        yield line, rest + "\n"


def end_of_lines(text: str) -> int:
    """Where the last whole line ends."""
    return text.rfind("\n") + 1
