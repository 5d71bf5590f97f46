"""What every format hands back: a record, and whatever the format says about it."""

from typing import Any, NamedTuple


class Record(NamedTuple):
    """One record of a message, still nested."""

    fields: Any
    record_type: str | None = None
    entity: str | None = None
