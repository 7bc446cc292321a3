"""Group-robust classification without bias labels.

Importing the package loads JAX and nothing else, so these functions serve any JAX program.
Whole runs are in `ula_jax.pipeline`.
"""

from ula_jax.groups import GroupAccuracy, group_accuracy, soft_confusion
from ula_jax.losses import info_nce, log_conditional, logit_adjusted_loss

__version__ = "0.1.0"

__all__ = [
    "GroupAccuracy",
    "group_accuracy",
    "info_nce",
    "log_conditional",
    "logit_adjusted_loss",
    "soft_confusion",
]
