"""Reads a table in any format as columns of text."""

import json
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ula_jax.data.own import parquet
from ula_jax.data.own.names import as_text
from ula_jax.data.sheet import read_lines, read_sheet
from ula_jax.errors import UserError

_JSON_FORMS = (
    'Give a list of objects such as {"path": "a.jpg", "label": "cat"}, one such object a line, '
    'or one object such as {"a.jpg": "cat"}.'
)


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


def read_columns(path: Path, expected: Collection[Collection[str]]) -> Columns:
    """`expected` has the headings by which to tell a CSV file's header from its titles."""
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        named = parquet.read_text(path)
        rows = range(1, len(next(iter(named.values()), ())) + 1)
        table = Columns(path, list(named), list(named.values()), rows, "row")
    else:
        is_json = suffix in (".json", ".jsonl", ".ndjson")
        table = _from_json(path) if is_json else _from_csv(path, expected)
    if not table.lines or not table.cells:
        raise UserError(f"{path} has a header and nothing below it. Add a row for each image.")
    return table


def _from_csv(path: Path, expected: Collection[Collection[str]]) -> Columns:
    sheet = read_sheet(path, expected)
    if not sheet.header:
        sheet = sheet._replace(header=[""] * len(next(sheet.rows())[1]))
    lines, cells = sheet.columns(range(len(sheet.header)))
    used = [at for at, heading in enumerate(sheet.header) if heading.strip() or any(cells[at])]
    headings = [sheet.header[at].strip() or str(at + 1) for at in used]
    cells = [cells[at] for at in used]
    return Columns(
        path, headings, cells, lines, "line", sheet.separator, _guessed(path, sheet.encoding)
    )


def _guessed(path: Path, encoding: str) -> tuple[str, ...]:
    warning = f"{path} is not Unicode, and was read as {encoding}. If that errs, save it as UTF-8."
    return () if encoding.lower().startswith(("ascii", "utf")) else (warning,)


def _from_json(path: Path) -> Columns:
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
        records = _records(_parsed(path, "".join(lines), 1))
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
