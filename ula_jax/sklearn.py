"""The finder as a scikit-learn classifier."""

from numbers import Integral
from typing import Any, Self

import numpy as np
from scipy.special import softmax

from ula_jax.shortcuts.arrays import CORRECTIONS, correction_in, find_shortcut
from ula_jax.shortcuts.calibration import calibration_of

try:
    from sklearn.base import BaseEstimator, ClassifierMixin
    from sklearn.utils import check_consistent_length, check_random_state
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError(
        "ula_jax.sklearn needs scikit-learn 1.6 or later. Install ula-jax with its `sklearn` extra."
    ) from error


class ULAClassifier(ClassifierMixin, BaseEstimator):
    """A linear classifier that looks for a shortcut in its features, and ignores one that it finds.

    Args:
        correct: "auto" corrects as far as the evidence calls for. "always", "never" and a strength
            from 0 to 1 overrule it.
        random_state: fixes the folds and the batches.

    Attributes:
        classes_: the labels, sorted, and of the type that `fit` was given.
        finding_: what `ula_jax.find_shortcut` returns. Its `kind` is the verdict.
        coef_, intercept_: [K, D] and [K], which give a logit for each of `classes_`.

    >>> rng = np.random.default_rng(0)
    >>> labels = rng.integers(2, size=200)
    >>> model = ULAClassifier().fit(rng.normal(size=(200, 2)) + 9 * labels[:, None], labels)
    >>> model.predict([[0, 0], [9, 9]]).tolist()
    [0, 1]
    """

    def __init__(self, correct: str | float = "auto", random_state: Any = 0) -> None:
        self.correct = correct
        self.random_state = random_state

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Rows with the same value of `groups`, such as a patient's, stay in one fold."""
        X, y = validate_data(self, X, y, dtype=np.float32, ensure_min_samples=2)
        check_classification_targets(y)
        check_consistent_length(X, groups)
        self.classes_, labels = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("y has one class, and a classifier needs two or more.")
        if correction_in(self.correct) is None:
            raise ValueError(f"correct must be {CORRECTIONS}, not {self.correct!r}.")
        seed = self.random_state
        seed = int(seed) if isinstance(seed, Integral) else check_random_state(seed).randint(2**31)
        self.finding_ = find_shortcut(X, labels, group=groups, seed=seed, correct=self.correct)
        head, weights = self.finding_.head, self.finding_.weights
        # Shifts would let the likeliest class differ from the predicted one, which is not allowed.
        head = head.scaled(calibration_of(head.logits, labels, weights, has_shifts=False).scale)
        self.coef_, self.intercept_ = head.kernel.T, head.bias
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """[N, K] logits or, with two classes, [N] log-odds of the second."""
        logits = self._logits(X)
        return logits[:, 1] - logits[:, 0] if len(self.classes_) == 2 else logits

    def predict_proba(self, X: Any) -> np.ndarray:
        return softmax(self._logits(X), axis=1)

    def predict(self, X: Any) -> np.ndarray:
        best = self._logits(X).argmax(axis=1)
        return self.classes_[best]

    def _logits(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return (
            validate_data(self, X, reset=False, dtype=np.float64) @ self.coef_.T + self.intercept_
        )
