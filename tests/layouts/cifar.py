"""A small made-up CIFAR-10 in each of the forms that users have."""

import io
import pickle
import struct
import tarfile

import numpy as np
from PIL import Image

from ula_jax.data.benchmarks.cifar10 import CLASSES
from ula_jax.data.benchmarks.splits import LabelledImages

ARCHIVES = {
    "binary.tar": ("cifar-10-binary.tar.gz", "w:gz"),
    "python.tar": ("cifar-10-python.tar.gz", "w:gz"),
    "png.tar": ("cifar10-png.tar", "w"),
    "jpg.tar": ("cifar10-jpeg.tar.xz", "w:xz"),
}
FORMS = ("binary", "python", "png", "jpg", *ARCHIVES)


def cifar10_splits(seed=0, sizes=(200, 100)):
    """The training and the test images. Each class is a noisy pattern of its own."""
    rng = np.random.default_rng(seed)
    patterns = np.kron(rng.integers(20, 220, (10, 4, 4, 3)), np.ones((8, 8, 1), int))
    splits = []
    for size in sizes:
        labels = (rng.permutation(size) % 10).astype(np.int32)
        images = patterns[labels] + rng.integers(16, size=(size, 32, 32, 3))
        splits.append(LabelledImages(images.astype(np.uint8), labels))
    return tuple(splits)


def write_cifar10(root, form="binary", seed=0):
    """Writes `cifar10_splits(seed)` under `root`/cifar10 in one of `FORMS`, and returns `root`."""
    folder = root / "cifar10"
    folder.mkdir(parents=True, exist_ok=True)
    files = cifar10_files(form.removesuffix(".tar"), seed)
    if form in ARCHIVES:
        name, mode = ARCHIVES[form]
        write_archive(folder / name, files, mode)
    else:
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
    return root


def write_archive(path, files, mode="w"):
    with tarfile.open(path, mode) as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


def cifar10_files(kind, seed=0):
    """Unpacked contents by path."""
    train, test = cifar10_splits(seed)
    if kind in ("png", "jpg"):
        return {
            f"{split}/{CLASSES[label]}/{row:04}.{kind}": _encoded(image, kind)
            for split, examples in (("train", train), ("test", test))
            for row, (image, label) in enumerate(zip(*examples, strict=True))
        }
    fifths = np.array_split(np.arange(len(train.labels)), 5)
    batches = {f"data_batch_{index + 1}": train.take(rows) for index, rows in enumerate(fifths)}
    # The official archives do not hold their batches in order.
    batches = dict(reversed((batches | {"test_batch": test}).items()))
    if kind == "python":
        files = {name: python2_pickle(batch) for name, batch in batches.items()}
        files["batches.meta"] = pickle.dumps({"label_names": list(CLASSES)}, 2)
        return {f"cifar-10-batches-py/{name}": content for name, content in files.items()}
    files = {
        f"{name}.bin": np.column_stack([batch.labels, planes(batch)]).astype(np.uint8).tobytes()
        for name, batch in batches.items()
    }
    files["batches.meta.txt"] = "\n".join(CLASSES).encode()
    return {f"cifar-10-batches-bin/{name}": content for name, content in files.items()}


def planes(batch):
    """A row per image: 1,024 bytes of red, then green, then blue."""
    return np.hstack([batch.images[..., channel].reshape(-1, 1024) for channel in range(3)])


def python2_pickle(batch):
    """The opcodes that Python 2 writes at protocol 2, which Python 3 cannot."""

    def short(text):
        return b"U" + bytes([len(text)]) + text.encode()

    rows = planes(batch)
    return b"".join(
        [
            b"\x80\x02}q\x01(" + short("data") + b"q\x02",
            b"cnumpy.core.multiarray\n_reconstruct\nq\x03cnumpy\nndarray\nq\x04K\x00\x85U\x01b\x87R",
            b"q\x05(K\x01" + struct.pack("<cHcH", b"M", len(rows), b"M", 3072) + b"\x86",
            b"cnumpy\ndtype\nq\x06U\x02u1K\x00K\x01\x87Rq\x07",
            b"(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb",
            b"\x89T" + struct.pack("<I", rows.size) + rows.tobytes() + b"tb",
            short("labels") + b"q\x08]q\x09(",
            *(b"K" + bytes([label]) for label in batch.labels),
            b"e" + short("batch_label") + b"q\x0a" + short("training batch 1 of 5") + b"q\x0b",
            short("filenames") + b"q\x0c]q\x0d(",
            *(short(f"thing_s_{row:06}.png") for row in range(len(rows))),
            b"eu.",
        ]
    )


def _encoded(image, kind):
    file = io.BytesIO()
    Image.fromarray(image).save(file, {"png": "PNG", "jpg": "JPEG"}[kind])
    return file.getvalue()
