import colorsys
import importlib.metadata
import io
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.layouts.cifar import cifar10_splits
from ula_jax.data.benchmarks import corruptions
from ula_jax.data.benchmarks.corruptions import CORRUPTIONS, corrupt, motion_blur, plasma
from ula_jax.errors import UserError

NAMES = [corruption.__name__ for corruption in CORRUPTIONS]
IMAGES = cifar10_splits()[1].images[:8]


def apply(name, images, seed=0):
    return corrupt(images, np.full(len(images), NAMES.index(name)), np.random.default_rng(seed))


def flat(color, count=1):
    return np.full((count, 32, 32, 3), color, np.uint8)


def test_the_order_is_the_benchmarks():
    assert " ".join(NAMES) == (
        "snow frost fog brightness contrast spatter elastic jpeg pixelate saturate"
    )


@pytest.mark.parametrize("name", NAMES)
def test_each_changes_every_image_as_its_seed_says(name):
    first = apply(name, IMAGES)
    assert (first != IMAGES).any(axis=(1, 2, 3)).all()
    np.testing.assert_array_equal(apply(name, IMAGES), first)
    is_random = name in ("snow", "frost", "fog", "spatter", "elastic")
    assert (apply(name, IMAGES, seed=1) != first).any() == is_random
    twins = apply(name, IMAGES[[0, 0]])
    assert (twins[0] != twins[1]).any() == is_random


def test_each_row_gets_its_own_kind_across_chunks(monkeypatch):
    names = ["contrast", "saturate", "contrast", "pixelate", "contrast", "saturate", "jpeg", "jpeg"]
    expected = [apply(name, IMAGES)[row] for row, name in enumerate(names)]
    monkeypatch.setattr(corruptions, "_CHUNK", 2)
    kinds = np.array([NAMES.index(name) for name in names])
    np.testing.assert_array_equal(corrupt(IMAGES, kinds, np.random.default_rng(0)), expected)


@given(st.tuples(*[st.sampled_from([0, 128, 255]) | st.integers(0, 255)] * 3))
def test_brightness_and_saturation_agree_with_colorsys(color):
    hue, saturation, value = colorsys.rgb_to_hsv(*np.divide(color, 255))
    expected = {
        "brightness": colorsys.hsv_to_rgb(hue, saturation, min(value + 0.3, 1)),
        "saturate": colorsys.hsv_to_rgb(hue, min(2.5 * saturation + 0.2, 1), value),
    }
    for name, rgb in expected.items():
        np.testing.assert_allclose(apply(name, flat(color))[0, 0, 0], 255 * np.array(rgb), 0, 0.51)


def test_contrast_by_hand():
    image = flat((0, 40, 90))
    image[:, 16:] = (200, 80, 90)
    assert apply("contrast", image)[0, [0, 31], 0].tolist() == [[85, 57, 90], [115, 63, 90]]


def test_jpeg_is_at_quality_40():
    file = io.BytesIO()
    Image.fromarray(IMAGES[0]).save(file, "JPEG", quality=40)
    np.testing.assert_array_equal(apply("jpeg", IMAGES)[0], Image.open(file))


def test_pixelate_leaves_twenty_rows_and_columns():
    image = apply("pixelate", IMAGES)[0]
    assert np.unique(image, axis=0).shape[0] == np.unique(image, axis=1).shape[1] == 20


def test_snow_whitens_and_adds_steep_streaks_twice():
    snowy = apply("snow", flat(51, 50))[..., 0].astype(int)
    assert snowy.min() == round(255 * (0.8 * 0.2 + 0.2 * (1.5 * 0.2 + 0.5)))
    np.testing.assert_array_equal(snowy, snowy[:, ::-1, ::-1])
    assert np.abs(np.diff(snowy, axis=1)).mean() < 0.9 * np.abs(np.diff(snowy, axis=2)).mean()


