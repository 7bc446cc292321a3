"""Tests a finished run's model, beside its baselines, on labelled data."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ula_jax.comparison import Answers, differences
from ula_jax.data.mirror import own_copy
from ula_jax.data.own import read_for_evaluation
from ula_jax.data.types import EvaluationData
from ula_jax.evaluation import scores
from ula_jax.model import ERM, OURS, Model, assessed
from ula_jax.report.intervals import wilson
from ula_jax.runs.folder import RunFolder
from ula_jax.runs.known import among_known
from ula_jax.storage.places import Place, place, same_file
from ula_jax.wording import printable


def evaluated(
    folder: RunFolder,
    models: Mapping[str, Model],
    data: Place,
    columns: str,
    *,
    skip_unreadable: bool,
    skip_unlabelled: bool,
) -> dict[str, Any]:
    """What `ula evaluate` writes. docs/your-model.md gives the keys."""
    fields, model = folder.origin_in().fields, models[OURS]
    is_its_own = bool(fields["data.root"]) and same_file(data, place(fields["data.root"]))
    own = fields if is_its_own else {}
    test, bias_names = read_for_evaluation(
        own_copy(data),
        model.classes,
        model.wanted._replace(skip_unreadable=skip_unreadable),
        columns or own.get("data.columns", ""),
        skip_unlabelled or own.get("data.skip_unlabelled", False),
    )
    labels, known = test.examples.labels, among_known(folder, test)
    if known is None and is_its_own and model.results["test"]["accuracy"] is None:
        known = np.ones(len(labels), bool)
    logits, unfamiliar = assessed(list(models.values()), test.examples.images, keeps=True)
    answers = {
        n: Answers.of(each, models[n].shifts) for n, each in zip(models, logits, strict=True)
    }
    ours = answers.pop(OURS)
    new = (ours.predicted == labels)[~known] if known is not None and known.any() else np.zeros(0)
    return _scores(ours, test, model.classes) | {
        "classes": model.classes,
        "bias_values": bias_names,
        "title": model.results["title"],
        "count": len(labels),
        "trained_on": None if known is None else int(known.sum()),
        "new_accuracy": float(new.mean()) if len(new) else None,
        "unfamiliar": None if unfamiliar is None else int(unfamiliar.sum()),
        ERM: None,
        **{
            name: _scores(each, test, model.classes)
            | {"differences": differences(ours, each, test)}
            for name, each in answers.items()
        },
    }


def _scores(answers: Answers, test: EvaluationData, classes: tuple[str, ...]) -> dict[str, Any]:
    found = scores(answers, test)
    by_class = [
        {"class": printable(classes[each["label"]])}
        | _measured(round(each["recall"] * each["count"]), each["count"])
        | each
        for each in found["by_class"]
    ]
    hits = answers.predicted == test.examples.labels
    overall = _measured(int(hits.sum()), len(hits))
    return found | {
        "correct": overall["correct"],
        "interval": overall["interval"],
        "worst_class": min(by_class, key=lambda each: each["accuracy"])["class"],
        "per_class": by_class,
    }


def _measured(correct: int, count: int) -> dict[str, Any]:
    interval = list(map(float, wilson(correct, count)))
    return {"count": count, "correct": correct, "accuracy": correct / count, "interval": interval}
