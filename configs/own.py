"""Your own images or embeddings. `ula train DATA` and `ula audit DATA` use this config.

    ula train photos --workdir=runs/photos

A frozen pretrained backbone gives each image's features, once. The finder then looks for a
shortcut, and fits a linear head that ignores it, or keeps the plain one. That is uLA+ already, so
`own:plus` is the same.

The backbone is "auto", and a rate of 0 is chosen too: docs/settings.md says how. The rates matter
only with `finetune.freeze_backbone=false`, `pretrain.method=moco`, or another `method`.
"""

from ml_collections import ConfigDict

from ula_jax.config import check_variant, default_config


def get_config(variant: str = "", *, method: str = "ula_plus") -> ConfigDict:
    check_variant("own", variant, "plus")
    config = default_config()
    config.method = "ula_plus" if variant else method
    config.data.update(name="own", enlargement=4.0)
    config.model.update(backbone="auto", width=64, weights="auto")
    config.pretrain.update(method="none", epochs=20, batch_size=64, queue_size=1024)
    config.pretrain.update(learning_rate=0.3, weight_decay=1e-4, warmup_epochs=2)
    # No colour is jittered, since in data unlike ImageNet it may be what tells the classes apart.
    config.pretrain.augment.update(min_crop_area=0.35, flip_probability=0.5)
    config.probe.update(epochs=10, learning_rate=3e-3)
    config.finetune.update(epochs=5, batch_size=32, learning_rate=0.0, head_rate_factor=30.0)
    config.finetune.freeze_statistics = True
    config.finetune.freeze_backbone = method not in ("dfa", "masktune")  # These have to train it.
    config.baseline.update(enabled=True, learning_rate=config.finetune.learning_rate)
    return config
