"""Sorts the training examples by class and by the proxy's guess, for the page and the tables."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from ula_jax.audit.observations import Observations
from ula_jax.data.types import UNKNOWN_BIAS, Catalog, Dataset
from ula_jax.report.thumbnails import FULL_GALLERIES, thumbnail
from ula_jax.shortcuts.finding import Finding
from ula_jax.shortcuts.noise import Noise
from ula_jax.wording import printable

Picture = Callable[[int, int], str | None]  # From a row and a width to a data URI.
CELLS_HEADER = ("path", "split", "label", "proxy", "cell", "score")
MAX_CELLS = 1000
MAX_GALLERIES = 256
_SPARE_PICTURES = 800  # For the classes past the full galleries to share.
_LOGITS_AT_ONCE = 1 << 20


class _Judged(NamedTuple):
    """The training examples and then the validation examples, as the proxy sees them."""

    labels: np.ndarray
    guesses: np.ndarray
    log_odds: np.ndarray  # Of the example's own class. Probabilities would tie at 0 and 1.

    @property
    def explained(self) -> np.ndarray:
        return self.labels == self.guesses


def gather(
    dataset: Dataset, observations: Observations, picture: Picture | None = None
) -> dict[str, Any]:
    """The content of evidence.json. `picture` stands in for the data's own images."""
    names = dataset.names()
    return {
        "warnings": list(map(printable, names.warnings)),
        "classes": list(map(printable, names.class_names)),
        "examples": {"train": len(names.train), "validation": len(names.validation)},
        "proxy": _proxy(dataset, names, observations, picture or partial(_picture, dataset)),
        "true_groups": _true_groups(dataset, names, observations),
    }


def cell_rows(
    dataset: Dataset, observations: Observations
) -> tuple[tuple[str, ...], list[tuple[str | float, ...]]]:
    """The header and rows of cells.csv, most contradicting first. No proxy, no rows."""
    if observations.proxy_logits is None:
        return CELLS_HEADER, []
    names, judged = dataset.names(), _judge(dataset, observations.proxy_logits)
    paths, classes = [*names.train, *names.validation], names.class_names
    order = np.lexsort((judged.log_odds, judged.explained))
    columns = judged.labels, judged.guesses, expit(judged.log_odds.astype(np.float64))
    return CELLS_HEADER, [
        (
            paths[row],
            "train" if row < len(names.train) else "validation",
            classes[label],
            classes[guess],
            "explained" if label == guess else "contradicts",
            round(score, 6),
        )
        for row, label, guess, score in zip(
            order.tolist(), *(column[order].tolist() for column in columns), strict=True
        )
    ]


def suspect_rows(
    dataset: Dataset, noise: Noise
) -> tuple[tuple[str, ...], list[tuple[str | float, ...]]]:
    """The header and rows of suspect_labels.csv, the most doubtful first."""
    names, labels = dataset.names(), _labels(dataset)
    paths, classes = [*names.train, *names.validation], names.class_names
    rows = np.flatnonzero(noise.likelier != labels)
    return ("path", "label", "likelier", "doubt"), [
        (
            paths[row],
            classes[labels[row]],
            classes[noise.likelier[row]],
            round(float(noise.doubt[row]), 4),
        )
        for row in rows[np.argsort(-noise.doubt[rows], kind="stable")]
    ]


def weight_rows(
    dataset: Dataset, finding: Finding
) -> tuple[tuple[str, ...], list[tuple[str | float, ...]]]:
    """The header and rows of weights.csv."""
    names, cues = dataset.names(), finding.bias * bool(finding.cues)
    labels = (names.class_names[label] for label in _labels(dataset))
    weights = finding.balancing_weights.astype(float).round(4)
    columns = [*names.train, *names.validation], labels, cues.tolist(), weights.tolist()
    return ("path", "label", "cue", "weight"), list(zip(*columns, strict=True))


def _labels(dataset: Dataset) -> np.ndarray:
    return dataset.training.labels().astype(np.int64)


