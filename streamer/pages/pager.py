"""The life of a page. Every change of a page's state is in this file.

- An incident that nothing keeps quiet joins the page of its cause, or else **opens** one.
- One that outgrows an `info` page, or becomes much larger than its page, is placed anew. The old
  page stays open, since what it covers is still at fault.
- A page is **updated** when its severity rises, when it has spread, and when its only incident is.
- It **closes** when its last incident ends, or by hand.
"""

import heapq
import math
from collections.abc import Iterable, Sequence

from streamer.events import Event, EventType, Reason, id_of
from streamer.pages.grouping import Index, partition_of, symptoms_of, time_of
from streamer.pages.orders import Mute, Order
from streamer.pages.saved import Saved, load
from streamer.pages.severity import MUCH_LARGER, SEVERITY, WIDE_ENTITIES, Grade, grade_of, size_of
from streamer.pages.state import Member, Page
from streamer.pages.wording import describe
from streamer.records.scope import Origin
from streamer.stage import Command

MAX_PAGES = 4  # that cover one incident; a fifth supersedes the oldest
MAX_FOLLOWED = 20  # fields of one command
SUCCESSOR_SECONDS = 120  # it follows at once, unless its worker is killed in between
SPREAD_GROWTH = 4  # times the keys, for an update at once
REMINDER_SECONDS, MAX_DOUBLINGS = 2, 9  # lesser growth is told later, and twice as late each time
REMINDER_EVENT_SECONDS = 60
# A fault takes a moment to show its size: this long, or this many flagged records within that long.
ONSET_SECONDS, ONSET_RECORDS, LONGEST_ONSET_SECONDS = 10, 30, 300


