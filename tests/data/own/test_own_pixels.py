import hashlib
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps, TiffImagePlugin

from ula_jax.data.own import as_pixels
from ula_jax.data.own.inputs import check
from ula_jax.data.own.listing import Listing, Row
from ula_jax.data.pixels import Target
from ula_jax.errors import UserError

RGB = np.random.default_rng(0).integers(0, 256, (6, 10, 3), np.uint8)
GREY = RGB[..., 0]
SIZE = GREY.shape


def in_colour(grey):
    return np.repeat(grey[..., None], 3, axis=2)


@pytest.mark.parametrize("name", ["a.PNG", "a.Bmp", "a.TIF", "a.webp"])
def test_a_path_an_image_and_an_array_give_the_same_bicubic_resize(tmp_path, name):
    Image.fromarray(RGB).save(tmp_path / name, lossless=True)
    expected = Image.fromarray(RGB).resize((8, 9), Image.Resampling.BICUBIC)
    with Image.open(tmp_path / name) as image:
        for given in (tmp_path / name, str(tmp_path / name), image, RGB):
            np.testing.assert_array_equal(as_pixels(given, (9, 8)), expected)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_turns_an_image_once(tmp_path, suffix, orientation):
    path, exif = tmp_path / f"a.{suffix}", Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(RGB).save(path, exif=exif)
    with Image.open(path) as image:
        expected = np.asarray(ImageOps.exif_transpose(image))
    assert expected.shape[:2] == (SIZE if orientation < 5 else SIZE[::-1])
    np.testing.assert_array_equal(as_pixels(path, expected.shape[:2]), expected)


@pytest.mark.parametrize(
    ("suffix", "values"),
    [
        ("png", GREY),
        ("png", GREY.astype(np.uint16) * 257),
        ("pgm", GREY.astype(np.uint16) * 257),
        ("tif", (GREY.astype(np.uint16) * 257).astype(">u2")),
        ("tif", GREY.astype(np.int32) * 257),
        ("tif", GREY.astype(np.float32)),
        ("tif", GREY.astype(np.float32) / 255),
    ],
)
def test_deep_grey_is_scaled(tmp_path, suffix, values):
    Image.fromarray(values).save(tmp_path / f"a.{suffix}")
    np.testing.assert_array_equal(as_pixels(tmp_path / f"a.{suffix}", SIZE), in_colour(GREY))


def test_a_deep_tiff_in_which_zero_is_white(tmp_path):
    Image.fromarray((255 - GREY).astype(np.uint16) * 257).save(
        tmp_path / "a.tif", tiffinfo={262: 0}
    )
    np.testing.assert_array_equal(as_pixels(tmp_path / "a.tif", SIZE), in_colour(GREY))


@pytest.mark.parametrize(("mark", "order"), [(b"II", "<"), (b"MM", ">")])
def test_a_deep_tiff_with_a_plane_for_each_colour(tmp_path, mark, order):
    planes = (RGB.transpose(2, 0, 1).astype(int) * 256 + 99).astype(f"{order}u2")
    head = mark + struct.pack(f"{order}HI", 42, 8)
    tags = TiffImagePlugin.ImageFileDirectory_v2(head)
    tags.update({256: SIZE[1], 257: SIZE[0], 258: (16,) * 3, 262: 2, 277: 3, 284: 2})
    tags[273] = tuple(range(0, planes.nbytes, planes[0].nbytes))  # From the end of the tags.
    (tmp_path / "a.tif").write_bytes(head + tags.tobytes(8) + planes.tobytes())
    np.testing.assert_array_equal(as_pixels(tmp_path / "a.tif", SIZE), RGB)


def test_floats_of_no_usual_range_are_stretched():
    image = Image.fromarray(np.float32([[-10, 0, 40, np.nan, np.inf]]))
    assert as_pixels(image, (1, 5))[0, :, 0].tolist() == [0, 51, 255, 0, 255]


@pytest.mark.parametrize(("mode", "suffix"), [("CMYK", "jpg"), ("CMYK", "tif"), ("P", "gif")])
def test_other_colour_spaces_keep_their_colour(tmp_path, mode, suffix):
    Image.new("RGB", (8, 8), (204, 51, 0)).convert(mode).save(tmp_path / f"a.{suffix}")
    np.testing.assert_allclose(
        as_pixels(tmp_path / f"a.{suffix}", (1, 1))[0, 0], (204, 51, 0), 0, 3
    )


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_black_and_white_both_show_on_a_transparent_ground(tmp_path, mode):
    rgba = np.uint8([[[0, 0, 0, 255], [0, 0, 0, 0], [255, 255, 255, 255]]])
    Image.fromarray(rgba).convert(mode).save(tmp_path / "a.png")
    for given in (tmp_path / "a.png", rgba):
        np.testing.assert_array_equal(
            as_pixels(given, (1, 3)), in_colour(np.array([[0, 128, 255]]))
        )


def test_a_large_jpeg_that_is_only_opened_gives_the_pixels_of_its_path(tmp_path):
    Image.fromarray(RGB).resize((1100, 1030)).save(tmp_path / "a.jpg")
    from_path = as_pixels(tmp_path / "a.jpg", (32, 32))
    with Image.open(tmp_path / "a.jpg") as image:
        np.testing.assert_array_equal(as_pixels(image, (32, 32)), from_path)
        assert image.size == (1100, 1030)
        np.testing.assert_allclose(as_pixels(np.asarray(image), (32, 32)), from_path, 0, 3)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [16_000, 60_000])
