"""Ranks phrases by how well they tell two sides apart, and reads a cue from phrases."""

import re
from collections.abc import Iterable, Sequence
from importlib import resources
from typing import NamedTuple

import numpy as np

Sides = tuple[np.ndarray, np.ndarray]  # The rows that a phrase should fit, and those it should not.
_FILLERS = frozenset(("a", "an", "the", "of", "and", "or", "with", "in", "on", "no", "not", "non"))
_ROUNDS = 20
# A phrase so many spreads strong, and so far ahead of the next, is the name of a class.
_NAMES_A_CLASS, _RUNAWAY = 4.0, 1.8
# SigLIP's cosine for a thing that is in the picture. Chest X-rays reach 0.005 with "rocks".
_IS_PRESENT = 0.025


class Contrast(NamedTuple):
    """Pairs of sides that differ in what is to be named, and pairs that differ only in class.

    Where the sides `are_classes`, nothing is held equal.
    """

    pairs: Sequence[Sides]
    of_class: Sequence[Sides] = ()
    are_classes: bool = False

    def rows(self) -> np.ndarray:
        return np.concatenate([side for pair in (*self.pairs, *self.of_class) for side in pair])


def vocabulary() -> list[str]:
    lines = resources.files(__package__).joinpath("vocabulary.txt").read_text("utf-8").splitlines()
    return phrases_in(line for line in lines if not line.startswith("#"))


def phrases_in(lines: Iterable[str]) -> list[str]:
    """Each phrase once, in order.

    >>> phrases_in(['Land, "open  water"', "land;", ""])
    ['land', 'open water']
    """
    parts = (part for line in lines for part in re.split("[,;\t|\N{FULLWIDTH COMMA}]", line))
    phrases = (" ".join(part.split()).strip("\"'“”").lower() for part in parts)
    return list(dict.fromkeys(filter(None, phrases)))


def without_class_words(phrases: Sequence[str], classes: Iterable[str]) -> list[str]:
    """Those that share no word with the name of a class.

    >>> without_class_words(["a dog", "water", "blond hair"], ["Dogs", "waterbird", "not_blond"])
    ['water']
    """
    taken = {word for name in classes for word in _stems(name)}
    return [phrase for phrase in phrases if taken.isdisjoint(_stems(phrase))]


def ranked(likeness: np.ndarray, contrast: Contrast) -> list[tuple[int, float]]:
    """The phrases that fit the first sides better, and by how many spreads, from the best.

    `likeness` is [rows, phrases]. A phrase that goes more with the class than with the sides is
    left out, as "a beak" would be for birds.
    """
    relative = likeness - likeness.mean(axis=1, keepdims=True) * (likeness.shape[1] > 1)
    gaps, of_class = _gaps(relative, contrast.pairs), _gaps(relative, contrast.of_class)
    order = np.argsort(-gaps, kind="stable")
    if contrast.are_classes and gaps[order[0]] >= max(
        _NAMES_A_CLASS, _RUNAWAY * gaps[order[:2][-1]]
    ):
        order = order[1:]
    # Two sides differ in many things, so even a phrase that fits neither will favour one.
    if contrast.pairs and len(fitting := np.concatenate([first for first, _ in contrast.pairs])):
        order = order[np.quantile(likeness[fitting], 0.75, axis=0)[order] >= _IS_PRESENT]
    return [(int(at), float(gaps[at])) for at in order if gaps[at] > max(of_class[at], 0)]


def nearest_phrases(likeness: np.ndarray) -> np.ndarray:
    """[N]: the phrase that each row stands for.

    Some phrases fit every image better than others do. So the rows are clustered, starting from
    the phrase that fits each unusually well.
    """
    points = likeness - likeness.mean(axis=0)
    points -= points.mean(axis=1, keepdims=True)
    values = points.argmax(axis=1)
    for _ in range(_ROUNDS):
        present = np.unique(values)
        centres = np.array([points[values == value].mean(axis=0) for value in present])
        values = present[np.square(points[:, None] - centres).sum(axis=2).argmin(axis=1)]
    return values


def _gaps(likeness: np.ndarray, pairs: Sequence[Sides]) -> np.ndarray:
    """The mean difference within the pairs, over the spread within the sides."""
    if not (pairs := [pair for pair in pairs if min(map(len, pair)) > 1]):
        return np.zeros(likeness.shape[1])
    sides = [(likeness[one], likeness[other]) for one, other in pairs]
    weights = [len(one) * len(other) / (len(one) + len(other)) for one, other in sides]
    gap = np.average([a.mean(axis=0) - b.mean(axis=0) for a, b in sides], axis=0, weights=weights)
    residuals = np.vstack([side - side.mean(axis=0) for pair in sides for side in pair])
    return gap / (residuals.std(axis=0) + 1e-9)


def _stems(text: str) -> set[str]:
    words = re.findall(r"[^\W_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", text).lower())
    return {re.sub("(?<=..)(es|s|e)$", "", word) for word in words if word not in _FILLERS}
