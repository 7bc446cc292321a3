"""How well copies and hidden groups are found in real photographs.

    python -m experiments.copies

Edited copies are planted among images drawn from each set. The magnetic tiles (Huang et al. 2018,
github.com/abin24/Magnetic-tile-defect-datasets.) go in `tiles` in ULA_DATA_DIR. The thresholds
were chosen on the tiles, on MNIST, and on another draw from Imagenette, PACS and CelebA.
"""

import io
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from experiments.common import RESULTS, markdown_table, percent_and_spread, save
from ula_jax.data.sketches import sketch
from ula_jax.shortcuts.copies import Looks, alike, copies_across, copies_among

Edit = Callable[[Image.Image, np.random.Generator], Image.Image]
FOLDERS = {
    "imagenette": "imagenette/train",
    "pacs": "pacs",
    "scenes": "scenes/seg_train",
    "celeba": "celeba/img_align_celeba",
    "pets": "dogs_and_cats/train",
}
ORIGINALS, COPIES_PER_EDIT, SEEDS = 2000, 60, (0, 1, 2)


def resized(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    width, height = (np.array(image.size) * rng.uniform(0.4, 0.9)).astype(int).tolist()
    how = rng.choice(["BILINEAR", "BICUBIC", "LANCZOS"])
    return image.resize((width, height), Image.Resampling[how])


def recompressed(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    return as_jpeg(image, int(rng.integers(20, 70)))


def cropped(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Keeps 70% to 100% of each side, anywhere."""
    kept = rng.uniform(0.7, 1, 2) * image.size
    start = rng.random(2) * (image.size - kept)
    return image.crop(tuple(np.r_[start, start + kept].round().tolist()))


def mirrored(image: Image.Image, _: np.random.Generator) -> Image.Image:
    return ImageOps.mirror(image)


def turned(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    return image.rotate(90 * int(rng.integers(1, 4)), expand=True)


def combined(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    for edit in (cropped, mirrored, turned, resized, recompressed):
        image = edit(image, rng)
    return image


EDITS: tuple[Edit, ...] = (resized, recompressed, cropped, mirrored, turned, combined)


def as_jpeg(image: Image.Image, quality: int) -> Image.Image:
    image.save(file := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(file)


def read(path: Path) -> Image.Image:
    with Image.open(path) as image:
        return image.convert("RGB")


def root() -> Path:
    return Path(os.environ["ULA_DATA_DIR"])


def planted(name: str, seed: int) -> tuple[list[Path], np.ndarray, np.ndarray]:
    """The files, their sketches, and those of copies of the first ones, edit after edit."""
    rng, found = np.random.default_rng(seed), sorted((root() / FOLDERS[name]).rglob("*.*"))
    files = [found[at] for at in rng.permutation(len(found))[:ORIGINALS]]
    edits = [edit for edit in EDITS for _ in range(COPIES_PER_EDIT)]
    copies = [sketch(as_jpeg(e(read(f), rng), 90)) for e, f in zip(edits, files, strict=False)]
    return files, np.array([sketch(read(file)) for file in files]), np.array(copies)


def tiles() -> tuple[list[Path], np.ndarray, np.ndarray]:
    """The files, their sketches, and their objects, which the set does not state.

    A name holds the exposure and a frame number. A tile's frames are close, and of one size.
    """
    frames = {f: int(f.stem.split("_")[-1]) for f in sorted(root().glob("tiles/MT_*/Imgs/*.jpg"))}
    files = sorted(frames, key=frames.__getitem__)
    sizes = np.log([read(file).size for file in files])
    objects = np.arange(len(files))
    for at, file in enumerate(files):
        for before in reversed(range(max(at - 6, 0), at)):
            exposures = {files[row].stem[3] for row in np.flatnonzero(objects == objects[before])}
            is_close = frames[file] - frames[files[before]] < 400
            is_alike = np.abs(sizes[at] - sizes[before]).max() < 0.2
            if is_close and is_alike and file.stem[3] not in exposures:
                objects[at] = objects[before]
                break
    return files, np.array([sketch(read(file)) for file in files]), objects


def pairs(*partitions: np.ndarray) -> int:
    """How many pairs of rows all the partitions put together."""
    sizes = np.unique(np.stack(partitions), axis=1, return_counts=True)[1]
    return int(np.sum(sizes * (sizes - 1) // 2))


def measure_copies(name: str, seed: int) -> dict[str, Any]:
    """A pair that was not planted counts as false, though these sets hold duplicates."""
    files, originals, copies = planted(name, seed)
    truth = np.r_[np.arange(len(originals)), np.arange(len(copies))]
    numbers = copies_among(Looks(None, np.concatenate([originals, copies])))
    sources = copies_across(Looks(None, originals), Looks(None, copies)).reshape(len(EDITS), -1)
    hits = (sources == np.arange(len(copies)).reshape(sources.shape)).sum(axis=1)
    groups = np.bincount(alike(originals).groups)
    sets = (np.unique(truth[numbers == n]) for n in np.flatnonzero(np.bincount(numbers) > 1))
    names = [edit.__name__ for edit in EDITS]
    return {
        "set": name,
        "seed": seed,
        "precision": pairs(numbers, truth) / pairs(numbers),
        "recall": pairs(numbers, truth) / pairs(truth),
        "precision_by_edit": dict(zip(names, hits / (sources >= 0).sum(axis=1), strict=True)),
        "recall_by_edit": dict(zip(names, hits / COPIES_PER_EDIT, strict=True)),
        "not_planted": [
            [str(files[row].relative_to(root())) for row in rows] for rows in sets if len(rows) > 1
        ],
        "in_groups": int(groups[groups > 1].sum()),
        "largest_group": int(groups.max()),
    }


def measure_tiles() -> dict[str, Any]:
    _, sketches, objects = tiles()
    groups = alike(sketches).groups
    return {
        "set": "tiles",
        "images": len(objects),
        "objects": len(np.unique(objects)),
        "groups": int(groups.max()) + 1,
        "largest_group": int(np.bincount(groups).max()),
        "precision": pairs(groups, objects) / pairs(groups),
        "recall": pairs(groups, objects) / pairs(objects),
        "distinct_but_for_copies": int(copies_among(Looks(None, sketches)).max()) + 1,
    }


def summary(measured: list[dict[str, Any]], tiled: dict[str, Any]) -> str:
    names, lines = [edit.__name__ for edit in EDITS], []
    for name in FOLDERS:
        runs = [run for run in measured if run["set"] == name]
        shares = [[run[key] for run in runs] for key in ("precision", "recall")]
        shares += [[run["recall_by_edit"][edit] for run in runs] for edit in names]
        largest = max(run["largest_group"] for run in runs)
        lines.append([name, *map(percent_and_spread, shares), str(largest)])
    return (
        f"# Copies and hidden groups\n\n{COPIES_PER_EDIT} copies of each kind among {ORIGINALS:,} "
        f"images, in percent, over {len(SEEDS)} seeds. Each edit's column is its recall. A pair "
        "that was not planted counts as false, even if it is a duplicate. The largest group is "
        "among the originals alone.\n\n"
        + markdown_table(["set", "precision", "recall", *names, "largest group"], lines)
        + "\n\nThe {images:,} magnetic tiles are {objects} series of exposures, and fall into "
        "{groups} groups of at most {largest_group}. Of the pairs within a series, {recall:.1%} "
        "share a group. Of the pairs within a group, {precision:.1%} share a series.\n".format(
            **tiled
        )
    )


def main() -> None:
    measured = [measure_copies(name, seed) for name in FOLDERS for seed in SEEDS]
    tiled = measure_tiles()
    header = {"originals": ORIGINALS, "copies_per_edit": COPIES_PER_EDIT}
    save(RESULTS / "copies.jsonl", header, [*measured, tiled])
    (RESULTS / "copies.md").write_text(text := summary(measured, tiled))
    print(text)


if __name__ == "__main__":
    main()
