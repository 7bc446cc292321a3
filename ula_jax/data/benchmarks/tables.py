"""Reads a table with a row for each image, as downloaded or as a spreadsheet has saved it."""

import csv
import itertools
import re
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ula_jax.errors import UserError

_IMAGE_NAME = re.compile(r"\w\.(jpe?g|png)\b", re.IGNORECASE)
_SEPARATORS = "\t;,"  # The comma comes last, since beside another it is a decimal comma.
_PADDING = _SEPARATORS + ' "\r\n'
_CURE = "Correct it, or download the table again."

_Row = tuple[int, list[str]]  # A line's number, and its cells.
_Rows = Iterator[_Row]


@dataclass(frozen=True)
class Table:
    """Sorted by file name, so that the order of the file's rows has no effect on a run."""

    path: Path
    names: list[str]
    lines: np.ndarray
    columns: dict[str, np.ndarray]


def read_table(
    path: Path, key: str, columns: Mapping[str, Sequence[int]], implied_header: Sequence[str] = ()
) -> Table:
    """The file names in the column `key`, and `columns`, which maps each to its legal values.

    The rows start at the first line that names an image, and the header is the line above. It may
    leave out `key` if that column is first. A table with an `implied_header` needs no header.
    """
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            above, (header_line, headings), rows = _parse(path, file)
            first = next(rows)
            header = _header(headings, first[1], key, implied_header)
            if not headings and not implied_header:
                raise UserError(f"{path} has no header above line {first[0]}. {_CURE}")
            where = f"{path}, line {header_line}"
            positions = {column: _position(where, header, column) for column in (key, *columns)}
            table = _collect(path, header, positions, itertools.chain([first], rows), key, columns)
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}.") from None
    # CelebA's attributes state their number of rows above a header that leaves out the key.
    count = "" if _plain(key) in map(_plain, headings) else above.strip(_PADDING)
    if count.isdecimal() and int(count) > len(table.names):
        raise UserError(
            f"{path} is cut off after line {table.lines.max()}: it announces {int(count):,} rows "
            f"and has {len(table.names):,}. Download it again, or correct the number at its top."
        )
    return table


def require_same_images(first: Table, second: Table) -> None:
    """After this check, row i of both tables is the same image."""
    for table, other in ((first, second), (second, first)):
        known = set(other.names)
        absent = [row for row, name in enumerate(table.names) if name not in known]
        if absent:
            raise UserError(
                f"{other.path} has no row for {len(absent):,} of the images in {table.path.name}, "
                f"such as {table.names[absent[0]]} on line {table.lines[absent[0]]}. It may be cut "
                "off. Download it again, or make the two tables list the same images."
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


def _parse(path: Path, file: Iterator[str]) -> tuple[str, _Row, _Rows]:
    """The line above the header, the header, and the rows. Empty lines do not count."""
    above, header, header_line = "", "", 1
    for number, line in enumerate(file, start=1):
        if _IMAGE_NAME.search(line):
            separator = next((mark for mark in _SEPARATORS if mark in line.strip(_PADDING)), None)
            headings = next(_rows(path, [header], separator, header_line), (header_line, []))
            return above, headings, _rows(path, itertools.chain([line], file), separator, number)
        if line.strip(_PADDING):
            above, header, header_line = header, line, number
    raise UserError(
        f"{path} has no row that names an image: it is empty, cut off, or not UTF-8 text. "
        'Download it again, or save it from the spreadsheet as "CSV UTF-8".'
    )


def _rows(path: Path, lines: Iterable[str], separator: str | None, start: int) -> _Rows:
    if separator is None:
        for number, line in enumerate(lines, start):
            if cells := line.strip(_PADDING).replace('"', " ").split():
                yield number, cells
        return
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    number = start
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield number, cells
            number = start + reader.line_num
    except csv.Error as error:
        raise UserError(f"{path}, line {number}: a quote is misplaced ({error}). {_CURE}") from None


def _header(above: list[str], first_row: list[str], key: str, implied: Sequence[str]) -> list[str]:
    header = [cell.strip() for cell in above[: _width(above)]]
    names = set(map(_plain, header))
    if implied and _plain(implied[-1]) not in names:
        return list(implied)
    if _plain(key) not in names and _IMAGE_NAME.search(first_row[0]):
        return [key, *(header if len(header) < _width(first_row) else header[1:])]
    return header


def _collect(
    path: Path,
    header: list[str],
    positions: Mapping[str, int],
    rows: _Rows,
    key: str,
    columns: Mapping[str, Sequence[int]],
) -> Table:
    values = {column: array("i") for column in columns}
    line_of: dict[str, int] = {}
    for line, cells in rows:
        try:
            if len(cells) < len(header):
                raise ValueError(f"the row is cut off at {len(cells)} of {len(header)} cells")
            if _width(cells) > len(header):
                raise ValueError(f"the row has {_width(cells)} cells for {len(header)} columns")
            name = cells[positions[key]].strip()
            if not name:
                raise ValueError(f"{key} is empty")
            if line_of.setdefault(name, line) != line:
                raise ValueError(f"{name} is also on line {line_of[name]}")
            for column, legal in columns.items():
                values[column].append(_value(column, cells[positions[column]], legal))
        except ValueError as error:
            raise UserError(f"{path}, line {line}: {error}. {_CURE}") from None
    names = sorted(line_of)
    lines = np.fromiter(map(line_of.__getitem__, names), np.int64, len(names))
    order = np.searchsorted(np.sort(lines), lines)
    return Table(path, names, lines, {c: np.array(v, np.int32)[order] for c, v in values.items()})


def _position(where: str, header: list[str], column: str) -> int:
    found = [at for at, name in enumerate(header) if _plain(name) == _plain(column)]
    if len(found) > 1:
        raise UserError(f"{where}: there are {len(found)} columns named {column!r}. Keep one.")
    if not found:
        choices = ", ".join(filter(None, header))
        raise UserError(f"{where}: there is no column {column!r}. The columns are: {choices}.")
    return found[0]


def _value(column: str, cell: str, legal: Sequence[int]) -> int:
    try:
        number = float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        number = None
    if number is None or number not in legal:
        raise ValueError(f"{column} is {cell!r}, and has to be {' or '.join(map(str, legal))}")
    return int(number)


def _width(cells: list[str]) -> int:
    """The number of cells, less the empty ones at the end."""
    width = len(cells)
    while width and not cells[width - 1].strip():
        width -= 1
    return width


def _plain(name: str) -> str:
    return "_".join(name.lower().split())
