"""Made-up images in the layouts and at the sizes of real data sets, to measure time and memory."""

import io
import zipfile
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path

import numpy as np
from PIL import Image

MPI3D_SHAPE = (1_036_800, 64, 64, 3)
_CHUNK = 400


def write_mpi3d(root: Path) -> None:
    """Every pixel of an image holds the number of its group."""
    (root / "mpi3d").mkdir(parents=True)
    with (
        zipfile.ZipFile(
            root / "mpi3d/real.npz", "w", zipfile.ZIP_DEFLATED, compresslevel=1
        ) as file,
        file.open("images.npy", "w", force_zip64=True) as stream,
    ):
        header = {"descr": "|u1", "fortran_order": False, "shape": MPI3D_SHAPE}
        np.lib.format.write_array_header_1_0(stream, header)
        for start in range(0, MPI3D_SHAPE[0], _CHUNK):
            group = 36 * start // MPI3D_SHAPE[0]
            stream.write(np.full((_CHUNK, *MPI3D_SHAPE[1:]), group, np.uint8).tobytes())


def write_celeba(root: Path, sizes: tuple[int, int, int] = (162_770, 19_867, 19_962)) -> None:
    folder = root / "celeba"
    attributes, partition = ["image_id,Blond_Hair,Male"], ["image_id,partition"]
    for name, split, label, bias in _write_images(folder / "img_align_celeba", sizes, (178, 218)):
        attributes.append(f"{name},{2 * label - 1},{2 * bias - 1}")
        partition.append(f"{name},{split}")
    (folder / "list_attr_celeba.csv").write_text("\n".join(attributes))
    (folder / "list_eval_partition.csv").write_text("\n".join(partition))


def _write_images(
    folder: Path, sizes: tuple[int, int, int], size: tuple[int, int]
) -> Iterator[tuple[str, int, int, int]]:
    """JPEG files of smooth noise. Yields each one's name, split, label and bias."""
    rng, pictures = np.random.default_rng(0), []
    for _ in range(101):
        content, noise = io.BytesIO(), rng.integers(256, size=(8, 8, 3), dtype=np.uint8)
        Image.fromarray(noise).resize(size).save(content, "JPEG")
        pictures.append(content.getvalue())
    folder.mkdir(parents=True)
    for row, (split, picture) in enumerate(zip(np.repeat(range(3), sizes), cycle(pictures))):
        # A comment with its number keeps a cache from taking the file for a copy.
        comment = b"\xff\xfe\x00\x08" + b"%06d" % row
        (folder / f"{row:06}.jpg").write_bytes(picture[:2] + comment + picture[2:])
        yield f"{row:06}.jpg", int(split), row % 2, row // 2 % 2


def write_photos(folder: Path, count: int, size: tuple[int, int], seed: int = 0) -> list[Path]:
    """Smooth noise with a grain, so that the files are as large as photographs of that `size`."""
    folder.mkdir(parents=True, exist_ok=True)
    rng, paths = np.random.default_rng(seed), [folder / f"{row:05}.jpg" for row in range(count)]
    grain = rng.normal(0, 8, (*size[::-1], 1)).astype(np.int16)
    for path in paths:
        smooth = Image.fromarray(rng.integers(256, size=(12, 16, 3), dtype=np.uint8))
        pixels = np.asarray(smooth.resize(size)) + grain
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path, quality=90)
    return paths
