"""From a run's last stage to the weights that each selection rule chooses."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ula_jax import selection
from ula_jax.methods.method import Final, Inputs, Refitted
from ula_jax.models.forward import Weights
from ula_jax.runs.start import Run
from ula_jax.selection import Judge
from ula_jax.shortcuts.finding import Finding
from ula_jax.training.keeper import best_record
from ula_jax.training.mesh import replicate
from ula_jax.training.stage import Stage


class Selected(NamedTuple):
    """The epoch that a rule chose, by the score that the log calls `metric`."""

    rule: str
    criterion: str
    metric: str
    epoch: int
    score: float
    weights: Weights  # Without the backbone, if that is frozen.
    predictions: np.ndarray  # [N + M], and -1 for an example that it trained on.


class Trained(NamedTuple):
    """What a method was given, its last stage, and each rule's choice: the model's comes first."""

    inputs: Inputs
    unpretrained: Inputs
    final: Final
    selected: Sequence[Selected]

    @property
    def finding(self) -> Finding | None:
        return self.inputs.proxy.finding if self.inputs.proxy else None


def select(
    run: Run, final: Final, judges: Sequence[Judge], is_baseline: bool = False
) -> list[Selected]:
    size, main = len(run.data.train.labels), selection.main_rule(run.settings)
    rule = "accuracy" if is_baseline else main or "own"
    if not isinstance(final, Stage):  # It is the only candidate, and has held-out predictions.
        head = final.head if isinstance(final, Refitted) else final
        unjudged = np.full(size + len(run.data.validation.labels) - len(head.logits), -1)
        every, weights = (
            np.r_[unjudged, head.predictions],
            replicate(Weights({"head": head.params})),
        )
        predicted = every[size:]
        if isinstance(final, Refitted):
            weights = weights.with_part("backbone", final.backbone)
        scores = [(j.rule, j.criterion, j.side_metric, 1, j.score(predicted)) for j in judges]
        if is_baseline or not main:
            accuracy = float(np.mean(predicted == np.asarray(run.data.validation.labels)))
            scores.insert(0, (rule, "accuracy", "validation_accuracy", 1, accuracy))
        return [Selected(*each, weights, every) for each in scores]

    def chosen(rule: str, criterion: str, metric: str) -> Selected:
        record = best_record(final, run.trainer.histories[final.name], metric)
        state = run.trainer.run(final).state_at(record["epoch"])
        predicted = np.append(np.full(size, -1), final.predict(state, "validation"))
        weights = Weights(state.params, state.stats)
        return Selected(
            rule, criterion, metric, record["epoch"], record[metric], weights, predicted
        )

    assert final.select_by is not None
    others = (chosen(j.rule, j.criterion, j.side_metric) for j in judges if j.rule != main)
    return [chosen(rule, final.select_by.removeprefix("validation_"), final.select_by), *others]
