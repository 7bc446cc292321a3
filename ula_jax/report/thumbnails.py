"""Pictures small enough to live inside the page, and the maps that are laid over them."""

import base64
import io
from collections.abc import Mapping

import numpy as np
from PIL import Image, ImageDraw

FULL_GALLERIES = 16  # Further classes get fewer and smaller pictures.
PAIRS_SHOWN = 100  # Of copies, in each set.
# In so few pixels, JPEG's blocks and blurred colours could be taken for the shortcut.
_LOSSLESS_SIDE = 48
_FOR, _AGAINST, _MOST_TINT = (255, 90, 0), (0, 110, 255), 0.75
_TITLE_HEIGHT, _GAP, _WIDEST = 16, 4, 4.0


def thumbnail(pixels: np.ndarray | Image.Image, side: int, aspect: float = 0.0) -> str:
    """A data URI for a uint8 [height, width, 3]. It is never cropped: cues sit in corners too.

    `aspect` gives it back the width over the height of its file.
    """
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    if aspect := aspect and np.clip(aspect, 1 / _WIDEST, _WIDEST):
        size = max(image.size) * np.minimum([aspect, 1 / aspect], 1)
        image = image.resize(np.maximum(size.round(), 1).astype(int).tolist())
    image.thumbnail((side, side), Image.Resampling.LANCZOS)
    kind = "png" if max(image.size) <= _LOSSLESS_SIDE else "jpeg"
    return f"data:image/{kind};base64,{base64.b64encode(encoded(image, kind)).decode()}"


def encoded(image: Image.Image, kind: str) -> bytes:
    image.save(file := io.BytesIO(), kind, quality=80, optimize=True)
    return file.getvalue()


def with_maps(pixels: np.ndarray, maps: Mapping[str, np.ndarray], side: int) -> Image.Image:
    """A titled panel for each map: orange where it speaks for the class, and blue against."""
    sheet = Image.new("RGB", (len(maps) * (side + _GAP) - _GAP, side + _TITLE_HEIGHT), "white")
    shown = np.asarray(Image.fromarray(pixels).convert("L").resize((side, side)))[..., None]
    for at, (title, evidence) in enumerate(maps.items()):
        levels = _spread(evidence / (np.abs(evidence).max() or 1), side, side)
        tint, share = np.where(levels > 0, _FOR, _AGAINST), _MOST_TINT * np.abs(levels).clip(0, 1)
        panel = Image.fromarray(np.uint8(shown * (1 - share) + tint * share))
        sheet.paste(panel, (at * (side + _GAP), _TITLE_HEIGHT))
        ImageDraw.Draw(sheet).text((at * (side + _GAP) + 2, 2), title, "black")
    return sheet


def showing_only(pixels: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """Grey, but for the parts that a coarse grid marks as `kept`."""
    return np.where(_spread(kept, *pixels.shape[:2]) > 0.5, pixels, np.uint8(128))


def _spread(grid: np.ndarray, height: int, width: int) -> np.ndarray:
    resized = Image.fromarray(np.float32(grid)).resize((width, height), Image.Resampling.BILINEAR)
    return np.asarray(resized)[..., None]
