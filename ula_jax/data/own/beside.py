"""Decides whether a folder's classes come from its subfolders, or from tables that lie in it."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ula_jax.data.files import files_under
from ula_jax.data.formats import TABLE_SUFFIXES, suffix_of
from ula_jax.data.own.folders import images_among, level_of, list_folder
from ula_jax.data.own.listing import TRAIN, Listing
from ula_jax.data.own.locating import TABLE_FOLDER
from ula_jax.data.own.names import naturally_sorted, split_within, words_of
from ula_jax.data.own.parquet import PACKED
from ula_jax.data.own.roles import HEADINGS, Hints, Roles, UndecidedError
from ula_jax.data.own.table import ImageTable, list_tables, open_table
from ula_jax.data.sheet import keyword
from ula_jax.errors import UserError
from ula_jax.wording import counted, some

# Text and JSON files are mostly notes, so a table among them has to have a telling name.
_TELLING = re.compile(r"labels?|metadata|annotations?|list|data|dataset|export|project|instances")
_NOT_LABELS = re.compile(r"submissions?|predictions?")
_SHARD = re.compile(r"(?i).*(part|shard|batch|chunk|fold|folder|images?|imgs?|data)[\W_]*\d+")
_BY_FOLDERS = "To take the classes from the folders, pass --column label=level1."


def list_folder_or_tables(root: Path, hints: Hints) -> Listing:
    files, given = list(files_under(root)), hints.roles
    images, strays = images_among(root, files)
    levels = [level_of(name) for names in given.values() for name in names]
    paths = [] if any(levels) else _possible_tables(files, images)
    tables, faults = _describing([root / path for path in paths], given)
    if faults and not tables and (levels or not images):
        raise faults[0]
    try:
        folders = list_folder(root, images, strays, hints)
    except UserError as error:
        if not tables:
            raise type(error)(" ".join([str(error), *map(_unread, faults)])) from None
        listing = _with_unlisted(list_tables(tables, root, hints), images)
    else:
        labels = {row.label for row in folders.rows if row.split == TRAIN or hints.known_classes}
        are_shards = bool(labels) and all(map(_SHARD.fullmatch, labels))
        if are_shards and faults and not tables:
            raise UserError(f"{faults[0]} {_BY_FOLDERS}")
        if not tables:
            listing = folders
        elif len(labels) < 2 or are_shards:
            listing = _with_unlisted(list_tables(tables, root, hints), images)
        else:
            listing = _either(folders, tables, root, hints, images)
    return listing.warn(*map(_unread, faults))


def _either(
    folders: Listing, tables: Sequence[ImageTable], root: Path, hints: Hints, images: Sequence[str]
) -> Listing:
    """The tables, if they clearly label most of the images, and say more than the folders do."""
    named = some([table.columns.path.name for table in tables])
    if 2 * sum(len(table.names) for table in tables) < len(folders.rows):
        return folders.warn(
            f"Left out {named}, which lists few images. To read it, give that file."
        )
    try:
        listing = list_tables(tables, root, hints, last_is_label=False)
    except UndecidedError as doubt:
        return folders.warn(f"Left out {named}, and took the classes from the folders. {doubt}")
    except UserError as error:
        raise UserError(f"{error} {_BY_FOLDERS}") from None
    if _adds_nothing(listing, folders):
        line = ("Table not used for labels", f"{named}, which agrees with the folders")
        pairs = zip(folders.rows, listing.rows, strict=True)
        return replace(
            folders,
            rows=[row._replace(others=listed.others) for row, listed in pairs],
            other_headings=listing.other_headings,
            reading=(*folders.reading, line),
        ).warn(*listing.warnings)
    return _with_unlisted(listing, images)


def _possible_tables(files: Sequence[str], images: Sequence[str]) -> list[str]:
    """Those above all the images, or in a folder for a split or for tables, and metadata files."""
    home = posixpath.dirname(posixpath.commonprefix(images)) + "/"

    def is_possible(path: str) -> bool:
        folder, name = posixpath.split(path)
        words, suffix = words_of(name.rpartition(".")[0]), suffix_of(name)
        is_telling = any(map(_TELLING.fullmatch, words)) or split_within(name) is not None
        if any(map(_NOT_LABELS.fullmatch, words)) or (
            suffix in (".txt", ".json") and (not is_telling or path.rpartition(".")[0] in stems)
        ):
            return False
        above, last = posixpath.split(folder)
        if split_within(last) is not None or TABLE_FOLDER.fullmatch(last):
            folder = above
        return (
            not folder
            or home.startswith(f"{folder}/")
            or words == ["metadata"]
            or suffix == ".parquet"
        )

    stems = {image.rpartition(".")[0] for image in images}
    return list(
        naturally_sorted(
            path for path in files if suffix_of(path) in TABLE_SUFFIXES and is_possible(path)
        )
    )


def _describing(paths: Sequence[Path], given: Roles) -> tuple[list[ImageTable], list[UserError]]:
    """The tables that name images which are there, and the faults of those that are meant to."""
    tables, faults = [], []
    for path in paths:
        try:
            table = open_table(path, given)
        except UserError as error:
            is_meant = "metadata" in words_of(path.stem) or path.suffix.lower() == ".parquet"
            faults += [error] * (is_meant or not isinstance(error, UndecidedError))
            continue
        words = set(map(keyword, table.columns.headings))
        is_output = "prediction" in words and words.isdisjoint(HEADINGS["label"])
        if table.finder.share_found(table.names) and not is_output:
            tables.append(table)
    packed = [table.columns.path for table in tables if PACKED.fullmatch(table.names[0])]
    homes = {
        tuple(part for part in path.parent.parts if split_within(part) is None) for path in packed
    }
    if len(homes) > 1:  # A repository often has the same set in several sizes.
        folders = some(sorted({str(path.parent) for path in packed}))
        raise UserError(
            f"There are Parquet files of images in {folders}. Give one of those folders."
        )
    return tables, faults


def _adds_nothing(table: Listing, folders: Listing) -> bool:
    """Whether it has the folders' images, splits and classes, by whatever names, and no more."""
    if len(table.rows) != len(folders.rows):
        return False
    pairs = list(zip(table.rows, folders.rows, strict=True))
    classes = {(ours.label, theirs.label) for ours, theirs in pairs}
    is_one_to_one = len(classes) == len(dict(classes)) == len(set(dict(classes).values()))
    return is_one_to_one and all(
        a._replace(label=b.label, line=0, others=()) == b for a, b in pairs
    )


def _with_unlisted(listing: Listing, images: Sequence[str]) -> Listing:
    listed = {row.name for row in listing.rows}
    rest = [image for image in images if image not in listed]
    warning = (
        f"Left out {counted(len(rest), 'image')} that no table gives a label: {some(rest, 3)}."
    )
    return listing.warn(warning) if rest else listing


def _unread(fault: UserError) -> str:
    return f"Left out a table that could not be used. {fault}"
