"""Checks every image or embedding before any is used, and then hands them out."""

# Paths are strings here, since a Path interns its parts, and Python 3.12 never frees those.
# ruff: noqa: PTH110, PTH118, PTH123

import hashlib
import itertools
import logging
import os
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from tqdm import tqdm

from ula_jax.data.formats import UNREADABLE, fault_in_words
from ula_jax.data.images import LazyImages
from ula_jax.data.own.listing import Listing
from ula_jax.data.own.parquet import PACKED, unpacker
from ula_jax.data.pixels import DECODING_VERSION, decode, opened
from ula_jax.data.wording import counted, printable, some
from ula_jax.errors import UserError

SKIP_SETTING = "--skip-unreadable, or data.skip_unreadable in a config"
_NOT_FINITE = "has NaN, or a value that is infinite in float32"
_FAULTS_SHOWN = 20
_CHUNK = 16
_MANY_IMAGES = 1000
_NEARLY_BLACK = 16  # What white comes to if 12 bits are stored in a 16-bit file.
_CHECKED_SIDE = 64  # A JPEG shows its damage at any scale, and decodes fastest at the smallest.
# `identity` hashes the pixels, so that it matches a copy with other metadata or another format.
_FACTS = np.dtype(
    [
        ("content", "V32"),
        ("identity", "V16"),
        ("shorter_side", "i4"),
        ("is_black", "?"),
        ("is_mended", "?"),
    ]
)
_Outcome = tuple[bytes, bytes, int, bool, bool] | str  # The facts, or the fault in words.
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Checked:
    """The usable rows of a listing, and a record of `_FACTS` for each."""

    listing: Listing
    facts: np.ndarray

    def take(self, rows: np.ndarray, shape: Sequence[int]) -> np.ndarray | LazyImages:
        """The embeddings of those rows, or their images at the height and width of `shape`."""
        source = self.listing.inputs
        if isinstance(source, np.ndarray):
            return source[rows]
        size = (int(shape[0]), int(shape[1]))
        names, contents = [self.listing.rows[row].name for row in rows], self.facts["content"][rows]
        recipe = f"{DECODING_VERSION}:{size[0]}x{size[1]}:".encode()
        marks = [b"mended" * bool(mended) for mended in self.facts["is_mended"][rows]]
        keys = [content.tobytes() + mark for content, mark in zip(contents, marks, strict=True)]
        digests = [hashlib.sha256(recipe + key).digest() for key in keys]
        fingerprint = hashlib.sha256(recipe + b"".join(keys)).hexdigest()
        read = partial(_read, list(map(unpacker(source), names)), contents, size)
        return LazyImages(read, (len(names), *size, 3), fingerprint, digests)


def check(
    listing: Listing, skip_unreadable: bool, workers: int, skip_option: str = SKIP_SETTING
) -> Checked:
    """Refuses unusable rows, all in one message, unless `skip_option` has asked to skip them."""
    facts, faults = np.zeros(len(listing.rows), _FACTS), dict[int, Any]()
    if isinstance(listing.inputs, Path):
        outcomes = _inspect_files(listing.inputs, [row.name for row in listing.rows], workers)
    else:
        outcomes = map(_inspect_embedding, listing.inputs)
    for at, outcome in enumerate(outcomes):
        (faults if isinstance(outcome, str) else facts)[at] = outcome
    usable = _without(listing, faults, skip_unreadable, skip_option)
    return Checked(usable, np.delete(facts, list(faults)))


def check_quickly(listing: Listing, skip_unreadable: bool) -> Listing:
    """The same for what shows without opening an image: missing files, and rows with NaN."""
    if isinstance(listing.inputs, np.ndarray):
        unusable = np.flatnonzero(~np.isfinite(listing.inputs).all(axis=1)).tolist()
        faults = dict.fromkeys(unusable, _NOT_FINITE)
    else:
        root = str(listing.inputs)
        faults = {
            at: "is missing"
            for at, row in enumerate(listing.rows)
            if not os.path.exists(os.path.join(root, row.name)) and not PACKED.fullmatch(row.name)
        }
    return _without(listing, faults, skip_unreadable, SKIP_SETTING)


