"""sMPI3D's question on real digits: each is seen in a few of ten colours, and tested in all.

    python -m ula_jax.main --config=configs/smnist.py [--config.data.colors_per_class=5]

The network and the recipe are those of `cmnist`, not tuned again. On two CPU cores it takes under
two minutes. docs/results.md has the accuracies. `smnist:small` is the same.
"""

from ml_collections import ConfigDict

from ula_jax.config import check_variant, load_config


def get_config(variant: str = "", *, method: str = "ula") -> ConfigDict:
    check_variant("smnist", variant, "small", "plus")
    config = load_config(f"cmnist:{variant}", None if method == "ula" else {"method": method})
    config.data.name = "smnist"
    return config
