"""Reads embeddings and their labels, from memory or from NumPy's files."""

import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ula_jax.data.own.bias import with_bias
from ula_jax.data.own.columns import Columns
from ula_jax.data.own.listing import TEST, Listing, Row
from ula_jax.data.own.names import as_text, split_within
from ula_jax.data.own.roles import Hints, Roles, cue_columns, position, unused_warnings
from ula_jax.data.own.splits import parse_splits, split_words, unnumbered
from ula_jax.data.own.unlabelled import labelled
from ula_jax.errors import UnlabelledError, UserError
from ula_jax.wording import counted, some

ARRAY_SUFFIXES = (".npz", ".npy")
_KEYS = {
    "features": ("features", "embeddings", "x", "feature", "embedding", "feats", "arr_0"),
    "labels": ("labels", "label", "y", "targets", "target", "arr_1"),
    "split": ("split", "splits"),
    "bias": ("bias",),
    "names": ("names",),
    "group": ("group", "groups"),
}
_ROLES = {"label": "labels", "split": "split", "bias": "bias", "group": "group", "path": "names"}
# What NumPy and pandas leave of a missing value, once a column is made of strings.
_MISSING = frozenset(("nan", "NaN", "<NA>", "NaT"))
_HOW_TO_SAVE = "Save it with np.savez(FILE, features=..., labels=...)."
_VIEW = re.compile(r"view_(\d+|subject|background|copies)")  # As `ula embed` names them.
_LEAST_SIDE = 8


def list_arrays(
    origin: str,
    features: Any,
    columns: Mapping[str, Any],
    hints: Hints | None,
    others: Columns | None = None,
    views: Mapping[str, np.ndarray] | None = None,
) -> Listing:
    """The rows in the order given. `columns` go by `_KEYS`. Only prediction has no `hints`."""
    matrix = _matrix(origin, features)
    keys = ("labels", "split", "names", "group")
    labels, words, names, groups = (_column(origin, k, columns.get(k), len(matrix)) for k in keys)

    def finding(rows: list[int]) -> str:
        written = {repr(labels[at]) if labels[at].strip() else "empty or `nan`" for at in rows}
        return (
            f"{origin}: there is no label in {counted(len(rows), 'row')}, counting from 0: "
            f"{some(list(map(str, rows)))}. It is {some(sorted(written))}"
        )

    words = unnumbered(words)
    kept, warnings = list(range(len(matrix))), list[str]()
    if hints:
        tests = {word for word in set(words) if split_within(word) == TEST}
        parts = [word if word in tests else "" for word in words]
        kept, labels, warnings = labelled(labels, parts, hints, "row", finding)
    splits, other_tests = parse_splits(
        [words[at] for at in kept], lambda at: f"{origin}, row {kept[at]}"
    )
    for name, view in (views := views or {}).items():
        if len(view) != len(matrix) or not np.isfinite(view).all():
            raise UserError(
                f"{origin}: `{name}` needs a finite row for each of the {len(matrix):,} rows of "
                "the features. Keep the same rows of every array, or leave that one out."
            )
    cells = others.cells if others else []
    rows = [
        Row(names[at] or str(at), labels[at], split, "", 0, groups[at], tuple(c[at] for c in cells))
        for at, split in zip(kept, splits, strict=True)
    ]
    listing = Listing(
        origin,
        rows,
        matrix if len(kept) == len(matrix) else matrix[kept],
        warnings=tuple(warnings),
        other_tests=other_tests,
        other_headings=tuple(others.headings if others else ()),
        views={name: view[kept].astype(np.float32, copy=False) for name, view in views.items()},
    )
    biases = {
        name: list(map(_column(origin, name, values, len(matrix)).__getitem__, kept))
        for name, values in _attributes("bias", columns.get("bias"))
    }
    return with_bias(listing, biases)


