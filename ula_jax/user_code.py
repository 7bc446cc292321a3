"""Imports what a user wrote, such as a backbone or a method."""

import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType


def load_named(spec: str) -> tuple[object, Path]:
    """The object that `FILE.py:NAME` or `PACKAGE.MODULE:NAME` names, and its source file.

    The source is the user's program, so this may raise anything.

    >>> loads, source = load_named("json:loads")
    >>> loads("[1]"), source.parent.name
    ([1], 'json')
    """
    where, _, name = spec.rpartition(":")
    module = _run_file(where) if where.endswith(".py") else importlib.import_module(where)
    return getattr(module, name), Path(module.__file__ or "")


def _run_file(name: str) -> ModuleType:
    path = Path(name).expanduser().absolute()
    spec = importlib.util.spec_from_file_location(f"ula_user_{path.stem}", path)
    assert spec is not None
    assert spec.loader is not None
    # Dataclasses, and so Flax modules, look their own module up while they are defined.
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
