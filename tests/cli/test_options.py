"""Flags, variables and the TOML file come from one definition."""

import subprocess
import sys

import pytest
import typer

from streamer.cli.options import with_settings
from streamer.connectors.formats import FormatSettings
from streamer.settings import DetectorSettings, Role


def settings_from(*arguments):
    found = []
    app = typer.Typer()

    @app.command()
    @with_settings
    def command(settings: DetectorSettings, formats: FormatSettings):
        found.extend([settings, formats])

    app(list(arguments), standalone_mode=False)
    return found


def test_a_flag_beats_a_variable_and_a_variable_beats_the_file(tmp_path, monkeypatch):
    config = tmp_path / "streamer.toml"
    config.write_text('warmup = 100\nkey = "file"\nsplit-by = "file"\nalerts_topic = "for-run"\n')
    monkeypatch.setenv("STREAMER_KEY", "variable")
    monkeypatch.setenv("STREAMER_WARMUP", "200")
    settings, _ = settings_from("--config", str(config), "--warmup", "300")
    assert settings.model_dump(exclude_unset=True) == {
        "warmup": 300,
        "key": "variable",
        "split_by": "file",
    }


@pytest.mark.parametrize("text", ["a,b", '["a", "b"]'])
def test_lists_and_tables(text, monkeypatch):
    roles = ["--roles", "a=counter,b=text", "--roles", '{"c,d": "category"}']
    settings, _ = settings_from("--ignore", text, "--ignore", "c", *roles)
    assert settings.ignore == ("a", "b", "c")
    assert settings.roles == {"a": Role.COUNTER, "b": Role.TEXT, "c,d": Role.CATEGORY}
    monkeypatch.setenv("STREAMER_IGNORE", text)
    assert settings_from()[0].ignore == ("a", "b")


def test_names_of_aggregates_and_of_metrics_with_labels_need_no_json():
    flags = ["--min-change", "status=500=2,io{a=1,b=2}=5%", "--ignore", "io{a=1,b=3},x"]
    settings, formats = settings_from(*flags, "--schema-registry-headers", "token=YQ==")
    assert settings.min_change.keys() == {"status=500", "io{a=1,b=2}"}
    assert settings.ignore == ("io{a=1,b=3}", "x")
    assert formats.schema_registry_headers == {"token": "YQ=="}


def test_a_secret_has_a_variable_and_no_flag(streamer, monkeypatch):
    assert "--schema-registry-auth " not in streamer("replay", "--help").out
    monkeypatch.setenv("STREAMER_SCHEMA_REGISTRY_AUTH", "me:s3cret")
    _, formats = settings_from()
    assert formats.schema_registry_auth.get_secret_value() == "me:s3cret"
    assert "s3cret" not in repr(formats)


@pytest.mark.parametrize(
    ("toml", "cause"),
    [
        ("warmupp = 5", "did you mean warmup?"),
        ("[detector]\nwarmup = 50", "top of the file"),
        ("warmup = ", "not valid TOML"),
        ("warmup = 1", "warmup: Input should be greater"),
        ('schema_registry = "me:s3cret@host"', "schema_registry"),
    ],
)
def test_a_wrong_file_is_one_line_and_exit_2(streamer, tmp_path, toml, cause):
    (tmp_path / "streamer.toml").write_text(toml)
    outcome = streamer("replay", "absent.csv", "--config", "streamer.toml")
    assert outcome.refused(2, cause)
    assert "s3cret" not in outcome.err


def test_wrong_flags(streamer):
    assert streamer("replay", "x", "--false-alarm-rate", "nan").refused(2, "false_alarm_rate")
    assert streamer("replay", "x", "--roles", "temp").refused(2, "NAME=VALUE")
    assert streamer("replay", "x", "--config", "absent.toml").refused(2, "absent.toml")
    assert streamer("run", "--topic", "pumps").refused(2, "--alerts-topic is required")
    group = "--topic", "pumps"
    assert streamer("baseline", "rollback", *group, "--field", "a").refused(2, "no --field")
    assert streamer("baseline", "forget", *group).code == 2
    assert streamer("replay", "x", "--no-such-flag").code == 2


@pytest.mark.parametrize("command", ["", "demo", "learn", "inspect", "replay", "run", "baseline"])
def test_help_loads_nothing_heavy(command):
    arguments = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "streamer.cli",
        *command.split(),
        "--help",
    ]
    done = subprocess.run(arguments, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "Usage: streamer" in done.stdout
    assert "typer" in loaded
    assert not loaded & {"numpy", "pyarrow", "kafka", "rich"}
