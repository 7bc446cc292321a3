"""Waterbirds: a waterbird is usually on water, and a landbird on land.

    python -m ula_jax.main --config=configs/waterbirds.py

The default has the paper's sizes, and needs an accelerator. As in the paper, ImageNet's weights
take the place of pretraining. The rate and the decay are not the paper's tuned ones, but
those of Sagawa et al. (2020), who made the data set.

`waterbirds:small` is for two CPU cores: all the images, at 96 px, an ImageNet ResNet-18, and four
epochs of AdamW. It takes about 16 minutes. Its rates are untuned.

`waterbirds:frozen` trains only a head, on DINOv2's features at 182 px, which are cached.

docs/results.md says what has been run, and docs/reproduce.md where the data goes.
"""

from ml_collections import ConfigDict

from ula_jax.config import as_plus, check_variant, default_config, on_frozen_dinov2


def get_config(variant: str = "") -> ConfigDict:
    check_variant("waterbirds", variant, "small", "frozen", "paper", "plus")
    config = default_config()
    config.data.update(name="waterbirds", validation_size=1199)
    config.model.update(backbone="resnet50", width=64, weights="timm/resnet50.tv_in1k")
    config.pretrain.method = "none"
    config.probe.update(epochs=50, learning_rate=1e-3)
    config.finetune.update(optimizer="sgd", schedule="constant", epochs=200, batch_size=64)
    config.finetune.update(learning_rate=1e-3, weight_decay=1e-4)
    config.finetune.augment.update(min_crop_area=0.7, flip_probability=0.5)
    config.selection.criterion = "worst"
    if variant == "small":
        config.data.image_size = 96
        config.model.update(backbone="resnet18", weights="timm/resnet18.a1_in1k")
        config.probe.update(epochs=10, augment=False)
        config.finetune.update(optimizer="adamw", schedule="cosine", epochs=4, learning_rate=5e-4)
    elif variant == "frozen":
        on_frozen_dinov2(config, 182)
    config.baseline.learning_rate = config.finetune.learning_rate
    config.baseline.weight_decay = config.finetune.weight_decay
    return as_plus(config) if variant == "plus" else config
