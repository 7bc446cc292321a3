"""The finding of format 2, for a run whose network has been trained with it."""

import json
from typing import Any

import numpy as np
from safetensors.numpy import load

from ula_jax.shortcuts.cue import Cue, Proxy
from ula_jax.shortcuts.discriminants import LIGHT_SHRINKAGE, discriminant, fitted, projection_of
from ula_jax.shortcuts.evidence import depths_of
from ula_jax.shortcuts.features import Features
from ula_jax.shortcuts.finding import Finding
from ula_jax.shortcuts.heads import Head
from ula_jax.shortcuts.noise import Noise
from ula_jax.shortcuts.rules import RULES


def is_of_format_2(content: bytes) -> bool:
    return "rest" in load(content)


def finding_in(content: bytes, features: Features, labels: np.ndarray) -> Finding:
    """That format kept only the classes that its heads gave, and not its proxy's weights."""
    flat: dict[str, Any] = load(content)
    flat |= json.loads(flat.pop("rest").tobytes())
    logits, layer = flat["proxy_logits"], flat["figures"]["proxy"]["layer"]
    classes, guesses = logits.shape[1], logits.argmax(axis=1)

    def head(name: str) -> Head:
        marks = np.eye(classes, dtype=np.float32)[flat[f"{name}.predictions"]]
        return Head(flat[f"{name}.kernel"], flat[f"{name}.bias"], marks)

    projection = projection_of(view := features.view(layer))
    fit, even = discriminant(classes, LIGHT_SHRINKAGE), 1 / np.bincount(guesses)[guesses]
    proxy = Proxy(layer, *projection.before(*fitted(fit, projection(view), guesses, even)))
    firm = depths_of(logits, labels, flat["counted"]) >= RULES.unsure_share
    cue = Cue(proxy, np.arange(classes), logits, flat["bias"], firm)
    kept = ("kind", "bias", "log_prior", "strength", "proxy_logits", "counted", "figures")
    return Finding(
        **{name: flat[name] for name in kept},
        reason="unrecorded",
        cues=[cue] if flat["kind"] == "shortcut" or flat["strength"] else [],
        head=head("head"),
        plain=head("plain"),
        balanced=head("plain"),
        trade_off=[],
        noise=Noise(*(flat[f"noise.{name}"] for name in Noise._fields)),
        copies=np.arange(len(labels)),
        units=np.arange(len(labels)),
    )
