"""A run's folder: who may write there, and the files in it. docs/runs.md gives the format."""

import contextlib
import dataclasses
import json
import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from safetensors import SafetensorError

from ula_jax.config.identity import (
    changed_fields,
    changes_from_defaults,
    decides_pretraining,
    fields_of,
    short_hash,
)
from ula_jax.config.parsing import flatten, settings_from
from ula_jax.config.settings import Settings
from ula_jax.data.own.roles import without_bias
from ula_jax.errors import DivergedError, UserError
from ula_jax.models.pretrained import refuse_pickles
from ula_jax.runs import migrations
from ula_jax.storage import places
from ula_jax.training.checkpoints import SEAL, Checkpoints

_log = logging.getLogger(__name__)
FORMAT = 3
BACKBONE_COPY = "backbone.py"
FINDING, _DIVERGED, _EARLIER = "finding.safetensors", "diverged.json", "earlier_release"
_AUDITED = (
    "report.html", "evidence.json", "cells.csv", "suspect_labels.csv", "audit.json",
    "pictures.json", FINDING,
)  # fmt: skip
_OUTPUTS = (
    "checkpoints", "metrics.jsonl", "results.json", "model.json", "model.safetensors",
    "baseline.safetensors", "balanced.safetensors", "familiar.safetensors", "weights.csv",
    "evaluations.json", "examples.safetensors", _DIVERGED, *_AUDITED,
)  # fmt: skip
OWN_NAMES = ("config.json", BACKBONE_COPY, *_OUTPUTS)
OVERRULING = ("plus.correct", "plus.use_tags", "plus.ignore")
_HASHED = ("data", "training", "cue", "model", "method")
Read = TypeVar("Read")


class Origin(NamedTuple):
    """What config.json says that a run was made from.

    Attributes:
        fields: the settings, by dotted name.
        auto: what the fields that the config left open came to.
        fingerprints: hashes of the `data`; of the same less its bias, for `training`; of the
            values of a `cue` that training was given; and of the file of the `model` and the
            `method`. Any but the first may be None.
        format: that of the release which began the run.
    """

    fields: dict[str, Any]
    auto: dict[str, Any]
    fingerprints: dict[str, str | None]
    format: int


def default_workdir(settings: Settings, ending: Callable[[Settings], str] = lambda _: "") -> Path:
    """A folder that the same settings find again, and that other settings never meet."""

    def named(settings: Settings) -> Path:
        changes, name = changes_from_defaults(settings), settings.data.name
        if name == "own":
            data = places.place(settings.data.root)
            data = data.resolve() if isinstance(data, Path) else data
            name, changes["data.root"] = Path(data.name).stem, str(data)
        method = settings.method.rpartition(":")[2]
        return Path("runs", f"{name}-{method}-{short_hash(changes)}{ending(settings)}")

    earlier = named(migrations.as_named_then(settings))
    return earlier if earlier.exists() else named(settings)


def _shown(value: Any) -> Any:
    return "empty" if value == "" else value


def _is_of_bias(change: tuple[str, str] | None) -> bool:
    return bool(change) and len(set(map(without_bias, change or ()))) == 1


