"""Where in an image a classifier finds its evidence."""

from collections.abc import Callable
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from ula_jax.data.augment.views import central_view
from ula_jax.data.images import LazyImages
from ula_jax.data.types import Framing
from ula_jax.errors import UserError
from ula_jax.models import Classifier, DINOv2, ResNet
from ula_jax.models.dinov2 import ATTENTION, PATCH
from ula_jax.models.forward import Weights, variables
from ula_jax.models.gates import GATES

_BATCH_SIZE = 4
PREDICTED = -1


def has_maps(network: Classifier) -> bool:
    return type(network.backbone) in (DINOv2, ResNet)


def check_maps(network: Classifier) -> None:
    if not has_maps(network):
        raise UserError("Maps need a model of images whose backbone is a ResNet or DINOv2.")


def maps_of(
    network: Classifier,
    weights: Weights,
    framing: Framing,
    images: np.ndarray | LazyImages,
    classes: np.ndarray,
) -> np.ndarray:
    """[N, rows, columns]: what each patch adds to the log-odds of each image's class.

    A class may be `PREDICTED`. For a ResNet, this is a class activation map.
    """
    check_maps(network)
    if not len(images):
        return np.zeros((0, 0, 0), np.float32)
    weights = jax.device_get(weights)  # Each host works by itself.
    compute = partial(_maps, network, framing, jax.device_put(weights))
    return _by_batch(lambda rows: compute(images[rows], classes[rows]), len(images))


def attention_of(network: DINOv2, weights: Weights, images: np.ndarray) -> np.ndarray:
    """[N, rows, columns]: how much the last block heeds each patch, whatever the class."""
    compute = partial(_attention, network, jax.device_put(jax.device_get(weights)))
    attention = _by_batch(lambda rows: compute(images[rows]), len(images))
    return attention.reshape(len(images), images.shape[1] // PATCH, -1)


def _by_batch(compute: Callable[[np.ndarray], jax.Array], count: int) -> np.ndarray:
    plan = np.resize(np.arange(count), (-(-count // _BATCH_SIZE), _BATCH_SIZE))
    return np.concatenate([np.asarray(compute(rows)) for rows in plan])[:count]


@partial(jax.jit, static_argnums=(0, 1))
def _maps(
    network: nn.Module, framing: Framing, weights: Weights, images: jax.Array, classes: jax.Array
) -> jax.Array:
    inputs, given = central_view(images, framing), variables(weights)

    def log_odds(gates: dict) -> jax.Array:
        logits = jnp.asarray(network.apply(given | gates, inputs))
        chosen = jnp.where(classes == PREDICTED, logits.argmax(axis=1), classes)
        is_own = chosen[:, None] == jnp.arange(logits.shape[1])
        return jnp.sum(logits, where=is_own) - jax.nn.logsumexp(logits, 1, where=~is_own).sum()

    shapes = jax.eval_shape(lambda: network.apply(given, inputs, mutable=[GATES])[1])
    ones = jax.tree.map(lambda each: jnp.ones(each.shape), shapes)
    return jax.tree.leaves(jax.grad(log_odds)(ones))[0]


@partial(jax.jit, static_argnums=0)
def _attention(network: nn.Module, weights: Weights, images: jax.Array) -> jax.Array:
    sown = network.apply(variables(weights), images / 255, mutable=[ATTENTION])[1]
    return jax.tree.leaves(sown)[0]
