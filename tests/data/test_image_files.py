import io
import shutil
import tracemalloc

import numpy as np
import pytest
from PIL import Image

from ula_jax.data.benchmarks.image_files import image_files
from ula_jax.data.pixels import benchmark_pixels
from ula_jax.errors import UserError


def write_noise(path, seed=0):
    pixels = np.random.default_rng(seed).integers(0, 256, (24, 16, 3), np.uint8)
    path.parent.mkdir(exist_ok=True)
    Image.fromarray(pixels).save(path)
    return pixels


def test_grey_becomes_rgb_and_resizing_is_bilinear():
    file = io.BytesIO()
    Image.fromarray(np.array([[0, 200]], np.uint8)).save(file, "PNG")
    image = benchmark_pixels(file, (2, 4))
    assert image.dtype == np.uint8
    assert image.tolist() == [[[value] * 3 for value in (0, 50, 150, 200)]] * 2


def test_a_large_jpeg_is_decoded_in_full_and_not_turned(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(write_noise(tmp_path / "a.png")).resize((1100, 1030)).save(
        tmp_path / "a.jpg", exif=exif
    )
    with Image.open(tmp_path / "a.jpg") as image:
        expected = image.resize((9, 8), Image.Resampling.BILINEAR)
    np.testing.assert_array_equal(benchmark_pixels(str(tmp_path / "a.jpg"), (8, 9)), expected)


def test_rows_are_the_named_files(tmp_path):
    names = ["b.png", "sub/é.png", "a.png"]
    pixels = np.stack([write_noise(tmp_path / name, seed) for seed, name in enumerate(names)])
    images = image_files(tmp_path, names, (24, 16))
    np.testing.assert_array_equal(images[np.array([2, 0, 1])], pixels[[2, 0, 1]])


@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
@pytest.mark.parametrize("kept", [0, 10, 700])
def test_a_truncated_file_is_named(tmp_path, name, kept):
    write_noise(tmp_path / name)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:kept])
    with pytest.raises(UserError, match=f"{name} is .*truncated"):
        image_files(tmp_path, [name], (8, 8))
    with pytest.raises(UserError, match=f"{name} is .*truncated"):
        benchmark_pixels(str(tmp_path / name), (8, 8))


def test_bytes_after_the_end_marker_are_no_fault(tmp_path):
    write_noise(tmp_path / "a.jpg")
    (tmp_path / "b.jpg").write_bytes((tmp_path / "a.jpg").read_bytes() + bytes(100))
    np.testing.assert_array_equal(*image_files(tmp_path, ["a.jpg", "b.jpg"], (8, 8))[:])


def test_missing_files_are_counted_and_the_first_named(tmp_path):
    write_noise(tmp_path / "0.jpg")
    with pytest.raises(UserError, match=r"19 of 20 images.*\n  1\.jpg is missing") as caught:
        image_files(tmp_path, [f"{n}.jpg" for n in range(20)], (8, 8))
    assert "19.jpg" not in str(caught.value)


def test_the_fingerprint_follows_the_files_and_not_their_place(tmp_path):
    def fingerprint(folder, size=(8, 8)):
        return image_files(tmp_path / folder, ["a.png"], size).fingerprint

    write_noise(tmp_path / "here" / "a.png")
    shutil.copytree(tmp_path / "here", tmp_path / "there", copy_function=shutil.copyfile)
    assert fingerprint("here") == fingerprint("there") != fingerprint("there", (9, 9))
    write_noise(tmp_path / "there" / "a.png", seed=1)
    assert fingerprint("here") != fingerprint("there")


def test_the_index_takes_under_25_bytes_a_file(tmp_path):
    write_noise(tmp_path / "000001.jpg")
    tracemalloc.start()
    try:
        images = image_files(tmp_path, [f"{1:06}.jpg" for _ in range(5000)], (8, 8))
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 25 * len(images)
