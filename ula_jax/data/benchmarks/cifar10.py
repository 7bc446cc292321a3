"""Finds and reads CIFAR-10 (Krizhevsky, 2009) as batch files or class folders, packed or not."""

import hashlib
import io
import lzma
import os
import pickletools
import re
import tarfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ula_jax.data.benchmarks.splits import (
    CleanImages,
    LabelledImages,
)
from ula_jax.data.cache import cached_arrays
from ula_jax.data.files import files_under, reading
from ula_jax.data.pixels import benchmark_pixels
from ula_jax.errors import UserError

CLASSES = (
    "airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck",
)  # fmt: skip
URL = "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz"
_BATCHES = (*(f"data_batch_{number}" for number in range(1, 6)), "test_batch")
_SPLITS = ("train", "test")
_IMAGE_BYTES = 3 * 32 * 32
_FORMAT_VERSION = 1  # Raise it with any change to what the same files are read as.
_CURE = "Download or unpack CIFAR-10 again."

# All are matched in lower case. CIFAR-100, CIFAR-10-C and cifar10c are other data sets.
_NAMED_CIFAR10 = re.compile(r"cifar[-_]?10(?!\d|[-_]?[cp]\b|\.\d)")
_ARCHIVE = re.compile(r"/[^./][^/]*\.(tar(\.gz|\.xz|\.bz2)?|tgz)$")
_BATCH = re.compile(rf"(?:.*/)?({'|'.join(_BATCHES)})(\.bin)?")
_IMAGE = re.compile(rf"(.*/)?(train|test)/({'|'.join(CLASSES)})/([^./][^/]*\.(?:png|jpe?g))")


def has_cifar10(root: Path) -> bool:
    return _find(root) is not None


def read_cifar10(root: Path) -> CleanImages:
    """The training and the test images, as uint8 [N, 32, 32, 3], with their classes."""
    found = _find(root)
    if found is None:
        raise UserError(
            f"CIFAR-10 is missing from {root / 'cifar10'}. Put {URL} there, packed or unpacked, "
            "or set data.root or ULA_DATA_DIR to a folder that has cifar10/. The Python archive "
            "works too, and so do PNG or JPEG files in train/airplane/ to test/truck/. "
            "Unpack a .zip file first."
        )
    source, paths = found

    def read() -> dict[str, np.ndarray]:
        files = _archive_members(source) if source.is_file() else _contents(paths)
        return _arrays(source, files)

    recipe = {"version": _FORMAT_VERSION, "source": str(source), "files": _identity(paths)}
    arrays = cached_arrays("cifar10", recipe, read)
    train, test = (LabelledImages(arrays[f"{s}_images"], arrays[f"{s}_labels"]) for s in _SPLITS)
    return train, test


def _find(root: Path) -> tuple[Path, list[str]] | None:
    """The best copy under `root`: its archive or folder, and the files to read."""
    batches: dict[str, list[str]] = {}
    images: dict[str, list[str]] = {}
    archives = []
    for path in _candidates(root):
        lowered = path.lower().replace(os.sep, "/")
        if _IMAGE.fullmatch(lowered):
            images.setdefault(path.rsplit(os.sep, 3)[0], []).append(path)
        elif _BATCH.fullmatch(lowered):
            batches.setdefault(str(Path(path).parent), []).append(path)
        elif _ARCHIVE.search(lowered) and any(map(_NAMED_CIFAR10.match, lowered.split("/")[-2:])):
            archives.append(path)
    # The official files come before images, which may have been through JPEG.
    official = [path for path in archives if re.search("python|binary", Path(path).name.lower())]
    copies = [
        *batches.items(),
        *((path, [path]) for path in official),
        *images.items(),
        *((path, [path]) for path in archives),
    ]
    return (Path(copies[0][0]), copies[0][1]) if copies else None


def _candidates(root: Path) -> Iterator[str]:
    """The files in `root`, and those in its folders that may be CIFAR-10's."""
    for entry in sorted(root.absolute().glob("*")):
        name = entry.name.lower()
        if entry.is_file():
            yield str(entry)
        elif _NAMED_CIFAR10.match(name) or name in _SPLITS:
            yield from sorted(f"{entry}/{name}" for name in files_under(entry))


def _identity(paths: list[str]) -> str:
    """Changes when a file is added, removed or written, and reads none of them."""
    with reading(paths[0]):
        stats = zip(paths, map(os.stat, paths), strict=True)
        described = repr([(path, stat.st_size, stat.st_mtime_ns) for path, stat in stats])
    return hashlib.sha256(described.encode()).hexdigest()


def _contents(paths: list[str]) -> Iterator[tuple[str, bytes]]:
    with reading(paths[0]):
        yield from ((path, Path(path).read_bytes()) for path in paths)


