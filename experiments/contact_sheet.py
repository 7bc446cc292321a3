"""Draws docs/images/corruptions.png: real images of CIFAR-10 under each of the ten corruptions.

ULA_DATA_DIR=DIR python -m experiments.contact_sheet
"""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from ula_jax.config.settings import DataSettings
from ula_jax.data.benchmarks.cifar10 import CLASSES, read_cifar10
from ula_jax.data.benchmarks.corruptions import CORRUPTIONS, SIDE, corrupt
from ula_jax.data.sources import data_root

TARGET = Path(__file__).parents[1] / "docs" / "images" / "corruptions.png"
SHOWN = ("automobile", "bird", "horse", "ship")
TILE, GAP, HEADING = 3 * SIDE, 4, 40


def contact_sheet(images: np.ndarray, rng: np.random.Generator) -> Image.Image:
    """A row per image, and a column per corruption, headed by its name and its usual class."""
    columns = {"original": images} | {
        f"{corruption.__name__}\n({CLASSES[kind]})": corrupt(
            images, np.full(len(images), kind), rng
        )
        for kind, corruption in enumerate(CORRUPTIONS)
    }
    pitch = TILE + GAP
    sheet = Image.new("RGB", (GAP + len(columns) * pitch, HEADING + len(images) * pitch), "white")
    for column, (heading, tiles) in enumerate(columns.items()):
        left = GAP + column * pitch
        ImageDraw.Draw(sheet).text(
            (left + TILE / 2, GAP), heading, "black", anchor="ma", align="center", font_size=13
        )
        for row, tile in enumerate(tiles):
            enlarged = Image.fromarray(tile).resize((TILE, TILE), Image.Resampling.NEAREST)
            sheet.paste(enlarged, (left, HEADING + row * pitch))
    return sheet


def main() -> None:
    _, test = read_cifar10(data_root(DataSettings()))
    images = np.stack([test.images[test.labels == CLASSES.index(name)][0] for name in SHOWN])
    TARGET.parent.mkdir(exist_ok=True)
    contact_sheet(images, np.random.default_rng(0)).save(TARGET, optimize=True)


if __name__ == "__main__":
    main()
