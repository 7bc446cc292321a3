"""Whole commands, quoted for the shell."""

import shlex
from collections.abc import Sequence
from typing import NamedTuple


class Commands(NamedTuple):
    """`flags` repeat a run, with those `overruling` its finder."""

    data: str
    workdir: str
    flags: Sequence[str]
    overruling: Sequence[str]
    is_finished: bool

    def audit(self, *questions: str) -> str:
        return self._on_data("audit", self.workdir, *self.overruling, *questions)

    def train(self) -> str:
        return self._on_data("train", self.workdir, *self.overruling)

    def train_with(self, name: str, *flags: str) -> str:
        """Another model. It gets a folder of its own, whose name ends with `name`."""
        return self._on_data("train", f"{self.workdir}-{name}", *flags)

    def train_on(self, cleaned: str, name: str) -> str:
        """On what `ula clean` wrote, whose columns have the usual headings for their roles."""
        kept = ("--column=bias=", "--column=keep=")
        flags = [f for f in self.flags if f.startswith(kept) or not f.startswith("--column=")]
        return self._replace(data=cleaned, flags=flags).train_with(name, *self.overruling)

    def on_run(self, command: str, *flags: str) -> str:
        return shlex.join(["ula", command, self.workdir, *flags])

    def _on_data(self, command: str, workdir: str, *flags: str) -> str:
        return shlex.join(["ula", command, self.data, f"--workdir={workdir}", *self.flags, *flags])
