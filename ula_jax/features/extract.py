"""Passes a split through a frozen backbone, once: files' features come from the cache."""

import functools
import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from ula_jax.data.augment.views import central_view
from ula_jax.data.row_cache import has_row_cache, row_cache
from ula_jax.data.types import Framing
from ula_jax.models import Classifier
from ula_jax.models.forward import Weights
from ula_jax.models.summaries import layer_features, prepare_kernels
from ula_jax.shortcuts.features import Features
from ula_jax.training import hosts
from ula_jax.training.feed import Streamed, batches, blank_example
from ula_jax.training.inference import outputs
from ula_jax.training.mesh import keep_replicated, replicate, split_batch
from ula_jax.training.overlap import overlapped
from ula_jax.training.progress import counting

_VERSION = 3  # Raise it with any change to what a built-in backbone or its summaries compute.
# With more, a CPU's activations leave its cache, and the allocator maps fresh pages for each batch.
_PIXELS_PER_CPU_BATCH = 4 * 224 * 224


def is_cached(inputs: jax.Array | Streamed) -> bool:
    return _digests(inputs) is not None


def inference_batch_size(input_shape: tuple[int, ...]) -> int:
    if len(input_shape) == 1 or jax.default_backend() != "cpu":
        return 256
    pixels = input_shape[0] * input_shape[1]
    return jax.device_count() * min(16, max(1, _PIXELS_PER_CPU_BATCH // pixels))


def class_logits(
    network: Classifier,
    weights: Weights,
    inputs: jax.Array | Streamed,
    batch_size: int,
    framing: Framing,
    cached: bool = False,
) -> np.ndarray:
    """With `cached`, the features of a user's files go through the cache."""
    if not (cached and network.backbone and is_cached(inputs)):
        params, stats = weights
        return np.asarray(outputs(network, params, inputs, batch_size, stats, framing))
    features = features_of(network.backbone, weights.part("backbone"), [inputs], framing)
    head = jax.device_get(weights.params["head"])
    return features.logits(head)


def features_of(
    network: nn.Module,
    weights: Weights,
    splits: Sequence[jax.Array | Streamed],
    framing: Framing,
    title: str = "features",
    keeps: bool = True,
) -> Features:
    """The rows of the `splits` follow one another. `title` names the work in the log.

    Unless it `keeps` what it computes, it only reads the cache.
    """
    if getattr(network, "with_parts", False):  # The same pass, and so the same cache.
        network = network.clone(with_parts=False)
    layers, parts = _layers.eval_shape(network, framing, weights, blank_example(splits[0]))
    columns = np.cumsum([shape.shape[1] for shape in (*layers, *parts)])
    rows = np.cumsum(list(map(len, splits)))
    joined = np.zeros((rows[-1], columns[-1]), np.float32)
    extractor = functools.cache(partial(extractor_of, network, weights, framing))
    for inputs, part in zip(splits, np.split(joined, rows[:-1]), strict=True):
        compute = partial(_compute, network, weights, inputs, framing, title)
        if (digests := _digests(inputs)) is None or not (keeps or _has_cache(extractor())):
            for batch, computed in compute(np.arange(len(inputs))):
                part[batch] = computed
            continue
        through_cache(extractor(), digests, compute, part, keeps)
    views = np.split(joined, columns[:-1], axis=1)
    return Features(views[: len(layers)], views[len(layers) :])


def through_cache(
    extractor: str,
    digests: Sequence[bytes],
    compute: Callable[[np.ndarray], Iterator[tuple[np.ndarray, np.ndarray]]],
    features: np.ndarray,
    keeps: bool = True,
) -> None:
    """Fills `features`. The first host's cache serves all, so that they see the same numbers."""
    with row_cache(f"features-{extractor}") if hosts.is_first() else nullcontext() as cache:
        missing: list[int] = hosts.on_first(
            lambda: cache.read(digests, features).tolist() if cache else []
        )
        features[:] = hosts.arrays_from_first(lambda: features, features)
        for batch, computed in compute(np.array(missing, np.int64)):
            features[batch] = computed
            if cache and keeps:
                cache.write([digests[row] for row in batch], computed)


def _has_cache(extractor: str) -> bool:
    return has_row_cache(f"features-{extractor}")


def _compute(
    network: nn.Module,
    weights: Weights,
    inputs: jax.Array | Streamed,
    framing: Framing,
    title: str,
    rows: np.ndarray,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    if not len(rows):
        return
    blank, weights = blank_example(inputs), replicate(weights)
    size = inference_batch_size(blank.shape[1:])
    prepared = prepared_for(network, framing, weights, blank)
    # The last batch is filled up with repeats, so that one program serves all.
    plan = np.resize(rows, (-(-len(rows) // size), size))
    compute = partial(_joined, network, framing, weights, prepared=prepared)
    with counting(title, len(rows)) as advance:
        for step, result in enumerate(overlapped(compute, batches(inputs, plan))):
            wanted = rows[step * size : (step + 1) * size]
            yield wanted, result[: len(wanted)]
            advance(len(wanted))


def prepared_for(network: nn.Module, framing: Framing, weights: Weights, batch: Any) -> Any:
    """The kernels that a CPU works out once, for all batches like this one."""
    return _prepared(network, framing, weights, batch) if jax.default_backend() == "cpu" else {}


@partial(jax.jit, static_argnums=(0, 1))
def _prepared(network: nn.Module, framing: Framing, weights: Weights, batch: jax.Array) -> Any:
    return keep_replicated(prepare_kernels(network, weights, central_view(batch, framing)))


@partial(jax.jit, static_argnums=(0, 1))
def _layers(
    network: nn.Module, framing: Framing, weights: Weights, batch: jax.Array, prepared: Any = None
) -> tuple[list[jax.Array], list[jax.Array]]:
    return layer_features(network, weights, central_view(batch, framing), prepared)


@partial(jax.jit, static_argnums=(0, 1))
def _joined(
    network: nn.Module, framing: Framing, weights: Weights, batch: jax.Array, prepared: Any
) -> jax.Array:
    layers, parts = _layers(network, framing, weights, split_batch(batch), prepared)
    return keep_replicated(jnp.concatenate([*layers, *parts], axis=1))


def _digests(inputs: jax.Array | Streamed) -> Sequence[bytes] | None:
    return getattr(inputs.images, "digests", None) if isinstance(inputs, Streamed) else None


def extractor_of(network: nn.Module, weights: Weights, framing: Framing) -> str:
    digest = hashlib.sha256(repr((_VERSION, network, framing)).encode())
    for leaf in jax.tree.leaves(weights):
        digest.update(np.ascontiguousarray(leaf).data)
    return digest.hexdigest()[:16]
