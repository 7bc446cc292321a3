"""Keeps generated data in the user's cache folder, since the data's root may be read-only."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import filelock
import platformdirs


def cache_root() -> Path:
    """ULA_CACHE_DIR, or else a folder in the user's cache folder."""
    chosen = os.environ.get("ULA_CACHE_DIR")
    if chosen:
        return Path(chosen).expanduser()
    return platformdirs.user_cache_path("ula-jax") / "generated"


def cached_folder(name: str, recipe: Mapping[str, Any], fill: Callable[[Path], None]) -> Path:
    """The folder that `fill` writes, once for each `recipe`.

    The recipe has to name all that the content depends on, a format version included.
    """
    described = json.dumps(recipe, sort_keys=True)
    folder = cache_root() / f"{name}-{hashlib.sha256(described.encode()).hexdigest()[:16]}"
    if folder.is_dir():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    # Runs that start together wait for one of them, and a kill leaves nothing under this name.
    with filelock.FileLock(folder.with_suffix(".lock")):
        if not folder.is_dir():
            partial = folder.with_suffix(".partial")
            partial.mkdir(exist_ok=True)
            try:
                fill(partial)
                (partial / "recipe.json").write_text(described + "\n", encoding="utf-8")
                partial.rename(folder)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
    return folder
