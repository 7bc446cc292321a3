"""The flags that would repeat a run, so that its report can give whole commands."""

from pathlib import Path

from ula_jax.config import load_config, settings_from
from ula_jax.config.identity import changed_fields, fields_of
from ula_jax.config.parsing import changed
from ula_jax.report.commands import Commands
from ula_jax.runs.folder import OVERRULING
from ula_jax.runs.preflight import for_embeddings
from ula_jax.runs.resolving import open_fields
from ula_jax.runs.start import Run
from ula_jax.storage.places import Place, place

_REPEATED = {"data.columns": "--column", "data.mask": "--mask"}


def commands_for(run: Run, is_finished: bool) -> Commands | None:
    """None for a benchmark, and for data or a run that is only in memory."""
    settings = run.settings
    if not (run.folder and settings.data.name == "own" and settings.data.root):
        return None
    usual = settings_from(load_config("own"))
    usual = for_embeddings(usual) if settings.model.backbone == "none" else usual
    chosen = {name: value for name, value in run.auto.items() if name in open_fields(usual)}
    changes = changed_fields(fields_of(changed(usual, chosen)), fields_of(settings))
    flags = {
        name: [f"{_REPEATED[name]}={line}" for line in value.splitlines()]
        if name in _REPEATED
        else [f"--config.{name}={value}"]
        for name, (_, value) in changes.items()
    }
    overruling = [flag for name in OVERRULING for flag in flags.pop(name, ())]
    places = _whole(place(settings.data.root)), _whole(run.folder.path)
    return Commands(
        *places, [flag for each in flags.values() for flag in each], overruling, is_finished
    )


def _whole(path: Place) -> str:
    return str(path.absolute() if isinstance(path, Path) else path)
