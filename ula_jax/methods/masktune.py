"""MaskTune (Asgari et al., 2022): ERM, then one epoch on images without what ERM looks at."""

import dataclasses

import jax
import jax.numpy as jnp

from ula_jax.config.settings import Positive
from ula_jax.methods.classifier import adjusted_finetuning
from ula_jax.methods.method import Inputs, Method
from ula_jax.models import Classifier, ResNet
from ula_jax.models.forward import Weights, apply_frozen, variables
from ula_jax.models.resnet import LAST_MAPS
from ula_jax.training.stage import Metrics, Stage
from ula_jax.training.supervised import SupervisedBatch, SupervisedState, Variation, cross_entropy

_TINY = 1e-7


@dataclasses.dataclass(frozen=True)
class MaskTuneSettings:
    rate_factor: Positive = 0.1


class MaskedCrossEntropy(Variation):
    """`teacher`, which never changes, decides the masks."""

    teacher: Weights

    def step(
        self, state: SupervisedState, batch: SupervisedBatch, key: jax.Array
    ) -> tuple[SupervisedState, Metrics]:
        images, labels = self.plain.inputs(batch.inputs, key), batch.labels
        hidden = most_salient(saliency(self.plain.network, self.teacher, images))

        def loss(logits: jax.Array) -> tuple[jax.Array, None]:
            return cross_entropy(logits, labels).mean(), None

        return self.plain.learn(state, images * ~hidden[..., None], labels, key, loss)[:2]


def saliency(network: Classifier, weights: Weights, images: jax.Array) -> jax.Array:
    """[N, height, width]: how much each pixel speaks for the predicted class."""
    if isinstance(network.backbone, ResNet):
        return _xgrad_cam(network, weights, images)
    slopes = jax.grad(lambda x: apply_frozen(network, weights, x).max(axis=1).sum())(images)
    return jax.nn.relu((images * slopes).sum(axis=-1))


def most_salient(maps: jax.Array) -> jax.Array:
    """Where a map is over two standard deviations above the mean of its positive pixels."""
    over = {"axis": (1, 2), "keepdims": True, "where": maps > 0}
    # A map of zeros has no such mean, and hides nothing.
    return (maps > 0) & (maps > maps.mean(**over) + 2 * maps.std(**over))  # type: ignore[arg-type]


def _xgrad_cam(network: Classifier, weights: Weights, images: jax.Array) -> jax.Array:
    logits, recorded = network.apply(variables(weights), images, mutable=[LAST_MAPS])
    (maps,) = recorded[LAST_MAPS]["backbone"]["maps"]
    maps = maps.astype(jnp.float32).transpose(2, 0, 1, 3)
    # After a mean and a linear head, a channel's gradient is the same at every position.
    slopes = weights.params["head"]["kernel"].T[logits.argmax(axis=1)] / maps[0, ..., 0].size
    totals = maps.sum(axis=(1, 2))
    heat = jax.nn.relu(jnp.einsum("nhwc,nc->nhw", maps, slopes * totals / (totals + _TINY)))
    heat = heat - heat.min(axis=(1, 2), keepdims=True)
    heat = heat / (heat.max(axis=(1, 2), keepdims=True) + _TINY)
    return jax.image.resize(heat, images.shape[:3], "bilinear")


def final_stage(inputs: Inputs) -> Stage:
    recipe = inputs.settings.finetune
    first = dataclasses.replace(adjusted_finetuning(inputs, None, "erm"), section="finetune")
    erm = inputs.run(first)
    rate = recipe.learning_rate * inputs.settings.masktune.rate_factor
    once = dataclasses.replace(recipe, epochs=1, learning_rate=rate, schedule="constant")
    once = dataclasses.replace(once, cached_views=0)  # The masks are laid over images.
    stage = adjusted_finetuning(inputs, None, recipe=once)
    last = erm.state_at(first.epochs)
    # The masks are those of ERM's best epoch, and training goes on from its last.
    return dataclasses.replace(
        stage,
        objective=MaskedCrossEntropy(stage.objective, Weights(erm.params, erm.stats)),  # type: ignore[arg-type]
        initial_state=lambda: jax.tree.map(jnp.copy, last),
    )


METHOD = Method(
    title="MaskTune",
    pretrains=False,
    uses_bias_labels=False,
    final_stage=final_stage,
    rule="accuracy",
    space=lambda _: {"masktune.rate_factor": "log 0.01 to 1"},
    trains_backbone=True,
    settings={"masktune": MaskTuneSettings},
)
