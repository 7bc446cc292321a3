"""Tests a finished run's model, beside its ERM, on labelled data."""

from typing import Any

import numpy as np

from ula_jax.data.mirror import own_copy
from ula_jax.data.own import read_for_evaluation
from ula_jax.data.types import EvaluationData
from ula_jax.evaluation import scores
from ula_jax.model import Model, logits_of
from ula_jax.report.intervals import wilson
from ula_jax.runs.folder import RunFolder
from ula_jax.runs.reporting import count_known
from ula_jax.storage.places import Place, place, same_file
from ula_jax.wording import printable


def evaluated(
    folder: RunFolder,
    model: Model,
    erm: Model | None,
    data: Place,
    columns: str,
    skip_unreadable: bool,
) -> dict[str, Any]:
    """What `ula evaluate` writes. docs/your-model.md gives the keys."""
    fields = folder.origin_in().fields
    is_its_own = bool(fields["data.root"]) and same_file(data, place(fields["data.root"]))
    columns = columns or (fields.get("data.columns", "") if is_its_own else "")
    wanted = model.wanted._replace(skip_unreadable=skip_unreadable)
    test, bias_names = read_for_evaluation(own_copy(data), model.classes, wanted, columns)
    assert test.about is not None
    known = count_known(folder, test.about.identities)
    if known is None and is_its_own and model.results["test"]["accuracy"] is None:
        known = len(test.examples)
    ours, *erms = (
        _scores(logits.argmax(axis=1), test, model.classes)
        for logits in logits_of([model, *filter(None, [erm])], test.examples.images)
    )
    return ours | {
        "classes": model.classes,
        "bias_values": bias_names,
        "title": model.results["title"],
        "count": len(test.examples),
        "trained_on": known,
        "baseline": erms[0] if erms else None,
    }


def _scores(
    predicted: np.ndarray, test: EvaluationData, classes: tuple[str, ...]
) -> dict[str, Any]:
    labels = test.examples.labels
    sizes, hits = (
        np.bincount(rows, minlength=len(classes)) for rows in (labels, labels[predicted == labels])
    )
    by_class = [
        {"class": printable(name), **_measured(int(hits[label]), int(sizes[label]))}
        for label, name in enumerate(classes)
        if sizes[label]
    ]
    overall = _measured(int(np.sum(predicted == labels)), len(labels))
    return scores(predicted, test, len(classes)) | {
        "correct": overall["correct"],
        "interval": overall["interval"],
        "worst_class": min(by_class, key=lambda each: each["accuracy"])["class"],
        "per_class": by_class,
    }


def _measured(correct: int, count: int) -> dict[str, Any]:
    interval = list(map(float, wilson(correct, count)))
    return {"count": count, "correct": correct, "accuracy": correct / count, "interval": interval}
