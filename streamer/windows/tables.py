"""Rows as named columns, and the plain form in which they and the stage's state are saved."""

import json
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import filterfalse
from typing import Any, Generic, TypeVar

import msgspec
import numpy as np
import zstandard
from pydantic import BaseModel

from streamer.errors import NewerFormatError, SnapshotError
from streamer.records.batch import Array, Rows, objects
from streamer.records.values import name_of

Table = dict[str, Array]  # of equal lengths; text is in object arrays, with None where missing
K = TypeVar("K", bound=Hashable)
T = TypeVar("T")

MAGIC = b"windows"
VERSION = 1
MAX_BYTES = 1 << 30  # unpacked
BLOCK = 1 << 15  # rows between two looks at what can be forgotten
_DTYPES = ("|b1", "|u1", "<u2", "<u4", "<i4", "<i8", "<f4", "<f8")


def size(table: Table) -> int:
    return len(next(iter(table.values()), ()))


def take(table: Table, rows: Rows) -> Table:
    return {name: column[rows] for name, column in table.items()}


def join(tables: Sequence[Table]) -> Table:
    """One table after another. A column that some lack is missing there."""
    tables = [table for table in tables if size(table)]
    if len(tables) == 1:
        return tables[0]
    kinds = {name: column.dtype for table in tables for name, column in table.items()}
    return {
        name: np.concatenate([it[name] if name in it else _blank(size(it), kind) for it in tables])
        for name, kind in kinds.items()
    }


def column_of(table: Table, name: str, kind: type) -> Array:
    return table[name] if name in table else _blank(size(table), np.dtype(kind))


def _blank(count: int, kind: np.dtype[Any]) -> Array:
    return np.full(count, None if kind.hasobject else np.nan, kind)


def blocks(table: Table, done: int) -> Iterator[tuple[Table, bool]]:
    """Cut where a stream that has had `done` rows ends a block. Says whether each part does."""
    start = 0
    while start < size(table):
        stop = start + BLOCK - (done + start) % BLOCK
        yield take(table, slice(start, stop)), stop <= size(table)
        start = stop


class Memo(dict[K, T], Generic[K, T]):
    """A function's results, for columns. It is a matter of speed alone."""

    LIMIT = 1 << 18

    def __init__(self, function: Callable[[K], T]) -> None:
        self._function = function

    def __missing__(self, key: K) -> T:
        if len(self) >= self.LIMIT:
            self.clear()
        result = self[key] = self._function(key)
        return result

    def of(self, keys: Any, count: int, kind: Any = object) -> Array:
        return np.fromiter(map(self.__getitem__, keys), kind, count)


def factorized(cells: Sequence[K]) -> tuple[list[K], Array]:
    """The different values in order of appearance, and each cell's index into them."""
    index = {cell: code for code, cell in enumerate(dict.fromkeys(cells))}
    return list(index), np.fromiter(map(index.__getitem__, cells), np.int64, len(cells))


@dataclass
class Slots:
    """Numbers names in order of appearance."""

    names: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._index = {name: slot for slot, name in enumerate(self.names)}

    def __len__(self) -> int:
        return len(self.names)

    def slot(self, name: str, limit: float = np.inf) -> int:
        """-1 for a new name beyond the limit."""
        if name not in self._index and len(self.names) < limit:
            self._index[name] = len(self.names)
            self.names.append(name)
        return self._index.get(name, -1)

    def of(self, column: Array) -> Array:
        """A missing name is the empty one."""
        cells = column.tolist()
        try:
            return np.fromiter(map(self._index.__getitem__, cells), np.int64, len(cells))
        except KeyError:
            names = [it or "" for it in cells]
            new = list(filterfalse(self._index.__contains__, dict.fromkeys(names)))
            self._index.update((name, slot) for slot, name in enumerate(new, len(self.names)))
            self.names += new
            return np.fromiter(map(self._index.__getitem__, names), np.int64, len(names))

    def keep(self, kept: Array) -> None:
        self.names = objects(self.names)[kept].tolist()
        self.__post_init__()


def grown(array: Array, count: int) -> Array:
    """With at least so many rows. The new ones are zero."""
    if len(array) >= count:
        return array
    larger = np.zeros((count + count // 4, *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    return larger


def conformed(array: Array, kind: np.dtype[Any]) -> Array:
    """A structured array with just these fields. Compiled code trusts their layout."""
    if array.dtype == kind:
        return array
    fitted = np.zeros(array.shape, kind)
    for name in set(kind.names or ()) & set(array.dtype.names or ()):
        fitted[name] = array[name]
    return fitted


def dump(value: object) -> bytes:
    """Dataclasses, by the names of their fields, as compressed MessagePack with a checksum."""
    body = msgspec.msgpack.encode(value, enc_hook=_encode)
    packed = zstandard.ZstdCompressor(level=1, write_checksum=True).compress(body)
    return MAGIC + bytes([VERSION]) + packed


def load(kind: type[T], data: bytes) -> T:
    if not data.startswith(MAGIC) or len(data) <= len(MAGIC):
        raise SnapshotError("this was not written by the windows stage")
    if (version := data[len(MAGIC)]) > VERSION:
        raise NewerFormatError(f"its windows have format {version}, not {VERSION}: upgrade")
    try:
        packed = data[len(MAGIC) + 1 :]
        if not 0 <= zstandard.frame_content_size(packed) <= MAX_BYTES:
            raise ValueError("it is too large")
        return msgspec.msgpack.decode(zstandard.decompress(packed), type=kind, dec_hook=_decode)
    except (zstandard.ZstdError, ValueError, LookupError, TypeError) as error:
        raise SnapshotError(f"its windows cannot be read ({type(error).__name__})") from error


def _encode(value: Any) -> Any:
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json")
    if isinstance(value, np.generic):
        return value.item()
    if value.dtype.names:
        return {"shape": value.shape, "columns": {name: value[name] for name in value.dtype.names}}
    if value.dtype == object:
        texts, codes = factorized(value.tolist())
        # JSON takes any whole number and any string; MessagePack does not.
        return {
            "texts": json.dumps(texts, default=name_of),
            "codes": codes.astype(np.min_scalar_type(len(texts))),
        }
    return {"dtype": value.dtype.str, "shape": value.shape, "data": value.tobytes()}


def _decode(kind: Any, tree: Any) -> Any:
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        return kind.model_validate(tree)
    if "texts" in tree:
        return objects(json.loads(tree["texts"]))[_decode(kind, tree["codes"])]
    if "columns" not in tree:
        dtype = _DTYPES[_DTYPES.index(tree["dtype"])]
        return np.frombuffer(tree["data"], dtype).reshape(tree["shape"]).copy()
    columns = {name: _decode(kind, it) for name, it in tree["columns"].items()}
    depth = len(tree["shape"])
    array = np.zeros(tree["shape"], [(n, it.dtype, it.shape[depth:]) for n, it in columns.items()])
    for name, column in columns.items():
        array[name] = column
    return array
