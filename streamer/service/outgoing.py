"""Events and dead letters as Kafka messages, cut so that none is too large to deliver."""

from streamer.connectors.kafka.seam import Messages, Outgoing, Partition
from streamer.events import Event

# Kafka takes about 1 MB by default. A message above that could never be confirmed.
MAX_VALUE_BYTES = 900_000
MAX_EXTRA_BYTES = 16_000  # of a key, of headers, or of a text


def event_message(topic: str, event: Event) -> Outgoing:
    """Keyed so that the events of one incident stay in order."""
    value = event.model_dump_json().encode()
    if len(value) > MAX_VALUE_BYTES:
        texts = {name: text[:MAX_EXTRA_BYTES] for name, text in event if isinstance(text, str)}
        lists: dict[str, list[object]] = {name: [] for name, it in event if isinstance(it, list)}
        value = event.model_copy(update={**texts, **lists}).model_dump_json().encode()
    return Outgoing(topic, event.dedup_key.encode()[:MAX_EXTRA_BYTES], value)


def dead_letter(
    topic: str, source: Partition, messages: Messages, index: int, reason: str
) -> Outgoing:
    """The message as it came, so that it can be sent again, with its place and the reason."""
    key, value = messages.keys[index], messages.values[index] or b""
    headers = [(name, content or b"") for name, content in messages.headers(index) or ()]
    notes = {
        "topic": source.topic,
        "partition": source.number,
        "offset": messages.offsets[index],
        "reason": reason[:1000],
    }
    header_bytes = sum(len(name.encode()) + len(content) + 8 for name, content in headers)
    if len(value) > MAX_VALUE_BYTES or max(len(key or b""), header_bytes) > MAX_EXTRA_BYTES:
        key, value, headers = key and key[:MAX_EXTRA_BYTES], value[:MAX_VALUE_BYTES], []
        notes["truncated"] = "true"
    for name, note in notes.items():
        headers.append((f"streamer.{name}", str(note).encode(errors="replace")))
    return Outgoing(topic, key, value, headers)
