"""Fits many linear heads as one matrix: a head for each recipe and each fold."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from ula_jax.training import hosts
from ula_jax.training.schedules import cosine

BATCH_SIZE = 256
_LEAST_STEPS, _LEAST_PASSES = 400, 5
_KERNEL_RATE, _BIAS_RATE = 0.25, 0.05
_ADAM = optax.scale_by_adam(b2=0.99)


class Recipe(NamedTuple):
    """With p = p(class | guess), the loss is CE(logits + eta log p) / p^power + penalty |W|²/2K."""

    penalty: float
    eta: float = 0.0
    power: float = 0.0


class Scaling(NamedTuple):
    centre: np.ndarray  # [D]
    spread: np.ndarray  # [D]


class Task(NamedTuple):
    """What the heads learn from. A head leaves out the examples of its own fold."""

    features: np.ndarray  # [N, D]
    scaling: Scaling
    labels: np.ndarray  # [N]
    folds: np.ndarray  # [N]
    guesses: np.ndarray  # [N], of a proxy
    log_prior: np.ndarray  # [K, L], log p(class | guess)


class Heads(NamedTuple):
    kernel: jax.Array  # [D, folds, recipes, K]
    bias: jax.Array  # [folds, recipes, K]


class Fitting(NamedTuple):
    heads: Heads  # For scaled features.
    adam: optax.ScaleByAdamState


def scaling_of(features: np.ndarray, *, each: bool = True) -> Scaling:
    """To a spread of 1, for `each` feature or on average."""
    centre = features.mean(axis=0, dtype=np.float64).astype(np.float32)
    blocks = np.array_split(features, 1 + len(features) // 4096)
    squares = sum(np.square(block - centre, dtype=np.float64).sum(axis=0) for block in blocks)
    variance = np.asarray(squares) / len(features)
    overall = np.sqrt(variance.mean()) or 1.0
    # The floor keeps a feature that is almost always constant from getting a huge weight.
    floor = 0.05 * np.sqrt(np.median(variance)) or overall
    spread = np.maximum(np.sqrt(variance), floor) if each else np.full_like(centre, overall)
    return Scaling(centre, spread.astype(np.float32))


def steps_for(count: int) -> int:
    return max(_LEAST_STEPS, _LEAST_PASSES * count // BATCH_SIZE)


def fit(task: Task, recipes: list[Recipe], folds: int, rng: np.random.Generator) -> Heads:
    """The heads, for the features as they are."""
    count = len(task.labels)
    drawn = steps_for(count) * BATCH_SIZE
    plan = np.concatenate([rng.permutation(count) for _ in range(-(-drawn // count))])[:drawn]
    table, mean_weights = np.array(recipes, np.float32), mean_weight(task, recipes)
    arguments = task, table, mean_weights, plan.reshape(-1, BATCH_SIZE), folds
    # On one device: these steps take less time than sharing their gradients would.
    like = jax.eval_shape(lambda: start(task, folds, len(recipes)).heads)
    return hosts.arrays_from_first(lambda: jax.device_get(_fit(*arguments)), like)


def held_out_logits(task: Task, heads: Heads, recipe: int) -> np.ndarray:
    """[N, K]: each example's logits from the head that left it out."""
    logits = np.empty((len(task.labels), heads.bias.shape[-1]), np.float32)
    for fold, bias in enumerate(heads.bias):
        rows, kernel = task.folds == fold, np.ascontiguousarray(heads.kernel[:, fold, recipe])
        logits[rows] = task.features[rows] @ kernel + bias[recipe]
    return logits


def mean_weight(task: Task, recipes: list[Recipe]) -> np.ndarray:
    log_chances = task.log_prior[task.labels, task.guesses]
    return np.array([np.exp(-recipe.power * log_chances).mean() for recipe in recipes], np.float32)


def start(task: Task, folds: int, recipes: int) -> Fitting:
    shape = folds, recipes, len(task.log_prior)
    heads = Heads(jnp.zeros((task.features.shape[1], *shape)), jnp.zeros(shape))
    return Fitting(heads, _ADAM.init(heads))


def descend(
    fitting: Fitting,
    task: Task,
    recipes: jax.Array,
    mean_weights: jax.Array,
    rows: jax.Array,
    steps: int,
) -> tuple[Fitting, tuple[jax.Array, jax.Array]]:
    """A step of Adam on `rows`. Also returns the heads' mean loss and accuracy before it."""
    (penalty, eta, power), (width, folds, _, classes) = recipes.T, fitting.heads.kernel.shape
    inputs = (task.features[rows] - task.scaling.centre) / task.scaling.spread
    offsets, targets = (
        task.log_prior.T[task.guesses[rows]],
        jax.nn.one_hot(task.labels[rows], classes),
    )
    weights = jnp.exp(-power * (offsets * targets).sum(axis=1, keepdims=True)) / mean_weights
    taught = task.folds[rows, None] != jnp.arange(folds)
    shares = (taught / jnp.maximum(taught.sum(axis=0), 1))[:, :, None] * weights[:, None]

    def total(heads: Heads) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
        logits = jnp.tensordot(inputs, heads.kernel, 1) + heads.bias
        adjusted = logits + eta[:, None] * offsets[:, None, None]
        losses = (shares * optax.softmax_cross_entropy(adjusted, targets[:, None, None])).sum(0)
        decay = (penalty[:, None] * heads.kernel**2).sum() / (2 * classes)
        correct = logits.argmax(axis=-1) == task.labels[rows, None, None]
        return losses.sum() + decay, (losses.mean(), correct.mean())

    grads, metrics = jax.grad(total, has_aux=True)(fitting.heads)
    directions, adam = _ADAM.update(grads, fitting.adam)
    rate = cosine(fitting.adam.count, steps, 1.0, 0.0)
    kernel = fitting.heads.kernel - rate * _KERNEL_RATE / width**0.5 * directions.kernel
    return Fitting(
        Heads(kernel, fitting.heads.bias - rate * _BIAS_RATE * directions.bias), adam
    ), metrics


def unscaled(heads: Heads, scaling: Scaling) -> Heads:
    kernel = heads.kernel / scaling.spread[:, None, None, None]
    return Heads(kernel, heads.bias - jnp.tensordot(scaling.centre, kernel, 1, precision="highest"))


@partial(jax.jit, static_argnames="folds")
def _fit(
    task: Task, recipes: jax.Array, mean_weights: jax.Array, plan: jax.Array, folds: int
) -> Heads:
    def step(fitting: Fitting, rows: jax.Array) -> tuple[Fitting, None]:
        return descend(fitting, task, recipes, mean_weights, rows, len(plan))[0], None

    fitted, _ = jax.lax.scan(step, start(task, folds, len(recipes)), plan)
    return unscaled(fitted.heads, task.scaling)
