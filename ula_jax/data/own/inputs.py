"""Checks every image or embedding before any is used, and then hands them out."""

# Paths are strings here, since a Path interns its parts, and Python 3.12 never frees those.
# ruff: noqa: PTH110, PTH116, PTH118, PTH123

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from ula_jax.data.formats import UNREADABLE, fault_in_words, suffix_of
from ula_jax.data.images import LazyImages
from ula_jax.data.own.inspection import FACTS, Outcome, Shelf, content_hash, inspect_files
from ula_jax.data.own.listing import Listing
from ula_jax.data.own.parquet import PACKED, unpacker
from ula_jax.data.pixels import DECODING_VERSION, Target, decode
from ula_jax.data.properties import Property, column_property, image_properties
from ula_jax.data.types import About
from ula_jax.errors import UserError
from ula_jax.wording import counted, printable, some

# Has some work done for each of so many rows, which are described, and gives every outcome.
Divider = Callable[
    [Callable[[range], Iterable[Outcome]], int, Callable[[], str]], Iterable[Outcome]
]
_NOT_FINITE = "has NaN, or a value that is infinite in float32"
_FAULTS_SHOWN = 20
_ALWAYS_READ = (".jpg", ".jpeg", ".png")
_divider: ContextVar[Divider] = ContextVar("divider", default=lambda work, n, _: work(range(n)))


@contextmanager
def divided(divider: Divider) -> Iterator[None]:
    """Within it, `divider` decides who opens which image. Hosts use it to share the files out."""
    token = _divider.set(divider)
    try:
        yield
    finally:
        _divider.reset(token)


@dataclass(frozen=True)
class Checked:
    """The usable rows of a listing, and a record of `FACTS` for each."""

    listing: Listing
    facts: np.ndarray
    shelf: Shelf

    def take(self, rows: np.ndarray, target: Target) -> np.ndarray | LazyImages:
        """The embeddings of those rows, or their images."""
        source = self.listing.inputs
        if isinstance(source, np.ndarray):
            return source[rows]
        names, contents = [self.listing.rows[row].name for row in rows], self.facts["content"][rows]
        recipe = f"{DECODING_VERSION}:{target.height}x{target.width}:".encode()
        recipe += b"bilinear:" * target.as_benchmarks
        marks = [b"mended" * bool(mended) for mended in self.facts["is_mended"][rows]]
        keys = [content.tobytes() + mark for content, mark in zip(contents, marks, strict=True)]
        digests = [hashlib.sha256(recipe + key).digest() for key in keys]
        fingerprint = hashlib.sha256(recipe + b"".join(keys)).hexdigest()
        read = partial(_read, list(map(unpacker(source), names)), contents, target, self.shelf)
        return LazyImages(read, (len(names), *target[:2], 3), fingerprint, digests)

    def about(self, rows: np.ndarray) -> About:
        listing = self.listing
        return About(
            [listing.rows[row].name for row in rows],
            listing.inputs if isinstance(listing.inputs, Path) else Path(listing.origin),
            self.facts["identity"][rows],
            [each.take(rows) for each in self._properties],
            self.facts["sketch"][rows] if isinstance(listing.inputs, Path) else None,
        )

    @cached_property
    def _properties(self) -> list[Property]:
        listing = self.listing
        columns = [
            column_property(heading, [row.others[at] for row in listing.rows])
            for at, heading in enumerate(listing.other_headings)
        ]
        has_files = isinstance(listing.inputs, Path)
        return [*(image_properties(self.facts["measures"]) if has_files else ()), *columns]


def check(
    listing: Listing, target: Target, skip_unreadable: bool, workers: int, remembers: bool = True
) -> Checked:
    """Refuses unusable rows, all in one message, unless they are to be skipped.

    `target` is the size that will likely be wanted. If it `remembers`, the next check is quick.
    """
    facts, faults = np.zeros(len(listing.rows), FACTS), dict[int, str]()
    shelf = Shelf(target, remembers)
    if isinstance(listing.inputs, Path):
        paths = list(map(unpacker(listing.inputs), (row.name for row in listing.rows)))

        def inspect(rows: range) -> Iterable[Outcome]:
            return inspect_files([paths[row] for row in rows], target, shelf, workers, remembers)

        outcomes = _divider.get()(inspect, len(paths), partial(_lengths, paths))
    else:
        outcomes = map(_inspect_embedding, listing.inputs)
    for at, outcome in enumerate(outcomes):
        if isinstance(outcome, str):
            faults[at] = outcome
        else:
            facts[at] = np.frombuffer(outcome, FACTS)[0]
    usable = _without(listing, faults, skip_unreadable)
    return Checked(usable, np.delete(facts, list(faults)), shelf)


def check_quickly(listing: Listing, skip_unreadable: bool) -> Listing:
    """The same for what shows at once: missing files, types that cannot be read, and NaN."""
    if isinstance(listing.inputs, np.ndarray):
        unusable = np.flatnonzero(~np.isfinite(listing.inputs).all(axis=1)).tolist()
        faults = dict.fromkeys(unusable, _NOT_FINITE)
    else:
        faults = dict(_plain_faults(str(listing.inputs), [row.name for row in listing.rows]))
    return _without(listing, faults, skip_unreadable)


def _plain_faults(root: str, names: Sequence[str]) -> Iterator[tuple[int, str]]:
    """Opens the files of a rarer type until one of them can be read."""
    readable = set(_ALWAYS_READ)
    for at, name in enumerate(names):
        if PACKED.fullmatch(name):
            continue
        if not os.path.exists(path := os.path.join(root, name)):
            yield at, "is missing"
        elif (suffix := suffix_of(name)) not in readable:
            try:
                with open(path, "rb") as file:
                    decode(file, Target(1, 1))
                readable.add(suffix)
            except UNREADABLE as error:
                yield at, fault_in_words(error, path)


def _without(listing: Listing, faults: dict[int, str], may_skip: bool) -> Listing:
    if not faults:
        return listing
    if not may_skip or len(faults) == len(listing.rows):
        raise UserError(_refusal(listing, faults))
    skipped = some([listing.rows[at].name for at in faults], _FAULTS_SHOWN)
    warning = f"Skipped {counted(len(faults), f'unreadable {listing.noun}')}: {skipped}."
    return listing.take(np.delete(np.arange(len(listing.rows)), list(faults))).warn(warning)


def _inspect_embedding(row: np.ndarray) -> Outcome:
    if not np.isfinite(row).all():
        return _NOT_FINITE
    digest = hashlib.sha256(row.data).digest()
    return (digest + digest[:16]).ljust(FACTS.itemsize, b"\0")


def _lengths(paths: Sequence[str]) -> str:
    """Tells one set of files from another without reading any."""
    lengths = [os.stat(path).st_size if os.path.exists(path) else -1 for path in paths]
    return hashlib.sha256(np.array(lengths, "<i8").data).hexdigest()


def _read(
    paths: Sequence[str], contents: np.ndarray, target: Target, shelf: Shelf, row: int
) -> np.ndarray:
    path, content = paths[row], contents[row].tobytes()
    if (pixels := shelf.find(content, target)) is not None:
        return pixels
    try:
        with open(path, "rb") as file:
            # Else the new image's features would be cached under the old one's digest.
            if content_hash(file) == content:
                return decode(file, target)
        fault = "has changed"
    except UNREADABLE as error:
        fault = fault_in_words(error, path)
    raise UserError(f"{path} was checked at the start, but now {fault}. Run the command again.")


def _refusal(listing: Listing, faults: dict[int, str]) -> str:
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
    return "\n".join([*lines, "Repair or remove them, or skip them with --skip-unreadable."])
