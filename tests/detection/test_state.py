"""Saved models open whole, and damaged or forged ones are refused."""

import contextlib
import json
import pickle
from functools import cache
from pathlib import Path

import msgspec
import numpy as np
import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

from streamer import Detector
from streamer.detection import state
from streamer.errors import ConfigError, NewerFormatError, SnapshotError
from streamer.settings import DetectorSettings
from tests.detection.test_determinism import SETTINGS, eventful
from tests.streams import PROBE, machine, records

FIXTURES = Path(__file__).parent / "formats"
HEADER = len(state.MAGIC) + 2 + 32
SAVED_AT = 2400  # with incidents open and a relearn under way


@cache
def saved():
    detector = Detector(**SETTINGS)
    detector.process(eventful()[:SAVED_AT])
    return detector.to_bytes()


def sealed(body, version=state.VERSION):
    return state.MAGIC + version.to_bytes(2) + state.checksum(version, body) + body


def outline(detector):
    result = detector.process(eventful()[SAVED_AT:])
    return [
        [event.type, event.key, event.incident] for event in result.alerts if event.type == "closed"
    ][:3]


@pytest.mark.parametrize("version", range(1, state.VERSION + 1))
def test_each_format_version_opens_and_goes_on(version):
    detector = Detector.load(FIXTURES / f"{version}.model")
    expected = json.loads((FIXTURES / f"{version}.json").read_text())

    status = detector.status()
    assert (status.records, status.relearning) == (SAVED_AT, True) and status.open_incidents
    assert detector.blankets == expected["blankets"]
    assert outline(detector) == expected["closed"]


def test_the_layout_changes_only_with_the_version():
    def shape(value):
        if isinstance(value, dict):
            return {key for name, item in value.items() for key in (name, *shape(item))}
        return set().union(*map(shape, value)) if isinstance(value, list) else set()

    fixture = (FIXTURES / f"{state.VERSION}.model").read_bytes()
    bodies = [
        msgspec.msgpack.decode(zstandard.decompress(data[HEADER:]))
        for data in (fixture, Detector.from_bytes(fixture).to_bytes())
    ]
    assert shape(bodies[0]) == shape(bodies[1])


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.floats(0, 0.999), st.booleans())
def test_damage_is_noticed(where, is_cut):
    data = bytearray(saved())
    place = int(where * len(data))
    data[place] ^= 1
    with pytest.raises(SnapshotError) as caught:
        Detector.from_bytes(bytes(data[:place] if is_cut else data))
    assert not isinstance(caught.value, NewerFormatError)


def test_foreign_and_newer_files_are_named(tmp_path):
    (path := tmp_path / "model").write_bytes(pickle.dumps(print) * 9)
    with pytest.raises(SnapshotError, match="model: this is not a streamer model"):
        Detector.load(path)
    with pytest.raises(NewerFormatError, match="upgrade"):
        Detector.from_bytes(sealed(saved()[HEADER:], state.VERSION + 1))


def arrays(value):
    if isinstance(value, list) and len(value) == 3 and isinstance(value[2], bytes):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from arrays(item)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("forgery", ["shorter", "noise"])
def test_a_forged_array_never_reaches_compiled_code_out_of_bounds(forgery):
    body = msgspec.msgpack.decode(zstandard.decompress(saved()[HEADER:]))
    random, refused = np.random.default_rng(0), 0
    for array in arrays(body):
        _, shape, data = original = array.copy()
        if forgery == "noise":
            array[2] = random.bytes(len(data))
        elif shape and shape[0]:
            array[1:] = [shape[0] - 1, *shape[1:]], data[: len(data) // shape[0] * (shape[0] - 1)]
        forged, array[:] = sealed(zstandard.compress(msgspec.msgpack.encode(body), 1)), original
        try:
            detector = Detector.from_bytes(forged)
        except SnapshotError:
            refused += 1
            continue
        # Numbers that are merely wrong may raise in Python. They must not bring the process down.
        with contextlib.suppress(Exception):
            detector.process(eventful()[SAVED_AT : SAVED_AT + 300])
    assert refused > 20


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    Detector.from_bytes(saved()).save(path := tmp_path / "model")
    before = path.read_bytes()
    monkeypatch.setattr("os.fsync", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        Detector().save(path)

    assert [file.read_bytes() for file in tmp_path.iterdir()] == [before]


def test_a_branch_starts_afresh_from_the_model_unless_the_settings_contradict_it():
    learned = Detector().fit(records(machine(2000)))
    (event,) = learned.branch(DetectorSettings(alerts="records")).process([PROBE]).alerts

    assert (event.type, event.source.row) == ("anomaly", 0)
    for contradiction in ({"key": "mode"}, {"ignore": ["fan"]}, {"roles": {"fan": "counter"}}):
        with pytest.raises(ConfigError, match="learn it again"):
            learned.branch(DetectorSettings(**contradiction))


if __name__ == "__main__":  # writes the fixture of a new format version
    FIXTURES.mkdir(exist_ok=True)
    (FIXTURES / f"{state.VERSION}.model").write_bytes(saved())
    restored = Detector.from_bytes(saved())
    facts = {"blankets": restored.blankets, "closed": outline(restored)}
    (FIXTURES / f"{state.VERSION}.json").write_text(json.dumps(facts) + "\n")
