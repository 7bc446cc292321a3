"""Reads the predictions of a user's own model, and finds the example that each is for."""

# Paths are strings here, since a Path interns its parts, and Python 3.12 never frees those.
# ruff: noqa: PTH110, PTH118

import logging
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ula_jax.audit.pools import DATA, Pool
from ula_jax.data.own.columns import Columns, read_columns
from ula_jax.data.own.locating import ImageFinder
from ula_jax.data.own.names import match_names, number_of, tidy, whole_number
from ula_jax.data.own.roles import HEADINGS
from ula_jax.data.sheet import keyword
from ula_jax.data.types import About
from ula_jax.errors import UserError
from ula_jax.models.pretrained import refuse_pickles
from ula_jax.wording import counted, some

_log = logging.getLogger(__name__)
_PATH = (*HEADINGS["path"], "name", "names", "id", "imageid", "imgid", "row")
_PREDICTION = (
    "prediction", "predictions", "predicted", "pred", "preds", "ypred", "predictedlabel",
    "predictedclass", "predlabel", "predclass",
)  # fmt: skip
_LEAST_PART = 20
_FORM = (
    "Give a table with the columns `path` and `prediction`, or with a column of probabilities "
    "under each class's name. Write names, since a class's number depends on their order."
)
_TITLES = {"test": "test split", "field": "field data"}


def read_predictions(
    path: Path,
    pools: Sequence[Pool],
    training_size: int,
    unscored: Sequence[About],
    classes: Sequence[str],
) -> dict[str, np.ndarray]:
    """For each pool that the file has any of, each example's class, or -1.

    A split may be left out as a whole. `unscored` are examples that the file may have as well.
    """
    refuse_pickles(path)
    table = read_columns(path, [_PATH, (*_PREDICTION, *map(keyword, classes))])
    names, guesses = _column(table, _PATH), _guesses(table, classes)
    rows = [at for at, pair in enumerate(zip(names, guesses, strict=True)) if any(pair)]
    names, guesses = ([cells[at] for at in rows] for cells in (names, guesses))
    sets = [*(pool.about for pool in pools), *unscored]
    found, numbers = _located(names, sets, str(path.parent)), _class_numbers(set(guesses), classes)
    by_file = {file: numbers.get(guess, 0) for file, guess in zip(found, guesses, strict=True)}
    predicted = {
        pool.name: np.array([by_file.get(file, -1) for file in _files(pool.about)], np.int32)
        for pool in pools
    }
    faults = [
        *_strays(names, found),
        *_repeats(names, found),
        *(gap for pool in pools for gap in _gaps(pool, predicted[pool.name], training_size)),
    ]
    if unknown := sorted(set(guesses) - numbers.keys()):
        faults.append(
            f"It predicts {counted(len(unknown), 'unknown class')}: "
            f"{some(list(map(repr, unknown)))}. Write the classes' names: {some(classes, 20)}."
        )
    if not faults and all((each < 0).all() for each in predicted.values()):
        faults.append("It has no row for the training data, the test split or the field data.")
    if faults:
        raise UserError("\n  ".join([f"{path} does not fit the data.", *faults]))
    for warning in table.warnings:
        _log.warning("%s", warning)
    return {name: each for name, each in predicted.items() if (each >= 0).any()}


def _files(about: About) -> list[str]:
    """Each example's whole path or, for an embedding, its array's and its name."""
    home = os.path.realpath(about.home)
    if about.home.is_dir():
        return [tidy(os.path.normpath(os.path.join(home, name))) for name in about.names]
    return [tidy(os.path.normpath(f"{home}:{name}")) for name in about.names]


def _located(names: Sequence[str], sets: Sequence[About], beside: str) -> list[str | None]:
    """One of `_files` for each name, which may start here, beside the table, or in its data."""
    by_home: dict[Path, dict[str, str]] = {}
    for about in sets:
        by_home.setdefault(about.home, {}).update(
            zip(map(tidy, about.names), _files(about), strict=True)
        )
    known = {file for files in by_home.values() for file in files.values()}

    def whole(name: str) -> str | None:
        paths = (os.path.join(start, name) for start in ("", beside))
        spelt = (tidy(resolve(p)) for p in paths for resolve in (os.path.abspath, os.path.realpath))
        return next(filter(known.__contains__, spelt), None)

    found = {name: whole(name) for name in names}
    rest = [name for name, file in found.items() if not file]
    fits = {home: _within(home, files, rest, list(by_home)) for home, files in by_home.items()}
    # Rows are called 0, 1, 2 in every array. A table that has just one set's is for that set.
    exact = {a.home for a in sets if set(map(tidy, a.names)) == set(map(tidy, rest))}
    exact |= {home for home, fit in fits.items() if len(by_home[home]) == len(fit) == len(rest)}
    for name in rest:
        files = {fit[name] for home, fit in fits.items() if name in fit and home in (exact or fits)}
        found[name] = files.pop() if len(files) == 1 else None
    return list(map(found.get, names))


