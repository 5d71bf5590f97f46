"""Which entities and fields a command is about."""

from fnmatch import fnmatchcase

from pydantic import BaseModel, ConfigDict


class Scope(BaseModel):
    """A key and fields, each with `*` as a wildcard. What is left out covers all.

    A key that is made of several tags is also named by some of them, or by a tag's value.

    >>> [Scope(key=it).has_key("cpu=0,host=db-1") for it in ("db-*", "host=db-1", "db")]
    [True, True, False]
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    key: str | None = None
    fields: tuple[str, ...] = ()

    def __str__(self) -> str:
        fields = ", ".join(self.fields) or "every field"
        return fields if self.key is None else f"{fields} of {self.key}"

    def covers(self, key: str | None, field: str) -> bool:
        return self.has_key(key) and self.has_field(field)

    def has_field(self, name: str) -> bool:
        from streamer.records.values import is_listed  # it loads numpy, and `--help` must not

        return not self.fields or is_listed(name, self.fields)

    def has_key(self, key: str | None) -> bool:
        if self.key is None or key is None:
            return self.key in (None, "*")
        tags = tags_of(key)
        names = [key, *tags.values(), *map("=".join, tags.items())]
        return self.key == key or all(
            any(it == part or fnmatchcase(it, part) for it in names) for part in self.key.split(",")
        )


class Origin(BaseModel):
    """Where a partition has relearned, and how many seconds after the change began."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    topic: str
    record_type: str = ""
    seconds: float


def tags_of(key: str) -> dict[str, str]:
    """The tags of a key such as `cpu=0,host=a`. Any other key is one tag without a name."""
    parts = [part.partition("=") for part in key.split(",")]
    return {name: it for name, _, it in parts} if all(it[1] for it in parts) else {"": key}
