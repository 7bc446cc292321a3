"""The tables that a config's legal values come from.

They are read late, since their records import the settings and take seconds to load.
"""

import dataclasses
import functools
import importlib
from typing import Any

_HOMES = {
    "METHODS": "ula_jax.methods",
    "RULES": "ula_jax.selection",
    "SOURCES": "ula_jax.data.sources",
}


def names_in(table: str) -> tuple[str, ...]:
    return tuple(getattr(importlib.import_module(_HOMES[table]), table))


def with_method_sections(shared: type, method: str) -> type:
    """`shared`, with the sections of the built-in methods, and of `method` if it is a user's."""
    sections = importlib.import_module(_HOMES["METHODS"]).sections(method)
    return _extended(shared, tuple(sections.items()))


@functools.cache
def _extended(shared: type, sections: tuple[tuple[str, Any], ...]) -> type:
    fields = [(name, kind, dataclasses.field(default_factory=kind)) for name, kind in sections]
    return dataclasses.make_dataclass(shared.__name__, fields, bases=(shared,), frozen=True)
