"""A stage's Orbax checkpoints: a folder per epoch, holding the state and the log up to it.

Orbax writes under a temporary name and renames, so a folder with a number for a name is whole.
What a kill leaves of a save or of a removal is never read, and is pruned at the next start.
One host reads and writes them, without the others.
"""

import contextlib
import re
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from ula_jax.errors import UserError
from ula_jax.models.forward import Weights
from ula_jax.storage import places

History = list[dict[str, Any]]
SEAL = "_CHECKPOINT_METADATA"  # Orbax puts one in each checkpoint.


class Midway(NamedTuple):
    """How far the epoch after a checkpoint's last whole one had got."""

    steps: int
    totals: dict[str, float]
    seconds: float


class Checkpoints:
    def __init__(self, folder: places.Place) -> None:
        import orbax.checkpoint as ocp  # Slow to import, and a frozen backbone never needs it.

        self._folder = folder
        alone = ocp.options.MultiprocessingOptions(primary_host=0, active_processes={0})
        handlers = ocp.handlers.create_default_handler_registry(
            state=ocp.PyTreeCheckpointHandler(multiprocessing_options=alone),
            history=ocp.JsonCheckpointHandler(multiprocessing_options=alone),
        )
        composite = ocp.CompositeCheckpointHandler(
            handler_registry=handlers,
            composite_options=ocp.CompositeOptions(multiprocessing_options=alone),
        )
        self._orbax = ocp.Checkpointer(composite, multiprocessing_options=alone)

    def latest_log(self) -> dict[str, Any]:
        """That of the last save from which the stage may continue.

        It has the stage's log as "epochs" and, within an epoch, a `Midway`'s fields as "midway".
        """
        newest_first = sorted(filter(None, self._moments().values()), reverse=True)
        logs = (self._log(*moment) for moment in newest_first)
        return next((log for log in logs if log.get("resumable", True)), {"epochs": []})

    def save(
        self,
        epoch: int,
        state: Any,
        history: History,
        midway: Midway | None = None,
        *,
        resumable: bool = True,
    ) -> None:
        import orbax.checkpoint as ocp

        log: dict[str, Any] = {"epochs": history} | ({} if resumable else {"resumable": False})
        log |= {"midway": midway._asdict()} if midway else {}
        items = ocp.args.Composite(
            state=ocp.args.PyTreeSave(jax.tree.map(np.asarray, _fields_in_use(state))),
            history=ocp.args.JsonSave(log),
        )
        try:
            with places.writable(self._path(epoch, midway.steps if midway else 0), SEAL) as path:
                self._orbax.save(path, args=items)
        except ValueError as error:  # How TensorStore reports a failed write.
            raise UserError(
                f"Cannot save a checkpoint in {self._folder}: {_first_line(error)}. "
                "Check that the disk has room; the same command then continues the run."
            ) from error

    def state(self, epoch: int, like: Any, steps: int = 0) -> Any:
        """Reads those of a state's fields that `like` has, into the host's memory."""
        import orbax.checkpoint as ocp

        wanted = _fields_in_use(like)
        as_numpy = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), wanted)
        with self._reading(epoch, steps) as path:
            part = ocp.args.PyTreeRestore(wanted, as_numpy, partial_restore=True)
            restored = self._orbax.restore(path, args=ocp.args.Composite(state=part)).state
        return like._replace(**restored) if hasattr(like, "_fields") else restored

    def weights(self, epoch: int, like: Weights) -> Weights:
        return self.state(epoch, like)

    def adopt(self, source: places.Place) -> None:
        """Copies the checkpoints of `source` that are not here, from the earliest."""
        theirs, ours = Checkpoints(source), self._moments().values()
        for moment in sorted(set(filter(None, theirs._moments().values())).difference(ours)):
            with (
                places.readable(theirs._path(*moment)) as original,
                places.writable(self._path(*moment), SEAL) as copy,
            ):
                partial = copy.with_name(f"{copy.name}.copy-tmp")
                shutil.copytree(original, partial, dirs_exist_ok=True).rename(copy)

    def prune(self, epochs: Collection[int], latest: tuple[int, int]) -> None:
        """Keeps those whole epochs, and the save at `latest`: an epoch and the steps beyond it."""
        kept = {latest, *((epoch, 0) for epoch in epochs)}
        for name, moment in self._moments().items():
            if moment not in kept:
                places.remove(self._folder / name, SEAL)

    def _log(self, epoch: int, steps: int) -> dict[str, Any]:
        import orbax.checkpoint as ocp

        with self._reading(epoch, steps) as path:
            items = ocp.args.Composite(history=ocp.args.JsonRestore())
            return self._orbax.restore(path, args=items).history

    def _moments(self) -> dict[str, tuple[int, int] | None]:
        """Each checkpoint's epoch and steps, or None if it is not whole."""
        moments = {}
        for name, is_sealed in places.subfolders(self._folder, SEAL).items():
            if parts := re.fullmatch(r"(\d+)(?:-step-(\d+))?(\..*-tmp.*)?", name):
                is_whole = is_sealed and not parts[3]
                moments[name] = (int(parts[1]), int(parts[2] or 0)) if is_whole else None
        return moments

    def _path(self, epoch: int, steps: int) -> places.Place:
        return self._folder / (f"{epoch}-step-{steps}" if steps else str(epoch))

    @contextlib.contextmanager
    def _reading(self, epoch: int, steps: int) -> Iterator[Path]:
        with places.readable(stored := self._path(epoch, steps)) as path:
            try:
                yield path
            except Exception as error:  # Orbax and TensorStore have no common error type.
                raise UserError(
                    f"The checkpoint {stored} is missing or damaged ({_first_line(error)}). "
                    f"Restore it from a copy, or delete {self._folder} to train that stage again."
                ) from error


def _fields_in_use(state: Any) -> Any:
    """Leaves out a state's empty fields, so that a new optional one changes no stored format."""
    if not hasattr(state, "_fields"):
        return state
    return {name: value for name, value in state._asdict().items() if value is not None}


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0].partition(" [")[0][:200]
