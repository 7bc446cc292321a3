"""Augmentation beside torchvision's result, on float images, for the same parameters."""

from itertools import permutations

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import ks_2samp

from ula_jax.config.settings import AugmentSettings
from ula_jax.data.augment.photometric import NO_JITTER, Jitter, apply_jitter, solarize, to_grey
from ula_jax.data.augment.views import (
    Effects,
    Views,
    apply_views,
    augment,
    central_view,
    sample_effects,
    sample_views,
)
from ula_jax.data.types import Framing

pytestmark = pytest.mark.second_tier

KEY = jax.random.key(0)
ADJUSTMENTS = ("adjust_brightness", "adjust_contrast", "adjust_saturation", "adjust_hue")
SIZES = [(218, 178, 224), (256, 256, 224), (32, 32, 64), (64, 64, 32), (32, 32, 32)]


@pytest.fixture(scope="module")
def transforms():
    return pytest.importorskip("torchvision.transforms.v2")


@pytest.fixture(scope="module")
def vision(transforms):
    return transforms.functional


def noise(count, height=24, width=20):
    return np.random.default_rng(0).integers(256, size=(count, height, width, 3), dtype=np.uint8)


def tensors(images):
    import torch

    return torch.from_numpy(images).permute(0, 3, 1, 2) / 255


def assert_same(ours, theirs, atol=1e-5):
    assert_allclose(ours, [image.permute(1, 2, 0).numpy() for image in theirs], atol=atol, rtol=0)


def resized_crop(vision, image, box, size, bicubic):
    from torchvision.transforms import InterpolationMode

    mode = InterpolationMode.BICUBIC if bicubic else InterpolationMode.BILINEAR
    return vision.resized_crop(image, *map(int, box), [size, size], mode).clamp(0, 1)


def jittered(vision, image, amounts, order):
    for operation in order:
        image = getattr(vision, ADJUSTMENTS[operation])(image, float(amounts[operation]))
    return image


@pytest.mark.parametrize("bicubic", [True, False])
@pytest.mark.parametrize(("height", "width", "size"), SIZES)
def test_resized_crop(vision, height, width, size, bicubic):
    images = noise(16, height, width)
    views = sample_views(KEY, 16, height, width, AugmentSettings(min_crop_area=0.08))
    theirs = [
        resized_crop(vision, image, box, size, bicubic)
        for image, box in zip(tensors(images), np.transpose(views[:4]), strict=True)
    ]
    ours = apply_views(images, views, size=size, bicubic=bicubic, blur=False)
    assert_same(ours, theirs, atol=1e-4)


@pytest.mark.parametrize(
    ("height", "width", "min_area", "min_aspect"),
    [(32, 32, 0.08, 3 / 4), (218, 178, 0.5, 1.0), (218, 178, 0.7, 1.0), (40, 75, 0.6, 3 / 4)],
)
def test_crops_are_drawn_alike(transforms, height, width, min_area, min_aspect):
    import torch

    torch.manual_seed(0)
    draw, image = transforms.RandomResizedCrop.get_params, torch.empty(3, height, width)
    theirs = [draw(image, (min_area, 1), (min_aspect, 4 / 3)) for _ in range(3000)]
    settings = AugmentSettings(min_crop_area=min_area, min_aspect=min_aspect)
    ours = np.transpose(sample_views(KEY, 20_000, height, width, settings)[:4])
    assert ks_2samp(ours, np.float32(theirs)).pvalue.min() > 0.001


def test_flip(vision):
    whole = Views(*np.float32([[0, 0, 24, 20, 0]] * 2).T)
    ours = apply_views(noise(2), whole, Effects(flip=np.ones(2, bool)))
    assert_same(ours, vision.hflip(tensors(noise(2))))


@pytest.mark.parametrize("sigma", [0.1, 0.7, 2.0])
def test_blur(vision, sigma):
    ours = apply_views(noise(2), Views(*np.float32([[0, 0, 24, 20, sigma]] * 2).T))
    assert_same(ours, vision.gaussian_blur(tensors(noise(2)), 13, sigma))


@pytest.mark.parametrize("operation", range(4), ids=ADJUSTMENTS)
def test_each_adjustment(vision, operation):
    amounts = np.float32([NO_JITTER] * 2)
    amounts[:, operation] += [-0.4, 0.4]
    ours = apply_jitter(noise(2) / 255, Jitter(amounts, np.tile(np.arange(4), (2, 1))))
    pairs = zip(tensors(noise(2)), amounts, strict=True)
    assert_same(ours, [jittered(vision, image, each, [operation]) for image, each in pairs])


def test_jitter_in_every_order(vision):
    orders = np.array(list(permutations(range(4))))
    amounts = np.random.default_rng(0).uniform([0.6] * 3 + [-0.1], [1.4] * 3 + [0.1], (24, 4))
    cases = zip(tensors(noise(24)), amounts, orders, strict=True)
    ours = apply_jitter(noise(24) / 255, Jitter(amounts, orders))
    assert_same(ours, [jittered(vision, *case) for case in cases])


def test_grey_and_solarize(vision):
    images, both = noise(2), np.ones(2, bool)
    assert_same(to_grey(images / 255, both), vision.rgb_to_grayscale(tensors(images), 3))
    assert_same(solarize(images / 255, both), vision.solarize(tensors(images), 0.5))


@pytest.mark.parametrize(
    ("height", "width", "size", "bicubic", "jitter_probability"),
    [(218, 178, 224, True, 0.8), (32, 32, 32, True, 0.8), (64, 64, 32, False, 0.0)],
)
def test_the_whole_chain(vision, height, width, size, bicubic, jitter_probability):
    settings = AugmentSettings(
        min_crop_area=0.08,
        flip_probability=0.5,
        jitter_probability=jitter_probability,
        grey_probability=0.3,
        solarize_probability=0.3,
    )
    images = noise(12, height, width)
    views = jax.device_get(sample_views(KEY, 24, height, width, settings))
    effects = jax.device_get(sample_effects(jax.random.fold_in(KEY, 1), 24, settings))
    theirs = []
    for index, image in enumerate(tensors(images.repeat(2, axis=0))):
        *box, sigma = (float(field[index]) for field in views)
        image = resized_crop(vision, image, box, size, bicubic)
        if effects.jitter:
            image = jittered(vision, image, *(field[index] for field in effects.jitter))
        image = vision.rgb_to_grayscale(image, 3) if effects.grey[index] else image
        image = vision.gaussian_blur(image, 13, sigma) if sigma else image
        image = vision.solarize(image.clamp(0, 1), 0.5) if effects.solarize[index] else image
        theirs.append(vision.hflip(image) if effects.flip[index] else image)
    run = jax.jit(lambda key: augment(key, images, settings, 2, Framing(0, size), bicubic=bicubic))
    assert_same(run(KEY), theirs, atol=1e-4)


@pytest.mark.parametrize(
    ("height", "width", "crop", "size"),
    [(218, 178, 178, 224), (256, 256, 224, 0), (33, 35, 30, 12), (32, 32, 0, 64), (64, 64, 0, 32)],
)
def test_central_view(vision, height, width, crop, size):
    images = noise(2, height, width)
    theirs = vision.center_crop(tensors(images), crop) if crop else tensors(images)
    theirs = vision.resize(theirs, [size, size]) if size else theirs
    assert_same(central_view(images, Framing(crop, size)), theirs, atol=1e-4)
