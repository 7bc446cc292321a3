"""Just Train Twice (Liu et al., 2021): a fresh network sees an early one's errors more often."""

import dataclasses
import logging

import numpy as np

from ula_jax.config.settings import NonNegative, Settings
from ula_jax.methods import early_stopped
from ula_jax.methods.classifier import adjusted_finetuning
from ula_jax.methods.method import Inputs, Method
from ula_jax.training.mesh import replicate
from ula_jax.training.stage import Stage

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class JttSettings:
    copies: NonNegative = 50.0


def final_stage(inputs: Inputs) -> Stage:
    errors = early_stopped.early_predictions(inputs, "train") != np.asarray(
        inputs.data.train.labels
    )
    count = int(errors.sum())
    stage = dataclasses.replace(adjusted_finetuning(inputs, None), details={"errors": count})
    if not count:
        _log.warning(
            "Warning: JTT's first network makes no training errors, so this run is plain ERM. "
            "Lower early.epochs or the rate."
        )
        return stage
    _log.info("JTT's first network errs on %s of %s examples", f"{count:,}", f"{len(errors):,}")
    # Batches are those of the enlarged set, but an epoch keeps its length.
    appearances = (1 + inputs.settings.jtt.copies * errors).astype(np.float32)
    return dataclasses.replace(stage, sampling=replicate(appearances))


def space(settings: Settings) -> dict[str, str]:
    return early_stopped.space(settings) | {"jtt.copies": "log 20 to 200"}


METHOD = Method(
    title="JTT",
    pretrains=False,
    uses_bias_labels=False,
    final_stage=final_stage,
    rule="cells",
    space=space,
    settings={"early": early_stopped.EarlySettings, "jtt": JttSettings},
)
