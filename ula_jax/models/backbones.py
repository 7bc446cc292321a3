"""From the `model` settings to a backbone."""

import hashlib
import logging
from pathlib import Path
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from ula_jax.config.settings import ModelSettings
from ula_jax.errors import UserError
from ula_jax.models.dinov2 import DINOv2, dinov2_small
from ula_jax.models.forward import Weights
from ula_jax.models.mlp import MLP
from ula_jax.models.pretrained import find_weights, read_weights
from ula_jax.models.resnet import ResNet, resnet18, resnet50
from ula_jax.models.user_module import load_module

_log = logging.getLogger(__name__)
_RESNETS = {"resnet18": resnet18, "resnet50": resnet50}
_USUAL_WEIGHTS = {
    "resnet18": "timm/resnet18.a1_in1k",
    "resnet50": "timm/resnet50.a1_in1k",
    "dinov2_small": "facebook/dinov2-small",
}


class Backbone(NamedTuple):
    """A network, the weights that the config gives it, and a hash of the file behind either."""

    network: nn.Module
    weights: Weights | None = None
    fingerprint: str | None = None


class Identity(nn.Module):
    """The backbone of embeddings, which are features already."""

    def __call__(self, inputs: jax.Array) -> jax.Array:
        return inputs.reshape(len(inputs), -1)


def load_backbone(settings: ModelSettings) -> Backbone:
    backbone, source = _without_weights(settings), weights_source(settings)
    network = backbone.network
    if not source:
        return backbone
    if not isinstance(network, ResNet | DINOv2):
        owner = _owner(source)
        raise UserError(
            f"model.weights is for resnet18 and resnet50, and for dinov2_small, but model.backbone "
            f"is {settings.backbone}. "
            + (f"For {source}, pass {_flags(owner)}. Or pass " if owner else "Pass ")
            + "--config.model.weights= to start from random weights, "
            "with --config.pretrain.method=moco and --config.finetune.freeze_backbone=false "
            "unless the config has those."
        )
    _refuse_known_mismatch(settings, source)
    _log.info("Loading the weights %s", source)
    path = find_weights(source)
    return Backbone(network, read_weights(path, network), _fingerprint(path))


def computing_in(network: nn.Module, precision: str) -> nn.Module:
    """A built-in backbone, in that precision. A user's own keeps the one that it was given."""
    is_ours = isinstance(network, MLP | ResNet | DINOv2)
    return network.clone(dtype=jnp.bfloat16) if is_ours and precision == "bfloat16" else network


def build_network(settings: ModelSettings) -> nn.Module:
    """The backbone alone. No weights are looked for."""
    return _without_weights(settings).network


def weights_source(settings: ModelSettings) -> str:
    """`model.weights`, with `auto` spelt out. It is empty if the weights are random."""
    if settings.weights.strip().lower() == "auto":
        return _USUAL_WEIGHTS.get(_canonical(settings.backbone), "")
    return settings.weights


def has_local_file(settings: ModelSettings) -> bool:
    """Whether the code or the weights are the user's own, and still in their place."""
    named = settings.file or weights_source(settings)
    return bool(named) and Path(named).expanduser().exists()


def _without_weights(settings: ModelSettings) -> Backbone:
    if ":" in settings.backbone:
        network, source = load_module(settings.backbone)
        return Backbone(network, fingerprint=_fingerprint(source))
    name = _canonical(settings.backbone)
    if name == "none":
        return Backbone(Identity(), Weights({}))
    if name == "mlp":
        return Backbone(MLP(settings.width, settings.depth))
    if name in _RESNETS:
        return Backbone(_RESNETS[name](settings.width, settings.stem))
    if name == "dinov2_small":
        return Backbone(dinov2_small())
    given = settings.backbone.strip()
    if owner := _owner(given):
        weights = given if "/" in given else "auto"
        raise UserError(
            f"model.backbone names an architecture, but {given} names weights. "
            f"Pass {_flags(owner)} --config.model.weights={weights}."
        )
    raise UserError(
        f"model.backbone must be mlp, {', '.join(_USUAL_WEIGHTS)}, or your own Flax module as "
        f"FILE.py:NAME or PACKAGE.MODULE:NAME, not {settings.backbone!r}."
    )


def _refuse_known_mismatch(settings: ModelSettings, source: str) -> None:
    """Spares a download that cannot fit."""
    if source not in _USUAL_WEIGHTS.values():
        return
    name, owner = _canonical(settings.backbone), _owner(source)
    if name != owner:
        raise UserError(
            f"model.weights is {source}, which does not fit the backbone {name}. Pass "
            f"--config.model.weights=auto for {name}'s usual weights, or {_flags(owner)}."
        )
    if name in _RESNETS and (settings.width, settings.stem) != (64, "imagenet"):
        raise UserError(
            f"{source} does not fit the backbone, which has the width {settings.width} and the "
            f"stem {settings.stem!r}. Pass {_flags(owner)}."
        )


def _canonical(backbone: str) -> str:
    name = backbone.strip().lower().replace("-", "").replace("_", "")
    return "dinov2_small" if name in ("dinov2", "dinov2small") else name


def _owner(hub_name: str) -> str:
    """The backbone that a name such as timm/resnet50.tv_in1k is for, or nothing."""
    name = _canonical(hub_name.rpartition("/")[2].partition(".")[0])
    # Other publishers' ResNets have other names for their tensors.
    readable = name == "dinov2_small" or hub_name.rpartition("/")[0] in ("", "timm")
    return name if readable and name in _USUAL_WEIGHTS else ""


def _flags(name: str) -> str:
    shape = " --config.model.width=64 --config.model.stem=imagenet" if name in _RESNETS else ""
    return f"--config.model.backbone={name}{shape}"


def _fingerprint(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
