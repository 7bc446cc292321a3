"""Waterbirds: a waterbird is usually on water, and a landbird on land.

    python -m ula_jax.main --config=configs/waterbirds.py

The default has the paper's sizes, and needs an accelerator. As in the paper, ImageNet's weights
take the place of pretraining. The rate and the decay are not the paper's tuned ones, but
those of Sagawa et al. (2020), who made the data set.

`waterbirds:small` is for two CPU cores. It has the same images and ResNet-50, but trains only the
last block, for four epochs. The first run takes about 15 minutes and caches the other blocks'
activations (2.4 GB), so later ones take about 3. uLA+, XRM and DFR fit a head alone.

`waterbirds:head` trains a head alone in every method that allows it, which takes seconds once the
features are cached. `waterbirds:dinov2` is the same on DINOv2-S at 182 px.

docs/results.md says what has been run, and docs/reproduce.md where the data goes.
"""

from ml_collections import ConfigDict

from ula_jax.config import as_head_alone, as_last_blocks, as_plus, check_variant, default_config


def get_config(variant: str = "", *, method: str = "ula") -> ConfigDict:
    check_variant("waterbirds", variant, "small", "head", "dinov2", "paper", "plus")
    config = default_config()
    config.method = method
    config.data.update(name="waterbirds", validation_size=1199)
    config.model.update(backbone="resnet50", width=64, weights="timm/resnet50.tv_in1k")
    config.pretrain.method = "none"
    config.probe.update(epochs=50, learning_rate=1e-3)
    config.finetune.update(optimizer="sgd", schedule="constant", epochs=200, batch_size=64)
    config.finetune.update(learning_rate=1e-3, weight_decay=1e-4)
    config.finetune.augment.update(min_crop_area=0.7, flip_probability=0.5)
    config.selection.criterion = "worst"
    if variant == "small" and method not in ("ula_plus", "xrm", "dfr"):
        as_last_blocks(config, blocks=1, epochs=4, rate=1e-2)
        # A probe that runs on learns the bird too. docs/results.md says what that costs.
        config.probe.update(steps=25, learning_rate=2e-3)
    elif variant in ("small", "head"):
        as_head_alone(config, method, 1e-3)
        config.probe.learning_rate, config.finetune.tau = 3e-4, 0.3
    elif variant == "dinov2":
        config.data.image_size = 182
        config.model.update(backbone="dinov2_small", weights="facebook/dinov2-small")
        as_head_alone(config, method, 3e-4)
    if method == "xrm" and config.finetune.freeze_backbone:  # Within its authors' ranges.
        config.finetune.update(optimizer="sgd", schedule="constant", epochs=67)
        config.finetune.update(learning_rate=1e-5, weight_decay=1e-4)
        config.group_dro.step_size = 1e-3
    config.baseline.learning_rate = config.finetune.learning_rate
    config.baseline.weight_decay = config.finetune.weight_decay
    return as_plus(config) if variant == "plus" else config
