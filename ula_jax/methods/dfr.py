"""DFR (Kirichenko et al., 2023): ERM's last layer is fitted anew, on balanced validation groups."""

import dataclasses
from functools import partial
from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np

from ula_jax.config.settings import between
from ula_jax.methods.classifier import adjusted_finetuning
from ula_jax.methods.method import Inputs, Method, Refitted
from ula_jax.models.forward import Weights
from ula_jax.shortcuts.heads import Head, scaling_of
from ula_jax.shortcuts.rows import folds_of
from ula_jax.training import hosts
from ula_jax.training.inference import outputs

_FREEDOMS = (1.0, 0.7, 0.3, 0.1, 0.07, 0.03, 0.01)  # The paper's values of C.
_STEPS = 500


@dataclasses.dataclass(frozen=True)
class DfrSettings:
    heads: Annotated[int, between(1, 100)] = 10


@partial(jax.jit, static_argnames=("classes", "steps"))
def sparse_head(
    features: jax.Array, labels: jax.Array, freedom: float, classes: int, steps: int = _STEPS
) -> jax.Array:
    """[D + 1, K], with the bias last: it minimises C · Σ cross-entropy + ‖kernel‖₁, by FISTA."""
    inputs = jnp.pad(features, ((0, 0), (0, 1)), constant_values=1)
    targets, is_penalised = (
        jax.nn.one_hot(labels, classes),
        jnp.arange(inputs.shape[1]) < features.shape[1],
    )
    gram = inputs @ inputs.T if len(inputs) < inputs.shape[1] else inputs.T @ inputs
    rate = 2 / jnp.linalg.eigvalsh(gram)[-1]  # The softmax's curvature is at most a half.

    def step(at: jax.Array, carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        head, ahead = carry
        moved = ahead - rate * inputs.T @ (jax.nn.softmax(inputs @ ahead) - targets)
        shrunk = jnp.sign(moved) * jax.nn.relu(abs(moved) - rate / freedom * is_penalised[:, None])
        return shrunk, shrunk + at / (at + 3) * (shrunk - head)

    zeros = jnp.zeros((inputs.shape[1], classes))
    return jax.lax.fori_loop(0, steps, step, (zeros, zeros))[0]


def balanced_rows(groups: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Of each group, as many as the smallest has."""
    values, sizes = np.unique(groups, return_counts=True)
    return np.concatenate(
        [rng.permutation(np.flatnonzero(groups == value))[: sizes.min()] for value in values]
    )


def refit(
    features: np.ndarray,
    labels: np.ndarray,
    groups: np.ndarray,
    classes: int,
    heads: int,
    seed: int,
) -> Head:
    """C is chosen by the worst group's accuracy, with each half predicted from the other."""
    rng, (centre, spread) = np.random.default_rng(seed), scaling_of(features)
    scaled, halves = (features - centre) / spread, folds_of(groups, np.arange(len(groups)), 2, rng)

    def averaged(rows: np.ndarray, freedom: float, count: int) -> np.ndarray:
        drawn = (rows[balanced_rows(groups[rows], rng)] for _ in range(count))
        return np.mean([sparse_head(scaled[d], labels[d], freedom, classes) for d in drawn], axis=0)

    def held_out(freedom: float) -> np.ndarray:
        logits = np.zeros((len(labels), classes), np.float32)
        for half in (halves == 0, halves == 1):
            head = averaged(np.flatnonzero(~half if (~half).any() else half), freedom, 1)
            logits[half] = scaled[half] @ head[:-1] + head[-1]
        return logits

    def merit(logits: np.ndarray) -> tuple[float, float]:
        numbers = np.unique(groups, return_inverse=True)[1]
        accuracies = np.bincount(numbers, logits.argmax(axis=1) == labels) / np.bincount(numbers)
        return accuracies.min(), accuracies.mean()

    freedom, logits = max(((c, held_out(c)) for c in _FREEDOMS), key=lambda t: merit(t[1]))
    head = averaged(np.arange(len(labels)), freedom, heads)
    kernel = head[:-1] / spread[:, None]
    return Head(kernel, head[-1] - centre @ kernel, logits)


def final_stage(inputs: Inputs) -> Refitted:
    settings, data, bias, backbone = (
        inputs.settings,
        inputs.data,
        inputs.bias_labels,
        inputs.pretrained,
    )
    assert bias is not None
    size, labels, classes = len(bias.train), np.asarray(data.validation.labels), data.num_classes
    if settings.finetune.freeze_backbone:
        features = inputs.layers()[-1][size:]
    else:
        stage = dataclasses.replace(adjusted_finetuning(inputs, None, "erm"), section="finetune")
        params, _, stats, _ = inputs.run(stage)
        backbone = Weights(params, stats).part("backbone")
        given = data.validation.inputs, stage.batch_size, backbone.stats, data.framing
        features = np.asarray(outputs(inputs.backbone, backbone.params, *given))
    groups = labels * bias.num_bias + bias.validation
    shapes = (features.shape[1], classes), (classes,), (len(labels), classes)
    head = hosts.arrays_from_first(
        lambda: refit(features, labels, groups, classes, settings.dfr.heads, settings.seed),
        Head(*(np.zeros(shape, np.float32) for shape in shapes)),
    )
    return Refitted(head, backbone)


METHOD = Method(
    title="DFR",
    pretrains=False,
    uses_bias_labels=True,
    final_stage=final_stage,
    rule="true_groups",
    settings={"dfr": DfrSettings},
)
