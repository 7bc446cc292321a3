"""Runs one epoch of a stage on the device."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from ula_jax.data.batching import (
    batch_shape,
    count_rows,
    shuffled_batches,
    take_rows,
    weighted_batches,
)
from ula_jax.models import MLP
from ula_jax.training.feed import batches, is_streamed
from ula_jax.training.mesh import keep_replicated, replicate, split_batch
from ula_jax.training.stage import Metrics, Objective, Stage
from ula_jax.training.stopping import Pace


def loops_quickly(backbone: nn.Module | None) -> bool:
    """Whether steps gain from being fused. A CPU runs convolutions far slower inside a loop."""
    return backbone is None or isinstance(backbone, MLP)


class Position(NamedTuple):
    """A state, the steps of its epoch that led to it, and the sums of their metrics."""

    state: Any
    steps: int = 0
    totals: Mapping[str, Any] = {}

    def sums(self) -> dict[str, float]:
        return {name: float(total) for name, total in self.totals.items()}

    def means(self) -> dict[str, float]:
        return {name: total / self.steps for name, total in self.sums().items()}


class EpochRunner:
    """Runs a stage's steps, singly or many per device call. Their grouping changes no result."""

    def __init__(self, stage: Stage) -> None:
        self._stage, self._objective, self._pace = stage, replicate(stage.objective), Pace()
        self._examples = count_rows(stage.examples)
        self.steps = batch_shape(self._examples, stage.batch_size)[0]

    def __call__(
        self, state: Any, epoch: int, on_progress: Callable[[float], None] = lambda _: None
    ) -> tuple[Any, dict[str, float]]:
        """Consumes `state`. Returns the new state and the epoch's mean metrics."""
        for position in self.advance(Position(state), epoch):
            on_progress(position.steps / self.steps)
        return position.state, position.means()

    def advance(self, start: Position, epoch: int) -> Iterator[Position]:
        """The rest of the epoch, a spell at a time. Each position consumes the one before."""
        stage, objective, state = self._stage, self._objective, start.state
        plan, keys = replicate(
            plan_epoch(stage.key, epoch, self._examples, stage.batch_size, stage.sampling)
        )
        names = objective.metric_names
        totals = replicate({name: np.array(start.totals.get(name, 0), "f4") for name in names})
        is_fused = stage.fused and not is_streamed(stage.examples)
        rest = np.asarray(plan)[start.steps :]
        feed = iter(()) if is_fused else batches(stage.examples, rest, epoch)
        for spell in self._pace.spells(start.steps, self.steps):
            if is_fused:
                state, totals = _run_steps(
                    objective, state, totals, stage.examples, plan, keys, spell.start, spell.stop
                )
            for step, batch in zip(spell, feed, strict=False):
                before = totals
                state, totals = _run_step(objective, state, totals, batch, keys, step)
                # The host stays a step ahead: the device never waits, and batches do not pile up.
                jax.block_until_ready(before)
            yield Position(state, spell.stop, jax.block_until_ready(totals))


@partial(jax.jit, static_argnames=("num_examples", "batch_size"))
def plan_epoch(
    key: jax.Array,
    epoch: int,
    num_examples: int,
    batch_size: int,
    sampling: jax.Array | None = None,
) -> tuple[jax.Array, jax.Array]:
    order_key, steps_key = jax.random.split(jax.random.fold_in(key, epoch))
    if sampling is None:
        plan = shuffled_batches(order_key, num_examples, batch_size)
    else:
        plan = weighted_batches(order_key, sampling, batch_size)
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
        return _step(objective, *carry, take_rows(examples, split_batch(plan[step])), keys, step)

    return jax.lax.fori_loop(start, stop, run_step, (state, totals))
