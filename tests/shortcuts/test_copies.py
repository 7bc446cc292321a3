"""Copies and hidden groups, among drawn scenes and among pictures that are merely alike."""

import io

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps

from ula_jax.data.sketches import sketch
from ula_jax.shortcuts.copies import Looks, alike, copies_across, copies_among


def scene(seed):
    rng = np.random.default_rng(seed)
    image = Image.fromarray(rng.integers(0, 256, (4, 4, 3), np.uint8)).resize((128, 128))
    for x, y, width, height in rng.integers([0, 0, 10, 10], [100, 100, 45, 45], (8, 4)).tolist():
        colour = tuple(rng.integers(0, 256, 3).tolist())
        ImageDraw.Draw(image).ellipse([x, y, x + width, y + height], colour)
    return image


def recompressed(image):
    image.save(file := io.BytesIO(), "JPEG", quality=40)
    return Image.open(file)


def noisy(pixels, spread, rng):
    return Image.fromarray(rng.normal(pixels, spread).clip(0, 255).astype(np.uint8))


def hidden_groups(given):
    return alike(given.sketches).groups


def looks(images):
    return Looks(None, np.array([sketch(image) for image in images]))


def same_sets(numbers, expected):
    return np.array_equal(np.equal.outer(numbers, numbers), np.equal.outer(expected, expected))


SCENES = [scene(seed) for seed in range(60)]
EDITS = {
    "resized": lambda image: image.resize((70, 90)),
    "recompressed": recompressed,
    "cropped": lambda image: image.crop((7, 30, 110, 124)),
    "mirrored": ImageOps.mirror,
    "turned": lambda image: image.rotate(90),
    "combined": lambda image: recompressed(image.crop((20, 3, 125, 109)).rotate(270, expand=True)),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_copy_is_traced_to_its_original_either_way(edit):
    known, other = looks(SCENES[:50]), looks(map(EDITS[edit], SCENES[40:]))
    assert copies_across(known, other).tolist() == [*range(40, 50), *[-1] * 10]
    assert copies_across(other, known).tolist() == [*[-1] * 40, *range(10)]


def test_many_copies_of_one_picture_are_one_set():
    numbers = copies_among(looks([*SCENES, *(edit(SCENES[3]) for edit in EDITS.values())]))
    assert same_sets(numbers, [*range(60), *[3] * len(EDITS)])
    assert set(numbers) == set(range(60))


def test_other_exposures_are_groups_and_no_copies():
    shots = looks(
        image.crop((2 * shot, 6 - shot, 120 + 2 * shot, 126 - shot)).point(lambda v, g=gain: v * g)
        for image in SCENES[:20]
        for shot, gain in enumerate((0.4, 0.6, 0.8, 1.0))
    )
    assert same_sets(hidden_groups(shots), np.arange(80) // 4)
    assert len(set(copies_among(shots))) == 80


def test_another_colour_or_an_added_object_makes_no_copy():
    luma, blue, red = SCENES[0].convert("YCbCr").split()
    tinted = Image.merge("YCbCr", [luma, blue.point(lambda v: v + 20), red]).convert("RGB")
    marked = SCENES[1].copy()
    ImageDraw.Draw(marked).rectangle([60, 60, 68, 68], "white")
    assert copies_across(looks(SCENES), looks([tinted, marked])).tolist() == [-1, -1]


def stroke(rng):
    image = Image.new("RGB", (112, 112))
    ImageDraw.Draw(image).line((rng.normal([56, 20, 56, 56, 56, 92], 6)).tolist(), "white", 9)
    return image.reduce(4)


ALIKE = {
    "scenes": lambda rng: scene(rng.integers(2**32)),
    "patches": lambda rng: noisy(np.full((8, 8, 3), (200, 60, 60)), 20, rng),
    "backdrop": lambda rng: noisy(np.asarray(SCENES[0]), 8, rng),
    "flat": lambda rng: Image.new("RGB", (8, 8), tuple(rng.integers(0, 256, 3).tolist())),
    "strokes": stroke,
}


@pytest.mark.parametrize("kind", ALIKE)
def test_among_alike_pictures_only_identical_ones_belong_together(kind):
    rng = np.random.default_rng(0)
    images = [ALIKE[kind](rng) for _ in range(100)]
    given = looks(images + images[:1] * 30)
    for find in (copies_among, hidden_groups):
        assert same_sets(find(given), [*range(100), *[0] * 30])


def test_a_slow_pan_through_all_the_data_is_no_group():
    wide = scene(0).resize((256, 256))
    frames = looks(wide.crop((2 * at, at, 160 + 2 * at, 160 + at)) for at in range(45))
    assert np.bincount(hidden_groups(frames)).max() <= 10


def test_one_or_two_pictures():
    for find in (copies_among, hidden_groups):
        assert find(looks(SCENES[:1])).tolist() == [0]
        assert sorted(find(looks(SCENES[:2]))) == [0, 1]
        assert find(looks([SCENES[0], ImageOps.mirror(SCENES[0])])).tolist() == [0, 0]


def test_embeddings_go_by_their_features():
    rng = np.random.default_rng(0)
    known, new = rng.standard_normal((2, 300, 96), np.float32)
    other = np.vstack([known[:20] + 0.01 * new[-20:], new[:5]])
    assert copies_across(Looks(known), Looks(other)).tolist() == [*range(20), *[-1] * 5]


@pytest.mark.parametrize(("picked", "sets"), [([0], 1), ([0, 1], 2), ([0, 0], 1), ([0] * 20, 1)])
def test_few_or_identical_embeddings(picked, sets):
    features = np.random.default_rng(0).standard_normal((2, 8), np.float32)[picked]
    assert set(copies_among(Looks(features))) == set(range(sets))
