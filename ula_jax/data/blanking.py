"""The regions that `--mask` turns grey in every image."""

import hashlib
import re
from collections.abc import Sequence

import numpy as np

from ula_jax.data.images import Digests, LazyImages
from ula_jax.errors import UserError

Region = Sequence[float]  # Left, top, right and bottom, as fractions from the top left corner.
GREY = 128


def regions_in(text: str) -> tuple[Region, ...]:
    """Each four numbers are one.

    >>> regions_in("0,0,.2,.1\\n(0.9; 0; 1; 1)")
    ((0.0, 0.0, 0.2, 0.1), (0.9, 0.0, 1.0, 1.0))
    """
    try:
        numbers = list(map(float, re.findall(r"[^\s,;()\[\]]+", text)))
        boxes = np.reshape(numbers, (-1, 4))
    except ValueError:
        boxes = np.zeros((1, 4))
    if not ((boxes[:, :2] >= 0) & (boxes[:, :2] < boxes[:, 2:]) & (boxes[:, 2:] <= 1)).all():
        raise UserError(
            "--mask takes LEFT,TOP,RIGHT,BOTTOM as fractions of the image from 0 to 1, such as "
            f"--mask=0,0,0.2,0.1 for the top left corner, not {text!r}."
        )
    if len(boxes) and covered(boxes.tolist(), 100, 100).all():
        raise UserError("--mask covers the whole image. Leave some of it to learn from.")
    return tuple(map(tuple, boxes.tolist()))


def covered(regions: Sequence[Region], height: int, width: int) -> np.ndarray:
    """[height, width, 1]: the pixels that any of the regions touches."""
    marks = np.zeros((height, width, 1), bool)
    for region in regions:
        edges = np.round(np.multiply(region, [width, height] * 2), 6)
        left, top, right, bottom = np.r_[np.floor(edges[:2]), np.ceil(edges[2:])].astype(int)
        marks[top:bottom, left:right] = True
    return marks


def blanked(images: np.ndarray | LazyImages, regions: Sequence[Region]) -> np.ndarray | LazyImages:
    if not regions:
        return images
    if not isinstance(images, LazyImages):
        raise UserError("--mask needs images, and embeddings have no regions. Leave it out.")
    marks, digests = covered(regions, *images.shape[1:3]), images.digests
    salt = hashlib.sha256(marks.tobytes()).digest()
    return LazyImages(
        lambda row: np.where(marks, np.uint8(GREY), images.read(row)),
        images.shape,
        salt.hex() + images.fingerprint,
        None if digests is None else Digests(lambda row: salt + digests[row], len(images)),
    )
