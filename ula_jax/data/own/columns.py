"""Reads a table in any format as columns of text."""

import itertools
import json
import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ula_jax.data.own import parquet
from ula_jax.data.own.annotations import annotated
from ula_jax.data.own.names import as_text, words_of
from ula_jax.data.sheet import IMAGE_NAME, Sheet, keyword, read_lines, read_sheet
from ula_jax.errors import UserError

_JSON_FORMS = (
    'Give a list of objects such as {"path": "a.jpg", "label": "cat"}, one such object a line, '
    'or one object such as {"a.jpg": "cat"}.'
)
_PATH_LIKE = re.compile(r"(path|file|f?name|filename|image|img|photo|picture|id)s?")
_ROWS_LOOKED_AT = 100
_GUARDED = ("'=", "'+", "'-", "'@")  # As our own tables keep text from running as a formula.


class Columns(NamedTuple):
    """A table. A column without a heading goes by its number, from 1.

    Attributes:
        path: its file.
        headings: one for each column.
        cells: each column's, from top to bottom. A missing value is empty.
        lines: each row's line in the file, or its number if `unit` is "row".
        separator: what stands between the cells of a CSV file.
        warnings: what the user should hear about.
    """

    path: Path
    headings: list[str]
    cells: list[list[str]]
    lines: Sequence[int]
    unit: str = "line"
    separator: str = ""
    warnings: tuple[str, ...] = ()

    def where(self, row: int) -> str:
        return f"{self.path}, {self.unit} {self.lines[row]}"


def read_columns(
    path: Path,
    expected: Sequence[Collection[str]],
    labels: Collection[str] | None = None,
    *,
    may_be_empty: bool = False,
) -> Columns:
    """`expected` has the headings by which to tell a header from titles, the path's first.

    `labels` are the columns that were named as the label, and None if no label is needed.
    """
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        named = parquet.read_text(path)
        rows = range(1, len(next(iter(named.values()), ())) + 1)
        table = Columns(path, list(named), list(named.values()), rows, "row")
    else:
        is_json = suffix in (".json", ".jsonl", ".ndjson")
        table = _from_json(path, labels) if is_json else _from_csv(path, expected)
    if not (table.lines or may_be_empty) or not table.cells:
        raise UserError(f"{path} has a header and nothing below it. Add a row for each image.")
    return table


def _from_csv(path: Path, expected: Sequence[Collection[str]]) -> Columns:
    sheet = read_sheet(path, expected)
    if not sheet.header:
        sheet = sheet._replace(header=[""] * len(next(sheet.rows())[1]))
    else:
        sheet = sheet._replace(header=_full_header(sheet, expected[0]))
    lines, cells = sheet.columns(range(len(sheet.header)))
    used = [at for at, heading in enumerate(sheet.header) if heading.strip() or any(cells[at])]
    headings = [sheet.header[at].strip() or str(at + 1) for at in used]
    cells = [[c[1:] if c.startswith(_GUARDED) else c for c in cells[at]] for at in used]
    return Columns(
        path, headings, cells, lines, "line", sheet.separator, _guessed(path, sheet.encoding)
    )


def _full_header(sheet: Sheet, paths: Collection[str]) -> list[str]:
    """A header may lack the first column's heading, which would move all the others."""
    width = max((at + 1 for at, text in enumerate(sheet.header) if text.strip()), default=0)
    rows = [cells for _, cells in itertools.islice(sheet.rows(), _ROWS_LOOKED_AT)]
    longer = [cells for cells in rows if "".join(cells[width:]).strip()]
    if not longer or any(len(cells) <= width for cells in rows):
        return sheet.header
    images = [at for at, cell in enumerate(longer[0][:width]) if IMAGE_NAME.search(cell)]
    above = [sheet.header[at] for at in images] or sheet.header[:width]
    if any(
        keyword(heading) in ("", *paths) or any(map(_PATH_LIKE.fullmatch, words_of(heading)))
        for heading in above
    ):
        return sheet.header
    if sheet.separator == " " and images[:1] == [0] and len(longer) == len(rows):
        return ["path", *sheet.header[:width]]  # A list of attributes, such as CelebA's.
    raise UserError(
        f"{sheet.path}, line {sheet.line}: the header is at least one cell shorter than the rows, "
        "so its headings may stand above the wrong columns. Give every column a heading, and call "
        "that of the images `path`."
    )


def _guessed(path: Path, encoding: str) -> tuple[str, ...]:
    warning = f"{path} is not Unicode, and was read as {encoding}. If that errs, save it as UTF-8."
    return () if encoding.lower().startswith(("ascii", "utf")) else (warning,)


def _from_json(path: Path, labels: Collection[str] | None) -> Columns:
    """One value, or one a line, whatever the suffix says."""
    lines, encoding = read_lines(path)
    numbers: Sequence[int] = [at for at, line in enumerate(lines, start=1) if line.strip()]
    if not numbers:
        raise UserError(f"{path} is empty. {_JSON_FORMS}")
    first, unit = lines[numbers[0] - 1].strip(), "line"
    records: Iterable[Any]
    if first[0] + first[-1] == "{}" and (len(numbers) > 1 or path.suffix.lower() != ".json"):
        records = (_parsed(path, lines[at - 1], at) for at in numbers)
    else:
        content = _parsed(path, "".join(lines), 1)
        flat = annotated(path, content, labels)
        records = _records(content) if flat is None else flat
        numbers, unit = range(1, len(records) + 1), "row"
    columns: dict[str, list[str]] = {}
    seen: dict[str, str] = {}
    for at, record in enumerate(records):
        if not isinstance(record, dict):
            raise UserError(f"{path}, {unit} {numbers[at]}: this is not an object. {_JSON_FORMS}")
        for heading, cell in _flattened(record):
            if heading not in columns:
                columns[heading] = [""] * len(numbers)
            columns[heading][at] = seen.setdefault(cell, cell)
    return Columns(
        path, list(columns), list(columns.values()), numbers, unit, "", _guessed(path, encoding)
    )


def _parsed(path: Path, text: str, first_line: int) -> Any:
    try:
        return json.loads(text.rstrip())
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        raise UserError(
            f"{path}, line {line}: this is not JSON ({error.msg}). Correct it."
        ) from None
    except (RecursionError, ValueError) as error:
        raise UserError(f"{path} cannot be read ({error}). {_JSON_FORMS}") from None


def _records(value: Any) -> list[Any]:
    """From a list of them, or from a label for each image, which may number the "classes"."""
    if not isinstance(value, dict):
        return value if isinstance(value, list) else [value]
    labels, classes = value.get("labels", value), value.get("classes")
    if len(value) == 1 and isinstance(wrapped := next(iter(value.values())), list):
        return wrapped
    if not isinstance(labels, dict):
        return [value]
    name_of = (
        {str(at): name for at, name in enumerate(classes)} if isinstance(classes, list) else {}
    )
    rows = (
        {"path": image, **(x if isinstance(x, dict) else {"label": x})}
        for image, x in labels.items()
    )
    return [
        row | {"label": name_of[key]} if (key := as_text(row.get("label"))) in name_of else row
        for row in rows
    ]


def _flattened(record: dict[str, Any], prefix: str = "") -> Iterable[tuple[str, str]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, as_text(value).strip()
