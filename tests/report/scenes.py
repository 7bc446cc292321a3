"""Data sets, observations and results that are written down, not trained."""

import dataclasses

import numpy as np

from ula_jax.audit.observations import Observations
from ula_jax.data.types import BiasLabels, Catalog, Dataset, EvaluationData, Examples, TrainingData
from ula_jax.report.page import render_page

HEADLINE = "The data has a shortcut."


def audit(kind="shortcut", headline=HEADLINE, details=("First detail.", "Second detail.")):
    verdict = {"kind": kind, "reason": "view", "check": None}
    return {
        "format": 3,
        "verdict": verdict | {"headline": headline, "details": details},
        "cues": [{"source": "finder"}] * (kind == "shortcut"),
        **{key: [] for key in ("findings", "outcome", "steps")},
    }


def render_audit(title, evidence, found=None):
    return render_page(None, {}, {"dataset": title, **evidence}, found or audit())


# (label, the proxy's probabilities, ERM's prediction, uLA's). The last five are for validation.
PETS = [
    (0, (0.6, 0.3, 0.1), -1, -1),
    (0, (0.9, 0.05, 0.05), -1, -1),
    (0, (0.2, 0.7, 0.1), -1, -1),
    (1, (0.3, 0.4, 0.3), -1, -1),
    (0, (0.45, 0.05, 0.5), -1, -1),
    (0, (0.8, 0.1, 0.1), 0, 0),
    (0, (0.1, 0.8, 0.1), 1, 0),
    (0, (0.3, 0.6, 0.1), 0, 0),
    (1, (0.15, 0.7, 0.15), 1, 2),
    (2, (0.7, 0.25, 0.05), 0, 1),
]


def dataset(labels, num_train, classes, images=None, paths=None, warnings=()):
    """Without `images`, the examples are embeddings."""
    labels = np.asarray(labels, np.int32)
    images = np.zeros((len(labels), 2), np.float32) if images is None else images
    paths = paths or [f"{row}.jpg" for row in range(len(labels))]
    train, validation = slice(num_train), slice(num_train, None)
    unknown = np.full(len(labels), -1, np.int32)
    return Dataset(
        TrainingData(
            Examples(images[train], labels[train]),
            Examples(images[validation], labels[validation]),
            len(classes),
        ),
        BiasLabels(unknown[train], unknown[validation], 0),
        EvaluationData(None, None, 0),  # Whatever reads the test set fails.
        Catalog(tuple(classes), (), paths[train], paths[validation], tuple(warnings)),
    )


def pets(classes=("cat", "dog", "eel"), side=8, **names):
    """The examples of `PETS`. Every pixel of row r's image is 10 r."""
    labels, chances, erm, ula = map(np.array, zip(*PETS, strict=True))
    images = np.arange(0, 100, 10, np.uint8)[:, None, None, None] * np.ones((side, side, 3), "u1")
    data = dataset(labels, 5, classes, images, **names)
    return data, Observations(np.log(chances) + 3, "a probe", {"ERM": erm, "uLA": ula})


def with_training(data, **changes):
    return dataclasses.replace(data, training=dataclasses.replace(data.training, **changes))


def crowd(num_classes, size, classes=None, **options):
    """Random examples, of which the proxy explains most. The last fifth is for validation."""
    rng = np.random.default_rng(0)
    labels, num_train = rng.integers(num_classes, size=size), size - size // 5

    def mostly(right):
        return np.where(rng.random(size) < right, labels, rng.integers(num_classes, size=size))

    logits = rng.random((size, num_classes), np.float32)
    logits[np.arange(size), mostly(0.7)] += 4
    held_out = np.arange(size) >= num_train
    models = {title: np.where(held_out, mostly(0.8), -1) for title in ("ERM", "uLA")}
    classes = classes or [f"class {label}" for label in range(num_classes)]
    data = dataset(labels, num_train, classes, **options)
    return data, Observations(logits, "a probe", models)


def results(groups=(), **changes):
    """A run of uLA beside ERM. A group is (label, bias, count, ERM's accuracy, uLA's)."""

    def model(index, criterion, epoch):
        return {
            "selection": {
                "rule": "own",
                "rule_title": "",
                "bias_labels": [],
                "criterion": criterion,
                "epoch": epoch,
                "score": 0.5,
                "uses_bias_labels": False,
            },
            "test": {
                "accuracy": 0.81 + index / 100,
                "iid_accuracy": None,
                "group_balanced_accuracy": 0.61 + index / 100,
                "worst_group_accuracy": 0.41 + index / 100,
                "groups": [
                    {"label": label, "bias": bias, "count": count, "accuracy": accuracies[index]}
                    for label, bias, count, *accuracies in groups
                ],
            },
        }

    run = {
        "format": 2,
        "dataset": "pets",
        "method": "ula",
        "title": "uLA",
        "seed": 0,
        "shortcut": "unknown",
    }
    return run | model(1, "balanced", 2) | {"baseline": model(0, "accuracy", 3)} | changes


def own_results(classes, bias_values, groups, **changes):
    """A run on a user's data, which has names and held-out scores."""
    run = results(groups, classes=classes, bias_values=bias_values, **changes)
    for model, contradicting in ((run["baseline"], 0.3), (run, 0.7)):
        model["test"]["class_balanced_accuracy"] = 0.75
        model["held_out"] = {
            "count": 100,
            "accuracy": 0.9,
            "explained_accuracy": 0.95,
            "contradicting_accuracy": contradicting,
        }
    return run


def with_bias(data, train, validation, names):
    return dataclasses.replace(
        data,
        bias_labels=BiasLabels(np.array(train), np.array(validation), len(names)),
        catalog=dataclasses.replace(data.catalog, bias_names=tuple(names)),
    )


def histories():
    scores = {"baseline": (0.5, 0.7, 0.9), "finetune": (0.4, 0.8, 0.6)}
    return {
        stage: [
            {"epoch": epoch, "loss": 3 / epoch, f"validation_{criterion}": score}
            for epoch, score in enumerate(scores[stage], 1)
        ]
        for stage, criterion in (("baseline", "accuracy"), ("finetune", "balanced"))
    }
