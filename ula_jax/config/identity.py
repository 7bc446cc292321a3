"""When two sets of settings make the same run, or the same pretraining."""

import dataclasses
import hashlib
import json
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ula_jax.config.parsing import flatten
from ula_jax.config.settings import Settings

# These say where the data and the machines are. The fingerprint says what the data is.
_FREE_TO_CHANGE = ("data.root", "data.verify_checksums", "data.feed", "data.workers", "hosts.")


def fields_of(settings: Settings) -> dict[str, Any]:
    return flatten(dataclasses.asdict(settings))


def deciding(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Those that the result depends on."""
    return {name: value for name, value in fields.items() if not name.startswith(_FREE_TO_CHANGE)}


def changed_fields(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    """The old and the new value of each field of both that differs, and decides the result."""
    return {n: (old[n], value) for n, value in deciding(new).items() if old.get(n, value) != value}


def decides_pretraining(name: str) -> bool:
    sections = ("seed", "precision", "data.", "model.", "pretrain.")
    return name.startswith(sections) and name != "pretrain.checkpoint"


def changes_from_defaults(settings: Settings) -> dict[str, Any]:
    """What to hash for a name: a release with new fields arrives at the same one."""
    changes = changed_fields(fields_of(type(settings)()), fields_of(settings))
    return {name: new for name, (_, new) in changes.items()}


def short_hash(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:8]


def digest_of(parts: Iterable[Any]) -> str:
    """Of arrays, bytes, and anything else by its text."""
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            part = part.tolist() if part.dtype == object else part.tobytes()
        digest.update(
            hashlib.sha256(part if isinstance(part, bytes) else ascii(part).encode()).digest()
        )
    return digest.hexdigest()[:16]
