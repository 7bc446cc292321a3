"""Puts together all that an audit has to say. docs/audit.md gives the keys."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ula_jax.audit.describing import Describing
from ula_jax.audit.field import MOST_PAIRS, PAIRS_SHOWN, compared
from ula_jax.audit.own_model import audited
from ula_jax.audit.pools import FIELD, Album, Pool, named
from ula_jax.audit.properties import giveaways, of_the_cue
from ula_jax.audit.questions import Material
from ula_jax.audit.views import firm_rows, has_cue, seen_by
from ula_jax.data.types import Dataset
from ula_jax.shortcuts.field import nearest_others
from ula_jax.shortcuts.finding import Finding
from ula_jax.shortcuts.rows import joined
from ula_jax.wording import printable

ASKED = ("words", "field", "predictions")
SECTIONS = ("properties", "cue_properties", "test", "suspect_labels", "copies", *ASKED)
_SUSPECTS_SHOWN = 24


def sections_of(
    dataset: Dataset,
    material: Material | None,
    finding: Finding | None,
    layers_of: Callable[[Pool], Sequence[np.ndarray]],
    album: Album,
) -> dict[str, Any]:
    """A section is None if it was not asked for, or cannot be had without a finding."""
    sections: dict[str, Any] = dict.fromkeys(SECTIONS)
    if material is None:
        return sections
    pool, classes, groups = material.pools[0], dataset.names().class_names, dataset.training.groups
    twins = np.unique(pool.about.identities, return_inverse=True)[1]
    units = twins if groups is None else joined(twins, groups)
    rows = np.flatnonzero(finding.counted) if finding else np.arange(len(pool))
    sections["properties"] = giveaways(pool, rows, units, classes, album)
    if not finding:
        return sections

    data, *others = seen = seen_by(finding, material.pools, layers_of)
    if has_cue(finding) and not finding.figures.get("ignored"):
        guesses, firm = (
            finding.proxy_logits.argmax(axis=1),
            firm_rows(finding, pool.labels),
        )
        sections["cue_properties"] = of_the_cue(pool, firm, units, guesses)
    sections["suspect_labels"] = _suspects(pool, finding, classes, album)
    sections["copies"] = _copies(pool, finding, data.layers[-1], album)
    theirs = dict(material.predictions or {})
    sections |= {each.pool.name: compared(data, each, theirs, classes, album) for each in others}
    if theirs:
        sections["predictions"], slices = audited(seen, theirs, classes, album)
    if material.wording:
        describing = Describing(material.pools)
        sections["words"] = describing.cue(data, finding, classes)
        if sections[FIELD]:
            describing.field(data, others[-1], sections[FIELD])
        if theirs:
            describing.slices(slices, sections["predictions"]["slices"])
        describing.answer(material.wording, album)
    return sections


def _suspects(pool: Pool, finding: Finding, classes: Sequence[str], album: Album) -> dict[str, Any]:
    rate, doubt, likelier = finding.noise
    rows = np.flatnonzero(likelier != pool.labels)
    shown = rows[np.argsort(-doubt[rows], kind="stable")][:_SUSPECTS_SHOWN]
    examples = [
        example
        | {
            "label": printable(classes[pool.labels[row]]),
            "likelier": printable(classes[likelier[row]]),
        }
        for row, example in zip(shown, album.examples(pool, shown), strict=True)
    ]
    return {"count": len(rows), "rate": rate, "examples": examples}


def _copies(pool: Pool, finding: Finding, features: np.ndarray, album: Album) -> dict[str, Any]:
    rows = np.setdiff1d(np.flatnonzero(~finding.counted), finding.figures.get("outliers", ()))
    pairs = np.column_stack([rows[:MOST_PAIRS], nearest_others(features, rows[:MOST_PAIRS])])
    album.examples(pool, pairs[:PAIRS_SHOWN].ravel())
    return {"count": len(rows), "pairs": [[named(pool, row) for row in pair] for pair in pairs]}
