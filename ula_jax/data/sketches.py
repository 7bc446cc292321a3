"""A thumbnail of a kilobyte for each image, by which its copies are recognised."""

import numpy as np
from PIL import Image

_SIDE, _COLOUR_SIDE = 32, 4
SKETCH_SHAPE = (_SIDE + 1, _SIDE)


def sketch(image: Image.Image) -> np.ndarray:
    """uint8 [33, 32]: the whole image in grey, and a last row of [4, 4, 2] blueness and redness."""
    small = image.resize((_SIDE, _SIDE), Image.Resampling.BICUBIC, reducing_gap=8).convert("YCbCr")
    colours = np.asarray(small.reduce(_SIDE // _COLOUR_SIDE))[..., 1:]
    return np.vstack([np.asarray(small)[..., 0], colours.ravel()])
