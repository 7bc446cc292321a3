"""What the finder returns, and how that is stored."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple, Self

import numpy as np
from safetensors.numpy import load, save

from ula_jax.shortcuts.cue import Cue, Grounds, Proxy
from ula_jax.shortcuts.heads import Head
from ula_jax.shortcuts.kinds import Kind
from ula_jax.shortcuts.noise import Noise


class Point(NamedTuple):
    """A head's held-out accuracy at some strength, with all classes counting equally.

    `explained` and `contradicting` are for the examples that a cue speaks for, and firmly against.
    """

    strength: float
    accuracy: float
    explained: float | None
    contradicting: float | None


@dataclass(frozen=True, eq=False)
class Finding:
    """What the finder saw in N examples of K classes.

    Attributes:
        kind: the verdict.
        reason: a short code for its grounds.
        bias: [N] estimated values of the cues together, for `logit_adjusted_loss`.
        log_prior: [K, L] log p(class | bias), for the same.
        strength: how much of a full correction `head` has, from 0 to 1.
        cues: those that a correction is for.
        proxy_logits: [N, K], held out, of the first cue or else of a simple model.
        head: the classifier to use.
        plain: ordinary training's, for comparison.
        balanced: the same, with all classes counting equally.
        trade_off: what the head would get at each strength. The last is for its own.
        noise: the `rate` of wrong labels, each label's `doubt`, and the `likelier` classes.
        counted: [N] False for an outlier, and for each copy of an earlier example.
        copies: [N] numbers, equal for copies.
        units: [N] numbers, equal for the examples that stayed in one fold.
        figures: the rest of the grounds: the "search" object of results.json.
    """

    kind: Kind
    reason: str
    bias: np.ndarray
    log_prior: np.ndarray
    strength: float
    cues: Sequence[Cue]
    proxy_logits: np.ndarray
    head: Head
    plain: Head
    balanced: Head
    trade_off: Sequence[Point]
    noise: Noise
    counted: np.ndarray
    copies: np.ndarray
    units: np.ndarray
    figures: dict[str, Any]

    @property
    def weights(self) -> np.ndarray:
        """[N]: how much each example counts in a loss that trusts what the finder trusts."""
        return (self.counted * (1 - self.noise.doubt)).astype(np.float32)

    @property
    def balancing_weights(self) -> np.ndarray:
        """[N], with a mean of 1. They do for a plain loss what `log_prior` does by adjusting it."""
        weights = self.weights * np.exp(-self.log_prior[self.noise.likelier, self.bias])
        if self.figures["head"]["kind"] == "class_balanced":
            weights /= np.bincount(self.noise.likelier, weights)[self.noise.likelier] + 1
        return weights / weights.mean()

    def to_bytes(self) -> bytes:
        """A safetensors file. What is no array is JSON, in the tensor "content"."""
        arrays: dict[int, tuple[str, np.ndarray]] = {}

        def plain(value: Any) -> Any:
            if isinstance(value, np.ndarray):  # Heads that are the same are stored once.
                return {"array": arrays.setdefault(id(value), (str(len(arrays)), value))[0]}
            if type(value).__name__ in _RECORDS:
                return {"record": type(value).__name__, "values": list(map(plain, value))}
            if isinstance(value, dict):
                return {"keys": list(value), "values": list(map(plain, value.values()))}
            return list(map(plain, value)) if isinstance(value, list | tuple) else value

        text = json.dumps({each.name: plain(getattr(self, each.name)) for each in fields(self)})
        tensors = {name: np.ascontiguousarray(array) for name, array in arrays.values()}
        return save(tensors | {"content": np.frombuffer(text.encode(), np.uint8)})

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        tensors = load(content)

        def built(value: dict[str, Any]) -> Any:
            if "array" in value:
                return tensors[value["array"]]
            if "record" in value:
                return _RECORDS[value["record"]](*value["values"])
            return (
                dict(zip(value["keys"], value["values"], strict=True)) if "keys" in value else value
            )

        return cls(**json.loads(tensors["content"].tobytes(), object_hook=built))


_RECORDS: dict[str, Any] = {
    kind.__name__: kind for kind in (Cue, Grounds, Proxy, Head, Noise, Point)
}
