"""Settles the fields that a config leaves open. A run stores what they came to, and keeps that."""

from collections.abc import Mapping
from typing import Any

from ula_jax.config.identity import fields_of
from ula_jax.config.parsing import changed
from ula_jax.config.settings import Settings
from ula_jax.models.backbones import weights_source

_OPEN = {
    "model.backbone": "auto",
    "model.weights": "auto",
    "data.largest_side": 0,
    "finetune.learning_rate": 0,
    "baseline.learning_rate": 0,
    "selection.first_epoch": 0,
}
_HEAD_RATE, _BACKBONE_RATE = 1e-3, 2e-5
_USUAL_SIDE = 224
# DINOv2 is the better backbone for photographs, and at this side costs under thrice a ResNet-18.
_PHOTOGRAPH_SIDE = 182


def open_fields(settings: Settings) -> list[str]:
    fields = fields_of(settings)
    typed = {n: v.strip().lower() if isinstance(v := fields[n], str) else v for n in _OPEN}
    return [name for name, value in typed.items() if value == _OPEN[name]]


def resolved(settings: Settings, earlier: Mapping[str, Any], side: int | None = None) -> Settings:
    """`earlier` has what open fields came to when the folder was begun.

    Without the `side` of the images, a backbone that depends on it stays open, with its weights.
    """
    settings = filled(settings, earlier)
    model, is_frozen = settings.model, settings.finetune.freeze_backbone
    # Training a whole transformer is too slow to be a default, and given weights are a ResNet-18's.
    goes_by_side = (
        {"model.backbone", "model.weights"} <= set(open_fields(settings))
        and (settings.finetune.reuses_features or settings.finetune.caches_trunk)
        and settings.pretrain.method == "none"
    )
    rate = _HEAD_RATE if is_frozen else _BACKBONE_RATE
    choices: dict[str, Any] = {"finetune.learning_rate": rate, "baseline.learning_rate": rate}
    choices["selection.first_epoch"] = settings.finetune.epochs // 2 + 1
    if settings.data.name == "own" and model.backbone != "none":
        choices["data.largest_side"] = _PHOTOGRAPH_SIDE if goes_by_side else _USUAL_SIDE
    settings = filled(settings, choices)
    if goes_by_side and side is None:
        return settings
    is_large = goes_by_side and (side or 0) >= _PHOTOGRAPH_SIDE
    settings = filled(settings, {"model.backbone": "dinov2_small" if is_large else "resnet18"})
    return filled(settings, {"model.weights": weights_source(settings.model) or "auto"})


def filled(settings: Settings, values: Mapping[str, Any]) -> Settings:
    """Sets those of the fields that are still open."""
    return changed(settings, {n: values[n] for n in open_fields(settings) if n in values})
