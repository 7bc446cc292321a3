"""A trained classifier in forms that need none of this package."""

from ula_jax.export.jax import jax_artifact
from ula_jax.export.timm import timm_files

__all__ = ["jax_artifact", "timm_files"]
