import io

import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageFilter, ImageOps

from ula_jax.data.own import Wanted, inputs, inspection, read_for_evaluation
from ula_jax.data.pixels import as_pixels, opened
from ula_jax.data.properties import MEASURES, column_property, image_properties, measure

PHOTO = Image.fromarray(np.random.default_rng(0).integers(40, 220, (30, 40, 3), np.uint8)).resize(
    (240, 180)
)


def measured(image, kind="PNG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    with opened(file, 512) as source:
        return np.array([measure(source)], MEASURES)


def value(name, *given, **options):
    return next(
        p.values[0] for p in image_properties(measured(*given, **options)) if p.name == name
    )


def test_properties_by_hand():
    flat = Image.new("RGB", (400, 100), (100, 200, 50))
    assert value("brightness", flat) == pytest.approx(0.299 * 100 + 0.587 * 200 + 0.114 * 50)
    assert [value(name, flat) for name in ("size", "aspect", "grey")] == [200, 4, "in colour"]
    assert value("grey", PHOTO.convert("L").convert("RGB"), "JPEG") == "grey"
    assert value("file type", PHOTO, "WEBP") == "WEBP"
    assert value("borders", PHOTO) == 0
    assert value("borders", ImageOps.expand(PHOTO, (0, 30))) == pytest.approx(0.25 / 2, abs=0.01)
    for quality in (30, 60, 75, 95):
        assert value("jpeg quality", PHOTO, "JPEG", quality=quality) == pytest.approx(
            quality, abs=1
        )


def test_blur_and_darkness_do_not_pass_for_each_other():
    plain, dark, blurred = map(
        measured,
        (
            PHOTO,
            ImageEnhance.Brightness(PHOTO).enhance(0.5),
            PHOTO.filter(ImageFilter.GaussianBlur(4)),
        ),
    )
    for name in ("detail", "contrast"):
        assert dark[name] == pytest.approx(plain[name], rel=0.08)
    assert blurred["light"] == pytest.approx(plain["light"], rel=0.02)
    assert blurred["detail"] < 0.7 * plain["detail"]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,5", "2", "NA", "3.5"], [1.5, 2, np.nan, 3.5]),
        (["1970-01-02", "1970/01/11 10:00", "", "1970:01:03 08:00:00"], [1, 10, np.nan, 2]),
        (["7", "8", "9"], ["7", "8", "9"]),
        (["North", " north", "3"], ["north", "north", "3"]),
    ],
)
def test_columns(cells, expected):
    np.testing.assert_array_equal(column_property("x", cells).values, expected)


def test_a_large_file_is_decoded_once_and_a_known_one_is_not_checked_again(tmp_path, monkeypatch):
    path = tmp_path / "cat" / "large.jpg"
    path.parent.mkdir()
    PHOTO.resize((1300, 1100)).save(path)
    expected, wanted = as_pixels(path, (16, 16)), Wanted((16, 16, 3))
    for unused in (inputs, "decode"), (inspection, "opened"):
        with monkeypatch.context() as patch:
            patch.delattr(*unused)
            data, _ = read_for_evaluation(tmp_path, ["cat", "dog"], wanted)
            np.testing.assert_array_equal(data.examples.images[:][0], expected)
