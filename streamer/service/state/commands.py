"""Commands and orders: sending one to a group, and following those that were sent."""

import time
import uuid
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from typing import TypeVar

from streamer.connectors.kafka.seam import Admin, Client, Consumer, NewTopic, Outgoing, Partition
from streamer.connectors.kafka.topics import read_messages
from streamer.errors import TransportError
from streamer.events import id_of
from streamer.pages.orders import ORDER, Mute, Order
from streamer.records.scope import Scope
from streamer.service.ops.logs import log
from streamer.service.outbox import Sender
from streamer.service.settings import GroupSettings
from streamer.service.state.documents import Ledger, Step
from streamer.service.state.ledger import current_ledgers
from streamer.service.state.store import StateStore
from streamer.stage import Action, Command

MAX_COMMAND_BYTES = 16_000  # they are copied into ledgers, which must stay small
MAX_ID = 100  # characters, which leaves room for a digest
MUTING = "+"

T = TypeVar("T")


def commands_topic(name: str) -> NewTopic:
    return NewTopic(name, 1, {"retention.ms": "-1"})


class CommandLog:
    """All that a group was told, in the order of its sending.

    Commands are for the partitions, and orders for the pages stage. The partitions also hear which
    mutes are in force, by a command that is made up whenever the wall clock changes that.
    """

    def __init__(self, topic: str, reader: Consumer) -> None:
        self.partition = Partition(topic, 0)
        self._reader = reader
        self._read_to = 0
        # These are replaced whole, for other threads to read.
        self.mutes: list[Mute] = []  # present and planned
        self._commands: dict[str, Command] = {}
        self._orders: dict[str, Order] = {}
        self._muting: tuple[str, tuple[Scope, ...]] | None = None  # a digest, and what is in force

    def catch_up(self, end: int) -> None:
        start = self._read_to if end >= self._read_to else 0  # the topic may have been made anew
        commands, orders = dict(self._commands), dict(self._orders)
        for messages in read_messages(self._reader, self.partition, start, end):
            for offset, value in zip(messages.offsets, messages.values, strict=True):
                if isinstance(found := _parse(value or b""), Command):
                    commands.setdefault(found.id, found)
                elif found:
                    orders.setdefault(found.id, found)
                else:
                    log.warning("ignoring offset %d of %s: not a command", offset, self.partition)
        self._commands, self._orders, self._read_to = commands, orders, end
        self._follow_mutes(time.time())

    def after(self, last: str | None) -> Command | None:
        """The command that follows the one of this id; the first, if that one is not there.

        A made-up command has the id of the last real one, and then the digest of its mutes.
        """
        real, _, told = (last or "").partition(MUTING)
        if later := _following(self._commands, real):
            return later[0]
        if (muting := self._muting) and muting[0] != told:
            return Command(id=f"{real}{MUTING}{muting[0]}", action="mute", scopes=muting[1])
        return None

    def orders_after(self, last: str | None) -> list[Order]:
        return _following(self._orders, last)

    def inheritance(self) -> tuple[list[Command], str | None]:
        """What a new detector needs in order to hold what the others hold, and the last id."""
        commands, needed = self._commands, list[Command]()
        for command in (it for it in commands.values() if it.key is None and it.action != "follow"):
            if command.fields:
                needed += [command] if needed or command.action == "hold" else []
            else:  # a rollback ends in a hold, and a new detector has nothing to roll back
                held = command.action != "accept"
                needed = [command.model_copy(update={"action": "hold"})] if held else []
        return needed, next(reversed(commands), None)

    def _follow_mutes(self, now: float) -> None:
        orders = self._orders.values()
        mutes = [it for it in orders if isinstance(it, Mute)]
        lifted = {name for it in orders if it.action == "lift" for name in it.targets}
        self.mutes = [it for it in mutes if it.end > now and it.id not in lifted]
        scopes = tuple(dict.fromkeys(it.scope for it in self.mutes if it.start <= now))
        self._muting = (id_of(scopes), scopes) if mutes else None


def require_group(admin: Admin, group: GroupSettings, *topics: str) -> None:
    if not all(map(admin.describe, [group.commands_topic, group.state_topic, *topics])):
        release = " with this release" if topics else ""
        raise TransportError(
            f"group {group.group_id!r} has never run on these brokers{release}; "
            "give the --group or all the --topic names of its `streamer run`"
        )


def command_message(topic: str, command: Command | Order) -> Outgoing:
    value = command.model_dump_json().encode()
    if len(value) > MAX_COMMAND_BYTES:
        raise TransportError("that is too much for one command; send it in several")
    return Outgoing(topic, None, value, partition=0)


def send_command(
    client: Client,
    group: GroupSettings,
    action: Action,
    fields: Sequence[str],
    wait: float,
    key: str | None = None,
) -> dict[str, Step | None]:
    """Send a command, and wait a while to tell how each partition has taken it, if it has."""
    command = Command(id=uuid.uuid4().hex, action=action, fields=tuple(fields), key=key)
    message = command_message(group.commands_topic, command)
    with ExitStack() as stack:
        admin = stack.enter_context(closing(client.admin()))
        require_group(admin, group)
        sender = stack.enter_context(closing(Sender(client)))
        reader = stack.enter_context(closing(client.reader()))
        state = StateStore(group.state_topic, admin, reader, sender)
        state.refresh()  # first, so that nothing is sent if we may not see what comes of it
        sender.send([message])
        deadline = time.monotonic() + wait
        while True:
            state.refresh()
            ledgers = current_ledgers(state)
            ledgers.pop(str(group.incidents_partition), None)
            steps = {name: _step_made(it, command) for name, it in sorted(ledgers.items())}
            if (steps and all(steps.values())) or time.monotonic() > deadline:
                # The lanes are waited for, but named only if they refuse: they are no user's topic.
                lanes = f"{group.windows_topic}/"
                return {
                    name: step
                    for name, step in steps.items()
                    if not name.startswith(lanes) or (step and step.refusal)
                }
            time.sleep(0.2)


def _following(items: dict[str, T], last: str | None) -> list[T]:
    if not items or next(reversed(items)) == last:
        return []
    return list(items.values())[list(items).index(last) + 1 if last in items else 0 :]


def _step_made(ledger: Ledger, command: Command) -> Step | None:
    made = ledger.snapshots[-1].steps if ledger.snapshots else 0
    return next((it for it in ledger.steps if it.change == command and it.number < made), None)


def _parse(value: bytes) -> Command | Order | None:
    with suppress(ValueError):
        return ORDER.validate_json(value[:MAX_COMMAND_BYTES])
    with suppress(ValueError):
        command = Command.model_validate_json(value[:MAX_COMMAND_BYTES])
        if command.action != "mute" and MUTING not in command.id and len(command.id) <= MAX_ID:
            return command
    return None
