"""What DINOv2 would gain in speed, and lose in accuracy, by dropping the background's tokens.

After some block, only the patches that the class token attends to most go on. Accuracy is that of
a cross-validated linear head on training images, drawn evenly from the true groups.
"""

import argparse
from collections.abc import Sequence
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from scipy import stats
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_predict

from experiments.common import RESULTS, machine, save
from experiments.natural.pools import POOLS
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
from ula_jax.training.hardware import keep_compiled_programs, keep_freed_memory

_SETS = {"waterbirds": ("y", "place"), "celeba": ("Blond_Hair", "Male")}
_SIDE, _TURNS, _FOLDS = 182, 8, 10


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


def _in_turns(
    networks: Sequence[Dropping], weights: Weights, pixels: np.ndarray
) -> tuple[list[np.ndarray], np.ndarray]:
    """Each network's features, and its seconds in each turn but the one that compiles."""
    found: dict[Dropping, list[np.ndarray]] = {network: [] for network in networks}

    def extract(network: Dropping, part: jax.Array) -> None:
        found[network].append(features_of(network, weights, [part], AS_STORED).last)

    parts = map(jax.device_put, np.array_split(pixels, _TURNS))
    times = [[seconds(partial(extract, each, part)) for each in networks] for part in parts]
    return [np.concatenate(each) for each in found.values()], np.array(times[1:]).T


def compare(name: str, network: Dropping, weights: Weights, most: int) -> dict[str, Any]:
    """On at most `most` images of each group."""
    (pool, columns), rng = POOLS[name](), np.random.default_rng(0)
    labels, cue = (columns[column] for column in _SETS[name])
    groups = np.where(columns["split"] == 0, 2 * labels + cue, -1)
    rows = np.concatenate([rng.permutation(np.flatnonzero(groups == g))[:most] for g in range(4)])
    pixels = np.array([as_pixels(pool[row], (_SIDE, _SIDE)) for row in rows])
    both, (slow, quick) = _in_turns([network.clone(kept=1.0), network], weights, pixels)

    folds = list(StratifiedKFold(_FOLDS, shuffle=True, random_state=0).split(rows, groups[rows]))
    head = LogisticRegression(C=0.01, max_iter=1000)
    whole, dropping = (
        100.0 * (cross_val_predict(head, each, labels[rows], cv=folds) == labels[rows])
        for each in both
    )
    return {
        "set": name,
        "images": len(rows),
        "speedup": (slow / quick).round(2).tolist(),
        "whole": whole.mean().round(1),
        "dropping": dropping.mean().round(1),
        "error_of_the_difference": stats.sem(whole - dropping).round(1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--after", type=int, default=Dropping.after, help="so many blocks")
    parser.add_argument("--kept", type=float, default=Dropping.kept, help="share of the patches")
    parser.add_argument("--most", type=int, default=300, help="images of each group")
    given = parser.parse_args()
    keep_compiled_programs()
    keep_freed_memory()
    whole, weights, _ = load_backbone(ModelSettings(backbone="dinov2_small", weights="auto"))
    assert weights is not None
    network = Dropping(whole.width, whole.depth, whole.heads, after=given.after, kept=given.kept)
    print(*(rows := [compare(name, network, weights, given.most) for name in _SETS]), sep="\n")
    save(RESULTS / "token_dropping.jsonl", machine("scikit-learn") | vars(given), rows)


if __name__ == "__main__":
    main()
