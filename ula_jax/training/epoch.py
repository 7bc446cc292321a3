"""Runs one epoch of a stage on the device."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ula_jax.data.batching import count_rows, shuffled_batches, take_rows
from ula_jax.training.mesh import keep_replicated, replicate, split_batch
from ula_jax.training.stage import Metrics, Objective, Stage

# How long the device works before the host looks in, to draw progress or to take Ctrl-C.
_SECONDS_PER_CALL = 0.5


class EpochRunner:
    """Runs many steps per call of the device. How they are grouped changes no result."""

    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._objective = replicate(stage.objective)
        self._steps_per_call = 1

    def __call__(
        self, state: Any, epoch: int, on_progress: Callable[[float], None] = lambda _: None
    ) -> tuple[Any, dict[str, float]]:
        """Consumes `state`. Returns the new state and the epoch's mean metrics."""
        stage = self._stage
        batches, keys = replicate(
            _plan_epoch(stage.key, epoch, count_rows(stage.examples), stage.batch_size)
        )
        totals = replicate(dict.fromkeys(self._objective.metric_names, np.float32(0)))
        done = 0
        while done < len(batches):
            stop, began = min(done + self._steps_per_call, len(batches)), time.perf_counter()
            state, totals = jax.block_until_ready(
                _run_steps(
                    self._objective, state, totals, stage.examples, batches, keys, done, stop
                )
            )
            seconds_per_step = (time.perf_counter() - began) / (stop - done)
            self._steps_per_call = max(1, int(_SECONDS_PER_CALL / seconds_per_step))
            done = stop
            on_progress(done / len(batches))
        return state, {name: float(total) / len(batches) for name, total in totals.items()}


@partial(jax.jit, static_argnames=("num_examples", "batch_size"))
def _plan_epoch(
    key: jax.Array, epoch: int, num_examples: int, batch_size: int
) -> tuple[jax.Array, jax.Array]:
    order_key, steps_key = jax.random.split(jax.random.fold_in(key, epoch))
    batches = shuffled_batches(order_key, num_examples, batch_size)
    return batches, jax.random.split(steps_key, len(batches))


@partial(jax.jit, donate_argnames="state")
def _run_steps(
    objective: Objective,
    state: Any,
    totals: Metrics,
    examples: Any,
    batches: jax.Array,
    keys: jax.Array,
    start: int,
    stop: int,
) -> tuple[Any, Metrics]:
    def run_step(step: jax.Array, carry: tuple[Any, Metrics]) -> tuple[Any, Metrics]:
        state, totals = carry
        batch = split_batch(take_rows(examples, batches[step]))
        state, metrics = objective.step(state, batch, keys[step])
        return keep_replicated((state, jax.tree.map(jnp.add, totals, metrics)))

    return jax.lax.fori_loop(start, stop, run_step, (state, totals))