def _archive_members(path: Path) -> Iterator[tuple[str, bytes]]:
    """In one pass, since a compressed archive cannot seek."""
    try:
        with path.open("rb") as file, tarfile.open(fileobj=file) as archive:
            for member in archive:
                if member.isfile() and (content := archive.extractfile(member)):
                    yield f"{path}/{member.name}", content.read()
            # tarfile takes a cut between two members for the end, and stops before the checksum.
            if not archive.fileobj.read(-1).startswith(bytes(tarfile.BLOCKSIZE)):
                raise EOFError("it ends too early")
    except (tarfile.TarError, OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        reason = str(error).splitlines()[0].rstrip(":")
        raise UserError(f"{path} is truncated or damaged: {reason}. Download it again.") from None


def _arrays(source: Path, files: Iterable[tuple[str, bytes]]) -> dict[str, np.ndarray]:
    """The order of the images depends on their files' names alone."""
    batches: dict[str, LabelledImages] = {}
    images: dict[str, list[tuple[int, str, np.ndarray]]] = {"train": [], "test": []}
    for path, content in files:
        lowered = path.lower().replace(os.sep, "/")
        if image := _IMAGE.fullmatch(lowered):
            file = io.BytesIO(content)
            file.name = path
            images[image[2]].append(
                (CLASSES.index(image[3]), image[4], benchmark_pixels(file, (32, 32)))
            )
        elif batch := _BATCH.fullmatch(lowered):
            batches[batch[1]] = _parse_batch(path, content, is_binary=bool(batch[2]))

    arrays = {}
    for split, names in (("train", _BATCHES[:-1]), ("test", _BATCHES[-1:])):
        if batches:
            _require(source, [name for name in _BATCHES if name not in batches])
            pixels = np.concatenate([batches[name].images for name in names])
            labels = np.concatenate([batches[name].labels for name in names])
        else:
            rows = sorted(images[split], key=lambda row: row[:2])
            labels = np.array([label for label, _, _ in rows])
            absent = [f"{split}/{name}/" for k, name in enumerate(CLASSES) if k not in labels]
            _require(source, absent)
            pixels = np.stack([pixels for _, _, pixels in rows])
        arrays[f"{split}_images"] = np.ascontiguousarray(pixels)
        arrays[f"{split}_labels"] = labels.astype(np.int32)
    return arrays


def _require(source: Path, missing: list[str]) -> None:
    if missing:
        raise UserError(f"{source} lacks CIFAR-10's {', '.join(missing)}. {_CURE}")


def _parse_batch(path: str, content: bytes, is_binary: bool) -> LabelledImages:
    try:
        rows, labels = _binary_batch(content) if is_binary else _pickled_batch(content)
        if not np.isin(labels, range(len(CLASSES))).all():
            raise ValueError("it has labels outside 0 to 9")
    except ValueError as error:
        raise UserError(f"{path} is truncated or damaged: {error}. {_CURE}") from None
    return LabelledImages(rows.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), labels)


def _binary_batch(content: bytes) -> tuple[np.ndarray, np.ndarray]:
    """Each record is a label's byte, and then the image's."""
    if not content or len(content) % (1 + _IMAGE_BYTES):
        raise ValueError(f"its {len(content):,} bytes are not a whole number of images")
    records = np.frombuffer(content, np.uint8).reshape(-1, 1 + _IMAGE_BYTES)
    return records[:, 1:], records[:, 0]


def _pickled_batch(content: bytes) -> tuple[np.ndarray, np.ndarray]:
    """Collects the constants that follow each key of the pickled dict. Nothing in it is run."""
    fields: dict[str, list[Any]] = {"data": [], "labels": [], "batch_label": [], "filenames": []}
    constants: list[Any] = []
    for opcode, argument, _ in pickletools.genops(content):
        if opcode.name == "NEWTRUE":
            constants.append(True)
        elif argument is not None and re.search("INT|STRING|UNICODE|BYTE", opcode.name):
            # Latin-1 is how pickles, and so pickletools, hold bytes as text.
            is_bytes = isinstance(argument, bytes | bytearray)
            value = argument.decode("latin-1") if is_bytes else argument
            if value in fields:
                constants = fields[value]
            else:
                constants.append(value)
    labels = [value for value in fields["labels"] if isinstance(value, int)]
    data = fields["data"]
    pixels = max((value for value in data if isinstance(value, str)), key=len, default="")
    if not labels or _IMAGE_BYTES not in data or len(pixels) != len(labels) * _IMAGE_BYTES:
        raise ValueError("it does not hold rows of 3,072 bytes and a list of as many labels")
    # NumPy flags a column-major array just before its bytes, or by a letter from protocol 5 on.
    is_column_major = data[data.index(pixels) - 1] is True or "F" in data
    flat = np.frombuffer(pixels.encode("latin-1"), np.uint8)
    return flat.reshape(len(labels), -1, order="F" if is_column_major else "C"), np.array(labels)
