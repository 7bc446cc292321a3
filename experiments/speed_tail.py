"""Times `waterbirds:small`'s two costs beside fine-tuning the whole network in PyTorch.

One is the trunk's pass, which is paid once, and the other an epoch of the last block. The sides
take turns, on random images. It needs the `peers` extra.
"""

import argparse
import os
import tempfile
from unittest import mock

import jax
import numpy as np

from experiments.common import RESULTS, machine, save
from experiments.speed import peer_epoch, seconds
from experiments.speed_resnet import random_examples
from ula_jax.config import load_config, settings_from
from ula_jax.data.types import AS_STORED
from ula_jax.features.trunk import Trunk
from ula_jax.methods.classifier import classifier_stage
from ula_jax.models.backbones import load_backbone
from ula_jax.models.cut import cut
from ula_jax.training.epoch import EpochRunner
from ula_jax.training.hardware import keep_freed_memory
from ula_jax.training.resident import ResidentData, Split

_SIDE, _PEER_BATCH = 224, 32


def main() -> None:
    keep_freed_memory()  # As the commands do.
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    as_cached = {"finetune.augment.min_crop_area": 1.0, "finetune.augment.flip_probability": 0.0}
    settings = settings_from(load_config("waterbirds:small", as_cached))
    whole = settings_from(load_config("waterbirds", {"finetune.batch_size": _PEER_BATCH}))
    (network, weights, _), recipe = load_backbone(settings.model), settings.finetune
    assert weights is not None
    examples, trunk = (
        random_examples(recipe.batch_size, _SIDE),
        Trunk(network, weights, AS_STORED, recipe),
    )
    parts = iter(
        np.array_split(255 - examples.images[:], max(rounds, 8))
    )  # Which the cache has not seen.

    def pass_trunk() -> float:
        images = jax.device_put(next(parts))
        return seconds(lambda: trunk.for_testing(images)) / len(images)

    with (
        tempfile.TemporaryDirectory() as cache,
        mock.patch.dict(os.environ, ULA_CACHE_DIR=cache),
        peer_epoch("finetune", whole, random_examples(_PEER_BATCH, _SIDE), 0, None) as (_, peer),
    ):
        kept = trunk.for_testing(jax.device_put(examples.images))
        assert kept is not None
        split, tail = (
            Split(kept, jax.device_put(examples.labels)),
            cut(network, recipe.trained_blocks, "tail"),
        )
        stage = classifier_stage(
            "finetune", ResidentData(split, split, 10), recipe, 0, backbone=tail
        )
        run_epoch = EpochRunner(stage)

        def train_tail() -> float:
            state = jax.block_until_ready(stage.initial_state())
            return seconds(lambda: run_epoch(state, 1)) / len(examples)

        train_tail()
        turns = [(pass_trunk(), train_tail(), peer() / _PEER_BATCH) for _ in range(rounds)]
    names = "trunk_ms_per_image", "tail_ms_per_image", "peer_ms_per_image"
    print(row := dict(zip(names, (1e3 * np.array(turns).T).round(1).tolist(), strict=True)))
    save(RESULTS / "speed_tail.jsonl", machine("torch", "timm"), [row])


if __name__ == "__main__":
    main()
