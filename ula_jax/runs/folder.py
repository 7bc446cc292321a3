"""A run's folder: who may write there, and the files in it. docs/runs.md gives the format."""

import contextlib
import dataclasses
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ula_jax.config.identity import (
    changed_fields,
    changes_from_defaults,
    decides_pretraining,
    short_hash,
)
from ula_jax.config.identity import deciding_fields as deciding_fields
from ula_jax.config.parsing import settings_from
from ula_jax.config.settings import Settings
from ula_jax.errors import UserError
from ula_jax.storage import places
from ula_jax.training.checkpoints import Checkpoints

FORMAT = 1
BACKBONE_COPY = "backbone.py"
_OUTPUTS = (
    "checkpoints", "metrics.jsonl", "report.html", "results.json", "evidence.json", "cells.csv",
    "model.json", "model.safetensors",
)  # fmt: skip


class _Origin(NamedTuple):
    """What config.json says that a run was made from."""

    settings: Settings
    data_fingerprint: str
    model_fingerprint: str | None


def default_workdir(settings: Settings) -> Path:
    """A folder that the same settings find again, and that other settings never meet."""
    changes, name = changes_from_defaults(settings), settings.data.name
    if name == "own":
        data = places.place(settings.data.root)
        data = data.resolve() if isinstance(data, Path) else data
        name, changes["data.root"] = Path(data.name).stem, str(data)
    return Path("runs", f"{name}-{settings.method}-{short_hash(changes)}")


