"""Corrupted CIFAR-10: each class usually comes with one of ten corruptions."""

from ml_collections import ConfigDict

from ula_jax.config import check_variant, default_config


def get_config(variant: str = "") -> ConfigDict:
    check_variant("ccifar10", variant, "small", "paper")
    config = default_config()
    config.data.name = "ccifar10"
    config.model.update(backbone="resnet18", width=64, stem="cifar")
    config.pretrain.update(epochs=500, learning_rate=0.9, weight_decay=1e-4, keep_every=50)
    config.pretrain.augment.update(
        min_crop_area=0.08, jitter_probability=0.8, grey_probability=0.2, flip_probability=0.5
    )
    config.probe.epochs = 100
    config.finetune.augment.update(min_crop_area=0.08, flip_probability=0.5)
    if variant == "small":
        config.data.update(conflict_ratio=0.05, train_size=10_000, validation_size=1000)
        config.data.image_size = 128
        config.model.update(stem="imagenet", weights="timm/resnet18.a1_in1k")
        config.pretrain.method = "none"
        config.probe.update(epochs=40, learning_rate=1e-3, augment=False)
        config.finetune.update(epochs=2, batch_size=64, head_rate_factor=300.0, eta=0.9, tau=0.25)
        config.finetune.learning_rate = config.baseline.learning_rate = 5e-5
        config.finetune.freeze_statistics = True
        config.finetune.augment.min_crop_area = 1.0
    return config
