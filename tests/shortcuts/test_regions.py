import numpy as np
import pytest

from ula_jax.data.blanking import covered
from ula_jax.shortcuts.naming import Sample
from ula_jax.shortcuts.regions import telling_region, tile_measures

LABELS, SIDE = np.arange(240) % 3, 48


def found_with(change):
    rng = np.random.default_rng(0)
    images = rng.integers(40, 160, (240, 1, 1, 3)) + rng.integers(60, size=(240, SIDE, SIDE, 3))
    images[LABELS == 1] = change(images[LABELS == 1])
    return telling_region(tile_measures(images.astype(np.uint8)), Sample.of(LABELS))


@pytest.mark.parametrize(
    "regions",
    [
        [(0.03, 0.05, 0.2, 0.14)],
        [(0, 0, 1, 0.1), (0, 0.9, 1, 1)],
        [(0, 0, 1, 0.06), (0, 0.94, 1, 1), (0, 0, 0.06, 1), (0.94, 0, 1, 1)],
    ],
    ids=["mark", "bars", "frame"],
)
def test_the_boxes_cover_what_was_planted_and_little_else(regions):
    planted = covered(regions, SIDE, SIDE)
    found = found_with(lambda images: np.where(planted, 255, images))
    boxes = covered(found.boxes, SIDE, SIDE)
    assert (found.label, found.accuracy > 0.97, boxes[planted].all()) == (1, True, True)
    assert boxes.mean() < 2 * planted.mean() + 0.1


@pytest.mark.parametrize(
    "change",
    [
        lambda images: images,
        lambda images: images // 3,
        lambda images: np.where(covered([(0.4, 0.4, 0.6, 0.6)], SIDE, SIDE), 255, images),
    ],
    ids=["nothing", "darker all over", "a subject"],
)
def test_what_belongs_to_no_outer_region_is_not_one(change):
    assert found_with(change) is None
