"""Backbones and heads. A backbone maps images in [0, 1] to features."""

from ula_jax.models.dinov2 import DINOv2, dinov2_small
from ula_jax.models.heads import Classifier, Projector
from ula_jax.models.mlp import MLP, Linear
from ula_jax.models.resnet import ResNet, resnet18, resnet50
from ula_jax.models.twin import Twin

__all__ = [
    "MLP",
    "Classifier",
    "DINOv2",
    "Linear",
    "Projector",
    "ResNet",
    "Twin",
    "dinov2_small",
    "resnet18",
    "resnet50",
]