def list_npz(path: Path, hints: Hints) -> Listing:
    with _opened(path) as stored:
        keys = list(stored)
        named = {
            _ROLES[role]: [keys[position(str(path), keys, role, name)] for name in names]
            for role, names in hints.roles.items()
        }
        chosen = _chosen(path, stored, named, tuple(_KEYS), ("features", "labels"))
        loaded = {key: _array(path, stored, key) for found in chosen.values() for key in found}
        views = {
            k: _array(path, stored, k) for k in keys if k not in loaded and _is_view(stored, k)
        }
        unused = [key for key in keys if key not in loaded and key not in views]
        others = _others(path, stored, unused, loaded[chosen["features"][0]].shape[:1])
    if chosen["labels"][1:]:
        raise UserError(f"--column names several labels for {path}. Name the one array of classes.")
    arrays: dict[str, Any] = {name: loaded[found[0]] for name, found in chosen.items()}
    if "bias" in chosen:
        arrays["bias"] = {key: loaded[key] for key in chosen["bias"]}
    if "split" in chosen and arrays["split"].ndim == 1:
        arrays["split"] = split_words(
            chosen["split"][0], list(map(as_text, arrays["split"].tolist()))
        )
    used = "; ".join(f"{name}={some(found)}" for name, found in chosen.items())
    reading = ("Arrays used", used), ("Arrays only audited", some(others.headings, 50))
    listing = list_arrays(str(path), arrays.pop("features"), arrays, hints, others, views)
    warnings = unused_warnings(others, range(len(others.cells)), hints.roles, "group" in chosen)
    if unused := [key for key in unused if key not in others.headings]:
        warnings.append(
            f"Left out {counted(len(unused), 'array')} of {path.name}: {some(unused, 50)}. To use "
            "one as the split, the bias or the group, pass --column ROLE=NAME."
        )
    return replace(listing, reading=reading).warn(*warnings)


def list_embeddings(path: Path) -> Listing:
    """The features and names alone, for which an .npy file will do."""
    with _opened(path) as stored:
        chosen = _chosen(path, stored, {}, ("features", "names"), ("features",))
        arrays = {name: _array(path, stored, key) for name, (key,) in chosen.items()}
    if arrays["features"].ndim == 1:
        arrays["features"] = arrays["features"][None]
    return list_arrays(str(path), arrays.pop("features"), arrays, None)


def _others(path: Path, stored: Any, unused: Sequence[str], shape: tuple[int, ...]) -> Columns:
    """The arrays without a role that have a plain value for each row."""
    outlines = {key: _outline(stored, key) for key in unused}
    keys = [
        key
        for key, (own, dtype) in outlines.items()
        if own in (shape, (*shape, 1)) and dtype.kind in "biufSUM"
    ]
    keys = [keys[at] for at in cue_columns(keys, range(len(keys)))]
    arrays = (_array(path, stored, key) for key in keys)
    texts = [_texts(each.astype(str) if each.dtype.kind == "M" else each) for each in arrays]
    return Columns(path, keys, texts, range(sum(shape)), "row")


def _is_view(stored: Any, key: str) -> bool:
    shape, dtype = _outline(stored, key)
    return bool(_VIEW.fullmatch(key)) and len(shape) == 2 and dtype.kind == "f"


def _outline(stored: Any, key: str) -> tuple[tuple[int, ...], np.dtype]:
    """An array's shape and type, without loading it."""
    if isinstance(stored, dict):
        return stored[key].shape, stored[key].dtype
    try:
        with stored.zip.open(f"{key}.npy") as file:
            is_first = np.lib.format.read_magic(file) == (1, 0)
            read = (
                np.lib.format.read_array_header_1_0
                if is_first
                else np.lib.format.read_array_header_2_0
            )
            shape, _, dtype = read(file)
    except (KeyError, ValueError):
        return (), np.dtype(object)
    return shape, dtype


def _refuse_images(origin: str, name: str, shape: tuple[int, ...], dtype: np.dtype) -> None:
    sides = [side for side in shape[1:] if side > 4]
    is_square_or_bytes = len(sides) == 2 and (sides[0] == sides[1] or dtype == np.uint8)
    has_channels = len(shape) == 4 and len(sides) == 2
    if (is_square_or_bytes or has_channels) and min(sides) >= _LEAST_SIDE:
        raise UserError(
            f"{origin}: `{name}` is {list(shape)}, which looks like images, and arrays can only "
            "hold embeddings. Write the images to folders, each as uint8 [height, width] or "
            '[height, width, 3], with PIL.Image.fromarray(image).save(f"data/{split}/{label}/'
            '{number}.png"), and give that folder.'
        )


def _chosen(
    path: Path, stored: Any, named: Roles, wanted: Sequence[str], required: Sequence[str]
) -> Roles:
    """The file's keys, by our names for them. The user has `named` some."""
    keys = list(stored)
    free = [key for key in keys if not any(key in found for found in named.values())]
    chosen = {}
    for name in wanted:
        usual = [key for word in _KEYS[name] for key in free if key.lower() == word][:1]
        alone = keys if len(keys) == len(required) == 1 and name in required else []
        if found := named.get(name, usual or alone):
            chosen[name] = found
        elif name in required:
            for key in keys if name == "features" else ():
                _refuse_images(str(path), key, *_outline(stored, key))
            flag = " Or say which is the label, with --column label=NAME." * (name == "labels")
            raise (UnlabelledError if name == "labels" else UserError)(
                f"{path} has no array `{name}`. It has: {some(keys, 10) or 'none'}. "
                f"{_HOW_TO_SAVE}{flag}"
            )
    return chosen


