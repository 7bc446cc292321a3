"""What DINOv2 would gain in speed, and lose in accuracy, by dropping the background's tokens.

After some block, only the patches that the class token attends to most go on. Accuracy is that of
a head that is given the true groups, so that no finder's luck enters it.
"""

import argparse
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from experiments.common import RESULTS, machine, save
from experiments.natural.features import default_views
from experiments.natural.pools import POOLS
from experiments.ordinary.case import Case
from experiments.scoring import with_true_groups
from experiments.speed import seconds
from ula_jax.config.settings import ModelSettings
from ula_jax.data.pixels import as_pixels
from ula_jax.data.types import AS_STORED
from ula_jax.features.extract import features_of
from ula_jax.models import DINOv2
from ula_jax.models.backbones import load_backbone
from ula_jax.models.dinov2 import _Block
from ula_jax.models.forward import Weights
from ula_jax.models.transformer import norm
from ula_jax.shortcuts.features import Features
from ula_jax.training.hardware import keep_compiled_programs, keep_freed_memory

_SETS = {"waterbirds": ("y", "place"), "celeba": ("Blond_Hair", "Male")}
_SIDE, _TIMED, _ROUNDS, _SEEDS = 182, 32, 5, 3


class Dropping(DINOv2):
    """Keeps `kept` of the patches `after` so many blocks. A share of 1 is the whole network."""

    after: int = 5
    kept: float = 0.5

    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        tokens = self._embedded(images)
        for index, name in enumerate(self.block_names, start=1):
            block = _Block(self.heads, index == self.depth, self.dtype, name=name)
            tokens, attention = block(tokens, None)
            if index == self.after and self.kept < 1:
                _, best = jax.lax.top_k(attention, round(self.kept * attention.shape[1]))
                rows = jnp.pad(best + 1, ((0, 0), (1, 0)))
                tokens = jnp.take_along_axis(tokens, rows[..., None], axis=1)
        return norm(tokens[:, 0], "layernorm")


def _features(network: Dropping, weights: Weights, files: Sequence[Path]) -> np.ndarray:
    pixels = jax.device_put(np.array([as_pixels(file, (_SIDE, _SIDE)) for file in files]))
    return features_of(network, weights, [pixels], AS_STORED).last


def compare(name: str, network: Dropping, weights: Weights, most: int) -> dict[str, object]:
    """On at most `most` training images, and as many for the test."""
    (pool, columns), rng = POOLS[name](), np.random.default_rng(0)
    train, test = (rng.permutation(np.flatnonzero(columns["split"] == s))[:most] for s in (0, 2))
    files = [pool[row] for row in (*train, *test)]
    labels, cue = (columns[column][np.r_[train, test]] for column in _SETS[name])
    parts = np.split(np.arange(len(files)), [len(train)])

    def accuracies(features: np.ndarray) -> list[dict[str, float]]:
        case = Case(Features([features]), labels, *parts, 2 * labels + cue)
        return [with_true_groups(case, seed) for seed in range(_SEEDS)]

    both = network.clone(kept=1.0), network
    turns = [
        [seconds(partial(_features, each, weights, files[:_TIMED])) for each in both]
        for _ in range(1 + _ROUNDS)
    ]
    return {
        "set": name,
        "images": [len(train), len(test)],
        "speedup": [round(whole / dropping, 2) for whole, dropping in turns[1:]],
        "whole": accuracies(default_views(files).last),
        "dropping": accuracies(_features(network, weights, files)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--after", type=int, default=Dropping.after, help="so many blocks")
    parser.add_argument("--kept", type=float, default=Dropping.kept, help="share of the patches")
    parser.add_argument("--images", type=int, default=2000, help="for training, and for the test")
    given = parser.parse_args()
    keep_compiled_programs()
    keep_freed_memory()
    whole, weights, _ = load_backbone(ModelSettings(backbone="dinov2_small", weights="auto"))
    assert weights is not None
    network = Dropping(whole.width, whole.depth, whole.heads, after=given.after, kept=given.kept)
    print(*(rows := [compare(name, network, weights, given.images) for name in _SETS]), sep="\n")
    save(RESULTS / "token_dropping.jsonl", machine() | vars(given), rows)


if __name__ == "__main__":
    main()
