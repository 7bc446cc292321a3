import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy.ndimage import gaussian_filter

from ula_jax.config.settings import NO_AUGMENTATION, AugmentSettings
from ula_jax.data.augment.photometric import BRIGHTNESS, Jitter
from ula_jax.data.augment.views import (
    Effects,
    Views,
    apply_views,
    augment,
    central_view,
    sample_effects,
    sample_views,
)
from ula_jax.data.types import AS_STORED, Framing

HEIGHT, WIDTH = 20, 28
IMAGES = np.random.default_rng(0).integers(256, size=(2, HEIGHT, WIDTH, 3), dtype=np.uint8)
EVERYTHING = AugmentSettings(
    flip_probability=0.5, jitter_probability=0.8, grey_probability=0.2, solarize_probability=0.3
)


def expected_view(image, top, left, height, width, sigma):
    def channel(pixels):
        crop = Image.fromarray(np.float32(pixels / 255)).crop(
            (left, top, left + width, top + height)
        )
        resized = np.asarray(crop.resize((WIDTH, HEIGHT), Image.Resampling.BICUBIC))
        return gaussian_filter(resized, sigma, mode="mirror", radius=6)

    return np.stack([channel(pixels) for pixels in np.moveaxis(image, 2, 0)], axis=2).clip(0, 1)


def pillow_resize(image, size, bicubic):
    kernel = Image.Resampling.BICUBIC if bicubic else Image.Resampling.BILINEAR
    planes = np.moveaxis(np.float32(image / 255), 2, 0)
    resized = [Image.fromarray(plane).resize((size, size), kernel) for plane in planes]
    return np.stack(resized, axis=2).clip(0, 1)


@st.composite
def views(draw):
    height, width = draw(st.integers(1, HEIGHT)), draw(st.integers(1, WIDTH))
    top, left = draw(st.integers(0, HEIGHT - height)), draw(st.integers(0, WIDTH - width))
    return top, left, height, width, draw(st.just(0) | st.floats(0.1, 2))


