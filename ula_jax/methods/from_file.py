"""Loads a method that the user wrote, and checks its settings before any training."""

import dataclasses
import hashlib
import typing
from pathlib import Path

from ula_jax.config.settings import Settings
from ula_jax.errors import UserError
from ula_jax.methods.method import Method
from ula_jax.user_code import load_named

# So that a file runs once for as long as it stays the same, and its steps compile once.
_loaded: dict[tuple[Path, str], tuple[Method, Path, str]] = {}


def load_method(spec: str) -> tuple[Method, str]:
    """The method that `FILE.py:NAME` or `PACKAGE.MODULE:NAME` names, and a hash of its file."""
    key = Path.cwd(), spec
    try:
        if key not in _loaded or _loaded[key][2] != _hash(_loaded[key][1]):
            method, source = load_named(spec)
            _loaded[key] = _checked(method), source, _hash(source)
    except Exception as error:  # The file is the user's program, and may raise anything.
        raise UserError(
            f"method: loading {spec} failed with {type(error).__name__}: {error}\n"
            "The name has to be that of a ula_jax.methods.method.Method in that file."
        ) from error
    return _loaded[key][0], _loaded[key][2]


def _checked(method: object) -> Method:
    if not isinstance(method, Method):
        raise TypeError(f"it is a {type(method).__name__}.")
    for name, section in method.settings.items():
        if name in ("search", *Settings.__dataclass_fields__) or not name.isidentifier():
            raise ValueError(f"its section of settings needs another name than {name!r}.")
        dataclasses.asdict(section())  # Fails unless it is a dataclass with defaults.
        if not set(typing.get_type_hints(section).values()) <= {bool, int, float, str}:
            raise TypeError(f"each field of {name} has to be a bool, an int, a float or a str.")
    return method


def _hash(source: Path) -> str:
    return hashlib.sha256(source.read_bytes()).hexdigest()[:16]
