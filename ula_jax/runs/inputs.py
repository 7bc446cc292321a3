"""Gives a method what it may see. Features and the finding are computed when first asked for."""

from ula_jax.features.extract import features_of
from ula_jax.methods.method import Inputs
from ula_jax.models.forward import Weights
from ula_jax.runs.finding import finding_of
from ula_jax.runs.start import Run
from ula_jax.shortcuts.features import Features
from ula_jax.training.mesh import replicate


def inputs_for(run: Run, weights: Weights, epoch: int | None) -> Inputs:
    """`weights` are the backbone's after that `epoch` of pretraining, or before it."""
    network, data, weights = run.backbone.network, run.data, replicate(weights)
    known = run.shared.features(run.folder, epoch) if run.shared and run.folder else []
    about = run.dataset.catalog and run.dataset.catalog.about

    def views() -> Features:
        if not known:
            with run.timing("features"):
                splits = [data.train.inputs, data.validation.inputs]
                known.append(features_of(network, weights, splits, data.framing))
        return known[0].with_further(about.views if about else None)

    return Inputs(
        run.settings,
        data,
        network,
        weights,
        run.trainer.run,
        views,
        lambda tags: finding_of(run, views(), tags),
    )
