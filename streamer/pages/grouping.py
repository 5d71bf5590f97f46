"""Which open page, if any, has the cause of an incident.

In this order, and never across topics:

1. **The same entity and field**, seen by another partition.
2. **The same symptom in another entity**: field and direction. The more entities show it already,
   the later the next one may come, since a roll-out takes its time and coincidences are few.
3. **The same entity at the same moment**, in another field, record type or kind.
4. **The same field of raw events**, seen both in their traffic and in their values, at any time.

A serious incident joins no `info` page, and none joins a settled page that is much smaller.
"""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import islice

from streamer.events import Event, KafkaSource
from streamer.pages.severity import MUCH_LARGER, WIDE_ENTITIES, Grade, odd_fields
from streamer.pages.state import Member, Page, Symptom
from streamer.records.scope import tags_of

MOMENT_SECONDS = 30  # from a page's opening, in which its entity's other faults are the same one
INSTANT_SECONDS = 2  # within which two faults are in no order
PAIR_SECONDS, SPREAD_SECONDS = 120, 3600  # since the last entity, for the second and for later ones
SECONDS_PER_RECORD = 0.864  # where there is no time: 100,000 records stand for a day
MAX_KEYS = 20  # that an event lists
_AGGREGATE = re.compile(r"^events per |=.*|\.(typical|high)$", re.DOTALL)


def time_of(event: Event) -> float:
    if event.time:
        return event.time.timestamp()
    source = event.source
    return SECONDS_PER_RECORD * (source.offset if isinstance(source, KafkaSource) else source.row)


def partition_of(event: Event) -> tuple[str, int]:
    source = event.source
    return (source.topic, source.partition) if isinstance(source, KafkaSource) else ("", 0)


def symptoms_of(event: Event) -> list[Symptom]:
    """One for each odd field, the one most to blame first."""
    about = (partition_of(event)[0], event.record_type or "", event.kind)
    signs = [(it.name, 0 if it.stuck else it.departure or 0) for it in odd_fields(event)] or [
        ("", 0)
    ]
    return [Symptom(*about, name, (sign > 0) - (sign < 0)) for name, sign in signs]


def is_same_entity(one: str, other: str) -> bool:
    """Keys of different record types name one thing if the tags that both have agree.

    >>> is_same_entity("cpu=0,host=a", "disk=sda,host=a"), is_same_entity("host=a", "host=b")
    (True, False)
    """
    mine, theirs = tags_of(one), tags_of(other)
    shared = mine.keys() & theirs.keys()
    return bool(shared) and all(mine[name] == theirs[name] for name in shared)


