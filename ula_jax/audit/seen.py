"""What the finder's models make of each pool."""

from typing import Any, NamedTuple, Self

import numpy as np

from ula_jax.audit.pools import Pool
from ula_jax.shortcuts.features import Features
from ula_jax.shortcuts.finding import Finding


class Seen(NamedTuple):
    """No prediction for an example comes from a model that trained on it.

    Attributes:
        pool: the examples.
        features: theirs.
        erm: the classes that ordinary training gives them.
        ours: those of the model that ignores the cue.
        cue: those that the first cue points to, if there is one.
        counted: the rows that have a label, and are no copy or outlier.
    """

    pool: Pool
    features: Features
    erm: np.ndarray
    ours: np.ndarray
    cue: np.ndarray | None
    counted: np.ndarray

    @classmethod
    def in_training(cls, pool: Pool, features: Features, finding: Finding) -> Self:
        cue = finding.cues[0].guesses if finding.cues else None
        heads = finding.plain.predictions, finding.head.predictions
        return cls(pool, features, *heads, cue, finding.counted)

    def elsewhere(self, pool: Pool, features: Features, finding: Finding) -> Self:
        """Embeddings may lack the view that the cue is read from."""
        erm, ours = (
            features.logits(head.params).argmax(axis=1) for head in (finding.plain, finding.head)
        )
        is_readable = finding.cues and features.further().keys() == self.features.further().keys()
        cue = finding.cues[0].read(features) if is_readable else None
        return type(self)(pool, features, erm, ours, cue, pool.labels >= 0)


def tally(rows: np.ndarray, labels: np.ndarray, *predictions: np.ndarray) -> dict[str, Any]:
    """How many examples the mask `rows` has, and how many of them each model gets right."""
    correct = [int(np.sum(rows & (each == labels))) for each in predictions]
    return {"count": int(rows.sum()), "correct": correct}
