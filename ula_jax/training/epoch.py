"""Runs one epoch of a stage on the device."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from ula_jax.data.batching import count_rows, shuffled_batches, take_rows
from ula_jax.models import MLP
from ula_jax.training.feed import batches, is_streamed
from ula_jax.training.mesh import keep_replicated, replicate, split_batch
from ula_jax.training.stage import Metrics, Objective, Stage

# How long the device works before the host looks in, to draw progress or to take Ctrl-C.
_SECONDS_PER_CALL = 0.5
_Progress = Callable[[float], None]


def loops_quickly(backbone: nn.Module | None) -> bool:
    """Whether steps gain from being fused. A CPU runs convolutions far slower inside a loop."""
    return backbone is None or isinstance(backbone, MLP)


class EpochRunner:
    """Runs a stage's steps, singly or many per device call. Their grouping changes no result."""

    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._objective = replicate(stage.objective)
        self._steps_per_call = 1

    def __call__(
        self, state: Any, epoch: int, on_progress: _Progress = lambda _: None
    ) -> tuple[Any, dict[str, float]]:
        """Consumes `state`. Returns the new state and the epoch's mean metrics."""
        stage = self._stage
        plan, keys = replicate(
            _plan_epoch(stage.key, epoch, count_rows(stage.examples), stage.batch_size)
        )
        totals: Any = replicate(dict.fromkeys(self._objective.metric_names, np.float32(0)))
        run = self._fused if stage.fused and not is_streamed(stage.examples) else self._singly
        state, totals = run(state, totals, plan, keys, on_progress)
        return state, {name: float(total) / len(plan) for name, total in totals.items()}

    def _singly(
        self, state: Any, totals: Metrics, plan: jax.Array, keys: jax.Array, on_progress: _Progress
    ) -> tuple[Any, Metrics]:
        for step, batch in enumerate(batches(self._stage.examples, np.asarray(plan))):
            before = totals
            state, totals = _run_step(self._objective, state, totals, batch, keys, step)
            # The host stays one step ahead: the device never waits, and batches do not pile up.
            jax.block_until_ready(before)
            on_progress(step / len(plan))
        return state, totals

    def _fused(
        self, state: Any, totals: Metrics, plan: jax.Array, keys: jax.Array, on_progress: _Progress
    ) -> tuple[Any, Metrics]:
        examples, done = self._stage.examples, 0
        while done < len(plan):
            stop, began = min(done + self._steps_per_call, len(plan)), time.perf_counter()
            state, totals = jax.block_until_ready(
                _run_steps(self._objective, state, totals, examples, plan, keys, done, stop)
            )
            seconds_per_step = (time.perf_counter() - began) / (stop - done)
            self._steps_per_call = max(1, int(_SECONDS_PER_CALL / seconds_per_step))
            done = stop
            on_progress(done / len(plan))
        return state, totals


@partial(jax.jit, static_argnames=("num_examples", "batch_size"))
def _plan_epoch(
    key: jax.Array, epoch: int, num_examples: int, batch_size: int
) -> tuple[jax.Array, jax.Array]:
    order_key, steps_key = jax.random.split(jax.random.fold_in(key, epoch))
    plan = shuffled_batches(order_key, num_examples, batch_size)
    return plan, jax.random.split(steps_key, len(plan))


def _step(
    objective: Objective, state: Any, totals: Metrics, batch: Any, keys: jax.Array, step: ArrayLike
) -> tuple[Any, Metrics]:
    state, metrics = objective.step(state, split_batch(batch), keys[step])
    return keep_replicated((state, jax.tree.map(jnp.add, totals, metrics)))


_run_step = jax.jit(_step, donate_argnames="state")


@partial(jax.jit, donate_argnames="state")
def _run_steps(
    objective: Objective,
    state: Any,
    totals: Metrics,
    examples: Any,
    plan: jax.Array,
    keys: jax.Array,
    start: int,
    stop: int,
) -> tuple[Any, Metrics]:
    def run_step(step: jax.Array, carry: tuple[Any, Metrics]) -> tuple[Any, Metrics]:
        return _step(objective, *carry, take_rows(examples, plan[step]), keys, step)

    return jax.lax.fori_loop(start, stop, run_step, (state, totals))
