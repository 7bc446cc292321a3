import io
import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from tests import support
from tests.layouts.tfds import VERSIONS, examples, write_tfds
from ula_jax.config.settings import DataSettings
from ula_jax.data.benchmarks import tfds
from ula_jax.data.types import Framing
from ula_jax.errors import UserError


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    root = tmp_path_factory.mktemp("tfds")
    for name in VERSIONS:
        write_tfds(root, name)
    return root


@pytest.fixture
def root(prepared, tmp_path):
    """A copy that a test may change."""
    return shutil.copytree(prepared, tmp_path / "tensorflow_datasets")


def celeba(root, seed=0, **fields):
    return tfds.read_tfds_celeba(root, DataSettings(name="celeba", **fields), seed)


@pytest.mark.parametrize(("name", "shape"), [("mnist", (28, 28)), ("cifar10", (32, 32, 3))])
def test_arrays_are_what_was_stored(prepared, name, shape):
    for split, read in zip(
        ("train", "test"),
        tfds.read_tfds_arrays(prepared, name, (28, 28) if name == "mnist" else (32, 32, 3)),
        strict=True,
    ):
        stored = examples(name, split)
        assert (read.images.dtype, read.labels.dtype) == (np.uint8, np.int32)
        np.testing.assert_array_equal(read.images, [e["image"].reshape(shape) for e in stored])
        np.testing.assert_array_equal(read.labels, [e["label"] for e in stored])


def test_celeba_takes_any_attribute_in_any_letter_case(prepared):
    data = celeba(prepared, label_attribute="SMILING", bias_attribute="wavy_hair")
    assert data.training.framing == Framing(crop=178, size=224)
    for split, read, bias in [
        ("train", data.training.train, data.bias_labels.train),
        ("validation", data.training.validation, data.bias_labels.validation),
        ("test", data.test.examples, data.test.bias),
    ]:
        stored = examples("celeb_a", split)
        assert read.labels.dtype == bias.dtype == np.int32
        assert read.labels.tolist() == [e["attributes"]["Smiling"] for e in stored]
        assert bias.tolist() == [e["attributes"]["Wavy_Hair"] for e in stored]
        with ThreadPoolExecutor(8) as pool:
            images = list(pool.map(read.images.read, range(len(read))))
        expected = [np.asarray(Image.open(io.BytesIO(e["image"]))) for e in stored]
        np.testing.assert_array_equal(images, expected)


def test_a_subset_keeps_images_with_their_labels_and_ignores_the_bias(prepared):
    sizes = {"train_size": 20, "validation_size": 6, "test_size": 7, "image_size": 32}
    data = celeba(prepared, **sizes)
    train = data.training.train
    assert (len(train), len(data.training.validation), len(data.test.examples)) == (20, 6, 7)
    assert train.images.shape == train.images[:].shape == (20, 39, 32, 3)
    np.testing.assert_array_equal(train.images[:][:, 0, 0, 0] > 125, train.labels)
    fingerprint = data.training.fingerprint()
    assert celeba(prepared, bias_attribute="Young", **sizes).training.fingerprint() == fingerprint
    other = celeba(prepared, seed=1, **sizes).training.train
    assert other.images.fingerprint != train.images.fingerprint


def test_labels_are_read_without_decoding_an_image(prepared, monkeypatch):
    monkeypatch.setattr(Image, "open", lambda *_: pytest.fail("An image was decoded."))
    assert celeba(prepared).training.train.labels.sum() == 24


def test_an_unknown_attribute_is_named_beside_the_choices(prepared):
    with pytest.raises(UserError, match=r"data\.bias_attribute is 'Blonde'.*Blond_Hair"):
        celeba(prepared, bias_attribute="Blonde")


def test_the_label_cannot_be_the_bias(prepared):
    with pytest.raises(UserError, match="are both 'male'"):
        celeba(prepared, label_attribute="male")


def test_a_moved_folder_and_a_root_one_level_off_read_the_same(prepared, root):
    expected = celeba(prepared).training.fingerprint()
    for given in (root, root.parent, root / "celeb_a"):
        assert celeba(given).training.fingerprint() == expected


def test_absent_or_unfinished_data_gets_the_command_that_prepares_it(root):
    assert tfds.has_tfds(root, "mnist")
    (root / "mnist/3.0.1").rename(root / "mnist/3.0.1.incompleteX1")
    assert not tfds.has_tfds(root, "mnist")
    with pytest.raises(UserError, match="tfds build mnist --file_format=array_record"):
        tfds.read_tfds_arrays(root, "mnist", (28, 28))


@pytest.mark.parametrize(
    ("change", "message"),
    [({"fileFormat": "tfrecord"}, "prepared as tfrecord"), ({"splits": []}, "no train split")],
)
def test_data_prepared_otherwise_gets_the_command_too(root, change, message):
    path = root / "mnist/3.0.1/dataset_info.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(UserError, match=f"(?s){message}.*--file_format=array_record"):
        tfds.read_tfds_arrays(root, "mnist", (28, 28))


@pytest.mark.parametrize("damage", ["delete", "truncate"])
@pytest.mark.parametrize("name", ["features.json", "mnist-test.array_record-00001-of-00002"])
def test_a_broken_file_is_named(root, name, damage):
    path = root / "mnist/3.0.1" / name
    if damage == "delete":
        path.unlink()
    else:
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(UserError, match=name):
        tfds.read_tfds_arrays(root, "mnist", (28, 28))


def test_without_the_package_the_extra_is_named(prepared, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow_datasets", None)
    assert tfds.has_tfds(prepared, "mnist")
    with pytest.raises(UserError, match=r"pip install .*\[tfds\]"):
        tfds.read_tfds_arrays(prepared, "mnist", (28, 28))


_ALONE = """
import os, sys
from pathlib import Path
from ula_jax.config.settings import DataSettings
from ula_jax.data.benchmarks import tfds

def refuse(what):
    print(what, file=sys.stderr, flush=True)
    os._exit(1)

def audit(event, _):
    if event in ("socket.connect", "socket.getaddrinfo"):
        refuse(event)

sys.addaudithook(audit)
root = Path(sys.argv[1])
assert tfds.has_tfds(root, "mnist") and "tensorflow_datasets" not in sys.modules

from tensorflow_datasets.core import DatasetInfo
from tensorflow_datasets.core.utils import gcs_utils
DatasetInfo.initialize_from_bucket = gcs_utils.gcs_path = lambda *_: refuse("the bucket")
tfds.read_tfds_arrays(root, "mnist", (28, 28))
tfds.read_tfds_arrays(root, "cifar10", (32, 32, 3))
tfds.read_tfds_celeba(root, DataSettings(), 0).test.examples.images[:]
assert "tensorflow" not in sys.modules
"""


def test_reading_uses_neither_the_network_nor_tensorflow(prepared):
    command = [sys.executable, "-c", _ALONE, prepared]
    done = subprocess.run(command, cwd=support.REPOSITORY, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
