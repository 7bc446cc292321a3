"""The first step: simple models that read whatever is loudest in one view of the examples."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ula_jax.shortcuts.bumps import blind_reader, bump_reader
from ula_jax.shortcuts.cue import Cue, Proxy
from ula_jax.shortcuts.discriminants import (
    Fit,
    Projection,
    discriminant,
    fitted,
    held_out,
    means_of,
    projection_of,
)
from ula_jax.shortcuts.evidence import depths_of
from ula_jax.shortcuts.examples import Examples
from ula_jax.shortcuts.features import Features
from ula_jax.shortcuts.rules import LEAST_MEMBERS, Rules


class View(NamedTuple):
    """The principal components of one of the features' views."""

    number: int
    projection: Projection
    points: np.ndarray

    def proxy(self, fit: Fit, values: np.ndarray, weights: np.ndarray) -> Proxy:
        linear = fitted(fit, self.points, values, weights)
        return Proxy(self.number, *self.projection.before(*linear))


class Proposal(NamedTuple):
    """`logits` [N, K] are held out."""

    view: View
    fit: Fit
    logits: np.ndarray

    def cue(self, examples: Examples) -> Cue:
        guesses = self.logits.argmax(axis=1)
        firm = depths_of(self.logits, examples.labels, examples.weights)
        proxy = self.view.proxy(self.fit, examples.labels, _teaching(examples))
        classes = np.arange(examples.classes)
        return Cue(proxy, classes, self.logits, guesses, firm > examples.rules.unsure_share)


def views_of(features: Features, classes: int, rules: Rules) -> list[View]:
    """The earlier layers, the background, and the last features twice.

    The very last leaves each feature its own scale. A cue is often the loudest thing in them, which
    scaling would hide.
    """
    count = len(features.last) // rules.examples_per_direction
    count = max(rules.least_directions, min(count, rules.most_directions), classes)
    last = len(features.layers) - 1
    numbers = [*range(last), *filter(None, [features.background_view]), last]
    projections = [projection_of(features.view(number), count) for number in numbers]
    projections.append(projection_of(features.last, count, each=False))
    pairs = zip([*numbers, last], projections, strict=True)
    return [View(number, each, each(features.view(number))) for number, each in pairs]


def propose(views: Sequence[View], examples: Examples) -> Iterator[Proposal]:
    """Two for each view, and some that read the cue apart from the class."""
    rules, classes = examples.rules, examples.classes
    loudest = discriminant(classes, rules.shrinkage, rules.rounds)
    for view in views:
        yield plain_proposal(view, examples)
        yield _proposal(view, loudest, examples)
        if rules.reads_blind and 2 < classes <= view.points.shape[1] // 2:
            yield _proposal(view, blind_reader(classes, loudest), examples)
    if rules.reads_blind and classes == 2 and examples.sizes.min() >= LEAST_MEMBERS:
        yield _proposal(views[-2:][0], bump_reader, examples)


def plain_proposal(view: View, examples: Examples) -> Proposal:
    """The one that keeps to the labels."""
    return _proposal(view, discriminant(examples.classes, examples.rules.shrinkage), examples)


def without(view: View, values: np.ndarray, examples: Examples) -> View:
    """The view, less the directions in which those values of a cue differ within a class."""
    labels, ones = examples.labels, np.ones(len(values))
    cue = np.equal.outer(values, np.unique(values)[1:]).astype(np.float32)
    cue -= means_of(cue, labels, ones, examples.classes)[0][labels]
    directions = np.linalg.qr(np.linalg.lstsq(cue, view.points)[0].T)[0]
    rest = np.eye(len(directions), dtype="f4") - directions @ directions.T
    projection = view.projection._replace(basis=view.projection.basis @ rest)
    return View(view.number, projection, view.points @ rest)


def _proposal(view: View, fit: Fit, examples: Examples) -> Proposal:
    given = view.points, examples.labels, _teaching(examples), examples.fine_folds
    return Proposal(view, fit, held_out(fit, *given))


def _teaching(examples: Examples) -> np.ndarray:
    """A stray class would get a guess like any other, and has nothing to teach."""
    sizes = examples.sizes
    return examples.even * (sizes >= min(LEAST_MEMBERS, np.sort(sizes)[-2]))[examples.labels]
