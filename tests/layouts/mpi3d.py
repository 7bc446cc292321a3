"""Small stand-ins for the MPI3D archive and for the authors' split files."""

import itertools

import numpy as np

PALETTE = [(200, 0, 0), (0, 200, 0), (0, 0, 200), (200, 200, 0), (0, 200, 200), (200, 0, 200)]


def draw(triples, side=64):
    """A bar per (colour, shape, serial), as long as its shape says. The first pixel holds them."""
    images = np.empty((len(triples), side, side, 3), np.uint8)
    for image, (color, shape, serial) in zip(images, triples, strict=True):
        image[:] = np.random.default_rng([color, shape, serial]).integers(40, size=(side, 1, 3))
        image[side // 4 : -side // 4, : (shape + 2) * side // 8] = PALETTE[color]
        image[0, 0] = color, shape, serial
    return images


def write_mpi3d(root, group_size=12, side=64, name="real.npz", save=np.savez_compressed):
    (root / "mpi3d").mkdir(parents=True, exist_ok=True)
    triples = list(itertools.product(range(6), range(6), range(group_size)))
    with (root / "mpi3d" / name).open("wb") as file:
        save(file, images=draw(triples, side))
    return root


def write_split_files(root, colors, seed, side=64):
    """8 training and 2 validation images of each seen group, and 2 test images of every group."""
    (root / "mpi3d").mkdir(parents=True, exist_ok=True)
    for split, serials in {"train": range(8), "valid": (8, 9), "test": (10, 11)}.items():
        triples = [
            (color, shape, serial)
            for color, shape, serial in itertools.product(range(6), range(6), serials)
            if split == "test" or (color - shape) % 6 < colors
        ]
        attributes = [(color, shape, 1, 2, 0, serial, 39) for color, shape, serial in triples]
        np.savez_compressed(
            root / "mpi3d" / f"mpi3d_real_{split}_K{colors}_seed{seed}.npz",
            data=draw(triples, side),
            attributes=np.array(attributes, np.uint8),
        )
    return root
