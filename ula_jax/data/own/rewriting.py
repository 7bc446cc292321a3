"""A user's data, written anew as a table or as arrays that every command reads."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ula_jax.data.own.columns import read_columns
from ula_jax.data.own.listing import Listing
from ula_jax.data.own.names import match_names, tidy
from ula_jax.data.own.roles import HEADINGS
from ula_jax.data.sheet import keyword
from ula_jax.errors import UserError
from ula_jax.wording import some

_DECIDED = HEADINGS["path"], ("action", "decision"), HEADINGS["label"]
_ACTIONS = ("keep", "relabel", "drop")
_SPLITS = ("train", "validation", "test")


def decided(listing: Listing, path: Path) -> tuple[Listing, np.ndarray]:
    """The listing with its new labels, and the rows that a file of decisions keeps."""
    table = read_columns(path, _DECIDED, may_be_empty=True)
    words = list(map(keyword, table.headings))
    found = [next((words.index(word) for word in each if word in words), None) for each in _DECIDED]
    if None in found[:2]:
        raise UserError(
            f"{path} needs the columns `path`, `action` and `label`, as the report writes them. "
            f"It has: {some(table.headings)}."
        )
    columns = [[""] * len(table.lines) if at is None else table.cells[at] for at in found]
    home = listing.inputs if isinstance(listing.inputs, Path) else None
    rows_of: dict[str, list[int]] = {}
    for at, row in enumerate(listing.rows):
        for name in {row.name, str(home / row.name) if home else row.name}:
            rows_of.setdefault(_spelling(name), []).append(at)
    classes = sorted({row.label for row in listing.rows})
    known, chosen = match_names(columns[2], classes), dict[int, str | None]()
    for at, (name, action, label) in enumerate(zip(*columns, strict=True)):
        if not (action := action.strip().lower()):
            continue
        if action not in _ACTIONS:
            raise UserError(
                f"{table.where(at)}: the action is {action!r}. Write keep, relabel or drop."
            )
        if _spelling(name) not in rows_of:
            raise UserError(
                f"{table.where(at)}: {name!r} is not in {listing.origin}. Correct that path."
            )
        if action == "relabel" and label not in known:
            raise UserError(
                f"{table.where(at)}: {label!r} is none of the classes: {some(classes, 20)}."
            )
        for each in rows_of[_spelling(name)]:
            new = {"keep": listing.rows[each].label, "relabel": known.get(label)}.get(action)
            if chosen.setdefault(each, new) != new:
                raise UserError(
                    f"{table.where(at)}: {name!r} has two decisions that differ. Keep one."
                )
    rows = [row._replace(label=chosen.get(at) or row.label) for at, row in enumerate(listing.rows)]
    kept = [at for at in range(len(rows)) if chosen.get(at, "") is not None]
    return replace(listing, rows=rows), np.array(kept, int)


def without_leaks(splits: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Each group goes whole to one of its splits: the one that is shortest of its size."""
    groups, sizes = np.unique(groups, return_inverse=True)[1], np.bincount(splits)
    counts = np.zeros((groups.max() + 1, len(sizes)), int)
    np.add.at(counts, (groups, splits), 1)
    homes, is_parted = counts.argmax(axis=1), np.count_nonzero(counts, axis=1) > 1
    filled = counts[~is_parted].sum(axis=0)
    for group in np.flatnonzero(is_parted):
        homes[group] = np.argmin(np.where(counts[group], filled / np.maximum(sizes, 1), np.inf))
        filled[homes[group]] += counts[group].sum()
    return homes[groups]


def columns_of(
    listing: Listing, beside: Path | None, splits: np.ndarray, groups: np.ndarray
) -> dict[str, Sequence[Any]]:
    """By heading. A path starts from the folder `beside` if it lies below it, and else is whole."""
    rows, home = listing.rows, listing.inputs

    def path(name: str) -> str:
        if not isinstance(home, Path):
            return name
        whole = home.absolute() / name
        return (
            whole.relative_to(beside) if beside and whole.is_relative_to(beside) else whole
        ).as_posix()

    names = _SPLITS + listing.other_tests
    columns: dict[str, Sequence[Any]] = {
        "path": [path(row.name) for row in rows],
        "label": [row.label for row in rows],
        "split": [names[split] for split in splits],
        "group": groups.tolist(),
    }
    if any(row.bias for row in rows):
        columns["bias"] = [row.bias for row in rows]
    for at, heading in enumerate(listing.other_headings):
        is_taken = any(keyword(heading) in each for each in HEADINGS.values()) and heading != "bias"
        columns[f"own {heading}" if is_taken else heading] = [row.others[at] for row in rows]
    return columns


def as_npz(columns: Mapping[str, Sequence[Any]], features: Mapping[str, np.ndarray]) -> bytes:
    names = {"path": "names", "label": "labels"}
    arrays: dict[str, Any] = {names.get(h, h): np.array(cells) for h, cells in columns.items()}
    arrays.update(features)
    np.savez(file := io.BytesIO(), **arrays)
    return file.getvalue()


def _spelling(name: str) -> str:
    return tidy(name.replace("\\", "/")).removeprefix("./")
