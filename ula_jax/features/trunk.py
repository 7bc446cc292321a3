"""Keeps a frozen trunk's activations on disk, for a few fixed views of each image.

A view depends on the image and the settings alone, so every seed, method and trial finds it there.
"""

import contextlib
import dataclasses
import hashlib
import logging
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from ula_jax.config.settings import NO_AUGMENTATION, AugmentSettings, FinetuneSettings
from ula_jax.data.augment.views import augment, central_view
from ula_jax.data.cache import cache_root
from ula_jax.data.images import Digests
from ula_jax.data.row_cache import KeptRows, row_cache
from ula_jax.data.types import AS_STORED, Framing
from ula_jax.features.extract import extractor_of, inference_batch_size, prepared_for
from ula_jax.models import Classifier, Twin
from ula_jax.models.cut import cut, trained_names
from ula_jax.models.forward import Weights, apply_frozen
from ula_jax.training import hosts
from ula_jax.training.feed import Streamed, batches, blank_example
from ula_jax.training.mesh import keep_replicated, replicate, split_batch
from ula_jax.training.overlap import overlapped
from ula_jax.training.progress import counting

_log = logging.getLogger(__name__)
_STORED = np.dtype(jnp.bfloat16)  # Half the disk of float32, and it cannot overflow.
_READERS = 2


@dataclasses.dataclass(frozen=True)
class Activations:
    """Stands in for an array with a row for each of the `digests`."""

    rows: KeptRows
    digests: Sequence[bytes]
    shape: tuple[int, ...]
    dtype: np.dtype = _STORED

    def __len__(self) -> int:
        return len(self.digests)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        content = self.rows.joined(self.digests[row] for row in rows)
        return np.frombuffer(content, self.dtype).reshape(len(rows), *self.shape[1:])

    def every(self, step: int) -> "Activations":
        digests = self.digests[::step]
        return Activations(self.rows, digests, (len(digests), *self.shape[1:]))


def are_activations(inputs: jax.Array | Streamed) -> bool:
    """Then their views are drawn already, and they are no images to alter."""
    return isinstance(inputs, Streamed) and isinstance(inputs.images, Activations)


