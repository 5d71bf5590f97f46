"""Lets kafka-python read a message whose header has a name that is not UTF-8.

Brokers accept such a message. The library takes its whole batch for corrupt and has no way past
it, so one producer's slip would stop the partition for good.
"""

from typing import Any

from kafka.record.default_records import DefaultRecordBatch

_read_strictly = DefaultRecordBatch._read_msg


class _Lenient(bytearray):
    def __getitem__(self, index: Any) -> Any:
        item = super().__getitem__(index)
        return _Lenient(item) if isinstance(index, slice) else item

    def decode(self, encoding: str = "utf-8", errors: str = "replace") -> str:
        return super().decode(encoding, errors)


def _read_leniently(batch: Any) -> Any:
    try:
        return _read_strictly(batch)
    except UnicodeDecodeError:
        batch._buffer = _Lenient(batch._buffer)
        return _read_strictly(batch)


def tolerate_any_header_name() -> None:
    DefaultRecordBatch._read_msg = _read_leniently
