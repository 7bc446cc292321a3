"""Made-up photographs with a class, a scene that mostly goes with it, and a stand-in for SigLIP."""

import json

import numpy as np
from PIL import Image

from ula_jax.cli import main

CLASSES = ("duck", "wren")
SIDE = 16


def write_photos(root, per_class, agreement, seed=0, dark=None):
    """A wren is a little greener than a duck. A duck's scene is mostly blue."""
    rng = np.random.default_rng(seed)
    for label, name in enumerate(CLASSES):
        (root / name).mkdir(parents=True)
        for index in range(per_class):
            scene = label if index < agreement * per_class else 1 - label
            pixels = rng.normal(120, 3, (SIDE, SIDE, 3)) + rng.normal(0, 4, 3)
            pixels[..., 1] += 12 * label
            pixels[..., (2, 0)[scene]] += 70
            pixels *= 0.4 if name == dark else 1
            place = ("lake", "sand")[scene]
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(
                root / name / f"{place}{index}.png"
            )
    return root


class ColourReader:
    """ "water" fits blue images, "a desert" red ones, and any other phrase fits by chance."""

    def likeness(self, images, phrases):
        red, _, blue = np.concatenate([each[:] for each in images if len(each)]).mean(axis=(1, 2)).T
        likeness = np.random.default_rng(0).normal(0, 0.01, (len(red), len(phrases)))
        for phrase, fit in (("water", blue - red), ("a desert", red - blue)):
            if phrase in phrases:
                likeness[:, phrases.index(phrase)] += fit / 1000
        return likeness


def ula(*arguments):
    return main(list(map(str, arguments)))


def audit_of(run):
    return json.loads((run / "audit.json").read_text())
