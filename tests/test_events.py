"""The published schema is that of the event models."""

import json
from pathlib import Path

from streamer.events import Event

SCHEMA = Path(__file__).parents[1] / "docs" / "event.schema.json"


def test_the_schema_is_current():
    assert json.loads(SCHEMA.read_text()) == Event.model_json_schema(mode="serialization")


if __name__ == "__main__":
    SCHEMA.write_text(json.dumps(Event.model_json_schema(mode="serialization"), indent=2) + "\n")
