"""Tells which kind of DATA a path is."""

import os
from pathlib import Path

from ula_jax.data.formats import TABLE_SUFFIXES
from ula_jax.data.own.arrays import ARRAY_SUFFIXES, list_npz
from ula_jax.data.own.beside import list_folder_or_tables
from ula_jax.data.own.listing import Listing
from ula_jax.data.own.roles import Hints
from ula_jax.data.own.table import list_tables, open_table
from ula_jax.errors import UserError

_KINDS = "a folder of images, a table (CSV, JSON or Parquet) of them, or an .npz of embeddings"
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".numbers")
_ARCHIVES = (".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz", ".7z", ".rar")


def list_data(data: str | Path, hints: Hints) -> Listing:
    if not data:
        raise UserError(f"No data was given. Name {_KINDS}.")
    path = existing(data)
    if path.is_dir():
        return list_folder_or_tables(path, hints)
    if path.suffix.lower() in TABLE_SUFFIXES:
        return list_tables([open_table(path, hints.roles)], path, hints)
    if path.suffix.lower() in ARRAY_SUFFIXES:
        return list_npz(path, hints)
    raise UserError(f"{path} cannot serve as data. Give {_KINDS}.")


def existing(given: str | Path) -> Path:
    """The path, once it is known to be there and to need no other program to open it."""
    path = Path(os.path.expanduser(given))  # noqa: PTH111
    try:
        path.stat()
    except (FileNotFoundError, NotADirectoryError):
        hint = "Check the path, and put it in quotes if it has spaces."
        if any(mark in str(path) for mark in "*?"):
            hint = "If that is a pattern, leave it unquoted, or give the folder."
        raise UserError(f"{path} does not exist. {hint}") from None
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}.") from None
    if path.is_file() and path.suffix.lower() in _WORKBOOKS:
        raise UserError(f'{path} is a workbook. Save the sheet as "CSV UTF-8", and give that file.')
    if path.is_file() and path.suffix.lower() in _ARCHIVES:
        raise UserError(f"{path} is an archive. Unpack it, and give what comes out.")
    return path
