"""ERM, selected by the cells of a supervised network that was stopped early.

This is a stand-in for Bardenhagen et al. (2021), whose own training and stopping rules we lack.
"""

import dataclasses
from collections.abc import Callable

import numpy as np

from ula_jax.config.settings import Epochs, Settings
from ula_jax.methods import erm
from ula_jax.methods.classifier import adjusted_finetuning
from ula_jax.methods.method import Inputs, Method
from ula_jax.training.stage import SplitName


@dataclasses.dataclass(frozen=True)
class EarlySettings:
    epochs: Epochs = 1


def early_predictions(inputs: Inputs, split: SplitName) -> np.ndarray:
    """The classes that ERM predicts after `early.epochs`."""
    return np.asarray(inputs.once(_early_model)(split))


def _early_model(inputs: Inputs) -> Callable[[SplitName], np.ndarray]:
    settings = inputs.settings
    # At a constant rate, since this is the start of a run, and not a short one.
    recipe = dataclasses.replace(
        settings.finetune, epochs=settings.early.epochs, schedule="constant", keep_every=0
    )
    stage = adjusted_finetuning(inputs, None, "early", recipe)
    stage = dataclasses.replace(stage, select_by=None, section="finetune")
    state = inputs.run(stage).state_at(stage.epochs)
    return lambda split: stage.predict(state, split)


def space(settings: Settings) -> dict[str, str]:
    return {"early.epochs": f"log 1 to {max(2, settings.finetune.epochs // 4)}"}


METHOD = Method(
    title="Early-stopped proxy (stand-in)",
    pretrains=False,
    uses_bias_labels=False,
    final_stage=erm.final_stage,
    rule="early_cells",
    space=space,
    settings={"early": EarlySettings},
)
