"""Fits a surveyed head again on the whole training split, as a stage with a log and checkpoints."""

from collections.abc import Callable
from typing import ClassVar, NamedTuple

import jax
import numpy as np
from flax import struct

from ula_jax.data.batching import batch_shape
from ula_jax.shortcuts import heads
from ula_jax.shortcuts.search import Head
from ula_jax.training.mesh import replicate
from ula_jax.training.stage import Metrics, Params, Stage, stage_keys


class HeadState(NamedTuple):
    params: Params  # As a `Classifier` takes them.
    fitting: heads.Fitting


class _Refit(struct.PyTreeNode):
    metric_names: ClassVar[tuple[str, ...]] = ("loss", "train_accuracy")

    task: heads.Task
    recipes: jax.Array
    mean_weights: jax.Array
    steps: int

    def step(self, state: HeadState, batch: jax.Array, key: jax.Array) -> tuple[HeadState, Metrics]:
        fitting, metrics = heads.descend(
            state.fitting, self.task, self.recipes, self.mean_weights, batch, self.steps
        )
        return self.state_of(fitting), dict(zip(self.metric_names, metrics, strict=True))

    def state_of(self, fitting: heads.Fitting) -> HeadState:
        kernel, bias = heads.unscaled(fitting.heads, self.task.scaling)
        return HeadState({"head": {"kernel": kernel[:, 0, 0], "bias": bias[0, 0]}}, fitting)


def refit_stage(
    head: Head,
    train_size: int,
    epochs: int,
    seed: int,
    validate: Callable[[Params], Metrics],
    score: str,
) -> Stage:
    """The first `train_size` examples teach. The loss is convex, so the last epoch is the best.

    An epoch passes over them as often as it takes for all the `epochs` to finish the fit.
    """
    task = head.task._replace(folds=np.ones_like(head.task.folds))  # Head 0 leaves nothing out.
    passes = -(-heads.steps_for(train_size) * heads.BATCH_SIZE // (epochs * train_size))
    steps, batch_size = batch_shape(passes * train_size, heads.BATCH_SIZE)
    recipes, mean_weights = (
        np.array([head.recipe], np.float32),
        heads.mean_weight(task, [head.recipe]),
    )
    objective = _Refit(task, replicate(recipes), replicate(mean_weights), steps * epochs)
    return Stage(
        name="finetune",
        objective=objective,
        initial_state=lambda: objective.state_of(heads.start(task, 1, 1)),
        examples=replicate(np.tile(np.arange(train_size), passes)),
        epochs=epochs,
        batch_size=batch_size,
        key=stage_keys(seed, "finetune")[1],
        validate=lambda state: validate(state.params),
        select_by=f"validation_{score}",
        keep_last=True,
    )
