"""Backbones and heads. A backbone maps images in [0, 1] to features."""

from ula_jax.models.heads import Classifier, Projector
from ula_jax.models.mlp import MLP, Linear

__all__ = ["MLP", "Classifier", "Linear", "Projector"]
