"""XRM (Pezeshki et al., 2024): the mistakes of two twins mark the groups for GroupDRO."""

import dataclasses
from functools import partial
from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ula_jax.config.settings import between
from ula_jax.methods import group_dro
from ula_jax.methods.classifier import Adjustment, adjusted_finetuning
from ula_jax.methods.method import Inputs, Method
from ula_jax.shortcuts.heads import batches, scaling_of
from ula_jax.training import hosts
from ula_jax.training.mesh import replicate
from ula_jax.training.stage import Stage

_RATES = (0.1, 0.3, 1.0, 3.0)  # For features whose length is about 1.
_LEAST_KEPT = 0.25  # Of each class's labels. With fewer, the twins have collapsed.


@dataclasses.dataclass(frozen=True)
class XrmSettings:
    steps: Annotated[int, between(1, 100_000)] = 1000


class Twins(NamedTuple):
    kernel: jax.Array  # [2, D, K]
    bias: jax.Array  # [2, K]
    labels: jax.Array  # [N], as flipped so far.

    def logits(self, features: jax.Array) -> jax.Array:
        return features @ self.kernel + self.bias[:, None]


def twin_step(
    twins: Twins,
    features: jax.Array,
    rows: jax.Array,
    owners: jax.Array,
    coins: jax.Array,
    rate: float,
) -> Twins:
    """Each example teaches its owner, and may take the label that the other twin gives it.

    `features`, `owners` and the uniform `coins` are those of the `rows`.
    """
    chances, labels = jax.nn.softmax(twins.logits(features)), twins.labels[rows]
    classes = chances.shape[-1]
    targets = jax.nn.one_hot(labels, classes)
    shares = jax.nn.one_hot(owners, 2).T / targets.sum(axis=0)[labels]  # Classes count equally.
    errors = shares[..., None] * (chances - targets)
    others = chances[1 - owners, jnp.arange(len(rows))]
    flips = coins < (others.max(axis=1) - 1 / classes) * classes / (classes - 1)
    return Twins(
        twins.kernel - rate * features.T @ errors,
        twins.bias - rate * errors.sum(axis=1) / classes,
        twins.labels.at[rows].set(jnp.where(flips, others.argmax(axis=1), labels)),
    )


@partial(jax.jit, static_argnames="classes")
def _trained(
    features: jax.Array,
    labels: jax.Array,
    plan: jax.Array,
    rate: float,
    key: jax.Array,
    classes: int,
) -> Twins:
    owner_key, coin_key = jax.random.split(key)
    owners = jax.random.bernoulli(owner_key, shape=labels.shape).astype(jnp.int32)

    def step(twins: Twins, drawn: tuple[jax.Array, jax.Array]) -> tuple[Twins, None]:
        rows, coins = drawn
        return twin_step(twins, features[rows], rows, owners[rows], coins, rate), None

    first = Twins(jnp.zeros((2, features.shape[1], classes)), jnp.zeros((2, classes)), labels)
    return jax.lax.scan(step, first, (plan, jax.random.uniform(coin_key, plan.shape)))[0]


def cross_mistakes(
    features: np.ndarray, labels: np.ndarray, size: int, classes: int, steps: int, seed: int
) -> np.ndarray:
    """[N + M]: 1 where either twin errs. They learn from the first `size` rows.

    As in the paper, the rate is the one at which most labels flip.
    """
    centre, spread = scaling_of(features[:size], each=False)
    scaled = (features - centre) / (spread * features.shape[1] ** 0.5)
    plan, given = batches(size, np.random.default_rng(seed), steps), labels[:size]

    def merit(twins: Twins) -> tuple[bool, float]:
        kept = np.asarray(twins.labels) == given
        is_sound = bool(np.all(np.bincount(given, kept) >= _LEAST_KEPT * np.bincount(given)))
        return is_sound, -kept.mean() if is_sound else kept.mean()

    key = jax.random.key(seed)
    twins = max((_trained(scaled[:size], given, plan, r, key, classes) for r in _RATES), key=merit)
    return np.asarray((twins.logits(scaled).argmax(axis=2) != labels).any(axis=0), np.int32)


def final_stage(inputs: Inputs) -> Stage:
    data, settings, features = inputs.data, inputs.settings, inputs.layers()[-1]
    labels, size = (
        np.concatenate([data.train.labels, data.validation.labels]),
        len(data.train.labels),
    )
    mistakes = hosts.arrays_from_first(
        lambda: cross_mistakes(
            features, labels, size, data.num_classes, settings.xrm.steps, settings.seed
        ),
        labels,
    )
    no_offsets = np.zeros((data.num_classes, 2), np.float32)
    cells = Adjustment(*replicate([*np.split(mistakes, [size]), no_offsets]))
    stage = group_dro.over_groups(
        adjusted_finetuning(inputs, cells), (2 * labels + mistakes)[:size], settings.group_dro
    )
    return dataclasses.replace(stage, details={"errors": int(mistakes[:size].sum())})


METHOD = Method(
    title="XRM",
    pretrains=True,
    uses_bias_labels=False,
    final_stage=final_stage,
    space=group_dro.METHOD.space,
    settings={"xrm": XrmSettings, **group_dro.METHOD.settings},
)
