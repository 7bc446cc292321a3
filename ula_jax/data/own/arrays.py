"""Reads embeddings and their labels, from memory or from NumPy's files."""

import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np

from ula_jax.data.own.listing import Listing, Row
from ula_jax.data.own.names import tidy
from ula_jax.data.own.splits import parse_splits
from ula_jax.data.wording import counted, some
from ula_jax.errors import UserError

ARRAY_SUFFIXES = (".npz", ".npy")
_KEYS = {
    "features": ("features", "embeddings", "x", "feature", "embedding", "feats", "arr_0"),
    "labels": ("labels", "label", "y", "targets", "target", "arr_1"),
    "split": ("split", "splits"),
    "bias": ("bias",),
    "names": ("names",),
    "group": ("group", "groups"),
}
_HOW_TO_SAVE = "Save it with np.savez(FILE, features=..., labels=...)."


def list_arrays(origin: str, features: Any, **columns: Any) -> Listing:
    """The rows in the order given. `columns` go by `_KEYS`. Only prediction has no `labels`."""
    matrix = _matrix(origin, features)
    text = {key: _column(origin, key, columns.get(key), len(matrix)) for key in list(_KEYS)[1:]}
    empty = {label for label in set(text["labels"]) if not tidy(label)}
    if "labels" in columns and empty:
        unlabelled = [str(at) for at, label in enumerate(text["labels"]) if label in empty]
        raise UserError(
            f"{origin}: there is no label in {counted(len(unlabelled), 'row')}, counting from 0: "
            f"{some(unlabelled)}. Give each row a label, or leave those rows out."
        )
    splits = parse_splits(text["split"], lambda at: f"{origin}, row {at}")
    called = (name or str(at) for at, name in enumerate(text["names"]))
    rows = map(Row, called, text["labels"], splits, text["bias"], repeat(0), text["group"])
    return Listing(origin, list(rows), matrix)


def list_npz(path: Path) -> Listing:
    arrays, unused = _load(path, tuple(_KEYS), ("features", "labels"))
    listing = list_arrays(str(path), **arrays)
    warning = (
        f"Left out {counted(len(unused), 'array')} of {path.name}: {some(unused)}. The ones that "
        f"are read are {', '.join(_KEYS)}."
    )
    return listing.warn(warning) if unused else listing


def list_embeddings(path: Path) -> Listing:
    """The features and names alone, for which an .npy file will do."""
    arrays, _ = _load(path, ("features", "names"), ("features",))
    if arrays["features"].ndim == 1:
        arrays["features"] = arrays["features"][None]
    return list_arrays(str(path), **arrays)


def _load(
    path: Path, wanted: Sequence[str], required: Sequence[str]
) -> tuple[dict[str, np.ndarray], list[str]]:
    """The arrays by our names for them, and the file's other keys."""
    with _faults(path, "features"), path.open("rb") as file:
        stored = np.load(file, allow_pickle=False)
        if isinstance(stored, np.ndarray):
            stored = {"features": stored}
        keys, unused, arrays = list(stored), list(stored), {}
        for name in wanted:
            found = [key for word in _KEYS[name] for key in keys if key.lower() == word]
            if not found and len(keys) == len(required) == 1 and name in required:
                found = keys
            if found:
                with _faults(path, found[0]):
                    arrays[name] = np.asarray(stored[found[0]])
                unused.remove(found[0])
            elif name in required:
                raise UserError(
                    f"{path} has no array `{name}`. It has: {some(keys, 10) or 'none'}. "
                    + _HOW_TO_SAVE
                )
    return arrays, unused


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
    # As objects, or NumPy would turn a NaN among strings into "nan".
    column = np.array(values, object) if isinstance(values, list | tuple) else np.asarray(values)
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
    return list(map(_text, cells))


def _text(cell: Any) -> str:
    if isinstance(cell, str):
        return str(cell)
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    if hasattr(cell, "item"):
        cell = cell.item()
    if isinstance(cell, float) and cell.is_integer():  # pandas, in a column of integers with gaps.
        return str(int(cell))
    return "" if str(cell) in ("None", "nan", "<NA>", "NaT") else str(cell)
