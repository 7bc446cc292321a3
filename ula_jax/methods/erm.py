"""ERM, the baseline: cross-entropy from random weights, selected by plain accuracy."""

from ula_jax.methods.classifier import classifier_stage
from ula_jax.methods.method import Inputs, Method
from ula_jax.training.stage import Stage


def final_stage(inputs: Inputs) -> Stage:
    return classifier_stage(
        "finetune",
        inputs.data,
        inputs.settings.finetune,
        inputs.settings.seed,
        backbone=inputs.backbone,
        select_by="accuracy",
    )


METHOD = Method(title="ERM", pretrains=False, uses_bias_labels=False, final_stage=final_stage)
