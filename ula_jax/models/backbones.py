"""From the `model` settings to a backbone."""

import hashlib
import logging
from pathlib import Path
from typing import NamedTuple

import flax.linen as nn

from ula_jax.config.settings import ModelSettings
from ula_jax.errors import UserError
from ula_jax.models.forward import Weights
from ula_jax.models.mlp import MLP
from ula_jax.models.pretrained import find_weights, read_weights
from ula_jax.models.resnet import ResNet, resnet18, resnet50
from ula_jax.models.user_module import load_module

_log = logging.getLogger(__name__)
_RESNETS = {"resnet18": resnet18, "resnet50": resnet50}


class Backbone(NamedTuple):
    """A network, the weights that the config gives it, and a hash of the file behind either."""

    network: nn.Module
    weights: Weights | None = None
    fingerprint: str | None = None


def load_backbone(settings: ModelSettings) -> Backbone:
    backbone = _without_weights(settings)
    if not settings.weights:
        return backbone
    if not isinstance(backbone.network, ResNet):
        raise UserError(
            f"model.weights is for resnet18 and resnet50, but model.backbone is "
            f"{settings.backbone}. Pass --config.model.weights= to start from random weights, "
            "with --config.pretrain.method=moco and --config.finetune.freeze_backbone=false "
            "unless the config has those."
        )
    _log.info("Loading the weights %s", settings.weights)
    path = find_weights(settings.weights)
    return Backbone(backbone.network, read_weights(path, backbone.network), _fingerprint(path))


def _without_weights(settings: ModelSettings) -> Backbone:
    if ":" in settings.backbone:
        network, source = load_module(settings.backbone)
        return Backbone(network, fingerprint=_fingerprint(source))
    name = settings.backbone.strip().lower().replace("-", "")
    if name == "mlp":
        return Backbone(MLP(settings.width, settings.depth))
    if name in _RESNETS:
        return Backbone(_RESNETS[name](settings.width, settings.stem))
    raise UserError(
        f"model.backbone must be mlp, {', '.join(_RESNETS)}, or your own Flax module as "
        f"FILE.py:NAME or PACKAGE.MODULE:NAME, not {settings.backbone!r}."
    )


def _fingerprint(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
