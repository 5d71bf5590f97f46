"""`streamer demo` tells its whole story, with and without a broker."""

import re
import subprocess
import sys
from urllib.request import urlopen
from uuid import uuid4

import pytest

DEMO = [sys.executable, "-m", "streamer.cli", "demo", "--metrics-port", "0"]


def story(*flags):
    done = subprocess.run([*DEMO, *map(str, flags)], capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    return done.stdout


def events(text):
    """Each event's line, with its place as a plain number."""
    return re.findall(r"^2027\S+ \S+  (?:row |\S+@)(.*)", text, re.MULTILINE)


@pytest.mark.parametrize("records", [5000, 20_000])
def test_blankets_then_an_explained_alert_then_a_relearn(records):
    text = story("--records", records)
    blankets, fault, change = text.split(">>>")
    assert re.search(r"^  fan .* temp \(", blankets, re.MULTILINE)
    assert re.search(r"opened  pump-3: temp is .* expected .* given .*\n(.|\n)*recovered", fault)
    assert re.search(r"baseline_changed(.|\n)*^  fan .* load \(", change, re.MULTILINE)


def test_metrics_are_served_while_it_runs_and_sigterm_ends_it():
    with subprocess.Popen([*DEMO, "--rate", "100"], stdout=subprocess.PIPE, text=True) as process:
        try:
            url = next(line.split()[-1] for line in process.stdout if "/metrics" in line)
            with urlopen(url) as reply:
                assert "streamer_warmup_progress_ratio" in reply.read().decode()
        finally:
            process.terminate()
    assert process.returncode == 0


def test_through_kafka_the_events_are_the_same(broker):
    direct = events(story("--records", 5000))
    assert direct
    assert events(story("--records", 5000, "--brokers", broker)) == direct


def test_traffic_is_a_topic_worth_watching(streamer, broker):
    topic = f"traffic-{uuid4().hex}"
    story("--brokers", broker, "--traffic", topic, "--records", 6000, "--rate", 100_000)
    found = streamer("replay", f"kafka://{broker}/{topic}", "--key", "machine").events
    assert ("opened", "pump-3") in [(event["type"], event["key"]) for event in found]
