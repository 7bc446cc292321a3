"""The views that `ula train` would compute of some images. They stay in its cache."""

import functools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from experiments import shortcut_sets
from experiments.natural.pools import POOLS
from experiments.ordinary.case import Case
from ula_jax.config import load_config, settings_from
from ula_jax.data.images import cacheable
from ula_jax.data.own.inputs import check
from ula_jax.data.own.listing import Listing, Row
from ula_jax.data.pixels import Target
from ula_jax.data.types import AS_STORED
from ula_jax.features.extract import features_of
from ula_jax.models.backbones import load_backbone
from ula_jax.runs.resolving import resolved
from ula_jax.shortcuts.features import Features
from ula_jax.training.feed import Streamed


@functools.lru_cache(2)
def pool_views(name: str) -> tuple[Features, dict[str, np.ndarray]]:
    images, columns = POOLS[name]()
    return default_views(images), columns


@functools.lru_cache(1)
def planted(name: str, seed: int) -> Case:
    train, test = shortcut_sets.build(shortcut_sets.RECIPES[name], seed)
    images, labels, cue = (np.concatenate(pair) for pair in zip(train, test, strict=True))
    rows = np.split(np.arange(len(labels)), [len(train[0])])
    return Case(default_views(images), labels, rows[0], rows[1], labels * (cue.max() + 1) + cue)


def default_views(images: Sequence[Path] | np.ndarray) -> Features:
    """Of files, or of small images [N, side, side, 3]."""
    settings = resolved(settings_from(load_config("own")), {})
    largest, enlargement = settings.data.largest_side, settings.data.enlargement
    if isinstance(images, np.ndarray):
        side = min(largest, round(enlargement * images.shape[1]))
        resized = [Target(side, side).resized(Image.fromarray(each)) for each in images]
        pixels = cacheable(np.array(resized))
    else:
        listing = Listing("", [Row(str(file)) for file in images], Path())
        inputs = check(listing, Target(largest, largest), False, 2)
        side = min(largest, round(enlargement * float(np.median(inputs.facts["shorter_side"]))))
        pixels = inputs.take(np.arange(len(images)), Target(side, side))
    network, weights, _ = load_backbone(resolved(settings, {}, side).model)
    assert weights is not None
    return features_of(network, weights, [Streamed(pixels, 2)], AS_STORED)
