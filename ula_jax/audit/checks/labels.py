"""The labels that look wrong."""

import numpy as np

from ula_jax.audit.case import Case, Check, Section

_MOST_SHOWN = 400


def examine(case: Case) -> Section:
    if not (noise := case.observed.noise):
        return None
    labels = case.pool.labels
    rows = np.flatnonzero(noise.likelier != labels)
    shown = rows[np.argsort(-noise.doubt[rows], kind="stable")][:_MOST_SHOWN]
    examples = [
        example
        | {"label": case.classes[labels[row]], "likelier": case.classes[noise.likelier[row]]}
        for row, example in zip(shown, case.album.examples(case.pool, shown), strict=True)
    ]
    return {"count": len(rows), "rate": noise.rate, "examples": examples}


CHECKS = (Check("suspect_labels", examine, needs=("data",)),)