class Index:
    """The open pages, by each thing that they are looked for by. It is derived, and not saved."""

    def __init__(self, pages: dict[str, Page], members: dict[str, Member]) -> None:
        self._pages, self._members = pages, members
        self._names = defaultdict[Hashable, dict[str, None]](dict)
        for page in pages.values():
            self.add_page(page)
        for member in members.values():
            self.add_member(member)

    def add_page(self, page: Page) -> None:
        for label in _labels(page):
            self._names[label][page.dedup_key] = None

    def remove_page(self, page: Page) -> None:
        for label in set(_labels(page)):
            self._remove(label, page.dedup_key)

    def add_member(self, member: Member) -> None:
        self._names[member.dedup_key][member.id] = None

    def remove_member(self, member: Member) -> None:
        self._remove(member.dedup_key, member.id)

    def twins(self, member: Member) -> list[Member]:
        """The same entity and field in other partitions."""
        return [self._members[it] for it in self._names[member.dedup_key] if it != member.id]

    def find(self, member: Member, event: Event) -> Page | None:
        """The best page that the first rule to apply gives."""
        time = time_of(event)
        rules: list[Callable[[], Iterable[Page]]] = [
            lambda: (self._pages[it.pages[-1]] for it in self.twins(member) if it.pages),
            lambda: self._spreading(member, symptoms_of(event), time),
            lambda: self._coinciding(member, time),
            lambda: self._counting(member),
        ]
        for rule in rules:
            if pages := [page for page in rule() if _can_take(page, member, time)]:
                return max(pages, key=_preference)
        return None

    def page_behind(self, event: Event) -> Page | None:
        return max(self.pages_behind(event), key=lambda it: (it.opened, it.id), default=None)

    def pages_behind(self, event: Event) -> list[Page]:
        """Those of the fields, and the entity, that a change of baseline is about."""
        about = (partition_of(event)[0], event.record_type or "", "value")
        symptoms = [Symptom(*about, it.name, sign) for it in event.changes for sign in (-1, 0, 1)]
        pages = [page for symptom in symptoms for page in self._find(symptom)]
        return [page for page in pages if event.key is None or event.key in page.keys]

    def _spreading(self, member: Member, symptoms: list[Symptom], time: float) -> Iterator[Page]:
        pages = {it.dedup_key: it for each in symptoms for it in self._find(each)}.values()
        entities = sum(len(it.keys) for it in pages if abs(time - it.joined) <= SPREAD_SECONDS)
        for page in pages:
            patience = SPREAD_SECONDS if entities > 1 else PAIR_SECONDS
            is_wide = min(len(page.members), len(page.keys)) >= WIDE_ENTITIES
            has_others = page.keys.keys() != {member.key or ""}
            if has_others and abs(time - page.joined) <= (math.inf if is_wide else patience):
                yield page

    def _coinciding(self, member: Member, time: float) -> Iterator[Page]:
        moment = time // MOMENT_SECONDS
        for step in (-1, 0, 1):
            for page in self._find((member.symptom.topic, moment + step)):
                is_near = abs(time - page.opened) <= MOMENT_SECONDS and _concerns(page, member)
                if is_near and not _dwarfs(member, page, time):
                    yield page

    def _counting(self, member: Member) -> Iterator[Page]:
        topic, field, is_traffic = _raw_field(member.symptom)
        for others in {True, not is_traffic}:
            yield from (it for it in self._find((topic, field, others)) if _concerns(it, member))

    def _find(self, label: Hashable) -> list[Page]:
        return [self._pages[name] for name in self._names.get(label, ())]

    def _remove(self, label: Hashable, name: str) -> None:
        self._names[label].pop(name, None)
        if not self._names[label]:
            del self._names[label]


def _labels(page: Page) -> list[Hashable]:
    moment = (next(iter(page.symptoms)).topic, page.opened // MOMENT_SECONDS)
    return [*page.symptoms, *map(_raw_field, page.symptoms), moment]


def _raw_field(symptom: Symptom) -> tuple[str, str, bool]:
    """The topic, the records' own field, and whether it is their traffic that is at fault.

    >>> names = ["status=500", "amount.high", "events per client", "rate"]
    >>> [_raw_field(Symptom("", "", "traffic", it, 1))[1] for it in names]
    ['status', 'amount', 'client', 'rate']
    """
    is_traffic = symptom.kind == "traffic"
    return (
        symptom.topic,
        _AGGREGATE.sub("", symptom.field) if is_traffic else symptom.field,
        is_traffic,
    )


def _preference(page: Page) -> tuple[bool, int, float, str]:
    """One that a person has seen. Then the widest, so that no stray page draws a roll-out away."""
    return page.grade >= Grade.SERIOUS, len(page.keys), page.opened, page.id


def _concerns(page: Page, member: Member) -> bool:
    """An incident of the whole stream, such as its traffic, concerns each of its entities."""
    if member.key is None or "" in page.keys:
        return True
    return any(is_same_entity(member.key, key) for key in islice(page.keys, MAX_KEYS))


def _can_take(page: Page, member: Member, time: float) -> bool:
    if page.dedup_key in member.pages or member.grade >= Grade.SERIOUS > page.grade:
        return False
    return abs(time - page.opened) <= MOMENT_SECONDS or not _is_much_larger(member, page)


def _dwarfs(member: Member, page: Page, time: float) -> bool:
    """A gross fault is no echo of a small one that came before it, however shortly."""
    is_later = time - page.joined > INSTANT_SECONDS
    return is_later and member.grade == Grade.GROSS and _is_much_larger(member, page)


def _is_much_larger(member: Member, page: Page) -> bool:
    """The sizes of different kinds do not compare."""
    is_alike = any(it.kind == member.symptom.kind for it in page.symptoms)
    return is_alike and member.size > MUCH_LARGER * page.size
