"""Reads a benchmark's table, which has a row of whole numbers for each image."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ula_jax.data.sheet import IMAGE_NAME, Sheet, keyword, read_sheet
from ula_jax.errors import UserError

_CURE = "Correct it, or download the table again."


class Table(NamedTuple):
    """Sorted by file name, so that the order of the file's rows has no effect on a run."""

    path: Path
    names: list[str]
    lines: np.ndarray
    columns: dict[str, np.ndarray]


def read_table(
    path: Path, key: str, columns: Mapping[str, tuple[int, ...]], implied_header: Sequence[str] = ()
) -> Table:
    """The file names in the column `key`, and `columns`, which maps each to its legal values.

    The header may leave out `key` if that column is first. An `implied_header` may be absent.
    """
    found = read_sheet(path, [{keyword(column)} for column in (key, *columns)])
    sheet = found._replace(header=_full_header(found, key, implied_header))
    rows: dict[str, tuple[int, ...]] = {}
    numbers, text = sheet.columns([_position(sheet, column) for column in (key, *columns)])
    for line, name, *cells in zip(numbers, *text, strict=True):
        try:
            if not name or name in rows:
                raise ValueError(f"{name} is also on line {rows[name][0]}" if name else f"no {key}")
            rows[name] = (line, *map(_value, columns, cells, columns.values()))
        except ValueError as error:
            raise UserError(f"{path}, line {line}: {error}. {_CURE}") from None
    names = sorted(rows)
    lines, *values = np.array([rows[name] for name in names], np.int32).reshape(len(names), -1).T
    # CelebA's attributes state their number of rows above a header that leaves out the key.
    count = keyword("".join(sheet.lines[: sheet.line - 1]))
    if (
        keyword(key) not in map(keyword, found.header)
        and count.isdecimal()
        and int(count) > len(rows)
    ):
        raise UserError(
            f"{path} is cut off after line {lines.max()}: it announces {int(count):,} rows "
            f"and has {len(names):,}. Download it again, or correct the number at its top."
        )
    return Table(path, names, lines, dict(zip(columns, values, strict=True)))


def require_same_images(first: Table, second: Table) -> None:
    """After this check, row i of both tables is the same image."""
    for table, other in ((first, second), (second, first)):
        if absent := sorted(set(table.names).difference(other.names)):
            raise UserError(
                f"{other.path} has no row for {len(absent):,} of the images in {table.path.name}, "
                f"such as {absent[0]} on line {table.lines[table.names.index(absent[0])]}. It may "
                "be cut off. Download it again, or make the two tables list the same images."
            )


def splits(table: Table, column: str) -> np.ndarray:
    """A column that puts each image in training (0), validation (1) or test (2)."""
    for part, purpose in enumerate(("training", "validation", "test")):
        if part not in table.columns[column]:
            raise UserError(
                f"{table.path} has no {purpose} images: no row up to its last, line "
                f"{table.lines.max()}, has {column} {part}. {_CURE}"
            )
    return table.columns[column]


def _full_header(sheet: Sheet, key: str, implied: Sequence[str]) -> list[str]:
    words, (_, first) = list(map(keyword, sheet.header)), next(sheet.rows(), (0, []))
    if not any(map(IMAGE_NAME.search, first)) or not (words or implied):
        raise UserError(f"{sheet.path} has no header with rows of images below it. {_CURE}")
    if implied and keyword(implied[-1]) not in words:
        return list(implied)
    if keyword(key) in words or not IMAGE_NAME.search(first[0]):
        return sheet.header
    has_place = not words[0] or sum(map(bool, words)) >= sum(map(bool, map(keyword, first)))
    return [key, *sheet.header[has_place:]]


def _position(sheet: Sheet, column: str) -> int:
    found = [at for at, name in enumerate(sheet.header) if keyword(name) == keyword(column)]
    if len(found) != 1:
        raise UserError(
            f"{sheet.path}, line {sheet.line}: {len(found) or 'no'} columns are named {column!r}, "
            f"where one has to be. The columns are: {', '.join(filter(None, sheet.header))}."
        )
    return found[0]


@functools.lru_cache
def _value(column: str, cell: str, legal: tuple[int, ...]) -> int:
    try:
        return legal[legal.index(float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-")))]
    except ValueError:
        choices = " or ".join(map(str, legal))
        raise ValueError(f"{column} is {cell!r}, and has to be {choices}") from None
