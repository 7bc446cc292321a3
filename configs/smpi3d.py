"""sMPI3D: photographs of six shapes, each seen in a few of six colours and tested in all.

    python -m ula_jax.main --config=configs/smpi3d.py [--config.data.colors_per_class=3]

The default has the paper's sizes, and needs an accelerator. Its rates are those of the
authors' example script, and not the paper's tuned ones.

`smpi3d:small` is for two CPU cores: a tenth of the images, at 32 px, a network a quarter as wide,
and a few epochs. It still pretrains, since ImageNet's weights know little of these images.
It takes about 13 minutes. Its rates are untuned.

Neither has been run on the real data. docs/reproduce.md says where that goes.
"""

from ml_collections import ConfigDict

from ula_jax.config import as_plus, check_variant, default_config


def get_config(variant: str = "") -> ConfigDict:
    check_variant("smpi3d", variant, "small", "paper", "plus")
    config = default_config()
    config.data.update(name="smpi3d", validation_size=18_000)
    config.model.update(backbone="resnet18", width=64, stem="mpi3d")
    config.pretrain.update(learning_rate=0.9, weight_decay=1e-4)
    config.pretrain.augment.update(
        min_crop_area=0.5, jitter_probability=0.8, grey_probability=0.2, flip_probability=0.5
    )
    config.probe.epochs = 50
    config.finetune.augment.update(min_crop_area=0.7, flip_probability=0.5)
    if variant == "small":
        config.data.update(train_size=18_000, validation_size=1800, test_size=5400, image_size=32)
        config.model.width = 16
        config.pretrain.update(epochs=4, warmup_epochs=1, queue_size=1024)
        config.pretrain.update(projector_width=512, embedding_size=128)
        config.probe.update(epochs=10, learning_rate=1e-3, augment=False)
        config.finetune.update(epochs=6, batch_size=128, learning_rate=2e-3)
        config.baseline.learning_rate = config.finetune.learning_rate
    return as_plus(config) if variant == "plus" else config
