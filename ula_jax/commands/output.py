"""Where `--out` goes. A file is replaced only if nothing of the user's is lost with it."""

import bisect
import contextlib
import hashlib
import logging
import sys
from collections.abc import Mapping

from ula_jax.data.row_cache import has_row_cache, row_cache
from ula_jax.errors import UserError
from ula_jax.runs.folder import OWN_NAMES
from ula_jax.storage.places import Place, make_folder, same_file, write_together

_log = logging.getLogger(__name__)
_LEDGER = "written"  # Hashes of what the commands have written.


def check_out(out: Place | None, run: Place | None, command: str, start: bytes = b"") -> None:
    """Before the work. A text with that `start` may yet prove to be part of the new result."""
    if out is None:
        return
    if out.is_dir():
        raise UserError(f"{out} is a folder. Give --out the name of a file.")
    if run and same_file(out.parent, run) and out.name in OWN_NAMES:
        raise _refusal(out)
    if (old := _users_own(out, command)) and not (start and old.startswith(start)):
        raise _refusal(out)
    make_folder(out.parent)


def write_out(text: str, out: Place | None, command: str) -> None:
    if out is None:
        sys.stdout.write(text)
    else:
        write_files({out: text.encode()}, command)
        _log.info("Wrote %s", out)


def write_files(files: Mapping[Place, bytes], command: str) -> None:
    for path, content in files.items():
        if not _repeats(content, _users_own(path, command)):
            raise _refusal(path)
    write_together(files)
    with contextlib.suppress(UserError), row_cache(_LEDGER) as ledger:  # It may be read-only.
        ledger.put((_digest(content, command), b"") for content in files.values())


def _users_own(path: Place, command: str) -> bytes:
    """The file's content, unless that is just as the `command` wrote it."""
    content = path.read_bytes() if path.is_file() else b""
    if content and has_row_cache(_LEDGER):
        with row_cache(_LEDGER) as ledger:
            return b"" if ledger.has(_digest(content, command)) else content
    return content


def _repeats(new: bytes, old: bytes) -> bool:
    """Whether each `old` line starts a `new` one."""
    lines = sorted(new.splitlines()) if old else []
    following = ((line, bisect.bisect_left(lines, line)) for line in old.splitlines())
    return all(at < len(lines) and lines[at].startswith(line) for line, at in following)


def _digest(content: bytes, command: str) -> bytes:
    return hashlib.sha256(content).digest() + command.encode()


def _refusal(out: Place) -> UserError:
    return UserError(
        f"That would overwrite {out}, which this command did not write, or which has been edited "
        "since. Choose another name, or delete that file."
    )
