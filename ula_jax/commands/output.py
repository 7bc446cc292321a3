"""Where `--out` goes."""

import logging
import sys
from collections.abc import Callable

from ula_jax.errors import UserError
from ula_jax.runs.folder import OWN_NAMES
from ula_jax.storage.places import Place, make_folder, readable, same_file

_log = logging.getLogger(__name__)


def check_out(out: Place | None, run: Place, is_ours: Callable[[bytes], bool]) -> None:
    """Before the work: makes room for the result. Only an earlier result may be replaced."""
    if out is None:
        return
    if out.is_dir():
        raise UserError(f"{out} is a folder. Give --out the name of a file.")
    is_the_runs = same_file(out.parent, run) and out.name in OWN_NAMES
    if is_the_runs or (out.is_file() and (start := _start_of(out)) and not is_ours(start)):
        raise UserError(
            f"--out={out} would overwrite a file that this command did not write. Choose another "
            "name, or delete that file."
        )
    make_folder(out.parent)


def _start_of(file: Place) -> bytes:
    with readable(file) as path, path.open("rb") as opened:
        return opened.read(200)


def write_out(text: str, out: Place | None) -> None:
    if out is None:
        sys.stdout.write(text)
    else:
        out.write_bytes(text.encode())
        _log.info("Wrote %s", out)
