"""What the finder returns, and how that is stored."""

import json
from dataclasses import dataclass, fields
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from safetensors.numpy import load, save

Kind = Literal["shortcut", "none_found", "too_thin", "unlearnable", "untested"]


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
        likelier: [N] the likeliest true classes, which differ from a label that is suspect.
        doubt: [N] the chance that a label is wrong.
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
    likelier: np.ndarray
    doubt: np.ndarray
    counted: np.ndarray
    figures: dict[str, Any]

    def to_bytes(self) -> bytes:
        """A safetensors file. What is no array is JSON, in the tensor "rest"."""
        arrays: dict[str, np.ndarray] = {}
        rest: dict[str, Any] = {}
        for name in (each.name for each in fields(self)):
            if isinstance(value := getattr(self, name), Head):
                arrays |= {f"{name}.{part}": array for part, array in value._asdict().items()}
            else:
                (arrays if isinstance(value, np.ndarray) else rest)[name] = value
        arrays["rest"] = np.frombuffer(json.dumps(rest).encode(), np.uint8)
        return save({name: np.ascontiguousarray(array) for name, array in arrays.items()})

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        stored: dict[str, Any] = load(content)
        rest = json.loads(stored.pop("rest").tobytes())
        for name in ("head", "plain"):
            stored[name] = Head(*(stored.pop(f"{name}.{part}") for part in Head._fields))
        return cls(**stored, **rest)
