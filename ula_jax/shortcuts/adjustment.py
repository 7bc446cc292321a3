"""What some cues say of the class, and the recipe of a head that is given no credit for that."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ula_jax.shortcuts.evidence import cell_counts, log_shares
from ula_jax.shortcuts.examples import Examples
from ula_jax.shortcuts.heads import FOLDS, Recipe, batches, fit, held_out_logits, steps_for

_MADE_UP_EXAMPLES, _SWEEPS = 2, 30


class Adjustment(NamedTuple):
    """`values` [N] number the combinations of the cues' values. `log_prior` is [K, L]."""

    values: np.ndarray
    log_prior: np.ndarray

    @property
    def offsets(self) -> np.ndarray:
        return self.log_prior.T[self.values]


def adjustment_for(
    cues: Sequence[np.ndarray], examples: Examples, weights: np.ndarray
) -> Adjustment:
    """log p(class | values), as a sum of one term for each cue. With no cue, it is log p(class).

    Iterative proportional fitting makes the sum fit each cue's own counts. So two cues that say
    the same count once.
    """
    labels, classes = examples.labels, examples.classes
    columns = np.column_stack(cues or [np.zeros_like(labels)])
    combinations, values = np.unique(columns, axis=0, return_inverse=True)
    values = values.ravel().astype(np.int32)
    counts = cell_counts(labels, values, weights, (classes, len(combinations)))
    counts += (
        min(1, _MADE_UP_EXAMPLES / classes)
        * (columns.max() + 1)
        / max(len(combinations), columns.max() + 1)
    )
    if len(cues) < 2:
        return Adjustment(values, log_shares(counts))
    modelled = np.ones_like(counts)
    for _ in range(_SWEEPS):
        for of_cue in combinations.T:
            members = np.equal.outer(of_cue, np.unique(of_cue)).astype(float)
            modelled *= (counts @ members) / (modelled @ members) @ members.T
        modelled *= counts.sum(axis=0) / modelled.sum(axis=0)
    return Adjustment(values, log_shares(modelled))


def adjusting(cues: Sequence[np.ndarray], examples: Examples, weights: np.ndarray) -> Recipe:
    """The recipe of a head that ignores the cues."""
    (values, log_prior), rules = adjustment_for(cues, examples, weights), examples.rules
    penalty = min(1.0, rules.penalty_times_examples / float(weights.sum()))
    rarity = np.exp(-rules.power * log_prior[examples.labels, values])
    return Recipe(penalty, log_prior, values, weights * rarity)


def tried(
    examples: Examples, recipes: Sequence[Recipe], rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Each recipe's held-out logits, from a short fit."""
    if recipes:
        task, count = examples.task, len(examples.weights)
        heads = fit(task, recipes, FOLDS, batches(count, rng, steps_for(count) // 2))
        yield from (held_out_logits(task, heads, at) for at in range(len(recipes)))


def speaks_against(values: np.ndarray, examples: Examples) -> np.ndarray:
    """[N]: whether an example's class is less likely with its value than it is in general."""
    labels, weights = examples.labels, examples.weights
    counts = cell_counts(labels, values, weights, (examples.classes, int(values.max()) + 1))
    by_chance = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    return (counts < by_chance)[labels, values]
