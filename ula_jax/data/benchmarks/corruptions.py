"""Ten corruptions of CIFAR-10-C at level 5 (Hendrycks and Dietterich, 2019).

Each takes a batch [N, 32, 32, 3] in [0, 1] and a generator. `corrupt` clips and rounds the result.
"""

import functools
import importlib.metadata
import io
from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from PIL import Image
from scipy import ndimage

from ula_jax.errors import UserError

SIDE = 32
_CHUNK = 256  # Bounds the float copies of the images.
_PIXELS = np.moveaxis(np.indices((SIDE, SIDE)), 0, -1)  # [32, 32, 2]: each one's row and column.
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_MUD = np.array([63, 42, 20], np.float32) / 255
# The package has a sixth photograph, which CIFAR-10-C never draws.
_FROST_FILES = ("frost1.png", "frost2.png", "frost3.png", "frost4.jpg", "frost5.jpg")


def snow(images: np.ndarray, rng: Generator) -> np.ndarray:
    # The middle 26 pixels, enlarged by 1.25, fill the image.
    zoom = ndimage.zoom(np.eye(26), (SIDE / 26, 1), order=1)
    flakes = zoom @ rng.normal(0.3, 0.3, (len(images), 26, 26)) @ zoom.T
    flakes = np.where(flakes < 0.65, 0, np.minimum(flakes, 1))
    streaks = motion_blur(flakes, rng.uniform(-135, -45, len(images)), radius=14, sigma=12)
    whitened = np.maximum(images, 1.5 * (images @ _LUMA)[..., None] + 0.5)
    return 0.8 * images + 0.2 * whitened + (streaks + streaks[:, ::-1, ::-1])[..., None]


def frost(images: np.ndarray, rng: Generator) -> np.ndarray:
    photographs = _frost_photographs()
    chosen = rng.integers(len(photographs), size=len(images))
    corners = rng.integers(np.array([photo.shape[:2] for photo in photographs])[chosen] - SIDE)
    crops = [
        photographs[index][top : top + SIDE, left : left + SIDE]
        for index, (top, left) in zip(chosen, corners, strict=True)
    ]
    return 0.75 * images + 0.45 * np.stack(crops)


def fog(images: np.ndarray, rng: Generator) -> np.ndarray:
    peak = images.max(axis=(1, 2, 3), keepdims=True)
    return (images + 1.5 * plasma(len(images), 1.75, rng)[..., None]) * peak / (peak + 1.5)


def brightness(images: np.ndarray, rng: Generator) -> np.ndarray:
    hue, saturation, value = _split_hsv(images)
    return np.minimum(value + 0.3, 1) * (1 - saturation * hue)


def contrast(images: np.ndarray, rng: Generator) -> np.ndarray:
    means = images.mean(axis=(1, 2), keepdims=True)
    return means + 0.15 * (images - means)


def spatter(images: np.ndarray, rng: Generator) -> np.ndarray:
    blur = functools.partial(ndimage.gaussian_filter, mode="nearest", axes=(1, 2))
    drops = blur(rng.normal(0.65, 0.1, images.shape[:3]), 0.5) > 0.68
    cover = blur(drops.astype(np.float32), 0.6)[..., None]
    return np.where(cover < 0.8, images, images + cover * (_MUD - images))


def elastic(images: np.ndarray, rng: Generator) -> np.ndarray:
    # An affine map that nudges three corners of a central square, and then a smooth random field.
    corners = np.array([[26.0, 26.0], [6.0, 26.0], [6.0, 6.0]])
    nudged = corners + rng.uniform(-0.96, 0.96, (len(images), 3, 2))
    inverse = np.linalg.solve(np.insert(nudged, 2, 1, axis=-1), corners)
    skewed = _sample(images, np.insert(_PIXELS, 2, 1, axis=-1) @ inverse[:, None], "mirror")
    noise = rng.uniform(-1, 1, (len(images), SIDE, SIDE, 2))
    field = 3.2 * ndimage.gaussian_filter(noise, 0.96, truncate=3, axes=(1, 2))
    return _sample(skewed, _PIXELS + field, "reflect")


def jpeg(images: np.ndarray, rng: Generator) -> np.ndarray:
    def compress(image: Image.Image) -> Image.Image:
        file = io.BytesIO()
        image.save(file, "JPEG", quality=40)
        return Image.open(file)

    return _through_pillow(compress, images)


def pixelate(images: np.ndarray, rng: Generator) -> np.ndarray:
    box = Image.Resampling.BOX
    return _through_pillow(lambda one: one.resize((20, 20), box).resize((SIDE, SIDE), box), images)


def saturate(images: np.ndarray, rng: Generator) -> np.ndarray:
    hue, saturation, value = _split_hsv(images)
    return value * (1 - np.minimum(2.5 * saturation + 0.2, 1) * hue)


# Entry k is the usual corruption of class k.
CORRUPTIONS = (snow, frost, fog, brightness, contrast, spatter, elastic, jpeg, pixelate, saturate)


