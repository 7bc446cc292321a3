"""The views that one pass through a backbone gives of each example."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

COPIES = "view_copies"  # [N, 1] numbers, equal for the rows whose images were copies.
_PARTS = "view_subject", "view_background"


class Features(NamedTuple):
    """Each view is [N, D].

    Attributes:
        layers: a summary of each earlier layer, from the shallowest, and then the network's output.
        parts: none, or the subject of each image and its background.
    """

    layers: Sequence[np.ndarray]
    parts: Sequence[np.ndarray] = ()

    @property
    def last(self) -> np.ndarray:
        return self.layers[-1]

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(*([view[rows] for view in views] for views in self))

    def for_head(self, width: int) -> np.ndarray:
        """What a head with `width` inputs reads: the output, alone or followed by the parts."""
        return self.last if width == self.last.shape[1] else np.hstack([self.last, *self.parts])

    def logits(self, head: Mapping[str, np.ndarray]) -> np.ndarray:
        """Those of a linear head, from its parameters."""
        return self.for_head(len(head["kernel"])) @ head["kernel"] + head["bias"]

    def view(self, number: int) -> np.ndarray:
        """The layers are numbered from 0, and the parts go on from there."""
        return [*self.layers, *self.parts][number]

    def further(self) -> dict[str, np.ndarray]:
        """All but the last, by the names that they have in a file."""
        earlier = {f"view_{number}": view for number, view in enumerate(self.layers[:-1])}
        return earlier | dict(zip(_PARTS, self.parts, strict=False))

    def with_further(self, views: Mapping[str, np.ndarray] | None) -> Self:
        if not views:
            return self
        earlier = [views[name] for n in range(len(views)) if (name := f"view_{n}") in views]
        parts = [views[name] for name in _PARTS if views.keys() >= set(_PARTS)]
        return type(self)([*earlier, self.last], parts)

    @property
    def background_view(self) -> int | None:
        return len(self.layers) + 1 if self.parts else None
