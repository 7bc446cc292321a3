"""What a run or an audit has seen of the shortcut, before it is put on a page."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ula_jax.shortcuts.noise import Noise


class Observations(NamedTuple):
    """Each array has a row for every training example, and then for every validation example.

    Attributes:
        proxy_logits: [N + M, K], the proxy's guess at each class. None if the method has no proxy.
        proxy: what the proxy is, in a phrase.
        predictions: each model's [N + M] classes, by its title, ERM first. An example that the
            model trained on has -1, and so has one that does not count.
        noise: which labels look wrong, if the method asks that.
        counted: [N + M], False for a copy or an outlier. None counts every example.
    """

    proxy_logits: np.ndarray | None
    proxy: str
    predictions: Mapping[str, np.ndarray]
    noise: Noise | None = None
    counted: np.ndarray | None = None
