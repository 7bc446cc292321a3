import jax.numpy as jnp
from numpy.testing import assert_allclose

from ula_jax.pretrain.lars import lars_update


def step(param, velocity, grad, rate):
    arrays = (jnp.array(values, jnp.float32) for values in (param, velocity, grad))
    return lars_update(*arrays, rate, weight_decay=0.2, trust_coefficient=0.01)


def test_a_matrix_is_decayed_and_scaled_and_the_rate_applies_after_momentum():
    # The local rate is 0.01 * 5 / (1 + 0.2 * 5) = 0.025, or 0.05 of the global one.
    # The decayed gradient is [1.6, 0.8].
    param, velocity = step([[3, 4]], [[1, 0]], [[1, 0]], rate=0.5)
    assert_allclose(velocity, [[0.9 + 0.08, 0.04]], rtol=1e-6)
    assert_allclose(param, [[3 - 0.49, 4 - 0.02]], rtol=1e-6)


def test_the_local_rate_never_exceeds_the_global_one():
    assert_allclose(step([[3, 4]], [[0, 0]], [[1, 0]], rate=0.01)[1], [[1.6, 0.8]], rtol=1e-6)


def test_a_vector_gets_neither_decay_nor_scaling():
    assert_allclose(step([3, 4], [0, 0], [1, 0], rate=0.5)[0], [2.5, 4])


def test_a_matrix_of_zeros_still_moves():
    assert_allclose(step([[0, 0]], [[0, 0]], [[1, 0]], rate=0.5)[0], [[-0.5, 0]])
