"""What the loop needs to know about a stage of training."""

import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Protocol

import jax

Params = Any
Metrics = dict[str, jax.Array]
SplitName = Literal["train", "validation"]


class Objective(Protocol):
    """A pure training step and its constants.

    An objective is a pytree and an argument of the jitted epoch, so its arrays and scalars
    are not compiled in: a new rate or a new prior reuses the compiled program.
    """

    metric_names: ClassVar[tuple[str, ...]]

    def step(self, state: Any, batch: Any, key: jax.Array) -> tuple[Any, Metrics]:
        """One update. The metrics are means over the batch: `metric_names`, "loss" among them."""


def _is_no_classifier(state: Any, split: SplitName) -> Any:
    raise TypeError("This stage was given no `predict`.")


@dataclass(frozen=True)
class Stage:
    """A stage, ready to run.

    Attributes:
        name: names its checkpoints and its lines in the log.
        objective: its step.
        initial_state: builds the state of step 0.
        examples: a pytree of device arrays or `Streamed` images, with a row per example.
            A batch has the same form.
        epochs: how many times to pass over the examples.
        batch_size: examples per step, over all devices.
        key: the source of the data order and of each step's key.
        validate: scores a state after each epoch.
        select_by: the metric of `validate` whose highest epoch is the stage's result,
            or None for the last epoch.
        keep_every: also keep the checkpoint of every so many epochs.
        fused: whether many steps may run in one device call, if nothing is streamed.
        also_select_by: further metrics, whose highest epochs are kept too.
        select_from: the first epoch that either may choose.
        predict: a classifier's classes for a split, given a state.
        sampling: each example's weight, if batches are drawn by weight and with replacement.
        section: the config section with its rate, if that is not `name`.
        details: figures for results.json, such as the size of an error set.
    """

    name: str
    objective: Objective
    initial_state: Callable[[], Any]
    examples: Any
    epochs: int
    batch_size: int
    key: jax.Array
    validate: Callable[[Any], Metrics]
    select_by: str | None = None
    keep_every: int | None = None
    fused: bool = True
    also_select_by: tuple[str, ...] = ()
    select_from: int = 1
    predict: Callable[[Any, SplitName], Any] = _is_no_classifier
    sampling: jax.Array | None = None
    section: str | None = None
    details: Mapping[str, Any] | None = None


def stage_keys(seed: int, name: str) -> tuple[jax.Array, jax.Array]:
    """A stage's keys for its initial state and for its epochs. No other stage affects them."""
    key = jax.random.fold_in(jax.random.key(seed), zlib.crc32(name.encode()))
    init_key, epochs_key = jax.random.split(key)
    return init_key, epochs_key
