"""`streamer baseline`: tells a group what to treat as normal."""

from typing import Annotated

import typer

from streamer.cli.options import with_settings
from streamer.cli.terminal import say
from streamer.connectors.kafka import client_for
from streamer.connectors.kafka.settings import KafkaSettings
from streamer.errors import StreamerError
from streamer.service.documents import Action
from streamer.service.settings import GroupSettings

Fields = Annotated[
    list[str] | None,
    typer.Option("--field", metavar="NAME", help="A field to act on; repeatable. Default: all."),
]
Wait = Annotated[
    float, typer.Option(metavar="SECONDS", min=0, help="How long to wait for the workers' answer.")
]
WAIT_SECONDS = 15

app = typer.Typer(
    no_args_is_help=True,
    help="Hold, accept or roll back a group's baseline. Name the group as for `streamer run`.",
)


@app.command()
@with_settings
def hold(
    group: GroupSettings, kafka: KafkaSettings, field: Fields = None, wait: Wait = WAIT_SECONDS
) -> None:
    """Keep the baseline: no lasting change becomes normal until it is accepted."""
    _send(kafka, group, "hold", field or [], wait)


@app.command()
@with_settings
def accept(
    group: GroupSettings, kafka: KafkaSettings, field: Fields = None, wait: Wait = WAIT_SECONDS
) -> None:
    """Take the stream as it is now for the new normal."""
    _send(kafka, group, "accept", field or [], wait)


@app.command()
@with_settings
def rollback(group: GroupSettings, kafka: KafkaSettings, wait: Wait = WAIT_SECONDS) -> None:
    """Go back to the baseline before the last change."""
    _send(kafka, group, "rollback", [], wait)


def _send(
    kafka: KafkaSettings, group: GroupSettings, action: Action, fields: list[str], wait: float
) -> None:
    from streamer.service.commands import send_command

    steps = send_command(client_for(kafka), group, action, fields, wait)
    for partition, step in steps.items():
        if step:
            outcome = f"refused: {step.refusal}" if step.refusal else "took effect"
            say(f"{partition}: at offset {step.offset}, {action} {outcome}")
    if not steps or not all(steps.values()):
        say(f"The {action} is sent. Partitions that have not answered take it when they next run.")
    elif all(step and step.refusal for step in steps.values()):
        raise StreamerError(f"every partition refused the {action}")
