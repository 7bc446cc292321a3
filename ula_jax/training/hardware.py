"""What this machine computes with."""

import contextlib
import ctypes
import logging
import os
import platform
from pathlib import Path

import filelock
import jax

from ula_jax.data.cache import cache_root

_log = logging.getLogger(__name__)
_DEVICE_FILES = Path("/dev")
_MOST_COMPILED_BYTES = 2**30
_MOST_CORES_FOR_ONE_ARENA = 16
# The heap may come to hold a block several times over, so larger ones go back to the system.
_LARGEST_KEPT_BLOCK = 2**29
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def resolve_precision(precision: str) -> str:
    """The `precision` setting, with "auto" spelt out."""
    if precision != "auto":
        return precision
    return "float32" if jax.default_backend() == "cpu" else "bfloat16"


def warn_of_an_unseen_gpu() -> None:
    wants_the_cpu = os.environ.get("JAX_PLATFORMS") == "cpu"
    if jax.default_backend() == "cpu" and not wants_the_cpu and _has_gpu():
        _log.warning(
            "Warning: this machine has an NVIDIA GPU, but JAX cannot see it, and will use the CPU. "
            'Run `pip install "jax[cuda12]"`, and check `nvidia-smi` and CUDA_VISIBLE_DEVICES.'
        )


def keep_compiled_programs() -> None:
    """Turns JAX's persistent cache on, unless the user has given it a folder already."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", _own_cache())
        jax.config.update("jax_compilation_cache_max_size", _MOST_COMPILED_BYTES)
        _drop_half_written(Path(_own_cache()))


def _drop_half_written(cache: Path) -> None:
    """JAX writes a program and then its time of use. One without a time fails all later writes."""

    def orphans() -> list[Path]:
        timed = {path.name.removesuffix("-atime") for path in cache.glob("*-atime")}
        return [p for p in cache.glob("*-cache") if p.name.removesuffix("-cache") not in timed]

    with contextlib.suppress(OSError):
        if orphans():  # Under JAX's own lock, since another process may be between the two files.
            with filelock.FileLock(cache / ".lockfile", timeout=1):
                for orphan in orphans():
                    orphan.unlink()


def keep_freed_memory() -> None:
    """On a CPU, has glibc reuse large blocks. It has to come before JAX starts its threads.

    By default each step maps its temporaries afresh, and page faults take a quarter of its time.
    This is for the whole process, so only the commands call it.
    """
    is_chosen = any(name.startswith("MALLOC_") for name in os.environ)
    # Many threads would wait for each other at the one arena.
    is_small = (os.cpu_count() or 1) <= _MOST_CORES_FOR_ONE_ARENA and not _has_gpu()
    if platform.libc_ver()[0] == "glibc" and is_small and not is_chosen:
        mallopt = ctypes.CDLL(None).mallopt
        if mallopt(_M_MMAP_THRESHOLD, _LARGEST_KEPT_BLOCK):  # An old glibc refuses so high a one.
            mallopt(_M_TRIM_THRESHOLD, 2 * _LARGEST_KEPT_BLOCK)
            mallopt(_M_ARENA_MAX, 1)


def stop_keeping_compiled_programs() -> None:
    """For several hosts. A folder that the user named stays, since all of them may see it.

    Only host 0 writes to the cache. If it alone then skipped a compilation, the others could wait
    for ever for its share of a GPU's tuning.
    """
    is_ours = jax.config.values["jax_compilation_cache_dir"] == _own_cache()
    if is_ours and "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        jax.config.update("jax_compilation_cache_dir", None)


def _own_cache() -> str:
    return str(cache_root() / "compiled")


def _has_gpu() -> bool:
    return any(_DEVICE_FILES.glob("nvidia[0-9]*"))
