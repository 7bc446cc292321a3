"""`ula_jax.find_shortcut`: the finder on a user's arrays."""

from typing import Any

import numpy as np

from ula_jax.errors import UserError
from ula_jax.shortcuts.features import Features
from ula_jax.shortcuts.finder import Known, Wishes, find
from ula_jax.shortcuts.finding import Finding

CORRECTIONS = "auto, always, never or a number from 0 to 1"
_MOST_CLASSES = 2000


def correction_in(given: object) -> str | float | None:
    """What a value of `correct` asks for, or None if it is no such value.

    >>> [correction_in(each) for each in ("Never", "0.5", 1, 2, "yes", True)]
    ['never', 0.5, 1.0, None, None, None]
    """
    if (text := str(given).strip().lower()) in ("auto", "always", "never"):
        return text
    try:
        return float(text) if 0 <= float(text) <= 1 else None
    except ValueError:
        return None


def find_shortcut(
    features: Any, labels: Any, *, group: Any = None, seed: int = 0, correct: str | float = "auto"
) -> Finding:
    """Looks for a shortcut in frozen features, by their class labels alone. It writes nothing.

    Args:
        features: [N, D] numbers, such as a pretrained network's embeddings.
        labels: [N] classes, numbered from 0 as for `logit_adjusted_loss`.
        group: [N] values, such as patients. Examples that share one stay in one fold.
        seed: fixes the folds and the batches.
        correct: "auto" corrects as far as the evidence calls for. "always", "never" and a strength
            from 0 to 1 overrule it.

    Returns:
        A finding. Its `bias` and `log_prior` go straight into `logit_adjusted_loss`, and adjust
        for no cue where there is no evidence of one. Its `kind` is the verdict.

    Raises:
        UserError: for arrays of another shape or type, or with values that are not finite.
    """
    try:
        features, labels = np.asarray(features, np.float32), np.asarray(labels)
    except (TypeError, ValueError) as error:
        raise UserError(f"The features have to be an array [N, D] of numbers: {error}") from None
    if features.ndim != 2 or not features.size or labels.shape != features.shape[:1]:
        raise UserError(
            f"Give features [N, D] and labels [N], not {list(features.shape)} and "
            f"{list(labels.shape)}."
        )
    if labels.dtype.kind not in "iub" or not 0 <= labels.min() < labels.max() < _MOST_CLASSES:
        raise UserError(
            f"The labels have to be whole numbers from 0 to below {_MOST_CLASSES:,}, of two "
            "classes or more. np.unique(labels, return_inverse=True)[1] numbers them."
        )
    if len(faulty := np.flatnonzero(~np.isfinite(features).all(axis=1))):
        raise UserError(f"Row {faulty[0]} of the features is not finite.")
    if group is not None and np.shape(group) != labels.shape:
        raise UserError(
            f"Give a group for each of the {len(labels):,} rows, not {list(np.shape(group))}."
        )
    if (wish := correction_in(correct)) is None:
        raise UserError(f"correct must be {CORRECTIONS}, not {correct!r}.")
    known = Known(None if group is None else _numbered(np.asarray(group).astype(str)))
    classes = int(labels.max()) + 1
    return find(Features([features]), labels.astype(np.int32), classes, seed, known, Wishes(wish))


def _numbered(groups: np.ndarray) -> np.ndarray:
    """A row whose group is missing is one of its own."""
    numbers = np.unique(groups, return_inverse=True)[1]
    is_missing = np.isin(groups, ["", "nan", "None", "<NA>"])
    return np.where(is_missing, -1 - np.arange(len(groups)), numbers)
