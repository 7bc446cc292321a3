"""Reads embeddings and their labels, from memory or from NumPy's files."""

import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np

from ula_jax.data.own.bias import with_bias
from ula_jax.data.own.listing import Listing, Row
from ula_jax.data.own.names import as_text, tidy
from ula_jax.data.own.roles import Roles, position
from ula_jax.data.own.splits import parse_splits, split_words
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


def list_arrays(origin: str, features: Any, **columns: Any) -> Listing:
    """The rows in the order given. `columns` go by `_KEYS`. Only prediction has no `labels`."""
    matrix = _matrix(origin, features)
    keys = ("labels", "split", "names", "group")
    text = {key: _column(origin, key, columns.get(key), len(matrix)) for key in keys}
    empty = {label for label in set(text["labels"]) if not tidy(label)}
    if "labels" in columns and empty:
        unlabelled = [str(at) for at, label in enumerate(text["labels"]) if label in empty]
        raise UserError(
            f"{origin}: there is no label in {counted(len(unlabelled), 'row')}, counting from 0: "
            f"{some(unlabelled)}. Such a row is unlabelled: empty, None or `nan`. Give each a "
            "label, or leave those rows out."
        )
    splits, other_tests = parse_splits(text["split"], lambda at: f"{origin}, row {at}")
    called = (name or str(at) for at, name in enumerate(text["names"]))
    rows = map(Row, called, text["labels"], splits, repeat(""), repeat(0), text["group"])
    biases = {
        name: _column(origin, name, values, len(matrix))
        for name, values in _attributes("bias", columns.get("bias"))
    }
    return with_bias(Listing(origin, list(rows), matrix, other_tests=other_tests), biases)


def list_npz(path: Path, given: Roles) -> Listing:
    with _opened(path) as stored:
        keys = list(stored)
        named = {
            _ROLES[role]: [keys[position(str(path), keys, role, name)] for name in names]
            for role, names in given.items()
        }
        chosen = _chosen(path, keys, named, tuple(_KEYS), ("features", "labels"))
        loaded = {key: _array(path, stored, key) for found in chosen.values() for key in found}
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
    listing = replace(list_arrays(str(path), **arrays), reading=(("Arrays used", used),))
    unused = [key for key in keys if key not in loaded]
    warning = (
        f"Left out {counted(len(unused), 'array')} of {path.name}: {some(unused, 50)}. To use one "
        "as the split, the bias or the group, pass --column ROLE=NAME."
    )
    return listing.warn(warning) if unused else listing


def list_embeddings(path: Path) -> Listing:
    """The features and names alone, for which an .npy file will do."""
    with _opened(path) as stored:
        chosen = _chosen(path, list(stored), {}, ("features", "names"), ("features",))
        arrays = {name: _array(path, stored, key) for name, (key,) in chosen.items()}
    if arrays["features"].ndim == 1:
        arrays["features"] = arrays["features"][None]
    return list_arrays(str(path), **arrays)


def _chosen(
    path: Path, keys: list[str], named: Roles, wanted: Sequence[str], required: Sequence[str]
) -> Roles:
    """The file's keys, by our names for them. The user has `named` some."""
    free = [key for key in keys if not any(key in found for found in named.values())]
    chosen = {}
    for name in wanted:
        usual = [key for word in _KEYS[name] for key in free if key.lower() == word][:1]
        alone = keys if len(keys) == len(required) == 1 and name in required else []
        if found := named.get(name, usual or alone):
            chosen[name] = found
        elif name in required:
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
        one_hot = " For one-hot rows, take argmax(axis=1)." if column.ndim == 2 else ""
        raise UserError(
            f"{origin}: `{key}` has shape {list(column.shape)}, and the features have "
            f"{counted(length, 'row')}. Give one value for each row.{one_hot}"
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
    return ["" if text in _MISSING else text for text in map(as_text, cells)]
