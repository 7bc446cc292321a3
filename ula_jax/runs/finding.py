"""A run's finding: the stored one while that holds, and else a new one."""

import base64
import dataclasses
import logging
from collections.abc import Callable

import numpy as np

from ula_jax.runs.fingerprints import side_fingerprint
from ula_jax.runs.folder import FINDING, FORMAT, RunFolder
from ula_jax.runs.migrations.finding import finding_in, is_of_format_2
from ula_jax.runs.start import Run
from ula_jax.shortcuts.arrays import correction_in
from ula_jax.shortcuts.copies import alike
from ula_jax.shortcuts.features import COPIES, Features
from ula_jax.shortcuts.finder import Known, Wishes, find
from ula_jax.shortcuts.finding import Finding
from ula_jax.shortcuts.rows import joined
from ula_jax.training import hosts

_log = logging.getLogger(__name__)


def finding_of(run: Run, features: Features, tags: np.ndarray | None) -> Finding:
    """The first host finds it, once: another processor's rounding might find another."""
    source, labels = side_fingerprint(run.dataset.names().about), run.dataset.training.labels()
    if kept := _shared(lambda: _kept(run.folder, features, labels, source) if run.folder else None):
        return kept
    if run.ignored and not run.ignored.is_background:
        with run.timing("phrases"):
            tags = run.ignored.tags(features.layers, run.settings.seed)

    def found() -> Finding:
        _log.info("Looking for a shortcut")
        with run.timing("search"):
            finding = _find(run, features, tags, source)
        if run.folder:
            run.folder.write_bytes(FINDING, finding.to_bytes())
        return finding

    new = _shared(found)
    assert new is not None
    return new


def _shared(compute: Callable[[], Finding | None]) -> Finding | None:
    text = hosts.on_first(lambda: (it := compute()) and base64.b64encode(it.to_bytes()).decode())
    return Finding.from_bytes(base64.b64decode(text)) if text else None


def _kept(folder: RunFolder, features: Features, labels: np.ndarray, source: str) -> Finding | None:
    """One that a network has been trained with stays, whatever has changed since."""
    results = folder.results()
    is_binding = folder.checkpoints("finetune").exists() or (results and results["format"] < FORMAT)

    def read(content: bytes) -> Finding | None:
        if is_of_format_2(content):
            return finding_in(content, features, labels) if is_binding else None
        finding = Finding.from_bytes(content)
        return finding if is_binding or finding.figures["source"] == source else None

    kept = folder.read_tensors(FINDING, read)
    if not kept and folder.is_of_earlier_format():
        _log.warning("An earlier release began this run. It continues with today's finder.")
    return kept


def _find(run: Run, features: Features, tags: np.ndarray | None, source: str) -> Finding:
    data, settings, cue = run.dataset.training, run.settings, run.ignored
    about = run.dataset.names().about
    properties = about.properties if about else ()
    are_guesses = bool(cue and cue.phrases)
    known = Known(data.groups, None, [each.values for each in properties], tags, are_guesses)
    if about and about.sketches is not None:
        copies, groups = alike(about.sketches)
        groups = groups if data.groups is None else joined(groups, data.groups)
        known = known._replace(groups=groups, copies=copies)
    elif about and about.views and COPIES in about.views:
        known = known._replace(copies=about.views[COPIES][:, 0])
    wishes = Wishes(
        correction_in(settings.plus.correct) or 0.0,
        ignores_background=bool(cue and cue.is_background),
        takes_cheap_part=settings.finetune.reuses_features,
    )
    labels = data.labels().astype(np.int32)
    found = find(features, labels, data.num_classes, settings.seed, known, wishes)
    witnesses = [properties[at] for each in found.cues for at in each.grounds.properties]
    more = {"source": source, "columns": [each.name for each in witnesses if each.is_column]}
    declared = {"ignored": cue.declaration()} if cue else {}
    return dataclasses.replace(found, figures=found.figures | more | declared)
