"""From an image of any kind to the pixels that a network gets."""

import math
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import IO, Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageFile, JpegImagePlugin, TiffImagePlugin, UnidentifiedImageError

from ula_jax.data.formats import UNREADABLE, fault_in_words, is_camera_raw, pillow_formats
from ula_jax.errors import UserError

# Cached features are filed under this. Raise it with any change to the pixels that come out,
# unless the change is to a few kinds of file, which `Opened.is_mended` can set apart.
DECODING_VERSION = 1
MAX_PIXELS = 250_000_000

_BACKGROUND = (128, 128, 128)  # Both black and white drawings show against it.
_ZERO_IS_WHITE = 0
_LEAST_DRAFT = 512
_STANDARD_TABLE_SUM = 3688  # Of JPEG's table for brightness at quality 50.
_HUGE_PIXELS = 30_000_000
_one_huge_image = threading.Lock()  # Else each thread might hold gigabytes.
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# Pillow scales the pixels of such PNGs to 8 bits, and not the value that stands for transparent.
_KEY_SCALES = {"L;2": 85, "L;4": 17, "RGB;16B": 1 / 256}


class Target(NamedTuple):
    """What an image is resized to. The benchmarks' published figures rest on their own way."""

    height: int
    width: int
    as_benchmarks: bool = False

    @property
    def least_side(self) -> int:
        """A JPEG may shrink to this while it is decoded."""
        return MAX_PIXELS if self.as_benchmarks else max(2 * max(self[:2]), _LEAST_DRAFT)

    @property
    def interpolation(self) -> str:
        return "bilinear" if self.as_benchmarks else "bicubic"

    def resized(self, image: Image.Image) -> np.ndarray:
        how = Image.Resampling[self.interpolation.upper()]
        return np.array(image.resize((self.width, self.height), how))


class Opened(NamedTuple):
    """An upright RGB image. It `is_mended` if Pillow alone takes its depth or alpha wrongly."""

    image: Image.Image
    shorter_side: int
    is_mended: bool
    format: str = ""
    jpeg_quality: float = math.nan


def as_pixels(
    image: str | os.PathLike[str] | Image.Image | np.ndarray, size: tuple[int, int] | Target
) -> np.ndarray:
    """A path, a PIL image or a uint8 array as training sees it: uint8 [height, width, 3].

    `size` is (height, width). The whole image is resized to it, and nothing is cropped.
    """
    if isinstance(image, JpegImagePlugin.JpegImageFile) and _is_only_opened(image):
        image = os.fsdecode(image.filename)
    name = os.fspath(image) if isinstance(image, str | os.PathLike) else "The image"
    try:
        if isinstance(image, str | os.PathLike):
            with open(image, "rb") as file:  # noqa: PTH123
                return decode(file, size)
        given = image if isinstance(image, Image.Image) else _from_array(np.asarray(image))
        return Target(*size).resized(_upright_rgb(given).image)
    except UNREADABLE as error:
        raise UserError(f"{name} {fault_in_words(error, name)}.") from None


def benchmark_pixels(file: str | IO[bytes], size: tuple[int, int]) -> np.ndarray:
    """As the published figures were measured: not turned, decoded in full, resized bilinearly."""
    try:
        with _stored(file) as image:
            return Target(*size, as_benchmarks=True).resized(image.convert("RGB"))
    except UNREADABLE as error:
        name = str(getattr(file, "name", file))
        raise UserError(
            f"{name} {fault_in_words(error, name)}. Download or unpack the data set again."
        ) from None


def decode(file: IO[bytes], size: tuple[int, int] | Target) -> np.ndarray:
    target = Target(*size)
    with opened(file, target.least_side) as source:
        return target.resized(source.image)


@contextmanager
def opened(file: IO[bytes], least_side: int) -> Iterator[Opened]:
    """The image in RGB, and its shorter side as stored. A JPEG may shrink to `least_side`."""
    with _stored(file) as stored:
        shorter_side, kind = min(stored.size), "JPEG" if stored.format == "MPO" else stored.format
        stored.draft(None, (least_side, least_side))
        with _one_huge_image if stored.width * stored.height > _HUGE_PIXELS else nullcontext():
            yield _upright_rgb(stored)._replace(
                shorter_side=shorter_side, format=kind or "", jpeg_quality=_jpeg_quality(stored)
            )


def _stored(file: str | IO[bytes]) -> Image.Image:
    # Pillow has no limit but a global one, which is below what phones now take.
    if Image.MAX_IMAGE_PIXELS is not None and Image.MAX_IMAGE_PIXELS < MAX_PIXELS:
        Image.MAX_IMAGE_PIXELS = MAX_PIXELS
    if is_camera_raw(str(getattr(file, "name", ""))):
        raise UnidentifiedImageError
    with suppress(Image.DecompressionBombError):
        stored = Image.open(file, formats=pillow_formats())
        if stored.width * stored.height <= MAX_PIXELS:
            return stored
    limit = f"is past the limit of {MAX_PIXELS // 10**6} megapixels: save a smaller copy"
    raise Image.DecompressionBombError(limit)


def _jpeg_quality(image: Image.Image) -> float:
    """libjpeg's setting that comes closest to the file's table for brightness."""
    if not (table := getattr(image, "quantization", {}).get(0)):
        return math.nan
    scale = 100 * sum(table) / _STANDARD_TABLE_SUM
    return round(100 - scale / 2 if scale <= 100 else 5000 / scale)


def _is_only_opened(image: JpegImagePlugin.JpegImageFile) -> bool:
    """If so, its file gives the very pixels of training, which decodes large JPEGs small."""
    return bool(image.tile and image.filename) and image.tell() == 0


