"""Gives a method what it may see. Features and the finding are computed when first asked for."""

import base64
import dataclasses
import functools
import logging
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ula_jax.features.extract import features_of
from ula_jax.methods.method import Inputs
from ula_jax.models.forward import Weights
from ula_jax.runs.migrations.search import format_1_finding
from ula_jax.runs.start import Run
from ula_jax.shortcuts.features import Features
from ula_jax.shortcuts.finder import find
from ula_jax.shortcuts.finding import Finding
from ula_jax.training import hosts
from ula_jax.training.mesh import replicate

_log = logging.getLogger(__name__)


def inputs_for(run: Run, weights: Weights, epoch: int | None) -> Inputs:
    """`weights` are the backbone's after that `epoch` of pretraining, or before it."""
    network, data, weights = run.backbone.network, run.data, replicate(weights)
    known = run.shared.features(run.folder, epoch) if run.shared and run.folder else []

    def views() -> Features:
        if not known:
            with run.timing("features"):
                splits = [data.train.inputs, data.validation.inputs]
                known.append(features_of(network, weights, splits, data.framing))
        return known[0]

    def finding(**options: Any) -> Finding:
        if run.ignored and not hosts.on_first(
            lambda: bool(run.folder and run.folder.has_finding())
        ):
            layers = views().layers
            with run.timing("phrases"):
                options["tags"] = run.ignored.tags(layers, run.settings.seed)
            options["tags_are_guesses"] = bool(run.ignored.phrases)
        return _kept_finding(run, functools.partial(_find, run, views().layers, **options))

    return Inputs(run.settings, data, network, weights, run.trainer.run, views, finding)


def _kept_finding(run: Run, compute: Callable[[], Finding]) -> Finding:
    """The first host finds it, once: another processor's rounding might find another."""

    def as_text() -> str:
        found = run.folder.finding(compute) if run.folder else compute()
        return base64.b64encode(found.to_bytes()).decode()

    return Finding.from_bytes(base64.b64decode(hosts.on_first(as_text)))


def _find(run: Run, layers: Sequence[np.ndarray], **options: Any) -> Finding:
    data, settings = run.dataset.training, run.settings
    given = layers, data.labels().astype(np.int32), data.num_classes
    _log.info("Looking for a shortcut")
    with run.timing("search"):
        if settings.plus.recipe == 1:
            return format_1_finding(*given, settings, len(data.train))
        found = find(*given, settings.seed, groups=data.groups, **options)
    declared = {"ignored": run.ignored.declaration()} if run.ignored else {}
    return dataclasses.replace(found, figures=found.figures | declared)
