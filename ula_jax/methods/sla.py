"""sLA (Eq. 4): uLA with the true bias in place of the proxy, in training and in selection."""

import jax.numpy as jnp
import numpy as np

from ula_jax.losses import log_conditional
from ula_jax.methods.classifier import Adjustment, adjusted_finetuning
from ula_jax.methods.method import Inputs, Method
from ula_jax.methods.ula import adjustment_space
from ula_jax.training.stage import Stage


def final_stage(inputs: Inputs) -> Stage:
    bias = inputs.bias_labels
    assert bias is not None
    # Every group starts at one, so that an unseen group is rare and not impossible.
    counts = 1 + bias.training_groups(np.asarray(inputs.data.train.labels), inputs.data.num_classes)
    return adjusted_finetuning(
        inputs,
        Adjustment(jnp.asarray(bias.train), jnp.asarray(bias.validation), log_conditional(counts)),
    )


METHOD = Method(
    title="sLA",
    pretrains=True,
    uses_bias_labels=True,
    final_stage=final_stage,
    rule="true_groups",
    space=adjustment_space,
    reads=("finetune.eta",),
)
