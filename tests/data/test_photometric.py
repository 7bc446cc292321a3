import colorsys
from itertools import permutations

import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageEnhance
from scipy.stats import chisquare, kstest, uniform

from ula_jax.data.augment.photometric import (
    HUE,
    NO_JITTER,
    Jitter,
    apply_jitter,
    sample_jitter,
    solarize,
    to_grey,
)

ORDERS = np.array(list(permutations(range(4))))
IMAGE = np.random.default_rng(0).integers(256, size=(6, 5, 3), dtype=np.uint8)
IMAGE[0] = [[0, 0, 0], [255, 255, 255], [200, 200, 10], [10, 200, 200], [200, 10, 200]]  # Ties.
LUMA = np.array([0.2989, 0.587, 0.114])


def in_every_order(amounts):
    images = np.tile(np.float32(IMAGE / 255), (len(ORDERS), 1, 1, 1))
    return jax.jit(apply_jitter)(images, Jitter(np.float32([amounts] * len(ORDERS)), ORDERS))


def adjust(image, operation, amount):
    def turn(pixel):
        hue, saturation, value = colorsys.rgb_to_hsv(*pixel)
        return colorsys.hsv_to_rgb((hue + amount) % 1, saturation, value)

    if operation == HUE:
        return np.apply_along_axis(turn, 2, image)
    other = (0, (image @ LUMA).mean(), (image @ LUMA)[..., None])[operation]
    return (other + amount * (image - other)).clip(0, 1)


@given(st.tuples(*[st.floats(0.6, 1.4)] * 3, st.floats(-0.5, 0.5)))
def test_jitter_is_its_four_steps_in_the_order_given(amounts):
    for ours, order in zip(in_every_order(amounts), ORDERS, strict=True):
        image = IMAGE / 255
        for operation in order:
            image = adjust(image, operation, amounts[operation])
        assert_allclose(ours, image, atol=1e-5)


@given(st.integers(0, 2), st.floats(0.6, 1.4))
def test_each_blend_agrees_with_pillow_to_its_rounding(operation, factor):
    enhancer = (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color)[operation]
    ours = in_every_order(np.where(np.arange(4) == operation, factor, NO_JITTER))[0]
    assert_allclose(255 * ours, enhancer(Image.fromarray(IMAGE)).enhance(factor), atol=1.3)


def test_a_third_of_a_turn_takes_red_to_green():
    assert_allclose(in_every_order((1, 1, 1, 1 / 3))[0], IMAGE[..., [2, 0, 1]] / 255, atol=1e-5)


def test_grey_and_solarize_change_only_the_chosen_views():
    images, chosen = np.float32([[[[1, 0.25, 0.625]]]] * 2), np.array([True, False])
    assert_allclose(to_grey(images, chosen)[:, 0, 0], [[0.5169] * 3, [1, 0.25, 0.625]], atol=1e-6)
    assert_array_equal(solarize(images, chosen)[:, 0, 0], [[0, 0.25, 0.375], [1, 0.25, 0.625]])


def test_amounts_and_orders_are_uniform_and_independent():
    applied = np.arange(12_000) > 0
    amounts, order = jax.device_get(sample_jitter(jax.random.key(0), applied))
    assert_array_equal(amounts[0], [1, 1, 1, 0])
    for drawn, (low, high) in zip(amounts.T, [(0.6, 1.4)] * 3 + [(-0.1, 0.1)], strict=True):
        assert kstest(drawn, uniform(low, high - low).cdf).pvalue > 0.001
    orders, counts = np.unique(order, axis=0, return_counts=True)
    assert_array_equal(orders, ORDERS)
    assert chisquare(counts).pvalue > 0.001
    assert_allclose(np.corrcoef(amounts.T, order.T)[:4], np.eye(4, 8), atol=0.04)
