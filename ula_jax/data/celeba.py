"""Reads CelebA (Liu et al. 2015), as its authors or Kaggle distribute it."""

from ula_jax.data.types import Framing

_HEIGHT, _WIDTH = 218, 178
_PAPER_SIZE = 224


def stored_size(image_size: int) -> tuple[tuple[int, int], Framing]:
    """The (height, width) at which images are kept, and how a network sees them."""
    size = image_size or _PAPER_SIZE
    width = min(size, _WIDTH)
    return (round(_HEIGHT * width / _WIDTH), width), Framing(crop=width, size=size)