def _without(listing: Listing, faults: dict[int, str], may_skip: bool, skip_option: str) -> Listing:
    if not faults:
        return listing
    if not may_skip or len(faults) == len(listing.rows):
        raise UserError(_refusal(listing, faults, skip_option))
    skipped = some([listing.rows[at].name for at in faults], _FAULTS_SHOWN)
    warning = f"Skipped {counted(len(faults), f'unreadable {listing.noun}')}: {skipped}."
    return listing.take(np.delete(np.arange(len(listing.rows)), list(faults))).warn(warning)


def _inspect_embedding(row: np.ndarray) -> _Outcome:
    if not np.isfinite(row).all():
        return _NOT_FINITE
    digest = hashlib.sha256(row.data).digest()
    return digest, digest[:16], 0, False, False


def _inspect_files(root: Path, names: Sequence[str], workers: int) -> Iterator[_Outcome]:
    paths = list(map(unpacker(root), names))

    def inspect(start: int) -> list[_Outcome]:
        return list(map(_inspect_file, paths[start : start + _CHUNK]))

    if len(names) >= _MANY_IMAGES:
        _log.info("Checking %s", counted(len(names), "image"))
    # Pillow warns of odd metadata without naming the file.
    with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(workers or 1) as pool:
        outcomes = itertools.chain.from_iterable(pool.map(inspect, range(0, len(names), _CHUNK)))
        yield from tqdm(outcomes, "Checking images", len(names), leave=False, delay=2, disable=None)


def _inspect_file(path: str) -> _Outcome:
    try:
        with open(path, "rb") as file:
            with opened(file, _CHECKED_SIDE) as (image, shorter_side, is_mended):
                pixels = hashlib.sha256(f"{image.size}{shorter_side}".encode())
                pixels.update(image.tobytes())
                is_black = np.max(image.getextrema()) <= _NEARLY_BLACK
            return (
                _content_hash(file),
                pixels.digest()[:16],
                shorter_side,
                bool(is_black),
                is_mended,
            )
    except UNREADABLE as error:
        return fault_in_words(error, path)


def _read(
    paths: Sequence[str], contents: np.ndarray, size: tuple[int, int], row: int
) -> np.ndarray:
    path = paths[row]
    try:
        with open(path, "rb") as file:
            # Else the new image's features would be cached under the old one's digest.
            if _content_hash(file) == contents[row].tobytes():
                return decode(file, size)
        fault = "has changed"
    except UNREADABLE as error:
        fault = fault_in_words(error, path)
    raise UserError(f"{path} was checked at the start, but now {fault}. Run the command again.")


def _content_hash(file: IO[bytes]) -> bytes:
    file.seek(0)
    return hashlib.file_digest(file, "sha256").digest()  # type: ignore[call-overload]


def _refusal(listing: Listing, faults: dict[int, str], skip_option: str) -> str:
    total = counted(len(listing.rows), listing.noun)
    lines = [f"{listing.origin}: {len(faults):,} of {total} cannot be used:"]
    for at in list(faults)[:_FAULTS_SHOWN]:
        row = listing.rows[at]
        place = f"line {row.line}: " if row.line else "row " if listing.noun == "row" else ""
        lines.append(f"  {place}{printable(row.name)} {faults[at]}")
    if len(faults) > _FAULTS_SHOWN:
        lines.append(f"  and {len(faults) - _FAULTS_SHOWN:,} more")
    if any(listing.rows[at].line and fault == "is missing" for at, fault in faults.items()):
        lines.append("A path in a table has to be absolute, or lead to a file below the table.")
    lines += listing.warnings
    if len(faults) == len(listing.rows):
        return "\n".join([*lines, "Repair or replace them."])
    return "\n".join([*lines, f"Repair or remove them, or skip them with {skip_option}."])
