"""The statistics that tell a shortcut from hard or mislabelled examples. See docs/ula-plus.md."""

from typing import Literal, NamedTuple

import numpy as np

Kind = Literal["shortcut", "none_found", "too_thin", "unlearnable"]

LEAST_ACCURACY = 0.75
LEAST_CONVICTION = 0.15
LEAST_CONTRADICTIONS, LEAST_CONTRADICTING_SHARE = 30, 0.005
LEAST_FIRM_CONTRADICTIONS = 2 * LEAST_CONTRADICTIONS
LEAST_PER_CLASS = 100
_FIRM = 0.25  # Of the proxy's usual margin.
_STANDARD_ERRORS = 2.0


class Judged(NamedTuple):
    """A proxy's held-out guesses."""

    guesses: np.ndarray  # [N]
    firm: np.ndarray  # [N]: it guessed another class, and not narrowly.
    contradictions: int
    accuracy: float  # Class-balanced.
    conviction: float

    @property
    def explains_all(self) -> bool:
        least = max(LEAST_CONTRADICTIONS, LEAST_CONTRADICTING_SHARE * len(self.guesses))
        return self.contradictions < least and self.accuracy >= 0.95

    @property
    def suspect(self) -> bool:
        return self.accuracy >= LEAST_ACCURACY and self.conviction >= LEAST_CONVICTION


class Trial(NamedTuple):
    """An adjusted head beside an unadjusted one, on held-out examples."""

    gain: float
    gain_error: float
    sides_with_label: float  # The share of firm contradictions where it ranks label over guess.
    firm: int

    @property
    def succeeds(self) -> bool:
        if self.firm < LEAST_CONTRADICTIONS / 2:
            return False
        above_chance = 0.5 + _STANDARD_ERRORS * 0.5 / self.firm**0.5
        return (
            self.gain > _STANDARD_ERRORS * self.gain_error and self.sides_with_label > above_chance
        )


class Findings(NamedTuple):
    """The accuracies are the plain head's and the chosen one's, held out."""

    kind: Kind
    examples: int
    contradictions: int
    on_contradicting: tuple[float, ...]
    on_explained: tuple[float, ...]
    head: Literal["plain", "class_balanced", "adjusted"]
    small_classes: bool


def has_small_classes(labels: np.ndarray) -> bool:
    sizes = np.bincount(labels)
    return bool(np.median(sizes[sizes > 0]) < LEAST_PER_CLASS)


def class_weights(labels: np.ndarray) -> np.ndarray:
    return 1 / np.bincount(labels)[labels]


def class_balanced_accuracy(predicted: np.ndarray, labels: np.ndarray) -> float:
    return float(np.average(predicted == labels, weights=class_weights(labels)))


def log_prior(labels: np.ndarray, guesses: np.ndarray, classes: int) -> np.ndarray:
    """[K, K] log p(class | guess). Up to ten made-up examples a guess keep it finite."""
    counts = np.bincount(labels * classes + guesses, minlength=classes**2).reshape(classes, classes)
    smoothed = counts + min(1.0, 10 / classes)
    return np.log(smoothed / smoothed.sum(axis=0)).astype(np.float32)


def judge(logits: np.ndarray, labels: np.ndarray) -> Judged:
    """An ordinary classifier errs narrowly. One that reads a cue is as sure when it is wrong.

    `conviction` is its median margin when wrong over that when right, less its error rate over
    that of chance. The second term is about what the first comes to without any cue.
    """
    guesses, accuracy = (
        logits.argmax(axis=1),
        class_balanced_accuracy(logits.argmax(axis=1), labels),
    )
    wrong, margins = guesses != labels, np.ptp(np.partition(logits, -2, axis=1)[:, -2:], axis=1)
    usual = 0.0 if wrong.all() else float(np.median(margins[~wrong]))
    ratio = float(np.median(margins[wrong])) / usual if usual and wrong.any() else 0.0
    conviction = ratio - (1 - accuracy) / (1 - 1 / logits.shape[1])
    return Judged(
        guesses, wrong & (margins > _FIRM * usual), int(wrong.sum()), accuracy, conviction
    )


def try_head(
    logits: np.ndarray, unadjusted: np.ndarray, proxy: Judged, labels: np.ndarray
) -> Trial:
    """The gain is in accuracy, on a mix in which the cue would say little about the class."""
    explained, firm = proxy.guesses == labels, proxy.firm
    if not (firm.any() and explained.any()):
        return Trial(0.0, 0.0, 0.0, 0)
    change = (logits.argmax(axis=1) == labels).astype(float) - (unadjusted == labels)
    share = max(1 / logits.shape[1], 0.2)
    gain = variance = 0.0
    for rows, part in ((explained, share), (firm, 1 - share)):
        weights = class_weights(labels)[rows]
        weights /= weights.sum()
        mean = weights @ change[rows]
        gain += part * mean
        variance += part**2 * weights**2 @ (change[rows] - mean) ** 2
    sides = logits[firm, labels[firm]] > logits[firm, proxy.guesses[firm]]
    return Trial(float(gain), float(variance**0.5), float(sides.mean()), int(firm.sum()))


def without_shortcut(shown: Judged, labels: np.ndarray) -> Kind:
    """Why no head was adjusted."""
    if has_small_classes(labels) or shown.explains_all:
        return "too_thin"
    if not shown.suspect:
        return "none_found"
    return "unlearnable" if shown.firm.sum() >= LEAST_FIRM_CONTRADICTIONS else "too_thin"
