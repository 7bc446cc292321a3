from dataclasses import replace

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import ndimage

from ula_jax.config.settings import NO_AUGMENTATION
from ula_jax.data.augment.views import augment
from ula_jax.data.augment.warp import Warp, apply_warps, sample_warps

IMAGE = np.random.default_rng(0).integers(40, 200, (8, 12, 3), dtype=np.uint8)


def warped(image, rotation=0.0, zoom=0.0, down=0.0, right=0.0):
    warp = Warp(*np.float32([[rotation], [zoom], [down], [right]]))
    return 255 * np.asarray(apply_warps(image[None], warp)[0])


def test_a_quarter_turn_and_a_whole_pixels_shift():
    assert_allclose(warped(IMAGE), IMAGE, atol=1e-3)
    assert_allclose(warped(IMAGE[:, :8], rotation=90), np.rot90(IMAGE[:, :8]), atol=1e-3)
    moved = IMAGE[[2, 3, 4, 5, 6, 7, 7, 7]][:, [0, 0, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8]]
    assert_allclose(warped(IMAGE, down=0.25, right=-0.25), moved, atol=1e-3)


def test_a_zoom_stretches_a_ramp_about_its_middle():
    ramp = np.broadcast_to(np.uint8([0, 10, 20, 30, 40])[:, None], (5, 5, 1))
    assert_allclose(warped(ramp, zoom=-0.5)[0, :, 0], [10, 15, 20, 25, 30], atol=1e-3)


@given(st.floats(-180, 180))
def test_a_rotation_is_scipys(degrees):
    expected = ndimage.rotate(IMAGE.astype(float), degrees, reshape=False, order=1, mode="nearest")
    assert_allclose(warped(IMAGE, rotation=degrees), expected, atol=0.01)


@given(st.integers(0, 1000))
def test_no_colour_is_invented(seed):
    plain = np.broadcast_to(np.uint8([200, 30, 90]), (4, 8, 12, 3))
    warps = sample_warps(jax.random.key(seed), 4, Warp(180, 0.5, 0.5, 0.5))
    assert_allclose(255 * apply_warps(plain, warps), plain, atol=1e-3)


def test_draws_are_independent_and_fill_their_ranges():
    largest = Warp(12, 0.1, 0.2, 0.3)
    draws = np.array(sample_warps(jax.random.key(0), 4000, largest))
    assert draws.max(axis=1) == pytest.approx(largest, rel=0.01)
    assert -draws.min(axis=1) == pytest.approx(largest, rel=0.01)
    assert_allclose(np.corrcoef(draws), np.eye(4), atol=0.06)


def test_any_method_can_have_warped_views():
    images = np.zeros((64, 21, 21, 3), np.uint8)
    images[:, 10, 10] = 255
    views = augment(
        jax.random.key(0), images, replace(NO_AUGMENTATION, shift=0.2), 1, bicubic=False
    )
    moves = np.einsum("nhw,h->n", views[..., 0], np.arange(21) - 10)
    assert 3.5 < abs(moves).max() <= 0.2 * 21 + 0.01
