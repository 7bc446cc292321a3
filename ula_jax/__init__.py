"""Group-robust classification without bias labels.

Importing the package loads JAX and nothing else, so these functions serve any JAX program.
`find_shortcut`, `fit` and `load` bring in more when first used. docs/api.md lists what is public.
"""

import importlib
from typing import TYPE_CHECKING, Any

from ula_jax.groups import GroupAccuracy, group_accuracy, soft_confusion
from ula_jax.losses import info_nce, log_conditional, logit_adjusted_loss

if TYPE_CHECKING:
    from ula_jax.embeddings import fit as fit
    from ula_jax.model import load as load
    from ula_jax.shortcuts.arrays import find_shortcut as find_shortcut

__version__ = "0.1.0"

__all__ = [
    "GroupAccuracy",
    "group_accuracy",
    "info_nce",
    "log_conditional",
    "logit_adjusted_loss",
    "soft_confusion",
]

_LOADED_ON_USE = {
    "find_shortcut": "ula_jax.shortcuts.arrays",
    "fit": "ula_jax.embeddings",
    "load": "ula_jax.model",
}


def __getattr__(name: str) -> Any:
    if name not in _LOADED_ON_USE:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_LOADED_ON_USE[name]), name)