@given(st.lists(views(), min_size=4, max_size=4))
def test_views_agree_with_pillow_and_scipy(four):
    images = np.random.default_rng(0).integers(256, size=(2, HEIGHT, WIDTH, 3), dtype=np.uint8)
    ours = jax.jit(apply_views)(images, Views(*np.float32(four).T))
    theirs = [expected_view(images[index // 2], *view) for index, view in enumerate(four)]
    assert_allclose(ours, theirs, atol=2e-5)


def test_sampled_views_follow_the_recipe():
    drawn = jax.device_get(sample_views(jax.random.key(0), 20_000, 100, 100, AugmentSettings()))
    for start, length in ((drawn.top, drawn.height), (drawn.left, drawn.width)):
        assert (start.min(), (start + length).max()) == (0, 100)
        assert abs((start + length / 2).mean() - 50) < 0.2
    area, aspect = drawn.height * drawn.width / 100**2, drawn.width / drawn.height
    assert_allclose([area.min(), area.max()], [0.7, 1], atol=0.012)
    assert_allclose([aspect.min(), aspect.max()], [3 / 4, 4 / 3], atol=0.02)
    sigmas = drawn.sigma[drawn.sigma > 0]
    assert_allclose([len(sigmas) / 20_000, sigmas.min(), sigmas.max()], [0.5, 0.1, 2], atol=0.01)


def test_augmentation_keeps_the_colour():
    """A view that changed the colour would hide the bias from the proxy."""
    color = jnp.array([200, 100, 50], jnp.uint8)
    augmented = augment(jax.random.key(0), jnp.tile(color, (8, 28, 28, 1)), AugmentSettings(), 2)
    assert_allclose(augmented, np.tile(color / 255, (16, 28, 28, 1)), atol=1e-5)


@pytest.mark.parametrize(("size", "bicubic"), [(9, True), (24, False)])
@given(two=st.lists(views(), min_size=2, max_size=2))
def test_resizing_agrees_with_pillow_up_and_down(size, bicubic, two):
    apply = jax.jit(apply_views, static_argnames=("size", "bicubic", "blur"))
    ours = apply(IMAGES, Views(*np.float32(two).T), size=size, bicubic=bicubic, blur=False)
    theirs = [
        pillow_resize(image[top : top + height, left : left + width], size, bicubic)
        for image, (top, left, height, width, _) in zip(IMAGES, two, strict=True)
    ]
    assert_allclose(ours, theirs, atol=2e-5)


def test_the_order_is_crop_jitter_grey_blur_solarize_flip():
    switches = np.vstack([np.eye(3, dtype=bool), [True] * 3])
    amounts = np.tile(np.float32([1, 1, 1, 0]), (4, 1))
    amounts[:, BRIGHTNESS] = 1.4
    effects = Effects(Jitter(amounts, np.tile(np.arange(4), (4, 1))), *switches.T)
    ours = jax.jit(apply_views)(IMAGES, Views(*np.float32([[2, 5, 15, 17, 0.8]] * 4).T), effects)
    for index, (grey, solarized, flipped) in enumerate(switches):
        view = (1.4 * expected_view(IMAGES[index // 2], 2, 5, 15, 17, 0)).clip(0, 1)
        view = view @ np.tile([[0.2989], [0.587], [0.114]], 3) if grey else view
        view = gaussian_filter(view, 0.8, mode="mirror", radius=6, axes=(0, 1))
        view = np.where(view >= 0.5, 1 - view, view) if solarized else view
        assert_allclose(ours[index], view[:, ::-1] if flipped else view, atol=2e-5)


@pytest.mark.parametrize(
    ("shape", "min_aspect", "box"),
    [
        ((218, 178), 1.0, (20, 0, 178, 178)),
        ((100, 30), 0.75, (30, 0, 40, 30)),
        ((30, 101), 0.75, (0, 30, 30, 40)),
    ],
)
def test_when_no_box_fits_the_crop_is_central_with_the_nearest_aspect(shape, min_aspect, box):
    settings = AugmentSettings(min_crop_area=0.9, min_aspect=min_aspect)
    drawn = sample_views(jax.random.key(0), 50, *shape, settings)
    assert_array_equal(np.transpose(drawn[:4]), [box] * 50)


def test_min_aspect_bounds_the_crops():
    settings = AugmentSettings(min_crop_area=0.5, min_aspect=1.0)
    drawn = jax.device_get(sample_views(jax.random.key(0), 20_000, 218, 178, settings))
    aspect = drawn.width / drawn.height
    assert_allclose([aspect.min(), aspect.max()], [1, 4 / 3], atol=0.01)


def test_effects_are_drawn_independently_at_their_probabilities():
    jitter, *others = jax.device_get(sample_effects(jax.random.key(0), 20_000, EVERYTHING))
    applied = np.array([jitter.amounts[:, BRIGHTNESS] != 1, *others])
    assert_allclose(applied.mean(axis=1), [0.8, 0.2, 0.3, 0.5], atol=0.012)
    assert_allclose(np.corrcoef(applied), np.eye(4), atol=0.03)


def test_operations_of_probability_zero_are_left_out():
    assert sample_effects(jax.random.key(0), 4, NO_AUGMENTATION) == Effects()
    program = jax.make_jaxpr(lambda key: augment(key, IMAGES, NO_AUGMENTATION, 1))
    assert str(program(jax.random.key(0))).count("dot_general") == 2  # Rows and columns.


def test_a_certain_flip_mirrors_the_same_crop_and_blur():
    plain, flipped = (
        jax.jit(augment, static_argnums=(2, 3))(jax.random.key(0), IMAGES, settings, 2)
        for settings in (AugmentSettings(), AugmentSettings(flip_probability=1.0))
    )
    assert_allclose(flipped, plain[:, :, ::-1], atol=1e-5)


@pytest.mark.parametrize(
    ("framing", "shape"),
    [(AS_STORED, (HEIGHT, WIDTH)), (Framing(crop=16), (16, 16)), (Framing(16, 40), (40, 40))],
)
def test_training_and_evaluation_views_have_the_framings_shape(framing, shape):
    random = jax.eval_shape(lambda: augment(jax.random.key(0), IMAGES, EVERYTHING, 3, framing))
    central = jax.eval_shape(lambda: central_view(IMAGES, framing))
    assert (random.shape, central.shape) == ((6, *shape, 3), (2, *shape, 3))
    assert random.dtype == central.dtype == np.float32


@pytest.mark.parametrize(("crop", "top", "left"), [(16, 2, 6), (17, 2, 6), (15, 2, 6), (19, 0, 4)])
def test_the_central_crop_rounds_halves_to_even(crop, top, left):
    expected = IMAGES[:, top : top + crop, left : left + crop] / 255
    assert_allclose(central_view(IMAGES, Framing(crop)), expected, atol=1e-6)


@pytest.mark.parametrize("size", [7, 23])
def test_the_central_view_is_resized_as_pillow_does(size):
    theirs = [pillow_resize(image[2:18, 6:22], size, bicubic=False) for image in IMAGES]
    assert_allclose(central_view(IMAGES, Framing(16, size)), theirs, atol=2e-5)


def test_features_pass_the_central_view_unchanged():
    features = np.float32([[-3, 0.5, 7]])
    assert_array_equal(central_view(features), features)