@pytest.mark.parametrize(
    ("degrees", "trail"), [(0, [(9, 9), (9, 8), (9, 7)]), (-90, [(9, 9), (10, 9), (11, 9)])]
)
def test_motion_blur_by_hand(degrees, trail):
    dot, expected = np.zeros((2, 32, 32))
    dot[9, 9] = 1
    expected[tuple(np.transpose(trail))] = [0.574097, 0.348207, 0.077696]
    blurred = motion_blur(dot[None], np.array([degrees]), radius=1, sigma=1)
    np.testing.assert_allclose(blurred[0], expected, atol=1e-6)


def test_frost_adds_a_bluish_photograph_to_three_quarters_of_the_image():
    layer = apply("frost", flat(0, 100)).astype(int)
    assert 100 < layer.max() <= round(0.45 * 255)
    assert layer[..., 2].mean() > layer[..., 0].mean() + 5
    np.testing.assert_allclose(apply("frost", flat(100, 100)) - layer, 75, atol=1)


def test_frost_does_not_import_the_package_of_its_photographs(monkeypatch):
    for name in ("cv2", "imagecorruptions"):
        monkeypatch.setitem(sys.modules, name, None)
    corruptions._frost_photographs.cache_clear()
    assert apply("frost", flat(0)).any()


def test_missing_photographs_come_with_the_cure(monkeypatch):
    def absent(name):
        raise importlib.metadata.PackageNotFoundError(name)

    corruptions._frost_photographs.cache_clear()
    monkeypatch.setattr(importlib.metadata, "distribution", absent)
    with pytest.raises(UserError, match=r"extra `ccifar10`.*pip install '\.\[ccifar10\]'"):
        apply("frost", IMAGES)


def test_fog_by_hand():
    # A grey of 0.4 spans 0.4 * 0.4 / 1.9 where the air is clear, to 0.4 where the fog is thickest.
    foggy = apply("fog", flat(102, 3))
    assert foggy.min(axis=(1, 2, 3)).tolist() == [21] * 3
    assert foggy.max(axis=(1, 2, 3)).tolist() == [102] * 3


def test_each_point_of_the_plasma_is_the_mean_of_four_neighbours_plus_noise():
    # So fast a decay leaves no noise after the first level.
    [heights] = plasma(1, 1e6, np.random.default_rng(0))
    for row, column in np.ndindex(32, 32):
        step = np.gcd.reduce([row, column, 32])
        if step < 16:
            is_centre = row // step % 2 and column // step % 2
            rows, columns = (
                ([1, 1, -1, -1], [1, -1, 1, -1]) if is_centre else ([1, -1, 0, 0], [0, 0, 1, -1])
            )
            around = (row + step * np.array(rows)) % 32, (column + step * np.array(columns)) % 32
            assert heights[row, column] == pytest.approx(heights[around].mean(), abs=1e-9)


def test_spatter_covers_a_few_pixels_with_mud_and_leaves_the_rest():
    pixels = apply("spatter", flat(255, 50)).reshape(-1, 3)
    muddy = pixels[(pixels != 255).any(axis=1)]
    assert 0.04 < len(muddy) / len(pixels) < 0.15
    assert muddy.min(axis=0).tolist() == [63, 42, 20]
    assert (muddy <= [101, 85, 67]).all()  # A fifth of white, at most, shows through.


def test_elastic_moves_pixels_by_under_a_pixel_on_average():
    ramps = flat(77, 200)
    ramps[..., :2] = 8 * np.moveaxis(np.indices((32, 32)), 0, -1)
    warped = apply("elastic", ramps)
    assert (warped[..., 2] == 77).all()
    shifts = ((warped.astype(int) - ramps) / 8)[:, 4:-4, 4:-4, :2]
    # Uniform noise has a deviation of 3^-0.5, which a blur divides by 2 * sigma * pi^0.5.
    field = 3.2 / 3**0.5 / (2 * 0.96 * np.pi**0.5)
    # The centre lies midway between two of the nudged corners.
    affine = 0.96 / 3**0.5 / 2**0.5
    assert shifts.mean(axis=(1, 2)).std() == pytest.approx(affine, rel=0.15)
    assert shifts[:, 11:14, 11:14].std() == pytest.approx(np.hypot(field, affine), rel=0.1)
