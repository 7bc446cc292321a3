"""Coloured MNIST, with the paper's MLP.

    python -m ula_jax.main --config=configs/cmnist.py [--config.data.conflict_ratio=0.05]

The default is the paper's algorithm at sizes for a laptop. On two CPU cores it takes under two
minutes, and reaches about 88% group-balanced accuracy at the default ratio of 1%.
docs/results.md has every ratio, and how these values were chosen. `cmnist:small` is the same.

`cmnist:plus` is uLA+, which is more accurate, and no slower: see docs/method.md.
`cmnist:long` is uLA+ with 15 times the epochs and stronger warps.

`cmnist:paper` has the paper's sizes. Its rates are those of the authors' example script, and
not the paper's tuned ones. It needs over an hour on two cores, and has not been run to its end.
"""

from ml_collections import ConfigDict

from ula_jax.config import as_plus, check_variant, default_config

# The rate and the decay that each baseline's search chose: see docs/results.md.
_SEARCHED = {
    **dict.fromkeys(("lff", "dfa", "lc", "masktune"), (0.00175, 0.0)),
    **dict.fromkeys(("jtt", "group_dro", "xrm"), (0.0143, 0.252)),
}


def get_config(variant: str = "", *, method: str = "ula") -> ConfigDict:
    check_variant("cmnist", variant, "small", "paper", "plus", "long")
    config = default_config()
    config.method = method
    if variant == "paper":
        return config

    config.pretrain.epochs = 10
    config.pretrain.warmup_epochs = 1
    config.pretrain.queue_size = 1024
    config.pretrain.projector_width = 512
    config.pretrain.embedding_size = 128
    config.pretrain.keep_every = 5
    config.pretrain.augment.min_crop_area = 0.35
    config.probe.learning_rate = 1e-3
    config.finetune.epochs = 20
    config.finetune.learning_rate = 4e-3
    config.finetune.weight_decay = 0.5
    config.finetune.eta = 1.25
    config.finetune.tau = 0.5

    # uLA's best settings would handicap the methods that it is compared with.
    config.baseline.learning_rate = 2e-3
    if method == "sla":
        config.finetune.eta = 1.0
    elif method not in ("ula", "ula_plus"):
        as_erm = config.baseline.learning_rate, config.baseline.weight_decay
        config.finetune.learning_rate, config.finetune.weight_decay = _SEARCHED.get(method, as_erm)
        config.search = {"finetune": {"learning_rate": "log 0.0002 to 0.02"}}
    if method == "jtt":
        config.jtt.copies = 82.2
    elif method in ("group_dro", "xrm"):
        config.group_dro.adjustment = 4.95
    elif method == "masktune":
        config.masktune.rate_factor = 0.393
    if variant == "plus":
        config.finetune.update(epochs=10, eta=1.0)
    elif variant == "long":
        config.finetune.update(epochs=150, eta=1.0, weight_decay=0.1)
        config.plus.update(rotation=15.0, zoom=0.15, shift=0.09)
        config.selection.first_epoch = 0
    return as_plus(config) if variant in ("plus", "long") else config