def _attributes(name: str, bias: Any) -> Iterator[tuple[str, Any]]:
    """Each column of a bias, which may be a dict, a data frame or [N, attributes], by name."""
    if isinstance(bias, Mapping) or hasattr(bias, "columns"):
        for key, values in bias.items():
            yield from _attributes(str(key), values)
    elif bias is not None:
        array = _as_array(bias)
        if array.ndim == 2 and 1 < array.shape[1] < len(array):
            yield from ((f"{name}{at}", column) for at, column in enumerate(array.T, start=1))
        else:
            yield name, array


def _as_array(values: Any) -> np.ndarray:
    # As objects, or NumPy would turn a NaN among strings into "nan".
    return np.array(values, object) if isinstance(values, list | tuple) else np.asarray(values)


@contextmanager
def _opened(path: Path) -> Iterator[Mapping[str, Any]]:
    with _faults(path, "features"), path.open("rb") as file:
        stored = np.load(file, allow_pickle=False)
        yield {"features": stored} if isinstance(stored, np.ndarray) else stored


def _array(path: Path, stored: Mapping[str, Any], key: str) -> np.ndarray:
    with _faults(path, key):
        return np.asarray(stored[key])


@contextmanager
def _faults(path: Path, key: str) -> Iterator[None]:
    try:
        yield
    except MemoryError as error:
        raise UserError(f"{path} does not fit in memory ({error}). Save fewer rows.") from None
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        if "Object arrays" in str(error):
            kind = "np.float32" if key.lower() in _KEYS["features"] else "str"
            raise UserError(
                f"{path} holds `{key}` as Python objects, which are not loaded because that can "
                f"run code. Save it as {key}=np.array(list({key}), dtype={kind})."
            ) from None
        if isinstance(error, OSError) and error.strerror:
            raise UserError(f"{path} cannot be read: {error.strerror}.") from None
        raise UserError(f"{path} is cut off, damaged or not NumPy's. {_HOW_TO_SAVE}") from None


def _matrix(origin: str, features: Any) -> np.ndarray:
    cure = "Give a dense float32 array, [N, D], with a row for each example."
    try:
        given = np.asarray(features)
        if given.dtype == object and given.ndim == 1:  # A pandas column of vectors.
            given = np.array(given.tolist())
        if given.ndim > 2 and given.size == len(given) * max(given.shape[1:]):
            given = given.reshape(len(given), -1)  # Pooling leaves [N, D, 1, 1] or [N, 1, D].
        _refuse_images(origin, "features", given.shape, given.dtype)
        if given.ndim != 2 or not given.size or given.dtype.kind in "cSUMm":
            raise UserError(f"{origin}: the features are {given.dtype} {list(given.shape)}. {cure}")
        with np.errstate(over="ignore"):  # Such rows are named later, with the other infinite ones.
            return np.ascontiguousarray(given, np.float32)
    except (TypeError, ValueError, RuntimeError) as error:
        raise UserError(f"{origin}: the features cannot be used ({error}). {cure}") from None


def _column(origin: str, key: str, values: Any, length: int) -> list[str]:
    """The values as text, which is empty for a missing one."""
    if values is None:
        return [""] * length
    column = _as_array(values)
    if column.shape not in ((length,), (length, 1)):
        is_wide = key == "labels" and column.ndim == 2 and len(column) == length
        raise UserError(
            f"{origin}: `{key}` has shape {list(column.shape)}, and the features have "
            f"{counted(length, 'row')}. Give one value for each row."
            + (_cure_for_wide(column) if is_wide else "")
        )
    cells = column.ravel().tolist()
    for at, cell in enumerate(cells if column.dtype == object else ()):
        if isinstance(cell, list | tuple | set | dict) or getattr(cell, "ndim", 0) > 0:
            raise UserError(
                f"{origin}, row {at}: `{key}` holds the collection {cell!r:.40}. Give one value "
                "for each row."
            )
    if key == "labels":
        for at, cell in enumerate(cells):
            if isinstance(cell, float | np.floating) and np.isfinite(cell) and cell % 1:
                raise UserError(
                    f"{origin}, row {at}: the label is {cell}, which is a quantity and not a "
                    "class. Give integers, booleans or strings."
                )
    return _texts(column)


def _texts(column: np.ndarray) -> list[str]:
    return ["" if text in _MISSING else text for text in map(as_text, column.ravel().tolist())]


def _cure_for_wide(labels: np.ndarray) -> str:
    if ((labels == 1).sum(axis=1) == 1).all() and ((labels == 0) | (labels == 1)).all():
        return " These rows are one-hot, so take argmax(axis=1)."
    return (
        " Some rows have several labels or none, and a model gives each example one class. Audit "
        "one column at a time, as in labels=labels[:, 0]."
    )
