"""Reads a CSV file that lists images."""

import functools
import os
import posixpath
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from ula_jax.data.own.listing import TRAIN, Listing, Row
from ula_jax.data.own.names import folded, path_order, tidy
from ula_jax.data.own.splits import parse_splits
from ula_jax.data.sheet import Sheet, keyword, read_sheet
from ula_jax.data.wording import some
from ula_jax.errors import UserError

TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".txt")
_LONGEST_PATH = 1024  # On macOS. Anything longer is not worth a search.
_PATHS = ("paths", "file", "filename", "filepath", "image", "img", "imagepath", "imgpath")
_HEADINGS = {
    "path": (*_PATHS, "imagefile", "imagename", "imagefilename", "imgfilename"),
    "label": ("labels", "class", "classname", "category", "target", "y"),
    "split": ("set", "subset", "partition"),
    "bias": (),
    "group": (),
}


def list_table(path: Path) -> Listing:
    """The rows, sorted by path, so that their order in the file has no effect on a run."""
    records, warnings = _records(path, ("path", "label"), tuple(_HEADINGS))
    splits = parse_splits(
        [split for _, split in records], lambda at: f"{path}, line {records[at][0].line}"
    )
    rows = [row._replace(split=split) for (row, _), split in zip(records, splits, strict=True)]
    rows.sort(
        key=lambda row: (path_order(row.name), row.split, folded(row.label), row.bias, row.group)
    )
    return Listing(str(path), rows, path.absolute().parent, typed=True, warnings=warnings)


def list_paths(path: Path) -> Listing:
    """The paths alone, in the file's order."""
    records, warnings = _records(path, ("path",), ("path",))
    rows = [row for row, _ in records]
    return Listing(str(path), rows, path.absolute().parent, warnings=warnings)


def _records(
    path: Path, required: Sequence[str], columns: Sequence[str]
) -> tuple[list[tuple[Row, str]], tuple[str, ...]]:
    """Each row with its word for the split, and the warnings."""
    sheet = read_sheet(path, [(name, *_HEADINGS[name]) for name in columns])
    positions = _positions(sheet, columns, required)
    find = _finder(path.absolute().parent)
    records, gaps = [], []
    for line, values in sheet.records(list(positions.values())):
        cells = dict(zip(positions, values, strict=True))
        if not any(cells.values()):
            continue
        gaps += [
            f"line {line}: the {column} is empty, beside {next(filter(None, cells.values()))!r}"
            for column in required
            if not tidy(cells[column])
        ]
        label, split, bias = (sys.intern(cells.get(c, "")) for c in ("label", "split", "bias"))
        records.append(
            (Row(find(cells["path"]), label, TRAIN, bias, line, cells.get("group", "")), split)
        )
    if gaps:
        raise UserError(f"{path}, {some(gaps)}. Fill it in, or delete the row.")
    if not records:
        raise UserError(f"{path} has a header and nothing below it. Add a row for each image.")
    if home := _home_of([row.name for row, _ in records], path, find):
        records = [(row._replace(name=find(home + row.name)), split) for row, split in records]
    guessed = f'{path} is not Unicode, and was read as {sheet.encoding}. Save it as "CSV UTF-8".'
    return records, () if sheet.encoding.lower().startswith(("ascii", "utf")) else (guessed,)


def _positions(sheet: Sheet, columns: Sequence[str], required: Sequence[str]) -> dict[str, int]:
    words, positions = list(map(keyword, sheet.header)), {}
    for name in columns:
        wanted = (name,) if name in words else _HEADINGS[name]
        found = [at for at, word in enumerate(words) if word in wanted]
        if len(found) > 1:
            raise UserError(
                f"{sheet.path}, line {sheet.line}: the columns "
                f"{some([repr(sheet.header[at]) for at in found])} could each be `{name}`. Give "
                "that heading to the right one, and to no other."
            )
        if found:
            positions[name] = found[0]
        elif name in required:
            raise UserError(
                f"{sheet.path} has no column `{name}`: line {sheet.line} has "
                f"{some([repr(cell[:40]) for cell in sheet.header if cell], 10) or 'no heading'}. "
                f"The table needs a header with {' and '.join(f'`{c}`' for c in required)}."
            )
    return positions


def _home_of(names: Sequence[str], table: Path, find: Callable[[str], str]) -> str:
    """Where the files are if none is beside the table, as with labels.csv and images/."""
    root = table.absolute().parent

    def holds(folder: str, name: str) -> bool:
        return os.path.lexists(root / find(folder + name))

    if any(holds("", name) for name in names):
        return ""
    folders = sorted(f"{entry.name}/" for entry in root.iterdir() if entry.is_dir())
    homes = [folder for folder in folders if any(holds(folder, name) for name in names[:10])]
    if len(homes) > 1:
        raise UserError(
            f"The files that {table} names are not beside it, and {some(homes)} each have some. "
            "Start each path with its folder, or move the table into that folder."
        )
    return homes[0] if homes else ""


def _finder(root: Path) -> Callable[[str], str]:
    """From a path as typed to the file's own, which starts from `root` if it lies below it."""
    prefixes = [f"{folder.as_posix().rstrip('/')}/" for folder in (root, root.resolve())]

    def exists(name: str) -> bool:
        return os.path.lexists(os.path.join(root, name))  # noqa: PTH118

    @functools.cache
    def spellings(folder: str) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        try:
            for name in os.listdir(root / folder):  # noqa: PTH208
                found.setdefault(folded(name), []).append(name)
        except (OSError, ValueError):
            pass  # The image is then reported as missing.
        return found

    def respelt(name: str) -> str:
        """Windows and macOS ignore letter case, and macOS the way accents are stored."""
        folder, base = posixpath.split(name)
        if not base or len(name) > _LONGEST_PATH or exists(name):
            return name
        folder = respelt(folder)
        similar = spellings(folder).get(folded(base), [])
        similar = [other for other in similar if tidy(other) == tidy(base)] or similar
        return posixpath.join(folder, similar[0] if len(similar) == 1 else base)

    def find(typed: str) -> str:
        name = posixpath.normpath(os.path.expanduser(typed.replace("\\", "/")))  # noqa: PTH111
        name = respelt(name)
        return next((name[len(start) :] for start in prefixes if name.startswith(start)), name)

    return find
