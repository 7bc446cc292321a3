"""ERM, the baseline: plain cross-entropy with no pretraining stage, selected by accuracy."""

from ula_jax.methods.classifier import adjusted_finetuning
from ula_jax.methods.method import Inputs, Method
from ula_jax.training.stage import Stage


def final_stage(inputs: Inputs) -> Stage:
    return adjusted_finetuning(inputs, None)


METHOD = Method(
    title="ERM", pretrains=False, uses_bias_labels=False, final_stage=final_stage, rule="accuracy"
)
