from functools import partial

import jax
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from ula_jax.models.convolution import convolve


def by_definition(maps, kernel, slope, stride, padding):
    """The result in float64, and the gradients of its product with `slope`."""
    padded = np.pad(np.float64(maps), [(padding, padding)] * 2 + [(0, 0)] * 2)
    result, to_padded, to_kernel = (np.zeros(a.shape) for a in (slope, padded, kernel))
    for row, column in np.ndindex(slope.shape[:2]):
        window = np.s_[
            row * stride : row * stride + len(kernel),
            column * stride : column * stride + len(kernel),
        ]
        result[row, column] = np.einsum("abni,abio->no", padded[window], kernel)
        to_padded[window] += np.einsum("no,abio->abni", slope[row, column], kernel)
        to_kernel += np.einsum("abni,no->abio", padded[window], slope[row, column])
    return result, to_padded[padding:, padding:][: maps.shape[0], : maps.shape[1]], to_kernel


@settings(max_examples=8)
@given(
    height=st.integers(1, 20),
    width=st.integers(1, 20),
    window=st.sampled_from([(3, 1, 1), (3, 2, 1), (1, 1, 0), (1, 2, 0), (3, 1, 3), (7, 2, 3)]),
    channels=st.sampled_from([3, 5]),
)
@example(height=34, width=17, window=(3, 1, 1), channels=5)
@example(height=9, width=5, window=(3, 1, 1), channels=5)
@example(height=1, width=1, window=(3, 1, 1), channels=3)
@example(height=2, width=65, window=(3, 1, 1), channels=5)
@example(height=2, width=3, window=(3, 2, 1), channels=5)
@example(height=9, width=8, window=(7, 2, 3), channels=3)
def test_values_and_gradients(height, width, window, channels):
    size, stride, padding = window
    rng = np.random.default_rng(0)
    sides = [(side + 2 * padding - size) // stride + 1 for side in (height, width)]
    maps, kernel, slope = (
        rng.standard_normal(shape, np.float32)
        for shape in ((height, width, 2, channels), (size, size, channels, 4), (*sides, 2, 4))
    )

    @jax.jit
    def ours(maps, kernel):
        results = []
        for train in (False, True):
            call = partial(convolve, stride=stride, padding=padding, train=train)
            results.append((call(maps, kernel), *jax.vjp(call, maps, kernel)[1](slope)))
        return results

    expected = by_definition(maps, kernel, slope, stride, padding)
    evaluating, training = ours(maps, kernel)
    assert_allclose(evaluating[0], expected[0], atol=2e-6 * np.abs(expected[0]).max())
    for found, wanted in zip(evaluating + training, expected * 2, strict=True):
        assert_allclose(found, wanted, atol=5e-5 * np.abs(wanted).max())


@pytest.mark.parametrize(("platform", "native"), [("cpu", False), ("cuda", True), ("tpu", True)])
def test_accelerators_get_their_own_convolution(platform, native):
    maps, kernel = np.zeros((8, 8, 2, 3), np.float32), np.zeros((3, 3, 3, 4), np.float32)
    lowered = convolve.trace(maps, kernel, 1, 1, True).lower(lowering_platforms=(platform,))
    assert ("stablehlo.convolution" in lowered.as_text()) is native


@pytest.mark.parametrize("stride", [1, 2])
def test_the_gradient_of_large_maps_keeps_no_windows(stride):
    def kept(maps, kernel):
        return jax.vjp(partial(convolve, stride=stride, padding=1, train=True), maps, kernel)[1]

    maps, kernel = np.zeros((56, 56, 16, 64), np.float32), np.zeros((3, 3, 64, 64), np.float32)
    residuals = jax.tree.leaves(jax.eval_shape(kept, maps, kernel))
    assert max(each.size for each in residuals) == maps.size
