"""CelebA: is the hair blond? Few of the blond faces are men's.

    python -m ula_jax.main --config=configs/celeba.py [--config.data.label_attribute=Smiling]

The default has the paper's sizes, and needs an accelerator. Its rates are those of the
authors' example script, and not the paper's tuned ones.

`celeba:small` is for two CPU cores. It has up to 40,000 training and 5,000 validation images, at
128 px, and trains the last two blocks of an ImageNet ResNet-18 for one epoch. The first run takes
about 8 minutes and caches the other blocks' activations (1.6 GB), so later ones take about 2.
uLA+, XRM and DFR fit a head alone.

`celeba:head` trains a head alone in every method that allows it, on other ImageNet weights. That
takes seconds once the features are cached.

docs/results.md says what has been run, and docs/reproduce.md where the data goes.
"""

from ml_collections import ConfigDict

from ula_jax.config import as_head_alone, as_last_blocks, as_plus, check_variant, default_config


def get_config(variant: str = "", *, method: str = "ula") -> ConfigDict:
    check_variant("celeba", variant, "small", "head", "paper", "plus")
    config = default_config()
    config.method = method
    config.data.update(name="celeba", validation_size=19_867)
    config.model.update(backbone="resnet50", width=64)
    config.pretrain.update(learning_rate=0.3, weight_decay=3e-5)
    config.pretrain.augment.update(min_crop_area=0.5, min_aspect=1.0, flip_probability=0.5)
    config.pretrain.augment.update(
        jitter_probability=0.8, blur_probability=0.0, solarize_probability=0.2
    )
    config.probe.epochs = 50
    config.finetune.augment.update(min_crop_area=0.7, min_aspect=1.0, flip_probability=0.5)
    config.selection.criterion = "worst"
    if variant in ("small", "head"):
        config.data.update(train_size=40_000, validation_size=5000, image_size=128)
        weights = "timm/resnet18.tv_in1k" if variant == "small" else "timm/resnet18.a1_in1k"
        config.model.update(backbone="resnet18", weights=weights)
        if variant == "small" and method not in ("ula_plus", "xrm", "dfr"):
            as_last_blocks(config, blocks=2, epochs=1, rate=1e-2)
            config.probe.update(steps=25, learning_rate=2e-3)
            config.finetune.eta = 1.35 if method == "ula" else 1.0
        else:
            as_head_alone(config, method, 3e-3)
            config.finetune.batch_size = 256
        # The proxy's errors are the hardest faces, so the worst cell says little.
        config.selection.criterion = "balanced"
    return as_plus(config) if variant == "plus" else config
