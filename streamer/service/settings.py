"""What a worker reads and writes, and the names that follow from it."""

import re
from hashlib import sha256
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, FilePath, model_validator

from streamer.connectors.kafka.seam import Partition
from streamer.connectors.kafka.settings import TopicName

METRICS_PORT = 9464
_LONGEST_STEM = 200  # leaves room for the endings within Kafka's limit on topic names


class GroupSettings(BaseModel):
    """Names a consumer group, and with it the topics that hold the group's state.

    >>> GroupSettings(topic=("pumps",)).state_topic
    'streamer-pumps-state'
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    topic: tuple[TopicName, ...] = Field((), description="Topics to watch.")
    group: str | None = Field(
        None, min_length=1, description="Consumer group. Default: `streamer-TOPIC`."
    )

    @model_validator(mode="after")
    def _check_named(self) -> Self:
        if not self.topic and not self.group:
            raise ValueError("name the group, with --group or with the --topic that it watches")
        return self

    @property
    def topics(self) -> list[str]:
        return sorted(set(self.topic))

    @property
    def group_id(self) -> str:
        return self.group or _topic_safe(f"streamer-{'+'.join(self.topics)}")

    @property
    def state_topic(self) -> str:
        return f"{_topic_safe(self.group_id)}-state"

    @property
    def commands_topic(self) -> str:
        return f"{_topic_safe(self.group_id)}-commands"

    @property
    def incidents_topic(self) -> str:
        return f"{_topic_safe(self.group_id)}-incidents"

    @property
    def windows_topic(self) -> str:
        return f"{_topic_safe(self.group_id)}-windows"

    @property
    def windows_group(self) -> str:
        """Spreads the lanes over the workers, apart from the input's partitions."""
        return f"{self.group_id}-windows"

    @property
    def incidents_partition(self) -> Partition:
        return Partition(self.incidents_topic, 0)

    @property
    def pages_group(self) -> str:
        """Chooses the owner of the pages stage. It is that owner's transactional id too."""
        return f"{self.group_id}-pages"


class ServiceSettings(GroupSettings):
    """The settings of `streamer run`, besides the detector's and the connection's."""

    topic: tuple[TopicName, ...] = Field(min_length=1, description="Topics to watch.")
    alerts_topic: TopicName = Field(description="Topic that events are published to.")
    dead_letter_topic: TopicName | None = Field(
        None, description="Topic for unreadable messages. Default: `GROUP-dead-letters`."
    )
    model: FilePath | None = Field(
        None, description="Model from `streamer learn` to start from, instead of a warm-up."
    )
    from_beginning: bool = Field(
        False, description="A new group judges the whole topic, not only what arrives from now."
    )
    instance_id: TopicName | None = Field(
        None, description="A lasting name of this worker, so that a restart causes no rebalance."
    )
    snapshot_seconds: float = Field(
        30, gt=0, description="Time between a partition's snapshots. Large ones may wait longer."
    )
    metrics_host: str = Field(
        "127.0.0.1", description="Address that /metrics, /healthz and /readyz listen on."
    )
    metrics_port: int | None = Field(
        None,
        ge=0,
        le=65535,
        description=f"Their port. Default: {METRICS_PORT}, or a free one if that is taken.",
    )
    log_format: Literal["text", "json"] = Field("text", description="Form of the log lines.")

    @model_validator(mode="after")
    def _check_topics_differ(self) -> Self:
        own = [self.alerts_topic, self.dead_letters, self.state_topic, self.commands_topic]
        own += [self.incidents_topic, self.windows_topic]
        for name in own:
            if [*own, *self.topics].count(name) > 1:
                raise ValueError(
                    f"topic {name!r} has two uses; streamer writes to it, so rename one"
                )
        return self

    @property
    def dead_letters(self) -> str:
        return self.dead_letter_topic or f"{_topic_safe(self.group_id)}-dead-letters"


def _topic_safe(name: str) -> str:
    """The name itself if it can begin a topic's, else a likeness that no other name shares."""
    safe = re.sub(r"[^\w.-]", "-", name, flags=re.ASCII)
    if safe == name and len(name) <= _LONGEST_STEM:
        return name
    return f"{safe[: _LONGEST_STEM - 9]}-{sha256(name.encode(errors='replace')).hexdigest()[:8]}"
