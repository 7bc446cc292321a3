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
    "plus.recipe": 0,
}
_NEWEST_RECIPE = 1
_RATE = 2e-5


def open_fields(settings: Settings) -> list[str]:
    fields = fields_of(settings)
    typed = {n: v.strip().lower() if isinstance(v := fields[n], str) else v for n in _OPEN}
    return [name for name, value in typed.items() if value == _OPEN[name]]


def resolved(settings: Settings, earlier: Mapping[str, Any]) -> Settings:
    """`earlier` has what open fields came to when the folder was begun."""
    settings = filled(settings, earlier)
    choices = {"plus.recipe": _NEWEST_RECIPE, "model.backbone": "resnet18"}
    rates = dict.fromkeys(("finetune.learning_rate", "baseline.learning_rate"), _RATE)
    has_images = settings.data.name == "own" and settings.model.backbone != "none"
    settings = filled(settings, choices | rates | {"data.largest_side": 224 * has_images})
    return filled(settings, {"model.weights": weights_source(settings.model) or "auto"})


def filled(settings: Settings, values: Mapping[str, Any]) -> Settings:
    """Sets those of the fields that are still open."""
    return changed(settings, {n: values[n] for n in open_fields(settings) if n in values})
