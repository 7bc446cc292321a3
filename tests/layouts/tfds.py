"""Small data sets as TFDS prepares them, written with its own feature specs and serialiser."""

import io

import numpy as np
from PIL import Image

VERSIONS = {"mnist": "3.0.1", "cifar10": "3.0.2", "celeb_a": "2.1.0"}
SIZES = {
    "mnist": {"train": 200, "test": 100},
    "cifar10": {"train": 200, "test": 100},
    "celeb_a": {"train": 48, "validation": 16, "test": 16},
}
_SHARDS = 2


def examples(name, split):
    """What `write_tfds` stores, in order. CelebA's images are the bytes of JPEG files."""
    rng = np.random.default_rng(list(f"{name} {split}".encode()))
    make = {"mnist": _digit, "cifar10": _photo, "celeb_a": _face}[name]
    return [make(index, rng) for index in range(SIZES[name][split])]


def write_tfds(root, name):
    import tensorflow_datasets as tfds
    from array_record.python.array_record_module import ArrayRecordWriter

    folder = root / name / VERSIONS[name]
    folder.mkdir(parents=True)
    features = _features(name)
    split_infos = []
    for split, size in SIZES[name].items():
        records = [
            features.serialize_example(example | {"image": _as_file(example["image"])})
            for example in examples(name, split)
        ]
        lengths = [size // _SHARDS] * _SHARDS
        for shard, length in enumerate(lengths):
            path = folder / f"{name}-{split}.array_record-{shard:05}-of-{_SHARDS:05}"
            writer = ArrayRecordWriter(str(path), "group_size:1")
            for record in records[shard * length : (shard + 1) * length]:
                writer.write(record)
            writer.close()
        split_infos.append(tfds.core.SplitInfo(name=split, shard_lengths=lengths, num_bytes=0))
    # Not through a builder, which would ask Google Cloud Storage about the data set.
    identity = tfds.core.DatasetIdentity(name, tfds.core.Version(VERSIONS[name]), folder, "")
    info = tfds.core.DatasetInfo(builder=identity, features=features)
    info.set_file_format("array_record")
    info.set_splits(tfds.core.SplitDict(split_infos))
    info.write_to_directory(folder)
    return root


def _features(name):
    from tensorflow_datasets import features

    label = features.ClassLabel(num_classes=10)
    if name == "mnist":
        return features.FeaturesDict({"image": features.Image(shape=(28, 28, 1)), "label": label})
    if name == "cifar10":
        image = features.Image(shape=(32, 32, 3))
        return features.FeaturesDict({"id": features.Text(), "image": image, "label": label})
    attributes, landmarks = _celeba_headings()
    return features.FeaturesDict(
        {
            "image": features.Image(shape=(218, 178, 3), encoding_format="jpeg"),
            "landmarks": dict.fromkeys(landmarks, np.int64),
            "attributes": dict.fromkeys(attributes, np.bool_),
            "identity": {"Identity_No": np.int64},
        }
    )


def _celeba_headings():
    from tensorflow_datasets.datasets.celeb_a import celeb_a_dataset_builder as builder

    return builder.ATTR_HEADINGS, builder.LANDMARK_HEADINGS


def _as_file(image):
    return io.BytesIO(image if isinstance(image, bytes) else _encode(image.squeeze(), "PNG"))


def _encode(pixels, file_format):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, file_format)
    return file.getvalue()


def _striped(label, shape, rng):
    image = rng.integers(100, size=shape, dtype=np.uint8)
    image[2 * label + 4 : 2 * label + 6] = 255
    return {"image": image, "label": label}


def _digit(index, rng):
    return _striped(index % 10, (28, 28, 1), rng)


def _photo(index, rng):
    return {"id": f"train_{index:05}", **_striped(index % 10, (32, 32, 3), rng)}


def _face(index, rng):
    names, landmarks = _celeba_headings()
    attributes = {name: bool(rng.integers(2)) for name in names}
    attributes |= {"Blond_Hair": index % 2 == 1, "Male": index % 4 > 1}
    pixels = np.full((218, 178, 3), rng.integers(100, size=3), np.uint8)
    pixels[:80] += np.uint8(150 * attributes["Blond_Hair"])
    return {
        "image": _encode(pixels, "JPEG"),
        "landmarks": dict.fromkeys(landmarks, 80),
        "attributes": attributes,
        "identity": {"Identity_No": index},
    }
