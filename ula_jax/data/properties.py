"""The plain properties of an image that may give its class away, and the columns of a table."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from ula_jax.data.pixels import Opened

MEASURES = np.dtype(
    [
        *((name, "<f4") for name in ("light", "contrast", "warmth", "green", "chroma", "detail")),
        *((name, "<f4") for name in ("size", "aspect", "quality", "borders")),
        ("format", "S8"),
    ]
)
# Each measure's property, and the words for its low and its high values.
_MEANINGS = {
    "light": ("brightness", "darker", "brighter"),
    "contrast": ("contrast", "lower in contrast", "higher in contrast"),
    "warmth": ("colour cast", "bluer", "redder"),
    "green": ("colour cast", "more purple", "greener"),
    "detail": ("blur", "more blurred", "sharper"),
    "size": ("size", "smaller", "larger"),
    "aspect": ("aspect", "taller", "wider"),
    "quality": ("jpeg quality", "more compressed", "less compressed"),
    "borders": ("borders", "less bordered", "more bordered"),
}
OF_FILES = ("size", "aspect", "jpeg quality", "file type")  # The rest are of the picture.
_MEASURED_SIDE = 128  # About what a network sees.
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_FLAT, _GREY = 6, 1.0  # The range within a border's line, and the chroma of a grey image.
_MISSING = ("", "na", "n/a", "nan", "null", "none", "?", "-")


class Property(NamedTuple):
    """`values` has a number, which may be NaN, or a text for each example."""

    name: str
    values: np.ndarray
    low: str = "lower"
    high: str = "higher"
    is_column: bool = False

    def take(self, rows: np.ndarray | slice) -> "Property":
        return self._replace(values=self.values[rows])


def measure(source: Opened) -> tuple[float | bytes, ...]:
    """A record of `MEASURES`."""
    (width, height), shown = source.image.size, source.image
    if max(width, height) > _MEASURED_SIDE:
        size = min(width, _MEASURED_SIDE), min(height, _MEASURED_SIDE)
        shown = shown.resize(size, Image.Resampling.BOX)
    planes = np.array([np.asarray(band) for band in shown.split()], np.float32)
    (red, green, blue), luma = planes.mean(axis=(1, 2)), np.tensordot(_LUMA, planes, 1)
    light = float(luma.mean())
    scale = light + 8  # Exposure scales everything, and should show as brightness alone.
    return (
        light,
        luma.std() / scale,
        (red - blue) / scale,
        (green - (red + blue) / 2) / scale,
        np.ptp(planes, axis=0).mean(),
        _detail(luma),
        source.shorter_side * math.sqrt(max(width, height) / min(width, height)),
        width / height,
        source.jpeg_quality,
        _border_share(luma),
        source.format.encode(),
    )


def image_properties(measures: np.ndarray) -> list[Property]:
    named = [Property(name, measures[of], low, high) for of, (name, low, high) in _MEANINGS.items()]
    grey = np.where(measures["chroma"] < _GREY, "grey", "in colour")
    return [*named, Property("grey", grey), Property("file type", measures["format"].astype(str))]


def column_property(heading: str, cells: Sequence[str]) -> Property:
    """Numbers and ISO dates keep their order, unless the numbers only count the rows."""
    texts = np.array([cell.strip().lower()[:60] for cell in cells], object)
    distinct, index = np.unique(texts, return_inverse=True)
    known = np.array([text not in _MISSING for text in distinct], bool)
    for parse, low, high in ((_number, "lower", "higher"), (_date, "earlier", "later")):
        numbers = np.full(len(distinct), np.nan)
        try:
            numbers[known] = list(map(parse, distinct[known]))
        except ValueError:
            continue
        is_count = parse is _number and len(distinct) == len(cells) and not np.any(numbers % 1)
        if known.sum() > 2 and not is_count:
            return Property(heading, numbers[index], low, high, is_column=True)
        break
    return Property(heading, texts, is_column=True)


def _number(text: str) -> float:
    return number if math.isfinite(number := float(text.replace(",", "."))) else math.nan


def _date(text: str) -> float:
    return float(np.datetime64(text[:10].replace("/", "-").replace(":", "-"), "D").astype(int))


def _detail(luma: np.ndarray) -> float:
    """The energy of second differences over that of first ones, which blur lowers in any scene."""
    first, second = (
        sum(float(np.square(np.diff(luma, order, axis)).sum()) for axis in (0, 1))
        for order in (1, 2)
    )
    return second / (first + 1)


def _border_share(luma: np.ndarray) -> float:
    """How much of the height and the width lies in lines of one shade, from the edges in."""
    flat = [np.ptp(luma, axis=axis) <= _FLAT for axis in (0, 1)]
    return float(sum(np.cumprod(way).mean() for lines in flat for way in (lines, lines[::-1])) / 2)