@dataclasses.dataclass(frozen=True)
class Trunk:
    """The frozen part of `backbone`, below the blocks that `recipe` trains."""

    backbone: nn.Module
    weights: Weights
    framing: Framing
    recipe: FinetuneSettings

    def for_training(
        self, train: jax.Array | Streamed, validation: jax.Array | Streamed
    ) -> list[Streamed] | None:
        """The activations of both, with as many views as the budget allows. None if none fits."""
        wanted = self.recipe.cached_views if self.recipe.augment.changes_images else 1
        views = min(wanted, (self._most_rows(train) - len(validation)) // len(train))
        size = (wanted * len(train) + len(validation)) * self._row_bytes(train) / 1e9
        blocks = self.recipe.trained_blocks
        _log.info("Blocks that train: %d. The others' output takes %.2g GB to keep.", blocks, size)
        if views < wanted:
            _log.warning(
                "Warning: finetune.cache_gb has room for %d of %d views of each image.%s",
                max(views, 0),
                wanted,
                " The frozen blocks will run in every step." * (views < 1),
            )
        if views < 1:
            return None
        splits = [(train, views), (validation, 1)]
        if (kept := self._kept(splits)) is None:  # Other images' activations fill the file.
            _delete(cache_root() / f"{self._name()}.sqlite")
            kept = self._kept(splits, must=True)
        return kept

    def for_testing(self, images: jax.Array | Streamed) -> Streamed | None:
        """None if there is no room beside the activations of training."""
        return kept[0] if (kept := self._kept([(images, 1)])) else None

    @property
    def _network(self) -> nn.Module:
        return cut(self.backbone, self.recipe.trained_blocks, "trunk")

    def _name(self) -> str:
        """The tail's weights are left out, so that a trained network has the same."""
        tail = trained_names(self._network)
        own = ({n: w for n, w in (part or {}).items() if n not in tail} for part in self.weights)
        extractor = extractor_of(self._network, Weights(*own), self.framing)
        return f"trunk-{extractor}-{self.recipe.trained_blocks}"

    def _row_shape(self, images: jax.Array | Streamed) -> tuple[int, ...]:
        given = self._network, self.framing, NO_AUGMENTATION, self.weights, blank_example(images)
        return _activations.eval_shape(*given, np.zeros(1, np.uint32)).shape[1:]

    def _most_rows(self, images: jax.Array | Streamed) -> int:
        return int(1e9 * self.recipe.cache_gb / self._row_bytes(images))

    def _row_bytes(self, images: jax.Array | Streamed) -> int:
        return int(np.prod(self._row_shape(images))) * _STORED.itemsize

    def _view(self, number: int) -> AugmentSettings:
        """The first is the central one. So few draws would often leave an image unmirrored."""
        views = self.recipe.augment
        flips = float(number % 2 and views.flip_probability > 0)
        return dataclasses.replace(views, flip_probability=flips) if number else NO_AUGMENTATION

    def _kept(
        self, splits: Sequence[tuple[jax.Array | Streamed, int]], must: bool = False
    ) -> list[Streamed] | None:
        """Each split's, in so many views. Every host keeps them all, since any may need a row."""
        name, first = self._name(), splits[0][0]
        keys = [self._keys(images, views) for images, views in splits]
        with row_cache(name) as cache:
            known = [np.array(hosts.least(*map(cache.has, each)), bool) for each in keys]
            needed = sum(int(np.sum(~each)) for each in known) * self._row_bytes(first)
            has_room = _make_room(needed, 1e9 * self.recipe.cache_gb, name)
            if not (hosts.least(has_room)[0] or must):
                return None
            kept = KeptRows(name)
            with counting("trunk", sum(int(np.sum(~each)) for each in known)) as advance:
                for (images, views), own, is_known in zip(splits, keys, known, strict=True):
                    for view in range(views):
                        rows = np.flatnonzero(~is_known[view::views])
                        for done, values in self._compute(images, view, rows, own[view::views]):
                            cache.put(zip(done, map(np.ndarray.tobytes, values), strict=True))
                            advance(len(done))
        return [
            Streamed(Activations(kept, own, (len(own), *self._row_shape(first))), _READERS, views)
            for own, (_, views) in zip(keys, splits, strict=True)
        ]

    def _keys(self, images: jax.Array | Streamed, views: int) -> list[bytes]:
        """An image's views are adjacent."""
        pixels = images.images if isinstance(images, Streamed) else np.asarray(images)
        digests = getattr(pixels, "digests", None) or Digests(
            lambda row: repr(pixels.shape[1:]).encode() + pixels[np.array([row])].tobytes(),
            len(pixels),
        )
        marks = [repr((view, self._view(view))).encode() for view in range(views)]
        return [hashlib.sha256(digest + mark).digest() for digest in digests for mark in marks]

    def _compute(
        self, images: jax.Array | Streamed, view: int, rows: np.ndarray, keys: Sequence[bytes]
    ) -> Iterator[tuple[list[bytes], np.ndarray]]:
        if not len(rows):
            return
        blank, weights = blank_example(images), replicate(self.weights)
        size = inference_batch_size(blank.shape[1:])
        plan = np.resize(rows, (-(-len(rows) // size), size))  # Repeats fill the last batch.
        seeds = replicate(np.frombuffer(b"".join(key[:4] for key in keys), "<u4"))
        prepared = prepared_for(self._network, self.framing, weights, blank)
        given = self._network, self.framing, self._view(view), weights
        feed = batches((images, seeds), plan)
        results = overlapped(lambda batch: _activations(*given, *batch, prepared), feed)
        for start, result in zip(range(0, len(rows), size), results, strict=True):
            done = rows[start : start + size]
            yield [keys[row] for row in done], result[: len(done)]


def past_the_trunk(
    network: Classifier,
    weights: Weights,
    images: jax.Array | Streamed,
    framing: Framing,
    recipe: FinetuneSettings | None,
) -> tuple[Classifier, jax.Array | Streamed, Framing]:
    """A trained classifier's tail and its inputs if the trunk is cached, or else what was given."""
    backbone = network.backbone
    if not (recipe and recipe.caches_trunk and backbone) or isinstance(backbone, Twin):
        return network, images, framing
    kept = Trunk(backbone, weights.part("backbone"), framing, recipe).for_testing(images)
    tail = Classifier(cut(backbone, recipe.trained_blocks, "tail"), network.num_classes)
    return (tail, kept, AS_STORED) if kept else (network, images, framing)


@partial(jax.jit, static_argnums=(0, 1, 2))
def _activations(
    trunk: nn.Module,
    framing: Framing,
    view: AugmentSettings,
    weights: Weights,
    images: jax.Array,
    seeds: jax.Array,
    prepared: Any = None,
) -> jax.Array:
    def drawn(image: jax.Array, seed: jax.Array) -> jax.Array:
        return augment(jax.random.key(seed), image[None], view, 1, framing, bicubic=False)[0]

    images = split_batch(images)
    views = jax.vmap(drawn)(images, seeds) if view.changes_images else central_view(images, framing)
    return keep_replicated(apply_frozen(trunk, weights, views, prepared).astype(_STORED))


def _make_room(needed: int, budget: float, name: str) -> bool:
    """Deletes other trunks' files, from the longest unused, until so many more bytes fit."""
    own, sizes = cache_root() / f"{name}.sqlite", {}
    own.touch()
    for path in cache_root().glob("trunk-*.sqlite"):
        with contextlib.suppress(OSError):  # Another run may be deleting too.
            sizes[path] = path.stat()
    others = sorted(sizes.keys() - {own}, key=lambda path: sizes[path].st_mtime)
    if not needed or sizes[own].st_size + needed > budget:
        return not needed
    while sum(each.st_size for each in sizes.values()) + needed > budget:
        del sizes[oldest := others.pop(0)]
        _delete(oldest)
    return True


def _delete(path: Path) -> None:
    """A run that has the file open goes on reading it, or on Windows keeps it from going."""
    with contextlib.suppress(OSError):
        path.unlink()