def _upright_rgb(image: Image.Image) -> Opened:
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        _widen_planes(image)
    raw_mode = next((tile.args for tile in getattr(image, "tile", ())), None)
    image.load()  # Before the orientation is read, since this is where Pillow turns a TIFF.
    mended = _without_false_alpha(image) or _with_keyed_alpha(image, str(raw_mode))
    rgb, turn = _rgb(mended or image), _turn(image)
    is_mended = mended is not None or _white(image) not in (None, 65535)
    return Opened(rgb if turn is None else rgb.transpose(turn), min(rgb.size), is_mended)


def _turn(image: Image.Image) -> Image.Transpose | None:
    """A copy keeps its file's EXIF even once it is turned, so it has to show that it was not."""
    try:
        exif = image.getexif()
        if not isinstance(image, ImageFile.ImageFile):
            taken = exif.get_ifd(ExifTags.IFD.Exif)
            sides = (
                taken.get(ExifTags.Base.ExifImageWidth),
                taken.get(ExifTags.Base.ExifImageHeight),
            )
            if sides != image.size or image.width == image.height:
                return None
        return _TURNS.get(exif.get(ExifTags.Base.Orientation, 1))
    except UNREADABLE:
        return None  # Viewers show a photograph whose EXIF is damaged.


def _without_false_alpha(image: Image.Image) -> Image.Image | None:
    """A fourth channel may be padding, or a band such as infrared."""
    if image.mode != "RGBA" or image.format not in ("BMP", "DIB", "TGA", "TIFF"):
        return None
    least, most = image.getchannel("A").getextrema()
    is_band = image.format == "TIFF" and not any(_tag(image, ExifTags.Base.ExtraSamples, ()))
    return image.convert("RGB") if most == 0 or (is_band and least != 255) else None


def _with_keyed_alpha(image: Image.Image, raw_mode: str) -> Image.Image | None:
    key = image.info.get("transparency")
    scale = 1 if image.mode == "I;16" else _KEY_SCALES.get(raw_mode)
    if key is None or scale is None or (image.mode != "I;16" and not np.any(key)):
        return None
    is_clear = (np.atleast_3d(np.asarray(image)) == np.floor(np.multiply(key, scale))).all(axis=2)
    if not is_clear.any():
        return None
    colours = _eight_bits(image) if image.mode == "I;16" else np.asarray(image)
    return Image.fromarray(np.dstack([colours, np.where(is_clear, 0, 255).astype(np.uint8)]))


def _white(image: Image.Image) -> int | None:
    """The value of white in deep grey, if the file says."""
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format == "PPM"):
        return 2 ** _tag(image, ExifTags.Base.BitsPerSample, (16,))[0] - 1
    return None


def _tag(image: Image.Image, tag: int, default: Any = None) -> Any:
    return getattr(image, "tag_v2", {}).get(tag, default)


def _widen_planes(image: TiffImagePlugin.TiffImageFile) -> None:
    """Pillow would take uncompressed 16-bit colour planes for 8-bit ones, which gives noise."""
    if set(image.tag_v2.get(ExifTags.Base.BitsPerSample, ())) != {16}:
        return
    order = "L" if image.tag_v2.prefix == b"II" else "B"
    for at, tile in enumerate(image.tile):
        if isinstance(tile.args, tuple) and tile.args[0] in ("R", "G", "B", "A"):
            image.tile[at] = tile._replace(args=(f"{tile.args[0]};16{order}", *tile.args[1:]))


def _rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        image = Image.fromarray(_eight_bits(image))
    if not image.has_transparency_data:
        return image if image.mode == "RGB" else image.convert("RGB")
    rgba = image.convert("RGBA")
    canvas = Image.new("RGB", image.size, _BACKGROUND)
    canvas.paste(rgba, mask=rgba)
    return canvas


def _eight_bits(image: Image.Image) -> np.ndarray:
    """Scales deep grey, which Pillow's own conversion would clip at 255."""
    values = np.array(image, np.float32)
    black, white = (0.0, float(stated)) if (stated := _white(image)) else _range_of(values)
    if _tag(image, ExifTags.Base.PhotometricInterpretation) == _ZERO_IS_WHITE:
        black, white = white, black  # Pillow does this for 8 bits only.
    np.nan_to_num(values, copy=False, nan=black, posinf=white, neginf=black)
    values -= black
    values *= 255 / (white - black)
    return np.rint(values, out=values).clip(0, 255, out=values).astype(np.uint8)


def _range_of(values: np.ndarray) -> tuple[float, float]:
    """32-bit files do not say what white is. Takes a customary range if the values suit one."""
    finite = np.isfinite(values)
    low = float(values.min(where=finite, initial=np.inf))
    high = float(values.max(where=finite, initial=-np.inf))
    for least, white in ((-np.inf, 1), (16, 255), (4096, 65535)):
        if low >= 0 and least <= high <= white:
            return 0, white
    return low, high if high > low else low + 1


def _from_array(array: np.ndarray) -> Image.Image:
    pixels = array[..., 0] if array.ndim == 3 and array.shape[2] == 1 else array
    is_image = pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] <= 4)
    if pixels.dtype != np.uint8 or not is_image or not pixels.size:
        raise UserError(
            f"An image was given as {array.dtype} {list(array.shape)}. Give a path, a PIL image, "
            "or a uint8 array from 0 to 255 of shape [height, width] or [height, width, 3 or 4]."
        )
    return Image.fromarray(pixels)
