"""From tables that name images to a listing."""

import functools
import itertools
import posixpath
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ula_jax.data.formats import has_image_suffix
from ula_jax.data.own.bias import with_bias
from ula_jax.data.own.columns import Columns, read_columns
from ula_jax.data.own.listing import TEST, Listing, Row
from ula_jax.data.own.locating import ImageFinder
from ula_jax.data.own.names import folded, path_order, split_within, tidy
from ula_jax.data.own.roles import (
    HEADINGS,
    Hints,
    Roles,
    UndecidedError,
    assign_roles,
    cue_columns,
    hot_labels,
    path_column,
    unused_warnings,
)
from ula_jax.data.own.splits import parse_splits, split_words
from ula_jax.data.own.table_splits import (
    require_known_folders,
    require_known_tables,
    split_folders,
    split_of_table,
)
from ula_jax.data.own.unlabelled import labelled
from ula_jax.data.sheet import keyword
from ula_jax.errors import UserError
from ula_jax.wording import some


class ImageTable(NamedTuple):
    """A table, and which of its columns names the images that `finder` looks for."""

    columns: Columns
    images: int
    finder: ImageFinder

    @property
    def names(self) -> list[str]:
        return self.columns.cells[self.images]


def open_table(path: Path, given: Roles, needs_labels: bool = True) -> ImageTable:
    expected = [{*HEADINGS[role], *map(keyword, given.get(role, ()))} for role in HEADINGS]
    table = read_columns(path, expected, given.get("label", ()) if needs_labels else None)
    finder = ImageFinder(path.absolute().parent)
    images = path_column(table, given, finder.share_found)
    heading = table.headings[images]
    is_id = not has_image_suffix(table.cells[images][0]) and heading != str(images + 1)
    if (
        table.separator
        and is_id
        and keyword(heading) not in expected[0]
        and finder.share_found([heading])
    ):
        table = table._replace(  # A list of ids, whose first row looked like a header.
            headings=[str(at + 1) for at in range(len(table.cells))],
            cells=[[top, *cells] for top, cells in zip(table.headings, table.cells, strict=True)],
            lines=[table.lines[0] - 1, *table.lines],
        )
    return ImageTable(table, images, finder)


def list_paths(path: Path) -> Listing:
    """The paths alone, in the file's order."""
    table = open_table(path, {}, needs_labels=False)
    _require_closed_quotes(table.columns, [table.images])
    lines = itertools.compress(table.columns.lines, table.names)
    names = list(filter(None, table.names))
    found = table.finder.find(names, [""] * len(names), [split_within(path.stem)] * len(names))
    rows = [Row(name, line=line) for name, line in zip(found, lines, strict=True)]
    return Listing(str(path), rows, path.absolute().parent, warnings=table.columns.warnings)


def list_tables(
    tables: Sequence[ImageTable], data: Path, hints: Hints, last_is_label: bool = True
) -> Listing:
    """The rows, sorted by path, so that their order in a file has no effect on a run.

    `data` is the one table, or the folder that they were found in. In a folder, the names of the
    tables, or else of the images' folders, give the splits if no column does.
    """
    table, given = _stacked(tables), hints.roles
    roles = assign_roles(table, tables[0].images, given, last_is_label)
    _require_closed_quotes(table, [at for columns in roles.values() for at in columns])
    owners = [one for one in tables for _ in one.names]

    def where(row: int) -> str:
        return f"{owners[row].columns.path}, {table.unit} {table.lines[row]}"

    def cells(role: str) -> list[str]:
        return table.cells[roles[role][0]] if roles[role] else [""] * len(owners)

    def finding(rows: list[int]) -> str:
        said = [f"{where(at)}: the label is {_shown(labels[at])}" for at in rows[:3]]
        return "; ".join(said) + f" ({len(rows):,} rows in all)" * (len(rows) > 3)

    root = data if data.is_dir() else data.parent
    labels = hot_labels(table, roles["label"]) if roles["label"][1:] else cells("label")
    words, split_source = cells("split"), ""
    if roles["split"]:
        words = split_words(table.headings[roles["split"][0]], words)
    elif "split" not in given and data.is_dir():
        named = [split_of_table(one.columns.path.relative_to(root)) for one in tables]
        words = [word for one, word in zip(tables, named, strict=True) for _ in one.names]
        split_source = "the names of the tables" * any(words)
    parts = _parts(tables, cells("path"), labels, words, where)
    kept, labels, warnings = labelled(labels, parts, hints, "image", finding)
    names = list(_files(tables, root, labels, words))
    if len(tables) > 1:
        _require_apart([(names[at], owners[at].columns.path) for at in kept])
    is_unsaid = not roles["split"] and "split" not in given
    folders = split_folders(names, labels) if is_unsaid and len(set(words)) == 1 else []
    if folders and not data.is_dir():
        warnings.append(
            f"The images lie in folders named {some(sorted({*folders} - {''}))}, but "
            f"{data.name} has no split column, so all are trained on. Add one, or give the "
            "folder in place of the table."
        )
    elif folders and all(folders):
        words, split_source = folders, "the names of the folders"
    elif is_unsaid and data.is_dir() and not hints.known_classes:
        if folders and not split_source:
            require_known_folders(root, [names[at] for at in kept if not folders[at]])
        require_known_tables(root, {owners[at].columns.path: words[at] for at in kept})
    if split_source:
        words = [word or "train" for word in words]
    splits, other_tests = parse_splits([words[at] for at in kept], lambda at: where(kept[at]))
    groups = cells("group")
    unused = [
        at for at in range(len(table.cells)) if not any(at in used for used in roles.values())
    ]
    others = cue_columns(table.headings, unused)
    rows = [
        Row(
            names[at], labels[at], split, "", table.lines[at], groups[at],
            tuple(table.cells[column][at] for column in others),
        )
        for at, split in zip(kept, splits, strict=True)
    ]  # fmt: skip
    warnings += unused_warnings(table, unused, given, is_grouped=bool(roles["group"]))
    listing = Listing(
        str(data),
        rows,
        root.absolute(),
        typed=True,
        warnings=(*(warning for one in tables for warning in one.columns.warnings), *warnings),
        reading=_reading(tables, root, table, roles, unused, split_source),
        other_tests=other_tests,
        other_headings=tuple(table.headings[at] for at in others),
    )
    biases = {table.headings[at]: [table.cells[at][row] for row in kept] for at in roles["bias"]}
    return _sorted(with_bias(listing, biases))


