"""Finds the file that a table means by a path, a bare name or an id."""

# Paths are strings here, since a Path interns its parts, and Python 3.12 never frees those.
# ruff: noqa: PTH111, PTH112, PTH118, PTH208

import functools
import itertools
import os
import posixpath
import re
import urllib.parse
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ula_jax.data.files import files_under
from ula_jax.data.formats import has_image_suffix, is_foreign
from ula_jax.data.own.names import folded, split_within, tidy
from ula_jax.data.own.parquet import PACKED
from ula_jax.errors import UserError
from ula_jax.wording import some

# Such a folder lies beside the images' folders, and not above them.
TABLE_FOLDER = re.compile(r"annotations?|labels?|lists?|meta(data)?|splits?|csvs?", re.IGNORECASE)
_LONGEST_PATH = 1024  # On macOS. Anything longer is not worth a search.
_SAMPLE = 200
_UPLOAD_MARK = re.compile(r"(?<=/)[0-9a-f]{8}-(?=[^/]+$)")  # Label Studio adds it to a name.


class ImageFinder:
    """Looks where a name points from `root`, and only if that fails, everywhere below `root`."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._prefixes = [f"{one.as_posix().rstrip('/')}/" for one in (root, root.resolve())]
        self._spellings = functools.cache(self._list_spellings)

    def share_found(self, names: Sequence[str]) -> float:
        """Judged from a sample."""
        sample = _sample(names)
        found = sum(map(self._is_there, sample)) or sum(bool(self._namesakes(n)[1]) for n in sample)
        return found / max(1, len(sample))

    def find(
        self, names: Sequence[str], labels: Sequence[str], splits: Sequence[int | None]
    ) -> list[str]:
        """The files' own paths. A row's label or split settles which of two namesakes it means."""
        if any(map(self._is_there, _sample(names))):
            return list(map(self._as_typed, names))
        # The table may come from another machine, where all its paths had some more folders. One
        # that fits only by losing yet more is missing, and must not be taken for its namesake.
        losses = Counter(lost for lost, files in map(self._best, _sample(names)) if files)
        allowed = max(losses, key=losses.__getitem__, default=0)
        found, meant = [], dict[str, str]()
        for name, label, split in zip(names, labels, splits, strict=True):
            lost, files = self._best(name, label)
            if not files or lost > allowed:
                found.append(self._as_typed(name))
                continue
            found.append(file := _likeliest(name, files, split))
            if lost and meant.setdefault(file, name) != name:
                raise UserError(
                    f"Both {meant[file]} and {name} could only be {self._root / file}. Put the "
                    "images in the folders that the table names."
                )
        return found

    def _is_there(self, name: str) -> bool:
        packed = PACKED.fullmatch(name)
        path = os.path.join(self._root, packed[1] if packed else self._as_typed(name))
        return os.path.lexists(path) and not os.path.isdir(path)

    def _as_typed(self, typed: str) -> str:
        name = self._respelt(posixpath.normpath(os.path.expanduser(typed.replace("\\", "/"))))
        return next((name[len(top) :] for top in self._prefixes if name.startswith(top)), name)

    def _respelt(self, name: str) -> str:
        """Windows and macOS ignore letter case, and macOS the way accents are stored."""
        if len(name) > _LONGEST_PATH or os.path.lexists(os.path.join(self._root, name)):
            return name
        folder, base = posixpath.split(name)
        if not base:
            return name
        folder = self._respelt(folder)
        similar = self._spellings(folder).get(folded(base), [])
        similar = [other for other in similar if tidy(other) == tidy(base)] or similar
        return posixpath.join(folder, similar[0] if len(similar) == 1 else base)

    def _list_spellings(self, folder: str) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        try:
            for name in os.listdir(self._root / folder):
                found.setdefault(folded(name), []).append(name)
        except (OSError, ValueError):
            pass  # The image is then reported as missing.
        return found

    @functools.cached_property
    def _index(self) -> dict[str, dict[str, list[str]]]:
        """The images by name without suffix, and then by the name of their folder."""
        images = list(filter(has_image_suffix, files_under(self._root)))
        if not images and TABLE_FOLDER.fullmatch(self._root.name):
            images = list(filter(has_image_suffix, files_under(self._root.parent, "../")))
        index: dict[str, dict[str, list[str]]] = {}
        for image in images:
            *_, folder, base = "", *folded(image).split("/")
            index.setdefault(base.rpartition(".")[0], {}).setdefault(folder, []).append(image)
        return index

    def _namesakes(self, typed: str, label: str = "") -> tuple[list[str], list[str]]:
        """The parts of a name, and the images that have the last of them, with any suffix."""
        for name in _readings(typed):
            parts = [part for part in folded(name).split("/") if part not in ("", ".")] or [""]
            has_suffix = has_image_suffix(parts[-1])
            by_folder = self._index.get(
                parts[-1].rpartition(".")[0] if has_suffix else parts[-1], {}
            )
            files = by_folder.get(parts[-2] if parts[1:] else folded(label))
            files = files or [file for some_files in by_folder.values() for file in some_files]
            if files := [f for f in files if not has_suffix or folded(f).endswith(parts[-1])]:
                return parts, files
        return [], []

    def _best(self, typed: str, label: str = "") -> tuple[int, list[str]]:
        """The namesakes that keep the most of a path's folders, and how many they lose."""
        parts, files = self._namesakes(typed, label)

        def lost(file: str) -> int:
            pairs = zip(parts[-2::-1], folded(file).split("/")[-2::-1], strict=False)
            return len(parts) - 1 - len(list(itertools.takewhile(lambda p: p[0] == p[1], pairs)))

        losses = list(map(lost, files))
        least = min(losses, default=0)
        return least, [file for file, loss in zip(files, losses, strict=True) if loss == least]


def _readings(typed: str) -> Sequence[str]:
    """As it stands, or as the address under which a labelling tool served it."""
    name = typed.replace("\\", "/")
    served = urllib.parse.unquote(name.rpartition("?d=")[2].partition("?")[0])
    return list(dict.fromkeys((name, served, _UPLOAD_MARK.sub("", served))))


def _likeliest(name: str, files: list[str], split: int | None) -> str:
    if len(files) == 1:
        return files[0]

    def demerit(file: str) -> tuple[bool, bool, int]:
        folders = file.split("/")[:-1]
        return (
            split is None or split not in map(split_within, folders),
            is_foreign(file),
            len(folders),
        )

    best = min(map(demerit, files))
    likeliest = sorted(file for file in files if demerit(file) == best)
    if len(likeliest) > 1:
        raise UserError(
            f"The table's {name} could be any of {some(likeliest)}. Start each path with its "
            "folder, or move the table into the folder that it describes."
        )
    return likeliest[0]


def _sample(names: Sequence[str]) -> list[str]:
    return [name for name in names[:: max(1, len(names) // _SAMPLE)] if name]