def _within(
    home: Path, files: dict[str, str], names: Sequence[str], homes: Sequence[Path]
) -> dict[str, str]:
    """The file of each name that fits one in `home`, as a table of labels would be read."""
    fits = {name: files[tidy(name)] for name in names if tidy(name) in files}
    others = {each.name for each in homes} - {home.name}
    rest = [
        name
        for name in names
        if not (
            name in fits or os.path.exists(name) or others & {*name.replace("\\", "/").split("/")}
        )
    ]
    if rest and home.is_dir():
        paths = ImageFinder(home).find(rest, [""] * len(rest), [None] * len(rest))
        fits |= {n: files[tidy(p)] for n, p in zip(rest, paths, strict=True) if tidy(p) in files}
    return fits


def _guesses(table: Columns, classes: Sequence[str]) -> list[str]:
    """The column of predictions, or else the class with the highest probability in each row."""
    words = list(map(keyword, table.headings))
    for start in () if set(words) & set(_PREDICTION) else ("", "p", "prob", "probability", "score"):
        if set(wanted := [start + keyword(name) for name in classes]) <= set(words):
            columns = [table.cells[words.index(word)] for word in wanted]
            chances = np.array(
                [[number_of(c.rstrip("% ")) for c in each] for each in columns], float
            )
            best = np.nan_to_num(chances, nan=-np.inf).argmax(axis=0)
            return [
                classes[k] * bool(np.isfinite(c).all())
                for k, c in zip(best, chances.T, strict=True)
            ]
    return _column(table, _PREDICTION)


def _column(table: Columns, headings: Sequence[str]) -> list[str]:
    words = list(map(keyword, table.headings))
    if found := [words.index(heading) for heading in headings if heading in words]:
        return table.cells[found[0]]
    if words == ["1", "2"]:  # It has no header.
        return table.cells[headings is _PREDICTION]
    raise UserError(
        f"{table.path} has no column `{headings[0]}`. It has: {some(table.headings, 20)}. {_FORM}"
    )


def _class_numbers(guesses: set[str], classes: Sequence[str]) -> dict[str, int]:
    """A spreadsheet may have turned the class 007 into 7, or 1 into 1.0."""
    digits = Counter(map(whole_number, classes))
    by_digits = {n: name for name in classes if (n := whole_number(name)) and digits[n] == 1}
    named = {g: by_digits[n] for g in guesses if (n := whole_number(g)) in by_digits}
    return {g: classes.index(name) for g, name in (named | match_names(guesses, classes)).items()}


def _strays(names: Sequence[str], found: Sequence[str | None]) -> list[str]:
    strays = [name or "an empty one" for name, file in zip(names, found, strict=True) if not file]
    fault = (
        f"It has {counted(len(strays), 'extra path')} (not in the data, or not unique there): "
        f"{some(strays)}. Start each with its folder or its array, as in field.npz:0. Or "
        "delete those rows or, for images from the field, add --field."
    )
    return [fault] if strays else []


def _repeats(names: Sequence[str], found: Sequence[str | None]) -> list[str]:
    counts, name_of = Counter(filter(None, found)), dict(zip(found, names, strict=True))
    repeated = [name_of[file] for file, count in counts.items() if count > 1]
    fault = f"It repeats {counted(len(repeated), 'path')}: {some(repeated)}. Keep one row for each."
    return [fault] if repeated else []


def _gaps(pool: Pool, predicted: np.ndarray, training_size: int) -> list[str]:
    """Up to half of a set is a part that was held out on purpose. More is a table with gaps."""
    parts = np.split(np.arange(len(pool)), [training_size] * (pool.name == DATA))
    if all(len(set(predicted[rows] < 0)) < 2 for rows in parts):
        return []
    missing = [pool.about.names[row] for row in np.flatnonzero(predicted < 0).tolist()]
    gaps = (
        f"missing {len(missing):,} of the {len(pool):,} examples of the "
        f"{_TITLES.get(pool.name, 'data')}: {some(missing)}."
    )
    if 2 * len(missing) >= len(pool) and np.sum(predicted >= 0) >= _LEAST_PART:
        _log.warning("The predictions are %s Your model is judged on the rest.", gaps)
        return []
    return [f"It is {gaps} Predict those too, or keep only the rows that your model held out."]