class RunFolder:
    def __init__(self, path: str | os.PathLike[str] | places.Place) -> None:
        self.path = places.place(path)

    def checkpoints(self, stage: str) -> places.Place:
        return self.path / "checkpoints" / stage

    def own_files(self) -> list[places.Place]:
        return [self.path / name for name in ("config.json", BACKBONE_COPY, *_OUTPUTS)]

    def check_usable(self, settings: Settings) -> None:
        """Refuses a folder whose files this run would overwrite, or wrongly continue from."""
        if self.path.is_file():
            raise UserError(f"{self.path} is a file. Give a folder as --workdir.")
        stored = self._stored_config()
        if stored is None:
            if (self.path / "sweep.json").exists():
                raise UserError(
                    f"{self.path} holds a sweep. Use `ula sweep`, or choose another --workdir."
                )
            written = (*_OUTPUTS, *self._backbone_copy(settings))
            if strangers := [name for name in written if (self.path / name).exists()]:
                raise UserError(
                    f"{self.path} has {strangers[0]} but no config.json, so it is not a run "
                    "that can be continued. Choose another --workdir."
                )
        elif changes := changed_fields(stored.settings, settings):
            listed = "; ".join(f"{name} was {a}, is now {b}" for name, (a, b) in changes.items())
            raise UserError(
                f"{self.path} holds a run with other settings ({listed}). "
                "Choose another --workdir, or repeat that run's settings to continue it."
            )

    def _backbone_copy(self, settings: Settings) -> list[str]:
        """Its name, if the run would put another file there."""
        source = settings.model.file
        is_new = source and not places.same_file(places.place(source), self.path / BACKBONE_COPY)
        return [BACKBONE_COPY] if is_new else []

    @contextlib.contextmanager
    def claim(
        self, settings: Settings, data_fingerprint: str, model_fingerprint: str | None = None
    ) -> Iterator[None]:
        """Holds the folder for one process, and gives a new one its config.json."""
        origin = _Origin(settings, data_fingerprint, model_fingerprint)
        self._check_origin(origin)  # First, so that a mistaken command takes over no live run.
        unheld = self.path
        with places.held(unheld) as self.path:
            try:
                if self._stored_config():
                    self._check_origin(origin)
                else:
                    header = {"data_fingerprint": data_fingerprint}
                    header |= {"model_fingerprint": model_fingerprint} if model_fingerprint else {}
                    self.write_json("config.json", header | dataclasses.asdict(settings))
                yield
            finally:
                self.path = unheld

    def _check_origin(self, origin: _Origin) -> None:
        self.check_usable(origin.settings)
        self.check_data(origin.data_fingerprint)
        self.check_model(origin.model_fingerprint)

    def check_model(self, fingerprint: str | None) -> None:
        if (stored := self._stored_config()) and stored.model_fingerprint != fingerprint:
            model = stored.settings.model
            raise UserError(
                f"{model.weights or model.backbone} has changed since "
                f"{self.path} was started. Restore that file, or choose another --workdir."
            )

    def check_data(self, fingerprint: str) -> None:
        stored = self._stored_config()
        if stored is None or stored.data_fingerprint == fingerprint:
            return
        if stored.settings.data.name == "own":
            raise UserError(
                f"{self.path} was made from other data: examples or labels have changed since. "
                "Choose another --workdir. Unchanged images keep their cached features."
            )
        raise UserError(
            f"{self.path} was started on other training data. "
            "Point data.root at that data, or choose another --workdir."
        )

    def pretraining_key(self) -> str:
        """The same for all runs that would pretrain alike."""
        origin = self._stored_config()
        assert origin is not None
        changes = changes_from_defaults(origin.settings)
        producers = {name: value for name, value in changes.items() if decides_pretraining(name)}
        return short_hash([producers, *origin[1:]])

    def copy_pretraining(self, source: "RunFolder") -> None:
        """Takes the pretraining of a finished run, if this run would have produced the same."""
        ours, theirs = self._stored_config(), source._stored_config()
        if not (ours and theirs and source.results() and source.checkpoints("pretrain").is_dir()):
            raise UserError(f"{source.path} is not a finished run with a pretraining stage.")
        changed = changed_fields(theirs.settings, ours.settings)
        causes = [name for name in changed if decides_pretraining(name)]
        if not causes and ours.data_fingerprint != theirs.data_fingerprint:
            causes = ["training data"]
        if not causes and ours.model_fingerprint != theirs.model_fingerprint:
            causes = ["model file"]
        if causes:
            raise UserError(f"{source.path} was pretrained with another {', '.join(causes)}.")
        Checkpoints(self.checkpoints("pretrain")).adopt(source.checkpoints("pretrain"))

    def results(self) -> dict[str, Any] | None:
        """The results, which exist only once the run has finished."""
        return self.read_json("results.json", ("selection", "test", "seconds"))

    def write_results(self, results: Mapping[str, Any]) -> dict[str, Any]:
        """Returns them as they are stored."""
        return self.write_json("results.json", results)

    def finished_results(self) -> dict[str, Any]:
        """The results, for a command that cannot do without them."""
        if results := self.results():
            return results
        if (self.path / "sweep.json").exists():
            raise UserError(f"{self.path} is a sweep. Its winner is the run {self.path / 'best'}.")
        if not (self.path / "config.json").exists() or (self.path / "model.jax").exists():
            raise UserError(f"{self.path} is not a run. Give the --workdir of `ula train`.")
        raise UserError(
            f"{self.path} has no trained model: it is an audit, or its training has not finished. "
            "Run `ula train` with that --workdir and, after an audit, the method ula_plus."
        )

    def settings(self) -> Settings:
        if stored := self._stored_config():
            return stored.settings
        raise UserError(f"{self.path} has lost its config.json. Restore it from a copy.")

    def metrics(self) -> list[dict[str, Any]]:
        path = self.path / "metrics.jsonl"
        try:
            return [json.loads(line) for line in path.read_bytes().splitlines()]
        except ValueError:
            raise UserError(f"{path} is damaged. Restore it from a copy.") from None

    def write_metrics(self, records: Sequence[Mapping[str, Any]]) -> None:
        self.write_text("metrics.jsonl", "".join(json.dumps(record) + "\n" for record in records))

    def write_text(self, name: str, text: str) -> None:
        self.write_bytes(name, text.encode(errors="replace"))

    def write_bytes(self, name: str, content: bytes) -> None:
        places.write_whole(self.path / name, content)

    def write_json(self, name: str, content: Mapping[str, Any]) -> dict[str, Any]:
        """Adds the format, and returns the content as it would be read back."""
        text = json.dumps({"format": FORMAT, **content}, indent=2)
        self.write_text(name, text + "\n")
        return json.loads(text)

    def predates_plus(self) -> bool:
        """Whether the run was begun by a release without the section `plus`."""
        stored = self.read_json("config.json", ())
        return stored is not None and "plus" not in stored

    def _stored_config(self) -> _Origin | None:
        stored = self.read_json("config.json", ("data_fingerprint",))
        if stored is None:
            return None
        del stored["format"]
        fingerprints = stored.pop("data_fingerprint"), stored.pop("model_fingerprint", None)
        try:
            return _Origin(settings_from(stored), *fingerprints)
        except UserError as error:
            raise UserError(
                f"{self.path / 'config.json'} was edited, or is from a newer ula-jax: {error}"
            ) from None

    def read_json(self, name: str, required: Sequence[str]) -> dict[str, Any] | None:
        path = self.path / name
        if not path.is_file():
            return None
        try:
            content = json.loads(path.read_bytes())
        except ValueError:
            content = None
        if isinstance(content, dict) and content.get("format") in range(FORMAT + 1, 1000):
            raise UserError(f"{path} is in format {content['format']}. Upgrade ula-jax to read it.")
        if not (isinstance(content, dict) and {"format", *required} <= content.keys()):
            raise UserError(
                f"{path} is damaged, or was not written by ula-jax. "
                "Move it away, or choose another --workdir."
            )
        return content
