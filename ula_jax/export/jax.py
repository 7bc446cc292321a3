"""A classifier as a function that `jax.export` reads."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from ula_jax.data.augment.views import central_view
from ula_jax.data.blanking import GREY, Region, covered
from ula_jax.data.types import Framing
from ula_jax.models import Classifier
from ula_jax.models.forward import Weights, apply_frozen

_PLATFORMS = ("cpu", "cuda", "tpu")


def jax_artifact(
    network: Classifier,
    weights: Weights,
    input_shape: Sequence[int],
    framing: Framing,
    masks: Sequence[Region] = (),
) -> bytes:
    """What `jax.export.deserialize` reads: a function from any number of inputs to their logits.

    `input_shape` is that of one input: a uint8 image as stored, or a float32 embedding.
    """
    on_host = jax.device_get(weights)  # So that the artifact does not inherit a mesh.

    def logits(inputs: jax.Array) -> jax.Array:
        # Without the barrier, XLA's slow interpreter would precompute what it can at each load.
        held = jax.lax.optimization_barrier(on_host)

        def of_one(single: jax.Array) -> jax.Array:
            if masks:
                single = jnp.where(covered(masks, *input_shape[:2]), np.uint8(GREY), single)
            return apply_frozen(network, held, central_view(single[None], framing))[0]

        # Modules see a batch of one, since `len` refuses a symbolic size.
        return jax.vmap(of_one)(inputs)

    shape = (*jax.export.symbolic_shape("batch"), *input_shape)
    inputs = jax.ShapeDtypeStruct(shape, np.uint8 if len(input_shape) == 3 else np.float32)
    # By default, accelerators would round the operands of products, and so give other logits.
    with jax.default_matmul_precision("highest"):
        return bytes(jax.export.export(jax.jit(logits), platforms=_PLATFORMS)(inputs).serialize())