def _stacked(tables: Sequence[ImageTable]) -> Columns:
    """One below the other, with the columns of the first, and then any that only others have."""
    first = tables[0].columns
    if len(tables) == 1:
        return first
    path = first.headings[tables[0].images]
    parts = [dict(zip(one.columns.headings, one.columns.cells, strict=True)) for one in tables]
    for one, part in zip(tables, parts, strict=True):
        if (heading := one.columns.headings[one.images]) != path:
            part[path] = part.pop(heading)
    headings = list(dict.fromkeys(itertools.chain(*parts)))
    cells = [
        [cell for part in parts for cell in part.get(heading) or [""] * len(part[path])]
        for heading in headings
    ]
    lines = [line for one in tables for line in one.columns.lines]
    return first._replace(headings=headings, cells=cells, lines=lines)


def _parts(
    tables: Sequence[ImageTable],
    names: Sequence[str],
    labels: Sequence[str],
    words: Sequence[str],
    where: Callable[[int], str],
) -> list[str | None]:
    """As `labelled` takes them. A row with neither a path nor a label is passed over."""
    if gaps := [at for at, name in enumerate(names) if not name and tidy(labels[at])]:
        said = [f"{where(at)}: the path is empty, beside {labels[at]!r}" for at in gaps]
        raise UserError(f"{some(said, 3)}. Fill it in, or delete the row.")
    if not any(names):
        raise UndecidedError(f"{where(0)}: the path is empty, as in every row. Fill them in.")
    tests = {word for word in set(words) if split_within(word) == TEST}
    files = (file for one in tables for file in [str(one.columns.path)] * len(one.names))
    return [
        (word if word in tests else file) if name else None
        for name, word, file in zip(names, words, files, strict=True)
    ]


def _shown(label: str) -> str:
    return repr(label) if tidy(label) else "empty"


def _files(
    tables: Sequence[ImageTable], root: Path, labels: Sequence[str], words: Sequence[str]
) -> Iterator[str]:
    """Each row's image, from `root`."""
    start, meaning = 0, functools.cache(split_within)
    for one in tables:
        rows, path = slice(start, start := start + len(one.names)), one.columns.path
        splits = [meaning(word or path.stem) for word in words[rows]]
        found, folder = (
            one.finder.find(one.names, labels[rows], splits),
            path.parent.relative_to(root),
        )
        if folder.name:
            found = [posixpath.normpath(posixpath.join(folder.as_posix(), name)) for name in found]
        yield from found


def _require_apart(listed: Sequence[tuple[str, Path]]) -> None:
    table_of: dict[str, Path] = {}
    for name, path in listed:
        if table_of.setdefault(name, path) != path:
            raise UndecidedError(
                f"Both {table_of[name]} and {path} list {name}. Give the table to read in place "
                "of the folder, or move the other away."
            )


def _require_closed_quotes(table: Columns, columns: Sequence[int]) -> None:
    """A later row's quote may have closed one that was left open."""
    for at in columns if table.separator else ():
        for row, cell in enumerate(table.cells[at]):
            if "\n" in cell and table.separator in cell.partition("\n")[2]:
                raise UserError(f"{table.where(row)}: a double quote is never closed. Close it.")


def _reading(
    tables: Sequence[ImageTable],
    root: Path,
    table: Columns,
    roles: Mapping[str, list[int]],
    unused: Sequence[int],
    split_source: str,
) -> tuple[tuple[str, str], ...]:
    def listed(columns: Sequence[int]) -> str:
        return some([table.headings[at] for at in columns], 50)

    lines = {
        "Table": some([one.columns.path.relative_to(root).as_posix() for one in tables]),
        "Columns used": "; ".join(
            f"{role}={listed(roles[role])}" for role in HEADINGS if roles[role]
        ),
        "Columns not used": listed(unused),
        "Splits from": split_source,
    }
    return tuple(lines.items())


def _sorted(listing: Listing) -> Listing:
    fold = functools.cache(folded)

    def key(row: Row) -> tuple[object, ...]:
        return *path_order(row.name), row.split, fold(row.label), row.bias, row.group

    return replace(listing, rows=sorted(listing.rows, key=key))
