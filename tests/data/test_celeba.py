import numpy as np
import pytest

from tests.layouts.photos import painted, write_celeba
from ula_jax.config.settings import DataSettings
from ula_jax.data.benchmarks.celeba import has_celeba, read_celeba, stored_size
from ula_jax.data.types import Framing
from ula_jax.errors import UserError


@pytest.fixture
def root(tmp_path):
    return write_celeba(tmp_path)


def read(root, **fields):
    return read_celeba(root, DataSettings(name="celeba", **fields), seed=0)


@pytest.mark.parametrize("kaggle", [False, True])
def test_images_keep_their_labels_and_bias(tmp_path, kaggle):
    data = read(write_celeba(tmp_path, kaggle))
    for examples, bias, count in (
        (data.training.train, data.bias_labels.train, 48),
        (data.training.validation, data.bias_labels.validation, 16),
        (data.test.examples, data.test.bias, 16),
    ):
        assert examples.images.shape == (count, 218, 178, 3)
        assert examples.labels.dtype == bias.dtype == np.int32
        np.testing.assert_array_equal(painted(examples.images), (examples.labels, bias))


@pytest.mark.parametrize(
    ("image_size", "shape", "framing"),
    [(0, (218, 178), (178, 224)), (200, (218, 178), (178, 200)), (89, (109, 89), (89, 89))],
)
def test_stored_size(image_size, shape, framing):
    assert stored_size(image_size) == (shape, Framing(*framing))


def test_any_attribute_in_any_case(root):
    test = read(root, label_attribute="MALE", bias_attribute="blond_hair").test
    np.testing.assert_array_equal(painted(test.examples.images), (test.bias, test.examples.labels))
    with pytest.raises(UserError, match=r"'Blonde'.*5_o_Clock_Shadow, .*Blond_Hair, .*Young"):
        read(root, label_attribute="Blonde")
    with pytest.raises(UserError, match="are both 'male'"):
        read(root, label_attribute="male")


def test_the_bias_attribute_has_no_effect_on_training_data(root):
    first, second = (read(root, train_size=9, bias_attribute=name) for name in ("Male", "Young"))
    assert first.training.fingerprint() == second.training.fingerprint()


def test_tables_are_joined_by_name(root):
    expected = read(root).training.fingerprint()
    path = root / "celeba" / "list_eval_partition.txt"
    lines = path.read_text().splitlines()
    path.write_text("\n".join(reversed(lines)))
    assert read(root).training.fingerprint() == expected
    path.write_text("\n".join(lines[:-1]))
    with pytest.raises(UserError, match=r"partition\.txt has no row .*000080\.jpg on line 82"):
        read(root)


@pytest.mark.parametrize("given", ["", "CelebA"])
def test_the_folders_of_the_authors_drive(root, given):
    expected = read(root).training.fingerprint()
    for folder, part in zip(("Img", "Anno", "Eval"), sorted(root.glob("celeba/*")), strict=True):
        (root / "new" / "CelebA" / folder).mkdir(parents=True)
        part.rename(root / "new" / "CelebA" / folder / part.name)
    assert read(root / "new" / given).training.fingerprint() == expected


def test_what_is_missing_is_named(root):
    assert not has_celeba(root / "absent")
    with pytest.raises(UserError, match=r"(?s)missing from.*list_attr_celeba.*kaggle\.com"):
        read(root / "absent")
    (root / "celeba" / "list_eval_partition.txt").unlink()
    assert has_celeba(root)
    with pytest.raises(UserError, match=r"incomplete.*\n  list_eval_partition.*\nThey come"):
        read(root)


def test_a_part_of_the_images_is_a_stated_subset_and_a_few_gaps_are_a_fault(root):
    files = sorted(root.rglob("*.jpg"))
    files[0].unlink()
    with pytest.raises(UserError, match=r"000001\.jpg is missing"):
        read(root)
    for file in files[2::2]:
        file.unlink()
    data = read(root)
    assert "subset of CelebA, with 40 of its 80 images" in data.test.notes[0]
    np.testing.assert_array_equal(
        painted(data.test.examples.images), (data.test.examples.labels, data.test.bias)
    )


def test_validation_can_be_drawn_from_training(root):
    given, drawn = (read(root, validation_from=source) for source in ("given", "train"))
    parts = drawn.training.train, drawn.training.validation
    assert list(map(len, parts)) == [38, 10]
    digests = [digest for part in parts for digest in part.images.digests]
    assert sorted(digests) == sorted(given.training.train.images.digests)
    assert drawn.test.examples.images.fingerprint == given.test.examples.images.fingerprint
