"""The errors that streamer raises, sorted by what is at fault."""


class StreamerError(Exception):
    """A failure whose message is written for the user: the cause, and the remedy if known."""


class ConfigError(StreamerError, ValueError):
    """A setting is wrong, or does not fit the data."""


class RecordError(StreamerError, ValueError):
    """One message or record cannot be read. The stream can go on without it."""


class InputError(StreamerError, ValueError):
    """A file or stream as a whole cannot be read, or holds nothing to learn from."""


class SnapshotError(StreamerError):
    """A model file or snapshot cannot be opened."""


class NewerFormatError(SnapshotError):
    """A model file or snapshot is whole, but was written by a newer release."""


class TransportError(StreamerError):
    """Kafka or the Schema Registry cannot be reached, or refuses us."""
