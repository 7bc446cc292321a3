import shutil

import numpy as np
import pytest

from tests.layouts.photos import painted, write_dfa
from ula_jax.config.settings import DataSettings
from ula_jax.data.sources import SOURCES, load_dataset
from ula_jax.errors import UserError


@pytest.fixture
def root(tmp_path):
    return write_dfa(tmp_path, "cmnist")


def read(root, **fields):
    return load_dataset(
        DataSettings(**{"conflict_ratio": 0.05} | fields, root=str(root), source="dfa"), 0
    )


@pytest.mark.parametrize(("name", "side"), [("cmnist", 28), ("ccifar10", 32)])
def test_images_keep_their_labels_and_bias(tmp_path, name, side):
    data = read(write_dfa(tmp_path, name, "0.5"), name=name, conflict_ratio=0.005)
    for examples, bias, count in (
        (data.training.train, data.bias_labels.train, 50),
        (data.training.validation, data.bias_labels.validation, 20),
        (data.test.examples, data.test.bias, 100),
    ):
        assert examples.images.shape == (count, side, side, 3)
        np.testing.assert_array_equal(painted(examples.images, 10), (examples.labels, bias))


@pytest.mark.parametrize("train_size", [0, 20])
def test_training_data_ignores_the_bias_in_folders_and_names(root, train_size):
    expected = read(root, train_size=train_size).training.fingerprint()
    folder = root / "cmnist" / "5pct"
    for number, path in enumerate([*folder.glob("align/*/[01]*"), *folder.glob("conflict/*/*")]):
        label = path.parent.name
        other = "align" if "conflict" in path.parts else "conflict"
        path.rename(folder / other / label / f"{999 - number}_{label}_7.png")
    assert read(root, train_size=train_size).training.fingerprint() == expected


@pytest.mark.parametrize("given", ["", "CMNIST", "CMNIST/cmnist/5pct"])
def test_nesting_and_litter(root, given):
    expected = read(root).training.fingerprint()
    for litter in ("._1_2_3.png", ".DS_Store", "Thumbs.db"):
        (root / "cmnist" / "5pct" / "valid" / litter).touch()
    (root / "new" / "CMNIST" / "__MACOSX" / "5pct").mkdir(parents=True)
    (root / "cmnist").rename(root / "new" / "CMNIST" / "cmnist")
    assert read(root / "new" / given).training.fingerprint() == expected


def test_one_set_is_not_taken_for_the_other(root):
    assert SOURCES["cmnist"].readers["dfa"].is_there(root)
    assert not SOURCES["ccifar10"].readers["dfa"].is_there(root / "cmnist")
    with pytest.raises(UserError, match=r"(?s)missing from .*cifar10c.*github\.com"):
        read(root, name="ccifar10")


def test_an_absent_ratio_lists_the_others(root):
    with pytest.raises(UserError, match=r"is 0\.02, .* only 0\.005, 0\.05\."):
        read(write_dfa(root, "cmnist", "0.5"), conflict_ratio=0.02)


@pytest.mark.parametrize(
    ("lost", "message"),
    [("5pct/conflict", "conflict has no images"), ("test/4", "test has no images of class 4")],
)
def test_a_partial_download(root, lost, message):
    shutil.rmtree(root / "cmnist" / lost)
    with pytest.raises(UserError, match=message):
        read(root)


@pytest.mark.parametrize(
    ("name", "message"), [("1_2_2 (1).png", "is not named"), ("99_2_2.png", "is empty")]
)
def test_a_bad_file_is_named(root, name, message):
    (root / "cmnist" / "5pct" / "valid" / name).touch()
    with pytest.raises(UserError) as caught:
        read(root)
    assert f"{name} {message}" in str(caught.value)
