"""What the finder returns, and how that is stored."""

import json
from dataclasses import dataclass, fields
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from safetensors.numpy import load, save

from ula_jax.shortcuts.noise import Noise

Kind = Literal[
    "shortcut", "none_found", "too_thin", "unlearnable", "untested", "giveaway", "field_drop"
]


class Head(NamedTuple):
    """A linear classifier: its logits are `features @ kernel + bias`."""

    kernel: np.ndarray  # [D, K]
    bias: np.ndarray  # [K]
    predictions: np.ndarray  # [N], each from a fit that left the example out.

    @property
    def params(self) -> dict[str, np.ndarray]:
        return {"kernel": self.kernel, "bias": self.bias}


@dataclass(frozen=True, eq=False)
class Finding:
    """What the finder saw in N examples of K classes.

    Attributes:
        kind: the verdict.
        bias: [N] estimated values of the cue, for `logit_adjusted_loss`.
        log_prior: [K, L] log p(class | bias), for the same.
        strength: how much of a full correction `head` has, from 0 to 1.
        proxy_logits: [N, K] from the model that reads the cue, each from a fit without the example.
        head: the classifier to use.
        plain: ordinary training's, for comparison.
        noise: the `rate` of wrong labels, each label's `doubt`, and the `likelier` classes.
        counted: [N] False for an outlier, and for each copy of an earlier example.
        figures: the grounds for the verdict: the "search" object of results.json.
    """

    kind: Kind
    bias: np.ndarray
    log_prior: np.ndarray
    strength: float
    proxy_logits: np.ndarray
    head: Head
    plain: Head
    noise: Noise
    counted: np.ndarray
    figures: dict[str, Any]

    def to_bytes(self) -> bytes:
        """A safetensors file. What is no array is JSON, in the tensor "rest"."""
        flat = {each.name: getattr(self, each.name) for each in fields(self)}
        for name in _NESTED:
            flat |= {f"{name}.{part}": value for part, value in flat.pop(name)._asdict().items()}
        arrays = {n: np.ascontiguousarray(v) for n, v in flat.items() if isinstance(v, np.ndarray)}
        rest = json.dumps({name: value for name, value in flat.items() if name not in arrays})
        return save(arrays | {"rest": np.frombuffer(rest.encode(), np.uint8)})

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        flat: dict[str, Any] = load(content)
        flat |= json.loads(flat.pop("rest").tobytes())
        for name, kind in _NESTED.items():
            flat[name] = kind(*(flat.pop(f"{name}.{part}") for part in kind._fields))
        return cls(**flat)


_NESTED: dict[str, Any] = {"head": Head, "plain": Head, "noise": Noise}
