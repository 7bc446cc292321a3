"""When two sets of settings make the same run, or the same pretraining."""

import dataclasses
import hashlib
import json
from typing import Any

from ula_jax.config.parsing import flatten
from ula_jax.config.settings import Settings

# These say where the data and the machines are. The fingerprint says what the data is.
_FREE_TO_CHANGE = ("data.root", "data.verify_checksums", "data.feed", "data.workers", "hosts.")


def deciding_fields(settings: Settings) -> dict[str, Any]:
    """The fields that the result depends on, by dotted name."""
    fields = flatten(dataclasses.asdict(settings))
    return {name: value for name, value in fields.items() if not name.startswith(_FREE_TO_CHANGE)}


def changed_fields(old: Settings, new: Settings) -> dict[str, tuple[Any, Any]]:
    """The old and the new value of each field that differs, and that would change the result."""
    before, after = deciding_fields(old), deciding_fields(new)
    return {name: (before[name], after[name]) for name in before if before[name] != after[name]}


def decides_pretraining(name: str) -> bool:
    sections = ("seed", "precision", "data.", "model.", "pretrain.")
    return name.startswith(sections) and name != "pretrain.checkpoint"


def changes_from_defaults(settings: Settings) -> dict[str, Any]:
    """What to hash for a name: a release with new fields arrives at the same one."""
    return {name: new for name, (_, new) in changed_fields(Settings(), settings).items()}


def short_hash(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:8]
