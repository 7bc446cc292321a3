"""The splits of tables that have no column for them, from the names of files and folders."""

import functools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from ula_jax.data.own.listing import TRAIN
from ula_jax.data.own.names import split_of, split_within, words_of
from ula_jax.errors import UserError
from ula_jax.wording import some

# Words of a table's name that say nothing of what its rows are for.
_NEUTRAL = re.compile(r"labels?|metadata|annotations?|list|data(set)?|images?|part|shard|batch|of")
_OTHERWISE = "To train on all the images, pass --column split= with no name."


def split_of_table(path: Path) -> str:
    """What a table's name, less any number of a shard, or else its folder's, says of the split."""
    parts = (re.sub(r"-\d+-of-\d+.*", "", path.stem), *reversed(path.parts[:-1]))
    return next((part for part in parts if split_within(part) is not None), "")


def split_folders(names: Sequence[str], labels: Sequence[str]) -> list[str]:
    """Each image's folder that names a split, or "". Empty unless just some lie in `train`."""

    @functools.cache
    def word(folder: str) -> str:
        parts = reversed(folder.split("/"))
        return next((p for p in parts if split_of(p) is not None or p.lower() == "eval"), "")

    words = [word(name.rpartition("/")[0]) for name in names]
    training = {each for each in set(words) if split_of(each) == TRAIN}
    classes = {label for each, label in zip(words, labels, strict=True) if each in training}
    is_class = len(classes) == 1 and not all(words)  # As `train` is beside `bus`.
    return words if training and training != set(words) and not is_class else []


def require_known_folders(root: Path, outside: Sequence[str]) -> None:
    """`outside` are the images that lie in no split's folder, though others do."""
    if outside:
        raise UserError(
            f"{root} has a folder of training images, and the split of {some(outside, 3)} is not "
            "known. Give the table a `split` column, or name their folder train, val or test. "
            f"{_OTHERWISE}"
        )


def require_known_tables(root: Path, words: Mapping[Path, str]) -> None:
    """A table that names no split is for training only if nothing else could be meant."""
    said = {path: {*words_of(str(path.relative_to(root).with_suffix("")))} for path in words}
    shared = set.intersection(*said.values())
    has_training = TRAIN in map(split_within, words.values())
    if unknown := [
        path.relative_to(root).as_posix()
        for path, word in words.items()
        if not word and (has_training or not all(map(_NEUTRAL.fullmatch, said[path] - shared)))
    ]:
        raise UserError(
            f"{root} has several tables, and the split of {some(unknown)} is not known. Put train, "
            f"val or test in such a table's name, or move it away. {_OTHERWISE}"
        )
