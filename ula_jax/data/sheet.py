"""Reads a CSV file as it was downloaded, as someone typed it, or as a spreadsheet saved it."""

import csv
import io
import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import chardet

from ula_jax.data.files import reading
from ula_jax.errors import UserError

IMAGE_NAME = re.compile(r"\w\.(jpe?g|png|webp|bmp|tiff?|gif|avif)\b", re.IGNORECASE)
# The tab is first, so that a table of one column is not split at commas.
_SEPARATORS = "\t;,|\N{FULLWIDTH COMMA}"
_PADDING = _SEPARATORS + ' "\r\n'
_HEADER_WITHIN = 100
_HEADER_LINES = 10  # A heading may have line breaks in it.
_END = "\x03"
# How spreadsheets, and our own CSV files, keep text from becoming a number or a formula.
_GUARDED = re.compile(r"""="(.*)"|'([-+=@].*)""")


class Sheet(NamedTuple):
    """`header` is on the lines `line` to `last_line`, counted from 1. A bare list has none."""

    path: Path
    encoding: str
    lines: list[str]
    separator: str
    header: list[str]
    line: int
    last_line: int

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """The rows that are not empty, by line. A quote that is left open would swallow `_END`."""
        body, line = self.lines[self.last_line :], self.last_line + 1
        # A spreadsheet that expects another separator keeps each row whole, and pads it.
        padding = self.lines[self.last_line - 1].rstrip()[-1:]
        if padding in set(_SEPARATORS) - {self.separator}:
            body = [text.rstrip().rstrip(padding) + "\n" for text in body]
        reader = csv.reader([*body, _END], delimiter=self.separator, skipinitialspace=True)
        try:
            for cells in reader:
                if cells == [_END]:
                    return
                if cells and cells[-1].endswith(_END):
                    raise UserError(
                        f"{self.path}, line {line}: a double quote is never closed. Close it."
                    )
                if any(map(str.strip, cells)):
                    yield line, cells
                line = self.last_line + 1 + reader.line_num
        except csv.Error:
            raise UserError(
                f"{self.path}, line {line}: a cell is past the limit of {csv.field_size_limit():,} "
                "characters. Close any double quote that is left open there, or remove the column."
            ) from None

    def columns(self, positions: Sequence[int]) -> tuple[list[int], list[list[str]]]:
        """The rows' lines, and their cells in each of `positions`. Comments are left out."""
        width, lines = len(self.header), []
        # A column holds each of its values once, however many rows have it.
        collected = [(at, list[str](), dict[str, str]()) for at in positions]
        for line, cells in self.rows():
            if width > 1 and cells[0].startswith("#") and not "".join(cells[1:]).strip():
                continue
            if len(cells) < width:
                cells += [""] * (width - len(cells))
            elif extra := "".join(cells[width:]).strip():
                raise UserError(
                    f"{self.path}, line {line}: {extra!r} is beyond the last column. If a cell has "
                    f"{self.separator!r} in it, put the cell in double quotes."
                )
            lines.append(line)
            for at, column, seen in collected:
                column.append(seen.setdefault(cells[at], cells[at]))
        # Joined files repeat the header.
        repeats = set(range(len(lines)))
        for at, column, seen in sorted(collected, key=lambda one: len(one[2])):
            heading = keyword(self.header[at])
            alike = {cell for cell in {column[row] for row in repeats} if keyword(cell) == heading}
            repeats = {row for row in repeats if column[row] in alike}
            seen.update((cell, _unguarded(cell.strip())) for cell in seen)
        kept = [row not in repeats for row in range(len(lines))]
        columns = [
            list(map(seen.__getitem__, compress(cells, kept))) for _, cells, seen in collected
        ]
        return list(compress(lines, kept)), columns


def read_sheet(path: Path, expected: Collection[Collection[str]]) -> Sheet:
    """`expected` has, for each column that may be there, the `keyword`s that it may go by."""
    lines, encoding = read_lines(path)
    return _with_header(Sheet(path, encoding, lines, "", [], 0, 0), expected)


def read_lines(path: Path) -> tuple[list[str], str]:
    """The lines of a text file, and the name of its encoding."""
    with reading(path):
        data = path.read_bytes()
    era = chardet.EncodingEra.MODERN_WEB
    encoding = chardet.detect(data, encoding_era=era, max_bytes=len(data) + 1)["encoding"]
    if encoding is None:
        raise UserError(f'{path} is not text. Save it from the spreadsheet as "CSV UTF-8".')
    return io.TextIOWrapper(io.BytesIO(data), encoding, errors="replace").readlines(), encoding


def keyword(word: str) -> str:
    """The letters and digits of a heading or a split, in their plainest form."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", word).lower())


def _with_header(sheet: Sheet, expected: Collection[Collection[str]]) -> Sheet:
    """The line and the separator that give the most expected headings. Titles may stand above."""
    top = {
        number: text
        for number, line in enumerate(sheet.lines[:_HEADER_WITHIN], start=1)
        if (text := line.strip(_PADDING)) and not text.lower().startswith("sep=")
    }
    if not top:
        raise UserError(f"{sheet.path} is empty. It needs a header, and a row for each image.")

    def merit(headed: Sheet) -> tuple[int, int, int]:
        words = set(map(keyword, headed.header))
        unsplit = sum(mark in cell.strip() for cell in headed.header for mark in _SEPARATORS)
        return sum(not words.isdisjoint(names) for names in expected), len(headed.header), -unsplit

    named = [number for number, text in top.items() if IMAGE_NAME.search(text)]
    first = top[named[0]].replace('"', "") if named else ""
    is_spaced = re.search(IMAGE_NAME.pattern + " ", first, re.I) and not {*first} & {*_SEPARATORS}
    separators = " " if is_spaced else _SEPARATORS
    candidates = [_headed(sheet, at, mark) for at in top if at not in named for mark in separators]
    best = max(candidates, key=merit, default=sheet)
    if merit(best)[0] or not named:
        return best
    row = max((_headed(sheet, named[0], mark) for mark in separators), key=merit)
    above = [one for one in candidates if one.separator == row.separator and one.line < row.line]
    return above[-1] if above else row._replace(header=[], last_line=row.line - 1)


def _headed(sheet: Sheet, line: int, separator: str) -> Sheet:
    lines = sheet.lines[line - 1 : line - 1 + _HEADER_LINES]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        header = next(reader)
    except csv.Error:  # With the wrong separator, a wide line is one overlong cell.
        header = []
    last_line = line - 1 + reader.line_num
    return sheet._replace(separator=separator, header=header, line=line, last_line=last_line)


def _unguarded(cell: str) -> str:
    match = _GUARDED.fullmatch(cell)
    return match[1] or match[2] or "" if match else cell