class Pager:
    """Incidents in, pages out. It does no I/O, and knows the wall clock only through `tick`."""

    def __init__(self, data: bytes | None = None) -> None:
        """`data` is what `to_bytes` gave."""
        self._saved = load(data) if data else Saved()
        self.pages, self.members, self.quiet = (
            self._saved.pages,
            self._saved.members,
            self._saved.quiet,
        )
        self._index = Index(self.pages, self.members)
        self._untold = {name for name, it in self.pages.items() if it.told_keys < len(it.keys)}
        self._raised: list[Event] = []

    def to_bytes(self) -> bytes:
        return self._saved.to_bytes()

    def process(self, events: Iterable[Event]) -> list[Event]:
        """Each partition's events must come in their order. Repeats are dropped."""
        for event in events:
            if event.incident:
                self._follow(event, event.incident)
            elif self._saved.use(event.id):
                self._pass_on(event)
        return self._take()

    def adopt(self, event: Event) -> list[Event]:
        """Follow an open incident that has paged by itself, before there was this stage."""
        name = event.incident
        if not name or name in self.members or name in self._saved.used:
            return []
        member = self._admit(event, name)
        member.grade = max(member.grade, Grade.SERIOUS)  # so that its end reaches whoever was paged
        if page := self.pages.get(event.dedup_key):
            self._join(page, member, event)
        elif self._saved.use(event.dedup_key):
            self._open(member, event)
            self._raised.clear()
        else:  # its twin came and went first, and took the page along
            self._place(member, event)
        return self._take()

    def obey(self, order: Order) -> list[Event]:
        if not self._saved.use(order.id):
            return []
        if isinstance(order, Mute):
            if order.end > self.quiet.now:
                self.quiet.mutes[order.id] = order
        elif order.action == "lift":
            for name in order.targets:
                self.quiet.lift(name)
        else:
            for page in [it for it in self.pages.values() if it.id in order.targets]:
                self._dismiss(page, "normal" if order.action == "normal" else "dismissed")
            for name in order.targets if order.action == "normal" else ():
                self.quiet.call_normal(name)
        return self._take()

    def has_obeyed(self, order: Order) -> bool:
        return order.id in self._saved.used

    def tick(self, now: float, reminds: bool = True) -> list[Event]:
        """The wall clock has come to this. Without `reminds`, only the mutes follow it."""
        if self.quiet.advance(now):
            self._release()
        self._give_up_waiting(now)
        for page in map(self.pages.__getitem__, sorted(self._untold) if reminds else ()):
            if _reminder_due(page) <= now:
                self._remind(page)
        return self._take()

    def next_tick(self) -> float:
        """The time from which `tick` has something to do."""
        reminders = [_reminder_due(self.pages[name]) for name in self._untold]
        waits = [until for _, until in self._saved.superseded.values()]
        return min([self.quiet.next_change(), *reminders, *waits])

    def flush(self) -> list[Event]:
        """At the end of a stream: say how far each page has spread, if that is not told yet."""
        self._give_up_waiting(math.inf)
        for name in sorted(self._untold):
            self._remind(self.pages[name])
        return self._take()

    def open_pages(self) -> list[Event]:
        """How each stands now, worst first."""
        pages = sorted(self.pages.values(), key=lambda it: (-it.grade, -len(it.keys), -it.opened))
        return [describe(page, "updated") for page in pages]

    def command_for(self, event: Event) -> Command | None:
        """What other partitions should be told of a new baseline, if they share its page."""
        if event.key or not event.found_at or not (pages := self._index.pages_behind(event)):
            return None
        page = max(pages, key=lambda it: (len(it.keys), -it.opened))
        own, paged = partition_of(event), {it.field for it in page.symptoms}
        if all(partition_of(self.members[it].event) == own for it in page.members):
            return None
        fields = tuple(it.name for it in event.changes if it.name in paged)[:MAX_FOLLOWED]
        seconds = time_of(event) - page.opened
        origin = Origin(topic=own[0], record_type=event.record_type or "", seconds=seconds)
        return Command(id=event.id, action="follow", fields=fields, origin=origin)

    def _follow(self, event: Event, name: str) -> None:
        member = self.members.get(name)
        if event.id in member.event_ids if member else name in self._saved.used:
            return
        entity = str((partition_of(event), event.record_type, event.kind, event.key))
        before = self.members.get(self._saved.superseded.pop(entity, ("", 0))[0])
        if event.type != "closed":
            self._rise(member, event, name, before)
        elif not member:
            # Nothing here knows of its opening, but a pager may.
            is_known = event.dedup_key in self.pages or f"page {name}" in self._saved.used
            if not is_known and self._saved.use(event.id):
                self._raised.append(event.model_copy(update={"severity": "warning"}))
        elif event.reason == "superseded":
            member.event_ids.append(event.id)
            self._saved.superseded[entity] = name, self.quiet.now + SUCCESSOR_SECONDS
        else:
            self._end(member, event)
        if before and before.id in self.members:
            self._end(before, before.event, "superseded")

    def _give_up_waiting(self, now: float) -> None:
        """A successor may be one that is not reported, such as a return to an earlier baseline."""
        for entity, (name, until) in list(self._saved.superseded.items()):
            if until <= now:
                del self._saved.superseded[entity]
                if member := self.members.get(name):
                    self._end(member, member.event, "superseded")

    def _rise(self, member: Member | None, event: Event, name: str, before: Member | None) -> None:
        if member:
            self._note(member, event)
        else:
            member = self._admit(event, name)
        # A successor is a fault of its own, and keeps the pages of the one before it open too.
        is_successor = before is not None and not member.pages
        if before and is_successor:
            for inherited in before.pages:
                self._cover(self.pages[inherited], member)
            member.quiet_below = before.quiet_below
        if member.size < member.quiet_below or self.quiet.covers(event, member.heard):
            return
        page = self.pages[member.pages[-1]] if member.pages else None
        if page is None or _has_outgrown(page, member, event, is_successor):
            self._place(member, event)
        else:
            self._join(page, member, event)

    def _admit(self, event: Event, name: str) -> Member:
        symptom = symptoms_of(event)[0]
        member = Member(
            name, b"", event.key, event.dedup_key, symptom, self.quiet.now, 0, Grade.SLIGHT
        )
        self.members[name] = member
        self._index.add_member(member)
        self._note(member, event)
        return member

    def _note(self, member: Member, event: Event) -> None:
        member.latest = event.model_dump_json(exclude_defaults=True).encode()
        member.event_ids.append(event.id)
        member.size = max(member.size, size_of(event))
        member.grade = max(member.grade, grade_of(event))
        self._count(member, event)

    def _count(self, member: Member, event: Event) -> None:
        more, member.count = max((event.count or 0) - member.count, 0), event.count or member.count
        for page in map(self.pages.__getitem__, member.pages):
            page.count += more
            if event.worst and (not page.worst or event.worst.p_value < page.worst.p_value):
                page.worst = event.worst

    def _place(self, member: Member, event: Event) -> None:
        member.quiet_below = 0
        if page := self._index.find(member, event):
            self._join(page, member, event)
        else:
            self._open(member, event)
        if len(member.pages) > MAX_PAGES:
            self._leave(self.pages[member.pages[0]], member, event, "superseded")

    def _open(self, member: Member, event: Event) -> None:
        name, key, time = member.id, member.dedup_key, time_of(event)
        while not self._saved.use(f"page {name}"):
            name = id_of(name)
        while key in self.pages:
            key = id_of(key)
        lead = (member.latest, member.id, member.size, member.latest, 0)
        page = Page(
            key, name, time, time, self.quiet.now, member.grade, 0, *lead, event.first, event.worst
        )
        self.pages[key] = page
        self._join(page, member, event)

    def _cover(self, page: Page, member: Member) -> None:
        page.members[member.id] = None
        page.member_count += 1
        page.count += member.count
        member.pages.append(page.dedup_key)

    def _join(self, page: Page, member: Member, event: Event) -> None:
        """Take a member in, or hear how it goes on, and tell what is worth telling."""
        time, severity, key = time_of(event), SEVERITY[page.grade], member.key or ""
        if is_new := member.id not in page.members:
            self._cover(page, member)
            page.joined = max(page.joined, time)
        page.latest = member.latest
        is_serious = member.grade >= Grade.SERIOUS
        page.serious_keys += is_serious and not page.keys.get(key)
        page.keys[key] = is_serious or page.keys.get(key, False)
        is_known = member.symptom in page.symptoms
        page.symptoms[member.symptom] = max(page.symptoms.get(member.symptom, 0), member.size)
        if not is_known:
            self._index.add_page(page)
        if is_new or _is_onset(page, time):
            page.size = max(page.size, member.size)
        is_vacant = page.lead_id == member.id or page.lead_id not in page.members
        if is_vacant or member.size > page.lead_size:
            page.lead, page.lead_id, page.lead_size = member.latest, member.id, member.size
        if (size := size_of(event)) > page.peak_size:
            page.peak, page.peak_size = member.latest, size
        is_wide = page.serious_keys >= WIDE_ENTITIES
        page.grade = Grade.GROSS if is_wide else max(page.grade, member.grade)

        has_spread = len(page.keys) >= max(2, SPREAD_GROWTH * page.told_keys * (page.told_keys > 1))
        is_alone = len(page.members) == 1 and not is_new
        if not page.events:
            self._tell(page, "opened", event)
        elif has_spread or severity != SEVERITY[page.grade] or is_alone:
            self._tell(page, "updated", event)
        elif page.told_keys < len(page.keys):
            self._untold.add(page.dedup_key)
            if time - page.joined >= REMINDER_EVENT_SECONDS * _patience(page):
                self._remind(page)
        if page.grade == member.grade == Grade.MINOR and len(page.keys) >= WIDE_ENTITIES:
            self._widen(page, event)

    def _widen(self, page: Page, event: Event) -> None:
        """A minor change in many entities is a warning, and so gets a new page."""
        minor = [it for it in map(self.members.__getitem__, page.members) if it.grade]
        minor = [it for it in minor if it.pages[-1] == page.dedup_key]
        if len({it.key for it in minor}) < WIDE_ENTITIES:
            return
        newest = minor.pop()
        newest.grade = Grade.SERIOUS
        self._place(newest, event)
        for member in minor:
            self._join(self.pages[newest.pages[-1]], member, member.event)

    def _end(self, member: Member, event: Event, reason: Reason | None = None) -> None:
        self._count(member, event)
        for page in [self.pages[name] for name in member.pages]:
            self._leave(page, member, event, reason or event.reason or "recovered")
        del self.members[member.id]
        self._index.remove_member(member)
        # After a loss of state, the same records may rightly open the same incident again.
        self._saved.use(event.id if event.reason == "state_lost" else member.id)

    def _leave(self, page: Page, member: Member, event: Event, reason: Reason) -> None:
        del page.members[member.id]
        member.pages.remove(page.dedup_key)
        if reason != "superseded" or not page.members:
            page.endings[reason] = page.endings.get(reason, 0) + 1
        if not page.members:
            self._close(page, max(page.endings, key=page.endings.__getitem__), event)

    def _dismiss(self, page: Page, reason: Reason) -> None:
        """Close a page by hand, and with it the older ones that cover nothing else."""
        members = [self.members[name] for name in page.members]
        for member in members:
            at = member.pages.index(page.dedup_key) + 1
            for each in [self.pages[name] for name in member.pages[:at]]:
                each.endings.clear()
                self._leave(each, member, member.event, reason)
            if not member.pages and reason == "dismissed":
                member.quiet_below = MUCH_LARGER * member.size or math.ulp(0)
        if members:  # each may have odd fields of its own
            self.quiet.remember(page, describe(page, "updated"), [it.event for it in members])

    def _close(self, page: Page, reason: Reason, event: Event) -> None:
        self._tell(page, "closed", event, reason)
        self.quiet.remember(page, self._raised[-1], [])
        del self.pages[page.dedup_key]
        self._index.remove_page(page)
        self._saved.use(page.dedup_key)

    def _release(self) -> None:
        """Page for what has outlasted the reason to keep it quiet."""
        for member in list(self.members.values()):
            event = member.event
            if member.size >= member.quiet_below and not self.quiet.covers(event, member.heard):
                page = self.pages[member.pages[-1]] if member.pages else None
                if page is None or _has_outgrown(page, member, event):
                    self._place(member, event)

    def _pass_on(self, event: Event) -> None:
        if event.type == "anomaly":
            if not self.quiet.covers(event, self.quiet.now):
                severity = SEVERITY[grade_of(event)]
                self._raised.append(event.model_copy(update={"severity": severity}))
        elif self.quiet.is_news(event, self._index.page_behind(event)):
            self._raised.append(event)

    def _remind(self, page: Page) -> None:
        page.reminders, page.reminded = page.reminders + 1, self.quiet.now
        self._tell(page, "updated")

    def _tell(
        self, page: Page, kind: EventType, cause: Event | None = None, reason: Reason | None = None
    ) -> None:
        self._raised.append(describe(page, kind, cause, reason))
        page.events, page.told_keys = page.events + 1, len(page.keys)
        self._untold.discard(page.dedup_key)

    def _take(self) -> list[Event]:
        raised, self._raised = self._raised, []
        return raised


def in_time_order(partitions: Iterable[Sequence[Event]]) -> list[Event]:
    """The events of partitions that were read one after another, as a worker would meet them."""
    return list(heapq.merge(*partitions, key=time_of))


def _has_outgrown(page: Page, member: Member, event: Event, is_successor: bool = False) -> bool:
    if member.grade < Grade.SERIOUS or page.grade < Grade.SERIOUS:
        return member.grade >= Grade.SERIOUS
    is_larger = is_successor or member.size > MUCH_LARGER * page.size
    return is_larger and not _is_onset(page, time_of(event))


def _is_onset(page: Page, time: float) -> bool:
    longest = LONGEST_ONSET_SECONDS if page.count <= ONSET_RECORDS else ONSET_SECONDS
    return time - page.opened <= longest


def _reminder_due(page: Page) -> float:
    return page.reminded + REMINDER_SECONDS * _patience(page)


def _patience(page: Page) -> float:
    return 2.0 ** min(page.reminders, MAX_DOUBLINGS)
