"""Hands out batches in one way, whether the examples are on the device or on disk."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import jax
import numpy as np

from ula_jax.data.batching import take_rows
from ula_jax.training.mesh import device_mesh, from_shares, own_share, replicate, split_batch


class Rows(Protocol):
    """An array, or what stands in for one on disk."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __len__(self) -> int: ...

    def __getitem__(self, rows: np.ndarray, /) -> np.ndarray: ...


@dataclass(frozen=True)
class Streamed:
    """Images that go to the device a batch at a time. `workers` threads read ahead.

    Each example has `views` adjacent rows. Epochs take them in turn, and all else takes the first.
    """

    images: Rows
    workers: int
    views: int = 1

    def __len__(self) -> int:
        return len(self.images) // self.views


def is_streamed(examples: Any) -> bool:
    return any(isinstance(column, Streamed) for column in jax.tree.leaves(examples))


def batches(examples: Any, plan: np.ndarray, epoch: int = 0) -> Iterator[Any]:
    """For each row of `plan`, in order, the examples with those indices, on the device.

    `examples` is a pytree of device arrays and `Streamed` images, of which a host reads only
    what its own devices take.
    """
    columns, structure = jax.tree.flatten(examples)
    for batch in zip(*(_column_batches(c, plan, epoch) for c in columns), strict=True):
        yield jax.tree.unflatten(structure, batch)


def read_ahead(source: Streamed, plan: np.ndarray | list[np.ndarray]) -> Iterator[np.ndarray]:
    """The images of each row of `plan`, on the host. The plan alone decides their order."""
    import grain

    options = grain.ReadOptions(num_threads=source.workers, prefetch_buffer_size=source.workers)
    reads = grain.MapDataset.range(len(plan)).map(lambda step: source.images[plan[step]])
    iterator = iter(reads.to_iter_dataset(options))
    try:
        yield from iterator
    finally:
        iterator.close()


def blank_example(inputs: jax.Array | Streamed) -> jax.Array | np.ndarray:
    """A batch of one, with the shape and the type of `inputs`, to initialise a network with."""
    if isinstance(inputs, Streamed):
        return np.zeros((1, *inputs.images.shape[1:]), getattr(inputs.images, "dtype", np.uint8))
    return np.zeros((1, *inputs.shape[1:]), inputs.dtype)


def _column_batches(
    column: jax.Array | Streamed, plan: np.ndarray, epoch: int
) -> Iterator[jax.Array]:
    if isinstance(column, Streamed):
        plan = plan * column.views + ((plan + epoch) % column.views if epoch else 0)
        return (from_shares(share, plan.shape[1]) for share in read_ahead(column, own_share(plan)))
    on_device = replicate(column)
    return (_take_rows(on_device, rows) for rows in plan)


@jax.jit
def _take_rows(column: jax.Array, rows: jax.Array) -> jax.Array:
    # Only inside a program can shares be uneven.
    return take_rows(column, rows if len(rows) % device_mesh().size else split_batch(rows))
