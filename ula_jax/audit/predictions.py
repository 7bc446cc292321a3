"""Reads the predictions of a user's own model, and finds the example that each is for."""

# Paths are strings here, since a Path interns its parts, and Python 3.12 never frees those.
# ruff: noqa: PTH100, PTH110, PTH118, PTH121

import itertools
import logging
import os
import posixpath
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ula_jax.audit.pools import DATA, Pool
from ula_jax.data.formats import has_image_suffix
from ula_jax.data.own.columns import Columns, read_columns
from ula_jax.data.own.names import match_names, whole_number
from ula_jax.data.own.roles import HEADINGS
from ula_jax.data.sheet import keyword
from ula_jax.data.types import About
from ula_jax.errors import UserError
from ula_jax.models.pretrained import refuse_pickles
from ula_jax.wording import counted, printable, some

_log = logging.getLogger(__name__)
_PATH = (*HEADINGS["path"], "name", "names", "id", "imageid", "imgid", "row")
_PREDICTION = (
    "prediction", "predictions", "predicted", "pred", "preds", "ypred", "predictedlabel",
    "predictedclass", "predlabel", "predclass",
)  # fmt: skip
_LEAST_PART = 20
_FORM = "Give a table with the columns `path` and `prediction`, as `ula predict` writes it."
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
    table = read_columns(path, [_PATH, _PREDICTION])
    names, guesses = _column(table, _PATH), _column(table, _PREDICTION)
    rows = [at for at, pair in enumerate(zip(names, guesses, strict=True)) if any(pair)]
    names, guesses = ([cells[at] for at in rows] for cells in (names, guesses))
    index = _Index([*(pool.about for pool in pools), *unscored])
    found = index.find(names, str(path.parent))
    number_of = _class_numbers(set(guesses), classes)
    by_file = {file: number_of.get(guess, 0) for file, guess in zip(found, guesses, strict=True)}
    predicted = {
        pool.name: np.array([by_file.get(file, -1) for file in files], np.int32)
        for pool, files in zip(pools, index.files, strict=False)
    }
    faults = [
        *_strays(names, found),
        *_repeats(names, found),
        *(gap for pool in pools for gap in _gaps(pool, predicted[pool.name], training_size)),
    ]
    if unknown := sorted(set(guesses) - number_of.keys()):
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


class _Index:
    """Every example's `file`: its whole path or, for an embedding, its array's and its name."""

    def __init__(self, sets: Sequence[About]) -> None:
        self.files: list[list[str]] = []
        self._by_name: dict[str, str] = {}
        self._by_stem: dict[str, list[tuple[str, str]]] = defaultdict(list)
        for about in sets:
            is_folder, names = about.home.is_dir(), list(map(_plain, about.names))
            home = _plain(os.path.abspath(about.home))
            self.files.append(
                [
                    posixpath.normpath(posixpath.join(home, n)) if is_folder else f"{home}:{n}"
                    for n in names
                ]
            )
            for name, file in zip(names, self.files[-1], strict=True):
                self._by_name.setdefault(name, file)
                self._by_stem[_stem(name)].append((name, file))
        self._known = {file for files in self.files for file in files}

    def find(self, names: Sequence[str], beside: str) -> list[str | None]:
        """Paths may start here, beside the table, in the data, or on another machine."""
        exact = [self._exactly(_plain(name), beside) for name in names]
        taken = set(exact)
        return [
            file or self._by_ending(_plain(n), taken) for n, file in zip(names, exact, strict=True)
        ]

    def _exactly(self, name: str, beside: str) -> str | None:
        paths = (_plain(os.path.abspath(os.path.join(start, name))) for start in ("", beside))
        return next(filter(self._known.__contains__, paths), self._by_name.get(name))

    def _by_ending(self, name: str, taken: set[str | None]) -> str | None:
        def shared(file: str) -> int:
            folders = zip(file.split("/")[::-1], name.split("/")[::-1], strict=False)
            return sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], folders))

        is_here = os.path.exists(name)
        fitting = [
            file
            for own, file in self._by_stem.get(_stem(name), ())
            if (
                os.path.exists(file) and os.path.samefile(name, file)
                if is_here
                else name.endswith((f"/{own}", f":{own}"))
                or file.endswith(f"/{name}")
                or name == _stem(own)
            )
        ]
        most = max(map(shared, fitting), default=0)
        best = {file for file in fitting if shared(file) == most}
        return best.pop() if len(best) == 1 and (is_here or taken.isdisjoint(best)) else None


def _plain(name: str) -> str:
    return unicodedata.normalize("NFC", printable(name).replace("\\", "/")).removeprefix("./")


def _stem(name: str) -> str:
    last = name.rpartition("/")[2].rpartition(":")[2]
    return last.rpartition(".")[0] if has_image_suffix(last) else last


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
        f"{some(strays)}. Correct or delete those rows or, for images from the field, add --field."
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
