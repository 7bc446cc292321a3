"""Keeps generated data in the user's cache folder, since the data's root may be read-only."""

import contextlib
import hashlib
import json
import logging
import os
import shutil
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import platformdirs

from ula_jax.errors import UserError

_log = logging.getLogger(__name__)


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
    partial = folder.with_suffix(".partial")
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        # Runs that start together wait for one of them, and a kill leaves nothing under this name.
        with filelock.FileLock(folder.with_suffix(".lock")), contextlib.ExitStack() as cleanup:
            if not folder.is_dir():
                cleanup.callback(shutil.rmtree, partial, ignore_errors=True)
                partial.mkdir(exist_ok=True)
                fill(partial)
                (partial / "recipe.json").write_text(described + "\n", encoding="utf-8")
                partial.rename(folder)
    except OSError as error:
        raise UserError(
            f"The cache {cache_root()} cannot be written: {error.strerror}. "
            "Set ULA_CACHE_DIR to a writable folder with room to spare."
        ) from None
    return folder


def cached_arrays(
    name: str, recipe: Mapping[str, Any], make: Callable[[], dict[str, Any]]
) -> dict[str, np.ndarray]:
    """What `make` returns, computed once for each `recipe`. The file's checksums reveal damage."""

    def fill(new: Path) -> None:
        _log.info("Preparing %s in %s, once", name, new.parent)
        np.savez(new / "arrays.npz", **make())

    folder = cached_folder(name, recipe, fill)
    try:
        with (folder / "arrays.npz").open("rb") as file:
            return dict(np.lib.npyio.NpzFile(file))
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise UserError(
            f"The cache {folder} is damaged: {error}. Delete that folder to have it made again."
        ) from None
