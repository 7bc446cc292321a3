"""Corrupted CIFAR-10: each class usually comes with one of ten corruptions.

    python -m ula_jax.main --config=configs/ccifar10.py:small [--config.method=erm]

The default has the paper's sizes, needs an accelerator, and has not been run. Its rates are
those of the authors' example script, and not the paper's tuned ones.

`ccifar10:small` takes 5 to 20 minutes on two CPU cores. It has 30,000 training images at 5%,
enlarged to 128 px, and an ImageNet ResNet-18 in place of pretraining. It fine-tunes the head alone.

`ccifar10:scratch` is the paper's whole method at 1%, with no other weights: 60 epochs of MoCo on a
narrow ResNet-18 at 16 px. That takes about 75 minutes of one core, and is too little for uLA's
adjustment to help.

`ccifar10:tuned` fine-tunes all of an ImageNet ResNet-18 instead, on all the images at 64 px, in
about 22 minutes of one core. It is made for `ula_plus`, whose resampling needs few epochs.

`ccifar10:dinov2` fits a head on a frozen DINOv2-S at 112 px. The features of all the images take
about 30 minutes of one core, and are cached.

docs/results.md has the accuracies.
"""

from ml_collections import ConfigDict

from ula_jax.config import as_head_alone, as_plus, check_variant, default_config


def get_config(variant: str = "", *, method: str = "ula") -> ConfigDict:
    check_variant("ccifar10", variant, "small", "scratch", "tuned", "dinov2", "paper", "plus")
    config = default_config()
    config.method = method
    config.data.name = "ccifar10"
    config.model.update(backbone="resnet18", width=64, stem="cifar")
    config.pretrain.update(epochs=500, learning_rate=0.9, weight_decay=1e-4, keep_every=50)
    config.pretrain.augment.update(
        min_crop_area=0.08, jitter_probability=0.8, grey_probability=0.2, flip_probability=0.5
    )
    config.probe.epochs = 100
    config.finetune.augment.update(min_crop_area=0.08, flip_probability=0.5)
    if variant == "small":
        config.data.update(conflict_ratio=0.05, train_size=30_000, validation_size=2000)
        config.data.image_size = 128
        config.model.update(stem="imagenet", weights="timm/resnet18.a1_in1k")
        config.pretrain.method = "none"
        config.probe.update(epochs=40, learning_rate=3e-3, augment=False)
        config.finetune.update(freeze_backbone=True, epochs=5, batch_size=64, eta=0.9, tau=0.5)
        config.finetune.update(learning_rate=3e-3, weight_decay=0.3)
        config.finetune.augment.update(min_crop_area=1.0, flip_probability=0.0)
        # uLA's best settings would handicap the other methods.
        config.baseline.update(learning_rate=3e-2, weight_decay=0.0)
        if method in ("dfa", "masktune"):
            # These need more than a head. The rate is untuned.
            config.finetune.update(freeze_backbone=False, epochs=2, learning_rate=5e-5)
            config.finetune.weight_decay = 0.0
        elif method not in ("ula", "sla", "ula_plus"):
            config.finetune.learning_rate = config.baseline.learning_rate
            config.finetune.weight_decay = config.baseline.weight_decay
    elif variant == "scratch":
        config.data.image_size = 16
        config.model.update(width=32, stem="half")
        config.pretrain.update(epochs=60, keep_every=5, batch_size=128, warmup_epochs=1)
        config.pretrain.update(queue_size=2048, projector_width=512, embedding_size=128)
        config.pretrain.update(temperature=0.2, trust_coefficient=0.004, learning_rate=0.5)
        config.pretrain.update(first_key_momentum=0.98, last_key_momentum=0.995)
        config.pretrain.augment.update(min_crop_area=0.2, blur_probability=0.0)
        config.probe.update(epochs=30, learning_rate=3e-2, augment=False)
        config.finetune.update(epochs=3, batch_size=128, learning_rate=1e-4, head_rate_factor=100.0)
        config.finetune.augment.update(
            min_crop_area=0.7, jitter_probability=0.8, grey_probability=0.2
        )
        config.baseline.learning_rate = 2e-3
        if method not in ("ula", "sla", "ula_plus"):  # These start from random weights.
            config.finetune.update(epochs=8, head_rate_factor=1.0)
            config.finetune.learning_rate = config.baseline.learning_rate
    elif variant == "tuned":
        config.data.update(conflict_ratio=0.05, validation_size=5000, image_size=64)
        config.model.update(stem="imagenet", weights="timm/resnet18.tv_in1k")
        config.pretrain.method = "none"
        config.probe.update(epochs=40, learning_rate=3e-3, augment=False)
        config.finetune.update(epochs=2, batch_size=64, learning_rate=4e-4, weight_decay=0.05)
        config.finetune.augment.min_crop_area = 1.0
        config.baseline.update(learning_rate=4e-4, weight_decay=0.05)
    elif variant == "dinov2":
        config.data.update(conflict_ratio=0.05, validation_size=5000, image_size=112)
        config.model.update(
            backbone="dinov2_small", stem="imagenet", weights="facebook/dinov2-small"
        )
        as_head_alone(config, method, 3e-4)
    return as_plus(config) if variant == "plus" else config
