import jax
import numpy as np
from numpy.testing import assert_allclose

from tests.layouts.weights import random_weights
from ula_jax.models import ResNet
from ula_jax.models.summaries import layer_features, prepare_kernels


def test_prepared_kernels_are_used_and_change_only_the_rounding():
    network = ResNet((1, 1), False, 4)
    weights = random_weights(network)
    images = np.random.default_rng(0).random((2, 36, 55, 3), np.float32)
    prepared = jax.jit(prepare_kernels, static_argnums=0)(network, weights, images)
    assert {len(kernel) for kernel in jax.tree.leaves(prepared)} == {16, 36}  # Both tile sizes.

    extract = jax.jit(layer_features, static_argnums=0)
    expected, found, spoilt = (
        np.hstack(extract(network, weights, images, kernels)[0])
        for kernels in (None, prepared, jax.tree.map(np.zeros_like, prepared))
    )
    assert_allclose(found, expected, atol=2e-5)
    assert np.abs(spoilt - expected).max() > 0.1
