"""What the finder's models make of each pool."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ula_jax.audit.pools import Pool
from ula_jax.shortcuts.evidence import by_guess
from ula_jax.shortcuts.field import read_cue
from ula_jax.shortcuts.finding import Finding

_UNSURE_SHARE = 0.15  # Of the examples with one guess, the narrowest.


class Seen(NamedTuple):
    """No prediction for an example comes from a model that trained on it.

    Attributes:
        pool: the examples.
        layers: their features.
        erm: the classes that ordinary training gives them.
        ours: those of the model that ignores the cue.
        cue: those that the cue points to, if one was found.
        counted: the rows that have a label, and are no copy or outlier.
    """

    pool: Pool
    layers: Sequence[np.ndarray]
    erm: np.ndarray
    ours: np.ndarray
    cue: np.ndarray | None
    counted: np.ndarray


def has_cue(finding: Finding) -> bool:
    return finding.kind == "shortcut" or finding.strength > 0


def seen_by(
    finding: Finding, pools: Sequence[Pool], layers_of: Callable[[Pool], Sequence[np.ndarray]]
) -> list[Seen]:
    """The first pool is the one that the finder had."""
    data, *others = pools
    layers, at = layers_of(data), finding.figures["proxy"]["layer"]
    cue = finding.proxy_logits.argmax(axis=1) if has_cue(finding) else None
    heads = finding.plain, finding.head
    seen = [
        Seen(
            data, layers, finding.plain.predictions, finding.head.predictions, cue, finding.counted
        )
    ]
    for pool in others:
        theirs = layers_of(pool)
        erm, ours = ((theirs[-1] @ head.kernel + head.bias).argmax(axis=1) for head in heads)
        read = None if cue is None else read_cue(layers[at], cue, theirs[at])
        seen.append(Seen(pool, theirs, erm, ours, read, pool.labels >= 0))
    return seen


def firm_rows(finding: Finding, labels: np.ndarray) -> np.ndarray:
    """Those with a sure guess and a sound label, the surest of each guess first."""
    firm = [
        rows[int(_UNSURE_SHARE * len(rows)) :][::-1] for _, rows in by_guess(finding.proxy_logits)
    ]
    rows = np.concatenate(firm)
    return rows[(finding.counted & (finding.noise.likelier == labels))[rows]]


def tally(rows: np.ndarray, labels: np.ndarray, *predictions: np.ndarray) -> dict[str, Any]:
    """How many examples the mask `rows` has, and how many of them each model gets right."""
    correct = [int(np.sum(rows & (each == labels))) for each in predictions]
    return {"count": int(rows.sum()), "correct": correct}
