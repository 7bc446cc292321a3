"""From a `ConfigDict` and typed text to checked `Settings`."""

import dataclasses
import difflib
import functools
import numbers
import os
import re
import typing
from collections.abc import Mapping
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from ula_jax.config.ranges import FIXED, Span, parse_range
from ula_jax.config.settings import Legal, Settings
from ula_jax.config.tables import with_method_sections
from ula_jax.errors import UserError

_KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}
_ABBREVIATIONS = {"lr": "learning_rate", "wd": "weight_decay"}
SEARCH = "search."  # A config's ranges for a sweep. They are no part of a run's settings.
_NEVER_SEARCHED = (
    "seed",
    "method",
    "precision",
    "data.",
    "model.",
    "selection.",
    "baseline.",
    "hosts.",
)
_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


class _Field(NamedTuple):
    kind: type
    rules: list[Legal]


@functools.cache
def _fields(section: type, prefix: str = "") -> dict[str, _Field]:
    fields = {}
    for name, hint in typing.get_type_hints(section, include_extras=True).items():
        if dataclasses.is_dataclass(hint):
            fields.update(_fields(typing.cast(type, hint), f"{prefix}{name}."))
        else:
            kind, *rules = typing.get_args(hint) or (hint,)
            fields[prefix + name] = _Field(kind, rules)
    return fields


def default_settings(method: str = Settings.method) -> Settings:
    """Every field at its default, those of a user's `method` among them."""
    return with_method_sections(Settings, method)()


def default_config() -> ConfigDict:
    """Every field at its default: the starting point of a config file."""
    return config_of(default_settings())


def config_of(settings: Settings) -> ConfigDict:
    return ConfigDict(dataclasses.asdict(settings), sort_keys=False)


def flatten(nested: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """{"a": {"b": 1}} becomes {"a.b": 1}."""
    flat = {}
    for name, value in nested.items():
        if isinstance(value, Mapping):
            flat.update(flatten(value, f"{prefix}{name}."))
        else:
            flat[f"{prefix}{name}"] = value
    return flat


def settings_from(config: ConfigDict | Mapping[str, Any]) -> Settings:
    """Checks every field. One that the config lacks takes its default."""
    return changed(default_settings(method_in(config)), _dotted(config))


def method_in(config: ConfigDict | Mapping[str, Any]) -> str:
    return checked_value("method", config.get("method", Settings.method), default_settings())


def changed(settings: Settings, fields: Mapping[str, Any]) -> Settings:
    """`settings`, with these values for these dotted names."""
    for name, value in fields.items():
        checked = checked_value(name, value, settings)
        if not name.startswith(SEARCH):
            settings = _replace(settings, name.split("."), checked)
    return settings


def search_ranges(config: ConfigDict) -> dict[str, str]:
    """The texts in the config's section `search`, by the field that each is for."""
    ranges = {name: value for name, value in _dotted(config).items() if name.startswith(SEARCH)}
    like = default_settings(method_in(config))
    return {n.removeprefix(SEARCH): checked_value(n, text, like) for n, text in ranges.items()}


def checked_range(name: str, text: str, like: Settings) -> tuple[Span, ...]:
    """The values of the field `name` that `text` stands for."""
    if _field(name, like).kind is float and re.search(r"(?<![\d.])0,\d+(?![\d.e])", text):
        raise UserError(
            f"In {SEARCH}{name}, write decimals as in 0.5, and put a space after a list's commas."
        )
    if not _is_searchable(name):
        raise UserError(
            f"A sweep cannot search {name}, since its trials share their data, network and "
            "selection rule. Run a sweep for each value, or see --seeds."
        )
    return parse_range(SEARCH + name, text, lambda value: checked_value(name, value, like))


def pinned(overrides: Mapping[str, Any]) -> dict[str, str]:
    """What keeps a sweep from searching the fields that were given a value."""
    return {SEARCH + name: FIXED for name in overrides if _is_searchable(name)}


def _is_searchable(name: str) -> bool:
    return not name.startswith((*_NEVER_SEARCHED, SEARCH))


def _dotted(config: ConfigDict | Mapping[str, Any]) -> dict[str, Any]:
    return flatten(config.to_dict() if isinstance(config, ConfigDict) else config)


def _field(name: str, like: Settings) -> _Field:
    if name not in (fields := _fields(typing.cast(type, type(like)))):
        raise UserError(f"There is no config field '{name}'. {_suggestion(name, fields)}")
    return fields[name]


def checked_value(name: str, value: Any, like: Settings) -> Any:
    """The value, as its field's type in `like`. Text is parsed, as typed on a command line."""
    if name.startswith(SEARCH):
        text = ", ".join(map(str, value)) if isinstance(value, list) else str(value)
        checked_range(name.removeprefix(SEARCH), text, like)
        return text
    kind, rules = _field(name, like)
    if kind is str and rules and isinstance(value, numbers.Real):  # Such as plus.correct=0.5.
        value = str(value)
    try:
        converted = _convert(kind, value)
    except (ValueError, KeyError, OverflowError):
        legal = "".join(f" ({rule.in_words()})" for rule in rules)
        example = ", written like 0.05" if kind is float else legal
        raise UserError(f"{name} must be {_KINDS[kind]}{example}, not {value!r}.") from None
    for rule in rules:
        if kind is str and ":" not in converted:  # FILE.py:NAME keeps its letter case.
            converted = converted.strip().lower()
        if not rule.allows(converted):
            raise UserError(f"{name} must be {rule.in_words()}, not {value!r}.")
    return converted


def _convert(kind: type, value: Any) -> Any:
    if kind is bool:
        return _BOOLEANS[str(value).lower()]
    if kind is str:
        if not isinstance(value, str | os.PathLike):
            raise ValueError(value)
        return os.fspath(value)
    if isinstance(value, bool) or not isinstance(value, str | numbers.Real):
        raise ValueError(value)
    number = float(value)
    if kind is int and not number.is_integer():
        raise ValueError(value)
    return kind(number)


def _suggestion(unknown: str, fields: Mapping[str, _Field]) -> str:
    unknown = ".".join(_ABBREVIATIONS.get(part, part) for part in unknown.split("."))
    related = [name for name in fields if unknown in (name.partition(".")[0], name.split(".")[-1])]
    close = related or difflib.get_close_matches(unknown.lower(), fields, n=1)
    return f"Did you mean {' or '.join(close)}?" if close else "--show-config lists the fields."


def _replace(section: Any, path: list[str], value: Any) -> Any:
    head, *rest = path
    new = _replace(getattr(section, head), rest, value) if rest else value
    return dataclasses.replace(section, **{head: new})
