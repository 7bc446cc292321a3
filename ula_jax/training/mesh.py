"""Data parallelism: every device holds the state and the data, and takes a share of each batch."""

import functools
from typing import TypeVar

import jax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

Tree = TypeVar("Tree")


@functools.cache
def device_mesh() -> Mesh:
    # Not jax.make_mesh, whose explicit axes refuse the queue's update.
    return Mesh(jax.local_devices(), ("batch",))


def on_every_device() -> NamedSharding:
    return NamedSharding(device_mesh(), PartitionSpec())


def replicate(tree: Tree) -> Tree:
    """Copies arrays to every device."""
    return jax.device_put(tree, on_every_device())


def keep_replicated(tree: Tree) -> Tree:
    """Inside `jit`: keeps the compiler from splitting a result that the next call takes whole."""
    return jax.lax.with_sharding_constraint(tree, on_every_device())


def split_batch(batch: Tree) -> Tree:
    """Inside `jit`: shares the leading axis out among the devices."""
    sharding = NamedSharding(device_mesh(), PartitionSpec("batch"))
    return jax.lax.with_sharding_constraint(batch, sharding)


def describe_devices() -> str:
    devices = device_mesh().devices
    return f"{devices.size} x {devices.flat[0].device_kind}"