class RunFolder:
    def __init__(self, path: str | os.PathLike[str] | places.Place) -> None:
        self.path = places.place(path)

    def checkpoints(self, stage: str) -> places.Place:
        return self.path / "checkpoints" / stage

    def origin(self, name: str = "config.json") -> Origin | None:
        """None in a new folder. No code of the user's is run for it."""
        if (stored := self.read_json(name, ("data_fingerprint",))) is None:
            return None
        version, auto = stored.pop("format"), stored.pop("auto", {})
        fingerprints = {what: stored.pop(f"{what}_fingerprint", None) for what in _HASHED}
        fields = flatten(stored)
        return Origin(*migrations.settled(fields, auto, version), fingerprints, version)

    def origin_in(self, name: str = "config.json") -> Origin:
        if origin := self.origin(name):
            return origin
        raise UserError(f"{self.path} has lost its {name}. Restore it from a copy.")

    def is_of_earlier_format(self) -> bool:
        return bool((origin := self.origin()) and origin.format < FORMAT)

    def check_usable(self, settings: Settings, undecided: Sequence[str] = ()) -> bool:
        """Refuses a folder whose files this run would overwrite, or wrongly continue from.

        Returns whether the run there has to be begun again. It may be if it diverged, and an audit
        may be followed by a training that overrules its verdict.
        """
        if self.path.is_file():
            raise UserError(f"{self.path} is a file. Give a folder as --workdir.")
        if (stored := self.origin()) is None:
            self._check_vacant(settings)
            return False
        ours = {name: value for name, value in fields_of(settings).items() if name not in undecided}
        changes = changed_fields(fields_of(type(settings)()) | stored.fields, ours)
        if stored.fingerprints["training"] and _is_of_bias(changes.get("data.columns")):
            del changes["data.columns"]  # The fingerprints tell whether training depends on it.
        if changes and not self._may_begin_again(list(changes)):
            listed = "; ".join(
                f"{name} was {_shown(a)}, is now {_shown(b)}" for name, (a, b) in changes.items()
            )
            listed = listed.replace("\n", " ")
            raise UserError(
                f"{self.path} holds a run with other settings ({listed}). "
                "Choose another --workdir, or repeat that run's settings to continue it."
            )
        if unknown := stored.fields.keys() - fields_of(settings).keys():
            raise UserError(
                f"{self.path / 'config.json'} was edited, or is from a newer ula-jax: there is no "
                f"config field '{min(unknown)}'."
            )
        return bool(changes)

    def _check_vacant(self, settings: Settings) -> None:
        if (self.path / "sweep.json").exists():
            raise UserError(
                f"{self.path} holds a sweep. Use `ula sweep`, or choose another --workdir."
            )
        source = settings.model.file
        is_copied = source and not places.same_file(places.place(source), self.path / BACKBONE_COPY)
        written: tuple[str, ...] = (*_OUTPUTS, BACKBONE_COPY) if is_copied else _OUTPUTS
        if self.holds_a_sample():
            written = tuple(name for name in written if name not in ("audit.json", "report.html"))
        if strangers := [name for name in written if (self.path / name).exists()]:
            raise UserError(
                f"{self.path} has {strangers[0]} but no config.json, so it is not a run "
                "that can be continued. Choose another --workdir."
            )

    def _may_begin_again(self, changes: Sequence[str]) -> bool:
        """A finished run or pretraining is never given up."""
        if self.results():
            return False
        if (diverged := self.read_json(_DIVERGED, ("stage",))) is None:
            is_audit = (self.path / "evidence.json").exists() and not self.checkpoints(
                "finetune"
            ).exists()
            return is_audit and set(changes) <= set(OVERRULING)
        is_pretrained = diverged["stage"] != "pretrain" and self.checkpoints("pretrain").is_dir()
        return not (is_pretrained and any(map(decides_pretraining, changes)))

    @contextlib.contextmanager
    def claim(
        self, settings: Settings, auto: Mapping[str, Any], fingerprints: Mapping[str, str | None]
    ) -> Iterator[None]:
        """Holds the folder for one process, and gives a new one its config.json."""

        def is_to_begin() -> bool:
            if not (begins := self.check_usable(settings) or not self.origin()):
                self.check_files(fingerprints)
            elif self.checkpoints("pretrain").is_dir():
                self.check_files({what: fingerprints[what] for what in ("data", "model")})
            return begins

        is_to_begin()  # First, so that a mistaken command takes over no live run.
        unheld = self.path
        with places.held(unheld) as self.path:
            try:
                self._keep_earlier_release()
                if begins := is_to_begin():
                    self._discard_training(settings)
                if begins or self.origin_in().fingerprints["data"] != fingerprints["data"]:
                    header = {
                        f"{n}_fingerprint": value for n, value in fingerprints.items() if value
                    }
                    stored = header | {"auto": dict(auto)} | dataclasses.asdict(settings)
                    self.write_json("config.json", stored)
                places.remove_file(self.path / _DIVERGED)
                yield
            finally:
                self.path = unheld

    def _keep_earlier_release(self) -> None:
        """Copies the files of an older format that this run will write anew, once."""
        kept = self.path / _EARLIER
        if not self.is_of_earlier_format() or (kept / "config.json").exists():
            return
        if names := [name for name in _AUDITED if (self.path / name).is_file()]:
            _log.info("An earlier release began this run. Its findings are kept in %s", kept)
            places.make_folder(kept)
            for name in (*names, *["results.json"] * bool(self.results()), "config.json"):
                places.write_whole(kept / name, (self.path / name).read_bytes())

    def note_divergence(self, error: DivergedError) -> None:
        self.write_json(_DIVERGED, {"stage": error.stage})

    def _discard_training(self, settings: Settings) -> None:
        if not (stored := self.origin()):
            return
        _log.info("Beginning again in %s, with the new settings", self.path)
        changes = changed_fields(stored.fields, fields_of(settings))
        for stage in places.subfolders(self.path / "checkpoints", SEAL):
            if stage != "pretrain" or any(map(decides_pretraining, changes)):
                places.remove(self.checkpoints(stage), SEAL)
        for name in (FINDING, "metrics.jsonl"):
            places.remove_file(self.path / name)

    def check_files(self, fingerprints: Mapping[str, str | None]) -> None:
        """Refuses other data, other weights or other code than the run was begun with."""
        stored = self.origin_in()
        fields, hashes = stored.fields, stored.fingerprints
        changes = {name for name, ours in fingerprints.items() if hashes[name] != ours}
        if hashes["training"] and "training" in fingerprints:
            changes = changes | {"data"} if changes & {"training", "cue"} else changes - {"data"}
        changes -= {"training", "cue"}
        if "data" in changes and fields["data.name"] == "own":
            raise UserError(
                f"{self.path} was made from other data: examples, labels or a column that it "
                "trained on have changed since. "
                "Choose another --workdir. Unchanged images keep their cached features."
            )
        if "data" in changes:
            raise UserError(
                f"{self.path} was started on other training data. "
                "Point data.root at that data, or choose another --workdir."
            )
        if changes:
            model = fields["model.weights"] or fields["model.backbone"]
            raise UserError(
                f"{model if 'model' in changes else fields['method']} has changed since "
                f"{self.path} was started. Restore that file, or choose another --workdir."
            )

    def pretraining_key(self) -> str:
        """The same for all runs that would pretrain alike."""
        origin = self.origin_in()
        producers = {n: value for n, value in origin.fields.items() if decides_pretraining(n)}
        changes = changes_from_defaults(settings_from(producers))
        return short_hash([changes, origin.fingerprints["data"], origin.fingerprints["model"]])

    def copy_pretraining(self, source: "RunFolder") -> None:
        """Takes the pretraining of a finished run, if this run would have produced the same."""
        ours, theirs = self.origin_in(), source.origin()
        if not (theirs and source.results() and source.checkpoints("pretrain").is_dir()):
            raise UserError(f"{source.path} is not a finished run with a pretraining stage.")
        causes = list(filter(decides_pretraining, changed_fields(theirs.fields, ours.fields)))
        for what, cause in (("data", "training data"), ("model", "model file")):
            if not causes and ours.fingerprints[what] != theirs.fingerprints[what]:
                causes = [cause]
        if causes:
            raise UserError(f"{source.path} was pretrained with another {', '.join(causes)}.")
        Checkpoints(self.checkpoints("pretrain")).adopt(source.checkpoints("pretrain"))

    def audit(self) -> dict[str, Any] | None:
        stored = self.read_json("audit.json", ("verdict", "cues", "field"))
        return stored or migrations.audit_in(self.evidence())

    def evidence(self) -> dict[str, Any] | None:
        return self.read_json("evidence.json", ("dataset", "proxy"))

    def holds_a_sample(self) -> bool:
        """Whether its report is the first look of a large audit, which the whole one replaces."""
        with contextlib.suppress(UserError):
            return bool((self.audit() or {}).get("sample"))
        return False

    def read_tensors(self, name: str, read: Callable[[bytes], Read]) -> Read | None:
        """What `read` makes of a safetensors file, if there is one."""
        if not (path := self.path / name).is_file():
            return None
        try:
            return read(path.read_bytes())
        except SafetensorError:
            raise UserError(f"{path} is damaged. Restore it from a copy, or delete it.") from None

    def results(self) -> dict[str, Any] | None:
        """The results, which exist only once the run has finished."""
        return self.read_json("results.json", ("selection", "test", "seconds"))

    def finished_results(self) -> dict[str, Any]:
        """The results, for a command that cannot do without them."""
        if results := self.results():
            return results
        if (self.path / "sweep.json").exists():
            raise UserError(f"{self.path} is a sweep. Its winner is the run {self.path / 'best'}.")
        refuse_pickles(self.path)
        if not (self.path / "config.json").exists() or (self.path / "model.jax").exists():
            raise UserError(f"{self.path} is not a run. Give the --workdir of `ula train`.")
        raise UserError(
            f"{self.path} has no trained model: it is an audit, or its training has not finished. "
            "Run `ula train` with that --workdir and, after an audit, the method ula_plus."
        )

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
        if not (
            isinstance(content, dict) and content.get("format") and {*required} <= content.keys()
        ):
            raise UserError(
                f"{path} is damaged, or was not written by ula-jax. "
                "Move it away, or choose another --workdir."
            )
        return migrations.upgraded(name, content)
