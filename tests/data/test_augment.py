import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from PIL import Image
from scipy.ndimage import gaussian_filter

from ula_jax.config.settings import AugmentSettings
from ula_jax.data.augment import Views, apply_views, augment, sample_views

HEIGHT, WIDTH = 20, 28


def expected_view(image, top, left, height, width, sigma):
    def channel(pixels):
        crop = Image.fromarray(np.float32(pixels / 255)).crop(
            (left, top, left + width, top + height)
        )
        resized = np.asarray(crop.resize((WIDTH, HEIGHT), Image.Resampling.BICUBIC))
        return gaussian_filter(resized, sigma, mode="mirror", radius=6)

    return np.stack([channel(pixels) for pixels in np.moveaxis(image, 2, 0)], axis=2).clip(0, 1)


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
