"""Which of a stage's epochs are saved, and when. The first host does it; all hosts call it."""

import time
from collections.abc import Callable
from typing import Any, Protocol

import jax
import numpy as np

from ula_jax.storage.places import Place
from ula_jax.training import hosts
from ula_jax.training.checkpoints import Checkpoints, History, Midway
from ula_jax.training.mesh import replicate
from ula_jax.training.stage import Stage


class Store(Protocol):
    """Where training keeps its work."""

    def checkpoints(self, stage: str, /) -> Place: ...

    def write_metrics(self, records: History, /) -> None: ...


def seconds_between_saves() -> float:
    """On an accelerator, a save can take longer than an epoch."""
    return 0.0 if jax.default_backend() == "cpu" else 30.0


def best_record(stage: Stage, history: History, metric: str) -> dict[str, Any]:
    """The epoch with the highest score, the earliest of equals."""
    return max(history[stage.select_from - 1 :] or history[-1:], key=lambda record: record[metric])


def chosen_record(stage: Stage, history: History) -> dict[str, Any]:
    """The stage's result: its best epoch, or its last if it selects none."""
    return best_record(stage, history, stage.select_by) if stage.select_by else history[-1]


class Keeper:
    """`history` and `midway` say how far the stage had got. `whole_log` gives metrics.jsonl."""

    def __init__(self, store: Store, stage: Stage, whole_log: Callable[[], History]) -> None:
        self._store, self._stage, self._whole_log = store, stage, whole_log
        self._checkpoints = Checkpoints(store.checkpoints(stage.name))
        self._shapes = jax.eval_shape(stage.initial_state)
        self._unsaved_best: dict[int, Any] = {}
        self._saved_at = time.monotonic()
        log = hosts.on_first(self._checkpoints.latest_log)
        self.history: History = log["epochs"]
        self.midway = Midway(**log["midway"]) if "midway" in log else None
        hosts.on_first(lambda: self._prune(self.midway))  # A kill may have left too much.

    def state(self, epoch: int, steps: int = 0) -> Any:
        """A saved state, on today's devices."""
        return replicate(
            hosts.arrays_from_first(
                lambda: self._checkpoints.state(epoch, self._shapes, steps), self._shapes
            )
        )

    def end_epoch(self, state: Any, record: dict[str, Any]) -> None:
        self.history.append(record)
        hosts.on_first(lambda: self._save_if_due(state))

    def interrupt(self, state: Any, midway: Midway) -> None:
        hosts.on_first(lambda: self._save(state, midway))

    def _save_if_due(self, state: Any) -> None:
        stage, epoch = self._stage, len(self.history)
        best = self._best_epochs()
        self._unsaved_best = {e: held for e, held in self._unsaved_best.items() if e in best}
        is_kept = epoch == stage.epochs or (stage.keep_every and epoch % stage.keep_every == 0)
        if is_kept or time.monotonic() - self._saved_at >= seconds_between_saves():
            self._save(state)
        elif epoch in best:
            self._unsaved_best[epoch] = jax.tree.map(np.array, state)

    def _best_epochs(self) -> set[int]:
        stage, history = self._stage, self.history
        if not history:
            return set()
        chosen = [chosen_record(stage, history)] if stage.select_by else []
        others = [best_record(stage, history, metric) for metric in stage.also_select_by]
        return {record["epoch"] for record in chosen + others}

    def _save(self, state: Any, midway: Midway | None = None) -> None:
        # A stage must not continue from one of these. The best epoch of its time, by another rule,
        # may have been beaten since, and so never saved.
        for epoch in sorted(self._unsaved_best):
            held = self._unsaved_best.pop(epoch)
            self._checkpoints.save(epoch, held, self.history[:epoch], resumable=False)
        self._checkpoints.save(len(self.history), state, self.history, midway)
        self._prune(midway)
        self._store.write_metrics(self._whole_log())
        self._saved_at = time.monotonic()

    def _prune(self, midway: Midway | None) -> None:
        stage, done = self._stage, len(self.history)
        periodic = range(0, done + 1, stage.keep_every) if stage.keep_every else ()
        latest = done, midway.steps if midway else 0
        self._checkpoints.prune({*self._best_epochs(), *periodic, done}, latest)
