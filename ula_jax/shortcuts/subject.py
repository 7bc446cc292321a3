"""Heads that go by an image's subject, less what its background has added to that.

Attention mixes the scene into the subject's features. Backgrounds vary within a class too, and so
show how. That needs no example whose background contradicts its class.
"""

from typing import NamedTuple

import numpy as np

from ula_jax.shortcuts.cue import Cue
from ula_jax.shortcuts.discriminants import (
    LIGHT_SHRINKAGE,
    discriminant,
    held_out,
    means_of,
    principal,
    projection_of,
)
from ula_jax.shortcuts.examples import Examples
from ula_jax.shortcuts.features import Features
from ula_jax.shortcuts.heads import Head, Recipe, heads_of, scaling_of

NEARLY_ALL = 0.9  # Of a model's lead over chance. A cue that does so much gives the class away.


class Reach(NamedTuple):
    """A view's class-balanced `accuracy`, and its `share` of the lead that the `whole` has."""

    accuracy: float
    whole: float
    share: float
    gives_away: bool
    guesses: np.ndarray  # [N], held out.


def subject_head(
    features: Features, examples: Examples, recipe: Recipe, rng: np.random.Generator
) -> Head:
    """It reads the last features, with a weight of 0, and then the subject and the background."""
    (subject, background), labels = features.parts, examples.labels

    def within_classes(view: np.ndarray) -> np.ndarray:
        return view - means_of(view, labels, examples.weights, examples.classes)[0][labels]

    varying = within_classes(background)
    count = min(examples.rules.background_directions, len(labels) // 10 + 1)
    basis = projection_of(varying, count).basis
    leak = basis @ np.linalg.lstsq(varying @ basis, within_classes(subject))[0]
    task = examples.task._replace(features=subject - background @ leak)
    task = task._replace(scaling=scaling_of(task.features)._replace(spread=scaling_of(subject)[1]))
    unread = np.zeros((features.last.shape[1], examples.classes), np.float32)
    (head,) = heads_of(task, [recipe._replace(penalty=examples.rules.subject_penalty)], rng)
    return head._replace(kernel=np.vstack([unread, head.kernel, -leak @ head.kernel], dtype="f4"))


def reach_of(view: np.ndarray, head: Head, examples: Examples) -> Reach:
    """That of a simple model which sees nothing but the `view`, beside a `head` that sees all."""
    rules, chance = examples.rules, 1 / np.count_nonzero(examples.sizes)
    fit = discriminant(examples.classes, LIGHT_SHRINKAGE)
    points = principal(view, max(rules.least_directions, examples.classes))
    logits = held_out(fit, points, examples.labels, examples.even, examples.fine_folds)
    accuracy, (whole, error) = examples.accuracy_of(logits)[0], examples.accuracy_of(head.logits)
    share = float(np.clip((accuracy - chance) / max(whole - chance, 1e-6), 0, 1))
    # Where a model has learnt little, anything does as well.
    is_learnt = whole - rules.least_errors * error > (1 + chance) / 2
    gives_away = bool(is_learnt and share >= NEARLY_ALL)
    return Reach(accuracy, whole, share, gives_away, logits.argmax(axis=1))


def is_the_background(cue: Cue, features: Features, examples: Examples) -> bool:
    """Whether the backgrounds tell the cue, within a class, clearly better than the subjects do."""
    if not (features.parts and cue.firm.any()):
        return False
    cells = np.unique(examples.labels * (cue.values.max() + 1) + cue.values, return_inverse=True)[1]
    weights, rules = cue.firm / np.bincount(cells)[cells], examples.rules
    fit = discriminant(int(cue.values.max()) + 1, LIGHT_SHRINKAGE)
    logits = (
        held_out(fit, principal(p), cue.values, weights, examples.fine_folds)
        for p in features.parts
    )
    subject, background = (
        examples.mean_of(each.argmax(axis=1) == cue.values, weights)[0] for each in logits
    )
    return background >= max(rules.cue_accuracy, subject + rules.background_lead)
