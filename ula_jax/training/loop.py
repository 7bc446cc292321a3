"""The one loop. It owns epochs, checkpoints, the log and selection for every stage."""

import itertools
import logging
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ula_jax.errors import DivergedError, Preempted
from ula_jax.training.checkpoints import History, Midway
from ula_jax.training.epoch import EpochRunner, Position
from ula_jax.training.keeper import Keeper, Store, chosen_record
from ula_jax.training.mesh import replicate
from ula_jax.training.progress import Progress
from ula_jax.training.stage import Params, Stage
from ula_jax.training.stopping import StopRequested, deferring_sigterm

_log = logging.getLogger(__name__)

# Adam's steps are bounded, so a wild rate can give absurd losses that never overflow.
# A sound epoch stays below this even if every example pays the largest possible offset.
_DIVERGED_LOSS = 1e4


class Outcome(NamedTuple):
    """A stage's chosen epoch: its weights, as read back from disk, and its line of the log.

    `state_at` gives the whole state of any epoch that the stage has kept. Train on a copy of it.
    """

    params: Params
    record: dict[str, Any]
    stats: Any
    state_at: Callable[[int], Any]


class Trainer:
    """Runs each stage of one run once, from wherever its checkpoints say that it stopped.

    Without a `store`, the states stay in memory.
    """

    def __init__(self, store: Store | None) -> None:
        self._store = store
        self._outcomes: dict[str, Outcome] = {}
        self.histories: dict[str, History] = {}
        self.seconds_resumed = 0.0

    def run(self, stage: Stage) -> Outcome:
        if stage.name not in self._outcomes:
            self._outcomes[stage.name] = self._run(stage)
        return self._outcomes[stage.name]

    def _run(self, stage: Stage) -> Outcome:
        keeper = Keeper(self._store, stage, self.records) if self._store else _InMemory()
        history = self.histories[stage.name] = keeper.history
        midway = keeper.midway or Midway(0, {}, 0.0)
        self.seconds_resumed += midway.seconds + sum(record["seconds"] for record in history)
        if history or midway.steps:
            steps = f", and {midway.steps} steps of the next," if midway.steps else ""
            done = f"{len(history)} of {stage.epochs} epochs{steps}"
            _log.info("%s: %s are done already", stage.name, done)
        if len(history) < stage.epochs:
            is_new = not (history or midway.steps)
            state = stage.initial_state() if is_new else keeper.state(len(history), midway.steps)
            with deferring_sigterm():
                _train(stage, Position(replicate(state), *midway[:2]), midway.seconds, keeper)
        chosen = chosen_record(stage, history)
        state = keeper.state(chosen["epoch"])

        def state_at(epoch: int) -> Any:
            return state if epoch == chosen["epoch"] else keeper.state(epoch)

        return Outcome(state.params, chosen, getattr(state, "stats", None), state_at)

    def records(self) -> History:
        """The log of every stage so far."""
        return list(itertools.chain(*self.histories.values()))


class _InMemory:
    """A `Keeper` that writes nothing. It holds every epoch, which suits a head alone."""

    midway = None

    def __init__(self) -> None:
        self.history: History = []
        self._states: list[Any] = []

    def state(self, epoch: int, steps: int = 0) -> Any:
        return replicate(self._states[epoch - 1])

    def end_epoch(self, state: Any, record: dict[str, Any]) -> None:
        self.history.append(record)
        self._states.append(jax.tree.map(np.array, state))

    def interrupt(self, state: Any, midway: Midway) -> None:
        """There is nowhere to save it."""


def _train(
    stage: Stage, position: Position, seconds_spent: float, keeper: Keeper | _InMemory
) -> None:
    runner, began = EpochRunner(stage), time.perf_counter() - seconds_spent
    with Progress(stage, len(keeper.history)) as progress:
        for epoch in range(len(keeper.history) + 1, stage.epochs + 1):
            try:
                for position in runner.advance(position, epoch):  # noqa: B020
                    progress.within_epoch(position.steps / runner.steps)
                metrics = _scores(stage, position, epoch)
            except StopRequested:
                spent = time.perf_counter() - began
                keeper.interrupt(position.state, Midway(position.steps, position.sums(), spent))
                raise Preempted from None
            now = time.perf_counter()
            record = {"stage": stage.name, "epoch": epoch, **metrics, "seconds": now - began}
            keeper.end_epoch(position.state, record)
            progress.end_epoch(record)
            position, began = Position(position.state), now


def _scores(stage: Stage, end: Position, epoch: int) -> dict[str, float]:
    metrics = end.means()
    if not (metrics["loss"] < _DIVERGED_LOSS and _all_finite(end.state.params)):
        raise _diverged(stage, epoch, metrics["loss"])
    return metrics | {name: float(score) for name, score in stage.validate(end.state).items()}


@jax.jit
def _all_finite(params: Params) -> jax.Array:
    return jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(params)]).all()


def _diverged(stage: Stage, epoch: int, loss: float) -> DivergedError:
    return DivergedError(
        f"Training diverged in {stage.name} epoch {epoch} (mean loss {loss:.3g}), which was not "
        f"saved. Lower {stage.section or stage.name}.learning_rate.",
        stage.name,
    )
