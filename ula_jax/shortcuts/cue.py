"""A cue, with the proxy that reads it."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from ula_jax.shortcuts.features import Features

# What speaks for correcting beyond the cheap part.
Witness = Literal["none", "view", "both_sides", "property", "named"]
Standing = Literal["none", "rare_kind", "possible", "sure"]


class Proxy(NamedTuple):
    """A linear model on one view. Each of its guesses stands for a value of the cue."""

    view: int  # Among the layers, and then the parts.
    kernel: np.ndarray  # [D, guesses]
    bias: np.ndarray  # [guesses]

    def logits(self, features: Features) -> np.ndarray:
        return features.view(self.view) @ self.kernel + self.bias


class Grounds(NamedTuple):
    """What the test made of a cue.

    Attributes:
        standing: "sure" with a witness, and else "possible" unless it looks like a "rare_kind".
        evidence: the log of how much likelier its proxy's mistakes are with a cue than without.
        chance: that of so much evidence, from any of the proxies, in data without a cue.
        likeness: the cosine between the differences of the classes at one value and at another.
        is_leant_on: whether a head that is not corrected for it is misled by it.
        properties: the numbers of those that bear it out, if they are its witness.
    """

    standing: Standing = "none"
    witness: Witness = "none"
    evidence: float = 0.0
    chance: float = 1.0
    likeness: float = 0.0
    is_leant_on: bool = False
    properties: Sequence[int] = ()


class Cue(NamedTuple):
    """Something that goes with the class in N examples. No example's own label gave its value.

    Attributes:
        proxy: scores new examples.
        classes: [guesses], the class that each guess points to.
        logits: [N, K], what the cue says of each example's class.
        values: [N], for a loss to adjust for.
        firm: [N], whether the value is beyond doubt.
        grounds: why it counts as a cue.
        is_background: whether the images' backgrounds show it, and their subjects much less.
    """

    proxy: Proxy
    classes: np.ndarray
    logits: np.ndarray
    values: np.ndarray
    firm: np.ndarray
    grounds: Grounds = Grounds()
    is_background: bool = False

    @property
    def guesses(self) -> np.ndarray:
        return self.logits.argmax(axis=1)

    def read(self, features: Features) -> np.ndarray:
        """The class that it points to, in each of some new examples."""
        return self.classes[self.proxy.logits(features).argmax(axis=1)]
