"""A group's board, plots and actions."""

from contextlib import ExitStack, closing
from functools import partial

from streamer.connectors.formats import FormatSettings
from streamer.connectors.kafka.seam import Client
from streamer.errors import StreamerError
from streamer.events import Event
from streamer.pages.orders import Order
from streamer.service.background import Background
from streamer.service.ops.logs import Complaint
from streamer.service.pages.remote import Remote
from streamer.service.settings import GroupSettings
from streamer.service.state.commands import send_command
from streamer.stage import Command
from streamer.ui.board import Board, Check, Learned, Pages, Plot
from streamer.ui.group.health import HealthFeed
from streamer.ui.group.pages import PageFeed
from streamer.ui.group.plots import Plots
from streamer.ui.group.polling import Connection, Look, Poller

PAGES_SECONDS, HEALTH_SECONDS, PLOTS_SECONDS = 1, 3, 1  # between looks
STALE_SECONDS = 8  # a request to a broker that has gone takes much longer to fail
STALE_HEALTH_SECONDS = 60
ANSWER_SECONDS = 8  # that an action waits for the workers


class GroupWatch(ExitStack):
    """Three threads read Kafka, so that no request waits for it, and no replay delays a page."""

    def __init__(
        self, client: Client, group: GroupSettings, formats: FormatSettings, dead_letters: str
    ) -> None:
        super().__init__()
        self._client, self._group = client, group
        self._pages: Pages | None = None
        self._health: tuple[list[Check], list[Learned]] | None = None
        learning, complaint = self.enter_context(closing(Background("learning"))), Complaint()
        self._plots = Plots(formats, learning)
        pages = partial(PageFeed, show=self._show_pages)
        health = partial(
            HealthFeed, dead_letters=dead_letters, learning=learning, show=self._show_health
        )
        self._of_pages = Poller(client, group, pages, PAGES_SECONDS, complaint)
        self._of_health = Poller(client, group, health, HEALTH_SECONDS, complaint)
        self._of_plots = Poller(client, group, self._replaying, PLOTS_SECONDS, complaint)
        for poller in (self._of_pages, self._of_health, self._of_plots):
            self.callback(poller.close)

    def board(self) -> Board:
        checks, detectors = self._health or ([Check("info", "Reading the group's state")], [])
        outage, problem = self._outage(), self._of_health.problem
        if outage or problem or self._of_health.age > STALE_HEALTH_SECONDS:
            cause = "" if outage else f"{problem or 'Kafka is slow to tell the offsets'}."
            checks = [Check("warning", "Health is unknown", cause)]
        return Board(self._group.group_id, self._pages, checks, detectors, outage)

    def plot(self, incident: Event) -> Plot:
        plot = self._plots.request(incident)
        if not plot.closeup:
            self._of_plots.wake()
        return plot

    def send(self, request: Order | Command) -> bool:
        if outage := self._outage():
            raise StreamerError(f"nothing was sent: {outage.detail}")
        try:
            if isinstance(request, Command):
                return self._command(request)
            with Remote(self._client, self._group) as remote:
                return remote.send(request, ANSWER_SECONDS)
        finally:
            self._of_pages.wake()
            self._of_health.wake()

    def _command(self, command: Command) -> bool:
        assert command.action != "mute" and command.action != "follow"
        client, group, fields = self._client, self._group, command.fields
        steps = send_command(client, group, command.action, fields, ANSWER_SECONDS, command.key)
        made = [it for it in steps.values() if it]
        # Lanes refuse nothing, and most partitions lack any one key.
        inputs = [it for at, it in steps.items() if not at.startswith(f"{group.windows_topic}/")]
        if inputs and all(it and it.refusal for it in inputs):
            raise StreamerError(f"the workers refused it: {made[0].refusal}")
        return bool(made) and len(made) == len(steps)

    def _outage(self) -> Check | None:
        problem, age = self._of_pages.problem, self._of_pages.age
        if not problem and age < STALE_SECONDS:
            return None
        cause = problem or "Kafka does not answer; check the brokers, and the way to them"
        stale = f" What is shown is {age:,.0f} seconds old." if self._pages else ""
        detail = f"{cause[0].upper()}{cause[1:]}.{stale} This page keeps trying."
        return Check("critical", "The group cannot be read", detail)

    def _replaying(self, connection: Connection) -> Look:
        self._plots.reset()
        return partial(self._plots.work, connection)

    def _show_pages(self, pages: Pages) -> None:
        self._pages = pages

    def _show_health(self, checks: list[Check], detectors: list[Learned]) -> None:
        self._health = checks, detectors