def _judge(dataset: Dataset, logits: np.ndarray) -> _Judged:
    data, labels = dataset.training, _labels(dataset)
    guesses, log_odds = np.empty_like(labels), np.empty(len(labels), np.float32)
    # In blocks, since with thousands of classes a second copy of the logits may not fit.
    step = max(_LOGITS_AT_ONCE // data.num_classes, 1)
    for start in range(0, len(labels), step):
        rows = slice(start, start + step)
        # The floor is for a class that was masked with -inf.
        block = np.maximum(np.asarray(logits[rows], np.float32), -1e30)
        guesses[rows] = block.argmax(axis=1)
        own = np.arange(len(block)), labels[rows]
        own_logits = block[own]
        block[own] = -np.inf
        top = block.max(axis=1)
        block -= top[:, None]
        log_odds[rows] = own_logits - top - np.log(np.exp(block, out=block).sum(axis=1))
    return _Judged(labels, guesses, log_odds)


def _proxy(
    dataset: Dataset, names: Catalog, observations: Observations, picture: Picture
) -> dict[str, Any] | None:
    if observations.proxy_logits is None:
        return None
    judged, num_classes = _judge(dataset, observations.proxy_logits), len(names.class_names)
    marks = _marks(judged.labels, observations)
    sides = _tally(2 * judged.labels + judged.explained, 2 * num_classes, marks)
    contradicting, explained = sides[0::2], sides[1::2]

    # Only the cells that occur: there may be millions of others.
    keys, cell_of = np.unique(judged.labels * num_classes + judged.guesses, return_inverse=True)
    cells, (labels, guesses) = _tally(cell_of, len(keys), marks), np.divmod(keys, num_classes)
    largest = np.argsort(-cells[:, 0], kind="stable")
    largest = largest[(labels[largest] != guesses[largest]) & (cells[largest, 0] > 0)]

    example = partial(_example, dataset, names, judged, picture)
    shown = np.flatnonzero(contradicting[:, 0] + explained[:, 0])
    if len(shown) > FULL_GALLERIES:
        shown = shown[np.argsort(-contradicting[shown, 0], kind="stable")[:MAX_GALLERIES]]
    sound = marks[0] & (
        observations.noise.likelier == judged.labels if observations.noise else True
    )
    return {
        "description": printable(observations.proxy),
        "models": list(observations.predictions),
        "explained": list(map(_counts, explained)),
        "contradicting": list(map(_counts, contradicting)),
        "cells": [
            {"label": int(labels[cell]), "guess": int(guesses[cell]), **_counts(cells[cell])}
            for cell in largest[:MAX_CELLS]
        ],
        "cells_left_out": len(largest[MAX_CELLS:]),
        "gallery": [
            _gallery(example, judged, sound, label, *_gallery_size(rank, len(shown)))
            for rank, label in enumerate(shown.tolist())
        ],
    }


def _true_groups(
    dataset: Dataset, names: Catalog, observations: Observations
) -> dict[str, Any] | None:
    """The groups among the held-out examples that have a bias label, the worst first."""
    labels, num_bias = _labels(dataset), len(names.bias_names)
    bias = np.concatenate([dataset.bias_labels.train, dataset.bias_labels.validation])
    marks = _marks(labels, observations)
    rows = marks[1] & (bias != UNKNOWN_BIAS)
    if not rows.any():
        return None
    keys, group_of = np.unique(labels[rows] * num_bias + bias[rows], return_inverse=True)
    tallies = _tally(group_of, len(keys), marks[:, rows])
    worst = np.argsort(tallies[:, 2:].min(axis=1) / tallies[:, 1], kind="stable")
    return {
        "models": list(observations.predictions),
        "groups": [
            {
                "label": int(keys[group] // num_bias),
                "bias": printable(names.bias_names[keys[group] % num_bias]),
                **_counts(tallies[group]),
            }
            for group in worst[:MAX_CELLS]
        ],
        "groups_left_out": len(worst[MAX_CELLS:]),
    }


def _marks(labels: np.ndarray, observations: Observations) -> np.ndarray:
    """Rows that mark the counted examples, the held-out ones, and those each model gets right."""
    predictions = [np.asarray(classes) for classes in observations.predictions.values()]
    held_out = predictions[0] >= 0 if predictions else np.zeros(len(labels), bool)
    counted = np.ones_like(held_out) if observations.counted is None else observations.counted
    return np.stack([counted, held_out, *(each == labels for each in predictions)])


def _tally(keys: np.ndarray, size: int, marks: np.ndarray) -> np.ndarray:
    return np.stack([np.bincount(keys[mark], minlength=size) for mark in marks], axis=1)


def _counts(tally: np.ndarray) -> dict[str, Any]:
    count, held_out, *correct = tally.tolist()
    return {"count": count, "held_out": held_out, "correct": correct}


def _gallery_size(rank: int, galleries: int) -> tuple[int, int]:
    """The pictures per side, and their width. Both shrink to keep the page to a few megabytes."""
    if rank < FULL_GALLERIES:
        return 12 if galleries <= 3 else 8, 128
    return 4 if 8 * (galleries - FULL_GALLERIES) <= _SPARE_PICTURES else 2, 96


def _gallery(
    example: Callable[[int, int], dict[str, Any]],
    judged: _Judged,
    sound: np.ndarray,
    label: int,
    per_side: int,
    width: int,
) -> dict[str, Any]:
    """A label that looks wrong contradicts the proxy too, but shows nothing of the cue."""
    rows = np.flatnonzero(sound & (judged.labels == label))
    rows = rows[np.argsort(judged.log_odds[rows], kind="stable")]
    explained = judged.explained[rows]

    def first(chosen: np.ndarray) -> list[dict[str, Any]]:
        return [example(row, width) for row in chosen[:per_side].tolist()]

    return {
        "label": label,
        "explained": first(rows[explained][::-1]),
        "contradicting": first(rows[~explained]),
    }


def _example(
    dataset: Dataset,
    names: Catalog,
    judged: _Judged,
    picture: Picture,
    row: int,
    width: int,
) -> dict[str, Any]:
    split, index = _place(dataset, row)
    bias = getattr(dataset.bias_labels, split)[index]
    return {
        "name": printable(getattr(names, split)[index]),
        "split": split,
        "guess": int(judged.guesses[row]),
        "score": round(float(expit(judged.log_odds[row])), 6),
        "bias": None if bias == UNKNOWN_BIAS else printable(names.bias_names[bias]),
        "image": picture(row, width),
    }


def _picture(dataset: Dataset, row: int, width: int) -> str | None:
    split, index = _place(dataset, row)
    images = getattr(dataset.training, split).images
    return thumbnail(images[np.array([index])][0], width) if len(images.shape) == 4 else None


def _place(dataset: Dataset, row: int) -> tuple[str, int]:
    size = len(dataset.training.train)
    return ("train", row) if row < size else ("validation", row - size)
