"""From tables that name images to a listing."""

import functools
import itertools
import posixpath
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ula_jax.data.formats import has_image_suffix
from ula_jax.data.own.bias import with_bias
from ula_jax.data.own.columns import Columns, read_columns
from ula_jax.data.own.finder import ImageFinder
from ula_jax.data.own.listing import TEST, TRAIN, Listing, Row
from ula_jax.data.own.names import folded, path_order, split_of, split_within, tidy
from ula_jax.data.own.roles import (
    HEADINGS,
    Roles,
    UndecidedError,
    assign_roles,
    hot_labels,
    may_name_a_cue,
    path_column,
    unused_warnings,
)
from ula_jax.data.own.splits import parse_splits, split_words
from ula_jax.data.sheet import keyword
from ula_jax.errors import UserError
from ula_jax.wording import counted, some

_MOST_OTHER_COLUMNS = 200


class ImageTable(NamedTuple):
    """A table, and which of its columns names the images that `finder` looks for."""

    columns: Columns
    images: int
    finder: ImageFinder

    @property
    def names(self) -> list[str]:
        return self.columns.cells[self.images]


def open_table(path: Path, given: Roles) -> ImageTable:
    expected = [{*HEADINGS[role], *map(keyword, given.get(role, ()))} for role in HEADINGS]
    table, finder = read_columns(path, expected), ImageFinder(path.absolute().parent)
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
    table = open_table(path, {})
    _require_closed_quotes(table.columns, [table.images])
    lines = itertools.compress(table.columns.lines, table.names)
    names = list(filter(None, table.names))
    found = table.finder.find(names, [""] * len(names), [split_within(path.stem)] * len(names))
    rows = [Row(name, line=line) for name, line in zip(found, lines, strict=True)]
    return Listing(str(path), rows, path.absolute().parent, warnings=table.columns.warnings)


def list_tables(
    tables: Sequence[ImageTable], data: Path, given: Roles, last_is_label: bool = True
) -> Listing:
    """The rows, sorted by path, so that their order in a file has no effect on a run.

    `data` is the one table, or the folder that they were found in. In a folder, the names of the
    tables, or else of the images' folders, give the splits if no column does.
    """
    table = _stacked(tables)
    roles = assign_roles(table, tables[0].images, given, last_is_label)
    _require_closed_quotes(table, [at for columns in roles.values() for at in columns])
    owners = [one for one in tables for _ in one.names]

    def where(row: int) -> str:
        return f"{owners[row].columns.path}, {table.unit} {table.lines[row]}"

    def cells(role: str) -> list[str]:
        return table.cells[roles[role][0]] if roles[role] else [""] * len(owners)

    root = data if data.is_dir() else data.parent
    labels = hot_labels(table, roles["label"]) if roles["label"][1:] else cells("label")
    words, split_source = cells("split"), ""
    if roles["split"]:
        words = split_words(table.headings[roles["split"][0]], words)
    elif "split" not in given and data.is_dir():
        words = [word for one in tables for word in [_split_word(one, root)] * len(one.names)]
        split_source = "the names of the tables" * any(words)
    kept, warnings = _labelled_rows(tables, cells("path"), labels, words, where)
    names = list(_files(tables, root, labels, words))
    if len(tables) > 1:
        _require_apart([(names[at], owners[at].columns.path) for at in kept])
    if (
        len(set(words)) == 1
        and not roles["split"]
        and "split" not in given
        and (folders := _split_folders(names))
    ):
        if data.is_dir():
            words, split_source = folders, "the names of the folders"
        else:
            warnings.append(
                f"The images lie in folders named {some(sorted({*folders} - {''}))}, but "
                f"{data.name} has no split column, so all are trained on. Add one, or give the "
                "folder in place of the table."
            )
    if split_source:
        words = [word or "train" for word in words]
    splits, other_tests = parse_splits([words[at] for at in kept], lambda at: where(kept[at]))
    groups = cells("group")
    unused = [
        at for at in range(len(table.cells)) if not any(at in used for used in roles.values())
    ]
    others = [at for at in unused if may_name_a_cue(table.headings[at])][:_MOST_OTHER_COLUMNS]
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


def _labelled_rows(
    tables: Sequence[ImageTable],
    names: Sequence[str],
    labels: Sequence[str],
    words: Sequence[str],
    where: Callable[[int], str],
) -> tuple[list[int], list[str]]:
    """A table or a test split may have no labels at all, as in a contest. Other gaps are slips."""
    blank = {label for label in set(labels) if not tidy(label)}
    tests = {word for word in set(words) if split_within(word) == TEST}
    files = [file for one in tables for file in [str(one.columns.path)] * len(one.names)]
    parts = [word if word in tests else file for word, file in zip(words, files, strict=True)]
    labelled = {part for part, label in zip(parts, labels, strict=True) if label not in blank}
    kept, gaps, unlabelled = [], [], Counter[str]()
    for at, (name, label) in enumerate(zip(names, labels, strict=True)):
        if name and label not in blank:
            kept.append(at)
        elif name and labelled and parts[at] not in labelled:
            unlabelled[parts[at]] += 1
        elif name or label not in blank:
            gaps.append(
                f"{where(at)}: the {'label' if name else 'path'} is empty, beside {name or label!r}"
            )
    if gaps:
        raise UserError(f"{some(gaps, 3)}. Fill it in, or delete the row.")
    return kept, [
        f"Left out {counted(count, 'image')} of {part}, which has no labels. `ula predict` can "
        "label them."
        for part, count in unlabelled.items()
    ]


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


def _split_word(table: ImageTable, root: Path) -> str:
    """What a table's name, less any number of a shard, or else its folder's, says of the split."""
    path = table.columns.path.relative_to(root)
    parts = (re.sub(r"-\d+-of-\d+.*", "", path.stem), *reversed(path.parts[:-1]))
    return next((part for part in parts if split_within(part) is not None), "")


def _split_folders(names: Sequence[str]) -> list[str]:
    """Each image's folder that names a split, if training and another split have one."""

    @functools.cache
    def word(folder: str) -> str:
        return next(
            (part for part in reversed(folder.split("/")) if split_of(part) is not None), ""
        )

    words = [word(name.rpartition("/")[0]) for name in names]
    splits = set(map(split_of, set(words)))
    return words if TRAIN in splits and None not in splits and len(splits) > 1 else []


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
