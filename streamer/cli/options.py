"""Turns one pydantic definition of settings into flags, TOML keys and STREAMER_* variables."""

import json
import os
import re
import tomllib
from collections.abc import Callable, Mapping
from difflib import get_close_matches
from functools import wraps
from importlib import import_module
from inspect import Parameter, Signature, signature
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import typer
from pydantic import BaseModel, SecretStr, ValidationError
from pydantic.fields import FieldInfo

from streamer.cli import COMMANDS
from streamer.errors import ConfigError
from streamer.settings import DetectorSettings, first_problem

PREFIX = "STREAMER_"

Command = Callable[..., None]

_models: dict[type[BaseModel], None] = {}  # those of the commands imported so far
_COMMA = re.compile(r",(?![^{]*\})")  # but not among a metric's labels
_CONFIG = typer.Option(
    "--config", envvar=f"{PREFIX}CONFIG", metavar="FILE", help="TOML file of settings."
)


def with_settings(command: Command) -> Command:
    """Replace each parameter that is a settings model by its flags, and add `--config`.

    The command is called with validated models, whose `model_fields_set` is what the user gave.
    A flag wins over a variable, and a variable over the file.
    """
    parameters = signature(command, eval_str=True).parameters
    models: dict[str, type[BaseModel]] = {
        name: parameter.annotation
        for name, parameter in parameters.items()
        if isinstance(parameter.annotation, type) and issubclass(parameter.annotation, BaseModel)
    }
    _models.update(dict.fromkeys(models.values()))
    fields = {name: info for model in models.values() for name, info in model.model_fields.items()}

    @wraps(command)
    def configured(config: Path | None = None, **arguments: Any) -> None:
        given = _read_config(config, fields) if config else {}
        variables = {name.upper(): text for name, text in os.environ.items()}
        for name, info in fields.items():
            if (flag := arguments.pop(name, None)) not in (None, []):
                given[name] = _parse(name, flag, info)
            elif variable := variables.get(f"{PREFIX}{name.upper()}"):
                given[name] = _parse(name, variable, info)
        command(**arguments, **{name: _validate(model, given) for name, model in models.items()})

    own = [each for name, each in parameters.items() if name not in models]
    listed = [*own, *(_flag(name, info) for name, info in fields.items() if not is_secret(info))]
    listed.append(_option("config", Path | None, _CONFIG))
    listed = [each.replace(kind=Parameter.KEYWORD_ONLY) for each in listed]
    configured.__signature__ = Signature(listed)  # type: ignore[attr-defined]
    configured.__annotations__ = {each.name: each.annotation for each in listed}
    return configured


def all_models() -> list[type[BaseModel]]:
    """The settings models of every command."""
    for module, _ in COMMANDS.values():
        import_module(f"streamer.cli.{module}")
    return list(_models)


def is_secret(info: FieldInfo) -> bool:
    """A secret has no flag, since anyone on the machine can list a process's arguments."""
    return _kind(info) is SecretStr


def flag_name(setting: str) -> str:
    """A setting as it is spelled on the command line."""
    return f"--{setting.replace('_', '-')}"


def default_text(info: FieldInfo) -> str:
    """A setting's default as a user would type it; empty if it has none."""
    default = None if info.is_required() else info.get_default(call_default_factory=True)
    if isinstance(default, tuple | list):
        return ",".join(map(str, default))
    if isinstance(default, bool):
        return str(default).lower()
    return "" if default in (None, {}) else str(default)


def value_text(info: FieldInfo) -> str:
    """What kind of value a setting takes, as help shows it."""
    kind = _kind(info)
    origin = get_origin(kind)
    if origin is Literal:
        return "|".join(map(str, get_args(kind)))
    by_type = {tuple: "A,B", list: "A,B", dict: "NAME=VALUE", int: "N", float: "X", Path: "FILE"}
    return "" if kind is bool else by_type.get(origin or kind, "TEXT")


def _kind(info: FieldInfo) -> Any:
    """The type of a setting, without `| None` and constraints."""
    kind: Any = info.annotation
    while get_origin(kind) in (Union, UnionType, Annotated):
        kind = get_args(kind)[0]
    return kind


def _option(name: str, kind: Any, option: Any) -> Parameter:
    return Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind, option])


def _flag(name: str, info: FieldInfo) -> Parameter:
    """The flag hands on its text unread, so that pydantic alone decides what is valid."""
    flag, default = flag_name(name), default_text(info)
    note = "  [required]" if info.is_required() else default and f"  [default: {default}]"
    text = f"{info.description or ''}{note}"
    if _kind(info) is bool:
        return _option(name, bool | None, typer.Option(f"{flag}/--no-{flag[2:]}", help=text))
    repeats = get_origin(_kind(info)) in (tuple, list, dict)
    option = typer.Option(flag, metavar=value_text(info), help=text)
    return _option(name, list[str] | None if repeats else str | None, option)


def _parse(name: str, given: Any, info: FieldInfo) -> Any:
    """Read a list or a table from flags or a variable: `a,b`, `a=x,b=y`, or JSON."""
    origin = get_origin(_kind(info))
    if origin not in (tuple, list, dict):
        return given
    items: list[Any] = []
    for text in [given] if isinstance(given, str) else given:
        try:
            parsed = json.loads(text)
        except ValueError:
            parsed = None
        if isinstance(parsed, dict if origin is dict else list):
            items += parsed.items() if isinstance(parsed, dict) else parsed
            continue
        parts = [part.strip() for part in _COMMA.split(text) if part.strip()]
        if origin is dict and not all("=" in part for part in parts):
            raise ConfigError(f"{name}: write each entry as NAME=VALUE, or give a JSON object")
        # A field's name may hold `=`, as in `status=500`, and so may a client option's value.
        split = str.rsplit if name in DetectorSettings.model_fields else str.split
        items += [split(part, "=", 1) for part in parts] if origin is dict else parts
    return dict(items) if origin is dict else items


def _read_config(path: Path, fields: Mapping[str, FieldInfo]) -> dict[str, Any]:
    """One file serves all commands, so only a key that none of them knows is a mistake."""
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from error
    except ValueError as error:
        raise ConfigError(f"{path} is not valid TOML in UTF-8: {error}") from error
    given = {key.replace("-", "_"): value for key, value in table.items()}
    if given.keys() - fields.keys():
        known = [name for model in all_models() for name in model.model_fields]
        for name in given.keys() - known:
            hint = "".join(f"; did you mean {each}?" for each in get_close_matches(name, known, 1))
            if isinstance(given[name], dict) and not hint:
                hint = "; settings stand at the top of the file, not in a [table]"
            raise ConfigError(f"{path}: {name}: no such setting{hint}")
    return {
        name: _parse(name, value, fields[name]) if isinstance(value, str) else value
        for name, value in given.items()
        if name in fields
    }


def _validate(model: type[BaseModel], given: Mapping[str, Any]) -> BaseModel:
    try:
        return model(**{name: given[name] for name in model.model_fields.keys() & given})
    except ValidationError as error:
        missing = [str(each["loc"][0]) for each in error.errors() if each["type"] == "missing"]
        problem = f"{flag_name(missing[0])} is required" if missing else first_problem(error)
        raise ConfigError(problem) from None  # the error itself quotes the value
