"""CelebA: is the hair blond? Few of the blond faces are men's.

    python -m ula_jax.main --config=configs/celeba.py [--config.data.label_attribute=Smiling]

The default has the paper's sizes, and needs an accelerator. Its rates are those of the
authors' example script, and not the paper's tuned ones.

`celeba:small` is for two CPU cores: 16,000 training and 5,000 validation images, at 64 px, an
ImageNet ResNet-18 in place of pretraining, and three epochs. It takes about 11 minutes.
Its rates are untuned.

`celeba:frozen` has the same images, and trains only a head, on DINOv2's cached features at 182 px.

docs/results.md says what has been run, and docs/reproduce.md where the data goes.
"""

from ml_collections import ConfigDict

from ula_jax.config import as_plus, check_variant, default_config, on_frozen_dinov2


def get_config(variant: str = "") -> ConfigDict:
    check_variant("celeba", variant, "small", "frozen", "paper", "plus")
    config = default_config()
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
    if variant == "small":
        config.data.update(train_size=16_000, validation_size=5000, image_size=64)
        config.model.update(backbone="resnet18", weights="timm/resnet18.a1_in1k")
        config.pretrain.method = "none"
        config.probe.update(epochs=10, learning_rate=1e-3, augment=False)
        config.finetune.update(epochs=3, batch_size=128, learning_rate=5e-4)
        config.baseline.learning_rate = config.finetune.learning_rate
    elif variant == "frozen":
        on_frozen_dinov2(config, 182)
        config.data.update(train_size=16_000, validation_size=5000)
    return as_plus(config) if variant == "plus" else config
