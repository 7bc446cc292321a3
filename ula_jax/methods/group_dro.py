"""GroupDRO (Sagawa et al., 2020): the true groups with the highest losses count most."""

import dataclasses
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from ula_jax.config.settings import NonNegative
from ula_jax.methods.classifier import adjusted_finetuning, varied
from ula_jax.methods.method import Inputs, Method
from ula_jax.training.mesh import replicate
from ula_jax.training.stage import Metrics, Stage
from ula_jax.training.supervised import SupervisedState, TaggedBatch, Variation, cross_entropy


@dataclasses.dataclass(frozen=True)
class GroupDroSettings:
    step_size: NonNegative = 0.01
    adjustment: NonNegative = 0.0


class GroupDro(Variation):
    """A batch's tags are its groups. The state's `extra` is the log of each group's weight."""

    group_sizes: jax.Array
    step_size: float
    adjustment: float

    def step(
        self, state: SupervisedState, batch: TaggedBatch, key: jax.Array
    ) -> tuple[SupervisedState, Metrics]:
        def loss(logits: jax.Array) -> tuple[jax.Array, jax.Array]:
            total = partial(jnp.bincount, batch.tags, length=len(self.group_sizes))
            by_group = total(cross_entropy(logits, batch.labels)) / jnp.maximum(total(), 1)
            risks = jax.lax.stop_gradient(by_group) + self.adjustment / jnp.sqrt(self.group_sizes)
            log_weights = jax.nn.log_softmax(state.extra + self.step_size * risks)
            return (jnp.exp(log_weights) * by_group).sum(), log_weights

        inputs = self.plain.inputs(batch.inputs, key)
        new, metrics, log_weights = self.plain.learn(state, inputs, batch.labels, key, loss)
        return new._replace(extra=log_weights), metrics


def over_groups(plain: Stage, pairs: np.ndarray, settings: GroupDroSettings) -> Stage:
    """`pairs` has a number for each training example, which is equal within a group."""
    # Only groups that occur get a number. An empty one would hold weight for nothing.
    _, groups, counts = np.unique(pairs, return_inverse=True, return_counts=True)
    sizes = counts.astype(np.float32)
    stage = varied(
        plain,
        lambda step: GroupDro(step, replicate(sizes), settings.step_size, settings.adjustment),
        extra=lambda: jnp.full(len(sizes), -np.log(len(sizes)), jnp.float32),
        tags=groups.astype(np.int32),
    )
    return dataclasses.replace(stage, sampling=replicate(1 / sizes[groups]))


def final_stage(inputs: Inputs) -> Stage:
    bias = inputs.bias_labels
    assert bias is not None
    pairs = np.asarray(inputs.data.train.labels) * bias.num_bias + bias.train
    return over_groups(adjusted_finetuning(inputs, None), pairs, inputs.settings.group_dro)


METHOD = Method(
    title="GroupDRO",
    pretrains=False,
    uses_bias_labels=True,
    final_stage=final_stage,
    rule="true_groups",
    space=lambda _: {"group_dro.adjustment": "0 to 5"},
    settings={"group_dro": GroupDroSettings},
)