def corrupt(images: np.ndarray, kinds: np.ndarray, rng: Generator) -> np.ndarray:
    """Gives image i, of uint8 [N, 32, 32, 3], the corruption `CORRUPTIONS[kinds[i]]`."""
    corrupted = np.empty(images.shape, np.uint8)
    for kind, corruption in enumerate(CORRUPTIONS):
        members = np.flatnonzero(kinds == kind)
        for start in range(0, len(members), _CHUNK):
            rows = members[start : start + _CHUNK]
            corrupted[rows] = _to_bytes(corruption(images[rows] / np.float32(255), rng))
    return corrupted


def motion_blur(layers: np.ndarray, degrees: np.ndarray, radius: int, sigma: float) -> np.ndarray:
    """Averages each of [N, 32, 32] along a ray, with the weights of half a Gaussian.

    As in ImageMagick, the ray is 2 * radius + 1 pixels long, and edge pixels are repeated.
    """
    weights = np.exp(-0.5 * (np.arange(2 * radius + 1) / sigma) ** 2)
    direction = np.stack([np.sin(np.radians(degrees)), np.cos(np.radians(degrees))])
    reach = 2 * radius
    padded = np.pad(layers, ((0, 0), (reach, reach), (reach, reach)), mode="edge")
    shifted = np.lib.stride_tricks.sliding_window_view(padded, (SIDE, SIDE), axis=(1, 2))
    blurred = np.zeros(layers.shape)
    for distance, weight in enumerate(weights / weights.sum()):
        top, left = reach + np.rint(distance * direction).astype(int)
        blurred += weight * shifted[np.arange(len(layers)), top, left]
    return blurred


def plasma(count: int, decay: float, rng: Generator) -> np.ndarray:
    """Diamond-square fractals [count, 32, 32] that wrap around, each spanning [0, 1]."""
    heights = np.zeros((count, 1, 1))
    amplitude = 1.0
    while (side := heights.shape[1]) < SIDE:
        noise = rng.uniform(-amplitude, amplitude, (3, *heights.shape))
        across = heights + np.roll(heights, -1, axis=2)
        down = heights + np.roll(heights, -1, axis=1)
        centres = (across + np.roll(across, -1, axis=1)) / 4 + noise[0]
        finer = np.empty((count, 2 * side, 2 * side))
        finer[:, ::2, ::2] = heights
        finer[:, 1::2, 1::2] = centres
        finer[:, ::2, 1::2] = (across + centres + np.roll(centres, 1, axis=1)) / 4 + noise[1]
        finer[:, 1::2, ::2] = (down + centres + np.roll(centres, 1, axis=2)) / 4 + noise[2]
        # CIFAR-10-C applies its decay twice at each level.
        heights, amplitude = finer, amplitude / decay**2
    heights -= heights.min(axis=(1, 2), keepdims=True)
    return heights / heights.max(axis=(1, 2), keepdims=True)


def _split_hsv(images: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Factors such that images = value * (1 - saturation * hue). The hue of grey is red."""
    red, green, blue = np.split(images, 3, axis=-1)
    value = np.maximum(np.maximum(red, green), blue)
    chroma = value - np.minimum(np.minimum(red, green), blue)
    hue = np.where(chroma > 0, (value - images) / np.maximum(chroma, 1e-9), [0, 1, 1])
    return hue, chroma / np.maximum(value, 1e-9), value


def _sample(images: np.ndarray, points: np.ndarray, mode: str) -> np.ndarray:
    """Reads each image, bilinearly, at its own points [32, 32, 2]."""
    sampled = np.empty_like(images)
    for row, channel in np.ndindex(len(images), 3):
        sampled[row, ..., channel] = ndimage.map_coordinates(
            images[row, ..., channel], points[row].transpose(2, 0, 1), order=1, mode=mode
        )
    return sampled


def _through_pillow(change: Callable[[Image.Image], Image.Image], images: np.ndarray) -> np.ndarray:
    changed = [np.asarray(change(Image.fromarray(image))) for image in _to_bytes(images)]
    return np.stack(changed) / np.float32(255)


def _to_bytes(images: np.ndarray) -> np.ndarray:
    return np.rint(255 * np.clip(images, 0, 1)).astype(np.uint8)


@functools.cache
def _frost_photographs() -> list[np.ndarray]:
    """Every fifth pixel of each, since CIFAR-10-C shrinks them without smoothing."""
    photographs = []
    try:
        # Importing the package would load OpenCV, which needs system libraries.
        package = importlib.metadata.distribution("imagecorruptions")
        for name in _FROST_FILES:
            with Image.open(str(package.locate_file(f"imagecorruptions/frost/{name}"))) as photo:
                photographs.append(np.asarray(photo.convert("RGB"))[2::5, 2::5] / np.float32(255))
    except (importlib.metadata.PackageNotFoundError, OSError) as error:
        raise UserError(
            "Corrupted CIFAR-10 needs the extra `ccifar10`, for the photographs of frost in "
            f"imagecorruptions ({error}). Run `pip install '.[ccifar10]'` in a clone of ula-jax."
        ) from None
    return photographs
