"""Turns `--ignore` into values of the cue, which then take the place of the finder's search."""

import difflib
import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ula_jax.audit.pools import Pool, data_pool
from ula_jax.data.properties import Property
from ula_jax.data.sheet import keyword
from ula_jax.data.types import Dataset
from ula_jax.errors import UserError
from ula_jax.features.meanings import Describer, find_describer
from ula_jax.shortcuts.naming import binned
from ula_jax.shortcuts.tags import worth_tagging
from ula_jax.shortcuts.words import nearest_phrases, phrases_in
from ula_jax.training import hosts
from ula_jax.wording import some

_log = logging.getLogger(__name__)
_TAGGED, _MOST_PHRASES, _MOST_VALUES = 480, 32, 256
_BINS = {1: 6, 2: 3}  # By the number of measures that are ignored together, and else 2.
_BACKGROUND = "background"
_ALIASES = {
    "colorcast": "colourcast", "gray": "grey", "greyorcolour": "grey", "jpeg": "jpegquality",
    "originalsize": "size", "aspectratio": "aspect", "border": "borders", "sharpness": "blur",
}  # fmt: skip


class Ignored(NamedTuple):
    """Either `properties`, or `phrases` with the model that reads them, or the background."""

    pool: Pool
    properties: Sequence[Property] = ()
    phrases: Sequence[str] = ()
    describer: Describer | None = None
    is_background: bool = False

    def declaration(self) -> dict[str, Any]:
        """The "ignored" object of results.json."""
        names = {
            key: list(dict.fromkeys(p.name for p in self.properties if p.is_column == is_column))
            for key, is_column in (("properties", False), ("columns", True))
        }
        names["properties"] += [_BACKGROUND] * self.is_background
        return {"phrases": list(self.phrases), **names}

    def tags(self, layers: Sequence[np.ndarray], seed: int) -> np.ndarray:
        """[N] values of the cue, and -1 for an example that the finder has to work out."""
        if not self.describer:
            return _values_of(self.properties)
        pool, rng = self.pool, np.random.default_rng(seed)

        def choose() -> list[int]:
            order = pool.shuffled(np.arange(len(pool)))
            order = order[pool.has_pictures(order)]
            return worth_tagging(layers, pool.labels, order, _TAGGED, rng).tolist()

        rows, tags = np.array(hosts.on_first(choose)), np.full(len(pool), -1)
        _log.info("Matching %s images with the phrases %s", f"{len(rows):,}", some(self.phrases))
        likeness = self.describer.likeness([pool.images(rows)], self.phrases)
        tags[rows] = np.unique(nearest_phrases(likeness), return_inverse=True)[1]
        if not tags.max():
            raise UserError("The phrases of --ignore fit all the images alike. Give others.")
        return tags


def ignored(text: str, dataset: Dataset) -> Ignored | None:
    """What `text` names: properties if each part of it is one, and phrases otherwise."""
    if not text:
        return None
    pool, parts = data_pool(dataset), phrases_in([text])
    if pool is None or not 0 < len(parts) <= _MOST_PHRASES:
        raise UserError(
            f"--ignore is for your own DATA, and takes a property or up to {_MOST_PHRASES} "
            'phrases, as in --ignore=brightness or --ignore="land, water".'
        )
    if properties := ignored_properties(text, pool.about.properties):
        if not _values_of(properties).max():
            raise UserError(f"--ignore={text} is the same in all the examples. Leave it out.")
        return Ignored(pool, properties)
    if parts in ([_BACKGROUND], [f"{_BACKGROUND}s"]):
        return Ignored(pool, is_background=True)
    if len(parts) == 1:
        raise _no_such_property(parts[0], pool)
    if not pool.has_pictures(np.arange(len(pool))[:: 1 + len(pool) // 100]).any():
        raise UserError(
            "--ignore with phrases needs images. Give embeddings a `names` array with their "
            "images' paths. Or tag a few in `bias`, and pass --use-tags."
        )
    return Ignored(pool, phrases=parts, describer=find_describer("--ignore with phrases"))


def ignored_properties(text: str, properties: Sequence[Property]) -> list[Property]:
    """None, unless each part of `text` names one."""
    named = [_named(part, properties) for part in phrases_in([text])]
    return [each for found in named for each in found] if all(named) else []


def _named(part: str, properties: Sequence[Property]) -> list[Property]:
    """A column comes before a property of the same name."""
    word = keyword(part)
    columns = [p for p in properties if p.is_column and keyword(p.name) == word]
    return columns or [p for p in properties if keyword(p.name) == _ALIASES.get(word, word)]


def _no_such_property(part: str, pool: Pool) -> UserError:
    known = list(dict.fromkeys(each.name.lower() for each in pool.about.properties))
    known += [_BACKGROUND] * pool.are_images
    guess = "".join(
        f" Did you mean {name}?" for name in difflib.get_close_matches(part, known, 1, 0.8)
    )
    return UserError(
        f"--ignore={part} names no property.{guess} This data has: {some(known, 30) or 'none'}. "
        'For phrases, give one for each value of the cue, as in --ignore="land, water". For the '
        "`bias` column, pass --use-tags."
    )


def _values_of(properties: Sequence[Property]) -> np.ndarray:
    """One for each combination that occurs."""
    bins = [binned(each.values, _BINS.get(len(properties), 2)) for each in properties]
    combined = np.unique(np.column_stack(bins), axis=0, return_inverse=True)[1].ravel()
    return binned(combined) if combined.max() >= _MOST_VALUES else combined