def test_the_header_is_enough_to_refuse_a_huge_image(tmp_path, side):
    Image.new("1", (8, 8)).save(tmp_path / "a.png")
    data = bytearray((tmp_path / "a.png").read_bytes())
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    (tmp_path / "a.png").write_bytes(data)
    with pytest.raises(UserError, match=r"a\.png is past the limit of 250 megapixels"):
        as_pixels(tmp_path / "a.png", SIZE)


@pytest.mark.parametrize("array", [RGB / 255, RGB.transpose(2, 0, 1), RGB[None], RGB[:0]])
def test_an_array_of_another_kind_is_refused(array):
    with pytest.raises(UserError, match="or a uint8 array"):
        as_pixels(array, SIZE)


def write_tiff(path, data, tags):
    head = b"II" + struct.pack("<HI", 42, 8)
    directory = TiffImagePlugin.ImageFileDirectory_v2(head)
    directory.update({256: SIZE[1], 257: SIZE[0], 273: 0, 279: len(data), **tags})
    path.write_bytes(head + directory.tobytes(8) + data)
    return path


@pytest.mark.parametrize("suffix", ["tga", "bmp", "tif"])
def test_a_fourth_byte_of_zeros_is_not_transparency(tmp_path, suffix):
    padded, path = np.dstack([RGB, 0 * GREY]), tmp_path / f"a.{suffix}"
    Image.fromarray(padded).save(path)
    if suffix == "bmp":  # Pillow writes no mask for alpha, as other programs do.
        header = struct.pack(
            "<IiiHHI20x4I", 108, 10, -6, 1, 32, 3, *(255 << 8 * n for n in range(4))
        )
        path.write_bytes(
            b"BM" + struct.pack("<8xI", 122) + header.ljust(108, b"\0") + padded.tobytes()
        )
    np.testing.assert_array_equal(as_pixels(path, SIZE), RGB)


@pytest.mark.parametrize(("extra", "is_alpha"), [({}, False), ({338: 0}, False), ({338: 2}, True)])
def test_a_tiffs_fourth_band_is_alpha_only_if_it_says_so(tmp_path, extra, is_alpha):
    bands = np.dstack([RGB, 0 * GREY + 1]).tobytes()
    path = write_tiff(tmp_path / "a.tif", bands, {258: (8,) * 4, 262: 2, 277: 4, **extra})
    np.testing.assert_allclose(as_pixels(path, SIZE), 128 if is_alpha else RGB, atol=is_alpha)


def test_white_in_a_twelve_bit_tiff(tmp_path):
    path = write_tiff(tmp_path / "a.tif", b"\xff\xf8\x00" * 30, {258: 12, 262: 1})
    assert as_pixels(path, SIZE)[0, :2, 0].tolist() == [255, 128]


@pytest.mark.parametrize(
    ("bits", "kind", "row"),
    [
        (1, 0, b"\x40"),
        (2, 0, b"\x30"),
        (4, 0, b"\x0f"),
        (8, 0, b"\0\xff"),
        (16, 0, b"\0\0\xff\xff"),
        (16, 2, bytes(6) + b"\xff" * 6),
    ],
)
def test_a_png_with_one_transparent_value(tmp_path, bits, kind, row):
    chunks = (
        b"IHDR" + struct.pack(">IIBB3x", 2, 1, bits, kind),
        b"tRNS" + struct.pack(">H", 2**bits - 1) * (kind + 1),
        b"IDAT" + zlib.compress(b"\0" + row),
        b"IEND",
    )
    framed = (struct.pack(f">I{len(c)}sI", len(c) - 4, c, zlib.crc32(c)) for c in chunks)
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))
    assert as_pixels(tmp_path / "a.png", (1, 2)).tolist() == [[[0] * 3, [128] * 3]]


@pytest.mark.parametrize("states_its_size", [False, True])
def test_an_image_that_the_caller_has_turned_is_not_turned_again(tmp_path, states_its_size):
    exif, upright = Image.Exif(), np.rot90(RGB, -1)
    exif[0x0112] = 6
    if states_its_size:  # As a camera's does.
        exif[0x8769] = {0xA002: SIZE[1], 0xA003: SIZE[0]}
    Image.fromarray(RGB).save(tmp_path / "a.png", exif=exif)
    with Image.open(tmp_path / "a.png") as image:
        given = [image, image.rotate(-90, expand=True), ImageOps.exif_transpose(image)]
        for one in given + [image.convert("RGB")] * states_its_size:
            np.testing.assert_array_equal(as_pixels(one, SIZE[::-1]), upright)


def test_only_a_mended_file_has_its_features_filed_apart(tmp_path):
    paths = tmp_path / "a.tga", tmp_path / "b.tga"
    for path, alpha in zip(paths, (255, 0), strict=True):
        Image.fromarray(np.dstack([RGB, 0 * GREY + alpha])).save(path)
    checked = check(
        Listing("", [Row(path.name) for path in paths], tmp_path), Target(8, 8), False, 0
    )
    by_content = [
        hashlib.sha256(b"1:8x8:" + hashlib.sha256(path.read_bytes()).digest()).digest()
        for path in paths
    ]
    first, second = checked.take(np.arange(2), Target(8, 8)).digests
    assert (first == by_content[0], second == by_content[1]) == (True, False)
