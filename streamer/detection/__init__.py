"""The engine: field names, phases and events, with no I/O."""
