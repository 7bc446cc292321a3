"""The table of backbones, and the way from the `model` settings to one of them."""

import dataclasses
import hashlib
import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from ula_jax.config.settings import ModelSettings
from ula_jax.errors import UserError
from ula_jax.models.dinov2 import DINOv2, dinov2_small
from ula_jax.models.forward import Weights
from ula_jax.models.hub import find_weights
from ula_jax.models.mlp import MLP
from ula_jax.models.pretrained import TIMM, TRANSFORMERS, Publisher, read_weights
from ula_jax.models.resnet import ResNet, resnet18, resnet50
from ula_jax.models.user_module import load_module

_log = logging.getLogger(__name__)


class Backbone(NamedTuple):
    """A network, the weights that the config gives it, and a hash of the file behind either."""

    network: nn.Module
    weights: Weights | None = None
    fingerprint: str | None = None


class BackboneSpec(NamedTuple):
    """A value of `model.backbone`."""

    family: type[nn.Module]
    build: Callable[[ModelSettings], nn.Module]
    publisher: Publisher | None = None  # Whose files `model.weights` reads, if any.
    usual_weights: str = ""  # What `model.weights=auto` means.
    usual_shape: Mapping[str, Any] = {}  # The `model` settings that those weights need.
    timm_name: str = ""  # The same network, in its usual shape, in timm.
    aliases: tuple[str, ...] = ()
    fixed_weights: Weights | None = None  # For a network with nothing to learn.

    def usual_network(self) -> nn.Module:
        return self.build(ModelSettings(**self.usual_shape))


class Identity(nn.Module):
    """The backbone of embeddings, which are features already."""

    def __call__(self, inputs: jax.Array) -> jax.Array:
        return inputs.reshape(len(inputs), -1)


def _resnet(name: str, build: Callable[[int, str], ResNet]) -> BackboneSpec:
    return BackboneSpec(
        ResNet,
        lambda settings: build(settings.width, settings.stem),
        TIMM,
        usual_weights=f"timm/{name}.a1_in1k",
        usual_shape={"width": 64, "stem": "imagenet"},
        timm_name=name,
    )


BACKBONES: dict[str, BackboneSpec] = {
    "mlp": BackboneSpec(MLP, lambda settings: MLP(settings.width, settings.depth)),
    "resnet18": _resnet("resnet18", resnet18),
    "resnet50": _resnet("resnet50", resnet50),
    "dinov2_small": BackboneSpec(
        DINOv2,
        lambda _: dinov2_small(),
        TRANSFORMERS,
        usual_weights="facebook/dinov2-small",
        timm_name="vit_small_patch14_dinov2",
        aliases=("dinov2",),
    ),
    "none": BackboneSpec(Identity, lambda _: Identity(), fixed_weights=Weights({})),
}


def load_backbone(settings: ModelSettings) -> Backbone:
    backbone, source = _without_weights(settings), weights_source(settings)
    if not source:
        return backbone
    spec = _spec_of(backbone.network)
    if not (spec and spec.publisher):
        owner, readers = _owner(source), [name for name, s in BACKBONES.items() if s.publisher]
        raise UserError(
            f"model.weights is for {', '.join(readers)}, but model.backbone is "
            f"{settings.backbone}. "
            + (f"For {source}, pass {_flags(owner)}. Or pass " if owner else "Pass ")
            + "--config.model.weights= to start from random weights, "
            "with --config.pretrain.method=moco and --config.finetune.freeze_backbone=false "
            "unless the config has those."
        )
    if is_usual := any(source == each.usual_weights for each in BACKBONES.values()):
        _refuse_known_mismatch(settings, source)
    _log.info("Loading the weights %s", source)
    path = find_weights(source, with_config=not is_usual)
    weights = read_weights(path, backbone.network, spec.publisher)
    return Backbone(backbone.network, weights, _fingerprint(path))


def computing_in(network: nn.Module, precision: str) -> nn.Module:
    """A built-in backbone, in that precision. A user's own keeps the one that it was given."""
    changes = precision == "bfloat16" and _spec_of(network) and hasattr(network, "dtype")
    return network.clone(dtype=jnp.bfloat16) if changes else network


def build_network(settings: ModelSettings) -> nn.Module:
    """The backbone alone. No weights are looked for."""
    return _without_weights(settings).network


def weights_source(settings: ModelSettings) -> str:
    """`model.weights`, with `auto` spelt out. It is empty if the weights are random."""
    if settings.weights.strip().lower() != "auto":
        return settings.weights
    spec = BACKBONES.get(_canonical(settings.backbone))
    return spec.usual_weights if spec else ""


def has_local_file(settings: ModelSettings) -> bool:
    """Whether the code or the weights are the user's own, and still in their place."""
    named = settings.file or weights_source(settings)
    return bool(named) and Path(named).expanduser().exists()


def _without_weights(settings: ModelSettings) -> Backbone:
    given = settings.backbone.strip()
    if ":" in given:
        network, source = load_module(settings.backbone)
        return Backbone(network, fingerprint=_fingerprint(source))
    if spec := BACKBONES.get(_canonical(given)):
        return Backbone(spec.build(settings), spec.fixed_weights)
    if owner := _owner(given):
        raise UserError(
            f"model.backbone names an architecture, but {given} names weights. "
            f"Pass {_flags(owner)} --config.model.weights={given if '/' in given else 'auto'}."
        )
    raise UserError(
        f"model.backbone must be {', '.join(BACKBONES)}, or your own Flax module as "
        f"FILE.py:NAME or PACKAGE.MODULE:NAME, not {settings.backbone!r}."
    )


def _spec_of(network: nn.Module) -> BackboneSpec | None:
    """The first of its family, since a user's file may give one of ours in another size."""
    return next((spec for spec in BACKBONES.values() if isinstance(network, spec.family)), None)


def _refuse_known_mismatch(settings: ModelSettings, source: str) -> None:
    """Spares a download that cannot fit."""
    name, owner = _canonical(settings.backbone), _owner(source)
    if name != owner:
        raise UserError(
            f"model.weights is {source}, which does not fit the backbone {name}. Pass "
            f"--config.model.weights=auto for {name}'s usual weights, or {_flags(owner)}."
        )
    if settings != dataclasses.replace(settings, **(shape := BACKBONES[name].usual_shape)):
        given = " and ".join(f"the {field} {getattr(settings, field)!r}" for field in shape)
        raise UserError(
            f"{source} does not fit the backbone, which has {given}. Pass {_flags(owner)}."
        )


def _canonical(backbone: str) -> str:
    """The table's name for it, whatever the case, hyphens and underscores."""

    def bare(name: str) -> str:
        return name.strip().lower().replace("-", "").replace("_", "")

    names = {bare(each): name for name, spec in BACKBONES.items() for each in (name, *spec.aliases)}
    return names.get(bare(backbone), backbone)


def _owner(hub_name: str) -> str:
    """The backbone that a name such as timm/resnet50.tv_in1k is for, or nothing."""
    account, _, model = hub_name.rpartition("/")
    spec = BACKBONES.get(name := _canonical(model.partition(".")[0]))
    # Other accounts' files have other names for their tensors.
    is_readable = spec and spec.publisher and account in ("", spec.usual_weights.partition("/")[0])
    return name if is_readable else ""


def _flags(name: str) -> str:
    fields = {"backbone": name, **BACKBONES[name].usual_shape}
    return " ".join(f"--config.model.{field}={value}" for field, value in fields.items())


def _fingerprint(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
