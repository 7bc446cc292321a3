"""Pretraining and features that several runs have in common."""

from collections.abc import Callable
from pathlib import Path

import filelock

from ula_jax.runs.folder import RunFolder
from ula_jax.shortcuts.features import Features
from ula_jax.training.checkpoints import Checkpoints
from ula_jax.training.loop import Outcome, Trainer
from ula_jax.training.stage import Stage

_MOST_FEATURE_BYTES = 4 * 2**30


class Shared:
    """Keeps each pretraining in `folder`, under a hash of what produced it.

    Processes may share the folder: one pretrains, and the rest wait for it.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._outcomes: dict[str, Outcome] = {}
        self._features: dict[tuple[str, int | None], list[Features]] = {}

    def pretraining(self, run: RunFolder, build: Callable[[], Stage]) -> Outcome:
        """That of `run`, which gets no copy."""
        if (key := run.pretraining_key()) not in self._outcomes:
            (self._folder / key).mkdir(parents=True, exist_ok=True)
            with filelock.FileLock(self._folder / key / ".lock"):
                self._outcomes[key] = Trainer(RunFolder(self._folder / key)).run(build())
        return self._outcomes[key]

    def copy_pretraining(self, run: RunFolder) -> None:
        """Gives `run` the checkpoints that have been made for it."""
        source = RunFolder(self._folder / run.pretraining_key())
        Checkpoints(run.checkpoints("pretrain")).adopt(source.checkpoints("pretrain"))

    def features(self, run: RunFolder, epoch: int | None) -> list[Features]:
        """Room for those after that epoch of pretraining, or none of it. Empty until computed."""
        kept = [v.nbytes for known in self._features.values() for f in known for v in f.layers]
        if (key := (run.pretraining_key(), epoch)) not in self._features:
            if sum(kept) > _MOST_FEATURE_BYTES:
                self._features.clear()
            self._features[key] = []
        return self._features[key]
