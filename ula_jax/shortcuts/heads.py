"""Fits many linear heads as one matrix: a head for each recipe and each fold."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

FOLDS, BATCH_SIZE = 3, 256
_LEAST_STEPS, _LEAST_PASSES = 400, 5
_KERNEL_RATE, _BIAS_RATE = 0.25, 0.05
_ADAM = optax.scale_by_adam(b2=0.99)


class Recipe(NamedTuple):
    """The loss is the mean of weights · CE(logits + offsets[:, bias]), plus penalty · |W|² / 2K."""

    penalty: float
    offsets: np.ndarray  # [K, L]
    bias: np.ndarray  # [N]
    weights: np.ndarray  # [N]


class Scaling(NamedTuple):
    centre: np.ndarray  # [D]
    spread: np.ndarray  # [D]


class Task(NamedTuple):
    """What the heads learn from. A head leaves out the examples of its own fold."""

    features: np.ndarray  # [N, D]
    scaling: Scaling
    labels: np.ndarray  # [N]
    folds: np.ndarray  # [N]


class Heads(NamedTuple):
    kernel: np.ndarray  # [D, folds, recipes, K]
    bias: np.ndarray  # [folds, recipes, K]


class Head(NamedTuple):
    """A linear classifier: its logits are `features @ kernel + bias`."""

    kernel: np.ndarray  # [D, K]
    bias: np.ndarray  # [K]
    logits: np.ndarray  # [N, K], each from a fit that left the example out.

    @property
    def predictions(self) -> np.ndarray:
        return self.logits.argmax(axis=1)

    @property
    def params(self) -> dict[str, np.ndarray]:
        return {"kernel": self.kernel, "bias": self.bias}

    @property
    def spread(self) -> float:
        return float(np.sqrt(self.logits.var(axis=1).mean()))

    def scaled(self, factor: float) -> "Head":
        return Head(*(np.float32(factor) * each for each in self))


def margins_of(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """By how much each example's own class leads."""
    own, others = (np.arange(len(labels)), labels), logits.copy()
    others[own] = -np.inf
    return logits[own] - others.max(axis=1)


def heads_of(task: Task, recipes: Sequence[Recipe], rng: np.random.Generator) -> list[Head]:
    """Each learns from all the examples: the fold past the last leaves none out."""
    heads = fit(task, recipes, FOLDS + 1, batches(len(task.labels), rng))
    return [
        Head(heads.kernel[:, -1, at], heads.bias[-1, at], held_out_logits(task, heads, at))
        for at in range(len(recipes))
    ]


def plain_recipe(penalty: float, count: int, classes: int) -> Recipe:
    return Recipe(penalty, np.zeros((classes, 1)), np.zeros(count, np.int32), np.ones(count))


def scaling_of(features: np.ndarray, *, each: bool = True) -> Scaling:
    """To a spread of 1, for `each` feature or on average."""
    centre = features.mean(axis=0, dtype=np.float64).astype(np.float32)
    blocks = np.array_split(features, 1 + len(features) // 4096)
    squares = sum(np.square(block - centre, dtype=np.float64).sum(axis=0) for block in blocks)
    variance = np.asarray(squares) / len(features)
    overall = np.sqrt(variance.mean()) or 1.0
    # The floor keeps a feature that is almost always constant from getting a huge weight.
    usual = np.sqrt(np.median(variance)) or overall
    sample = features[:: 1 + len(features) // 4096]
    is_sparse = np.ptp(np.quantile(sample, [0.1, 0.9], axis=0), axis=0) <= 0.05 * np.sqrt(variance)
    own = np.maximum(np.sqrt(variance), 0.05 * usual * is_sparse)
    spread = np.where(variance > 0, own, overall) if each else np.full_like(centre, overall)
    return Scaling(centre, spread.astype(np.float32))


def steps_for(count: int) -> int:
    return max(_LEAST_STEPS, _LEAST_PASSES * count // BATCH_SIZE)


def batches(count: int, rng: np.random.Generator, steps: int = 0) -> np.ndarray:
    """[steps, BATCH_SIZE] rows, in shuffled passes."""
    drawn = (steps or steps_for(count)) * BATCH_SIZE
    passes = [rng.permutation(count) for _ in range(-(-drawn // count))]
    return np.concatenate(passes)[:drawn].reshape(-1, BATCH_SIZE)


def fit(task: Task, recipes: Sequence[Recipe], folds: int, plan: np.ndarray) -> Heads:
    """The heads after a step of Adam on each row of `plan`, for the features as they are."""
    width = max(recipe.offsets.shape[1] for recipe in recipes)
    stacked = (
        np.array([each.penalty for each in recipes], np.float32),
        np.array(
            [np.pad(r.offsets.T, ((0, width - len(r.offsets.T)), (0, 0))) for r in recipes], "f4"
        ),
        np.stack([each.bias for each in recipes], axis=1, dtype=np.int32),
        np.stack(
            [each.weights / each.weights.mean() for each in recipes], axis=1, dtype=np.float32
        ),
    )
    return Heads(*jax.device_get(_fit(task, *stacked, plan, folds)))


def held_out_logits(task: Task, heads: Heads, recipe: int) -> np.ndarray:
    """[N, K]: each example's logits from the head that left it out."""
    logits = np.empty((len(task.labels), heads.bias.shape[-1]), np.float32)
    for fold, bias in enumerate(heads.bias):
        rows, kernel = task.folds == fold, np.ascontiguousarray(heads.kernel[:, fold, recipe])
        logits[rows] = task.features[rows] @ kernel + bias[recipe]
    return logits


@partial(jax.jit, static_argnames="folds")
def _fit(
    task: Task,
    penalties: jax.Array,
    offsets: jax.Array,
    bias: jax.Array,
    weights: jax.Array,
    plan: jax.Array,
    folds: int,
) -> tuple[jax.Array, jax.Array]:
    (recipes, _, classes), width = offsets.shape, task.features.shape[1]

    def step(carry: tuple, rows: jax.Array) -> tuple[tuple, None]:
        (kernel, intercept), adam = carry
        inputs = (task.features[rows] - task.scaling.centre) / task.scaling.spread
        taught = task.folds[rows, None] != jnp.arange(folds)
        shares = (taught / jnp.maximum(taught.sum(axis=0), 1))[:, :, None] * weights[rows, None]
        adjustments = offsets[jnp.arange(recipes), bias[rows]][:, None]
        chances = jax.nn.softmax(jnp.tensordot(inputs, kernel, 1) + intercept + adjustments)
        targets = jax.nn.one_hot(task.labels[rows], classes)[:, None, None]
        errors = shares[..., None] * (chances - targets)
        decay = penalties[:, None] * kernel / classes
        grads = jnp.tensordot(inputs.T, errors, 1) + decay, errors.sum(axis=0)
        rate = (1 + jnp.cos(jnp.pi * adam.count / len(plan))) / 2
        (to_kernel, to_intercept), adam = _ADAM.update(grads, adam)
        kernel -= rate * _KERNEL_RATE / width**0.5 * to_kernel
        return ((kernel, intercept - rate * _BIAS_RATE * to_intercept), adam), None

    zeros = jnp.zeros((width, folds, recipes, classes)), jnp.zeros((folds, recipes, classes))
    ((kernel, intercept), _), _ = jax.lax.scan(step, (zeros, _ADAM.init(zeros)), plan)
    kernel /= task.scaling.spread[:, None, None, None]
    return kernel, intercept - jnp.tensordot(task.scaling.centre, kernel, 1, precision="highest")
