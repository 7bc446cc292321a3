import numpy as np
import pytest

from tests.layouts.photos import painted, write_waterbirds
from ula_jax.config.settings import DataSettings
from ula_jax.data.benchmarks.waterbirds import read_waterbirds
from ula_jax.data.types import Framing
from ula_jax.errors import UserError

ARCHIVE = "waterbird_complete95_forest2water2"


@pytest.fixture
def root(tmp_path):
    return write_waterbirds(tmp_path)


def read(root, seed=0, **fields):
    return read_waterbirds(root, DataSettings(name="waterbirds", **fields), seed)


def rewrite(root, change):
    path = root / "waterbirds" / "metadata.csv"
    header, *rows = (line.split(",") for line in path.read_text().splitlines())
    path.write_text("".join(",".join(row) + "\n" for row in [header, *change(rows)]))


def test_images_keep_their_labels_and_bias(root):
    data = read(root)
    for examples, bias, groups in (
        (data.training.train, data.bias_labels.train, [26, 4, 2, 16]),
        (data.training.validation, data.bias_labels.validation, [4] * 4),
        (data.test.examples, data.test.bias, [4] * 4),
    ):
        assert examples.labels.dtype == bias.dtype == np.int32
        assert np.bincount(2 * examples.labels + bias).tolist() == groups
        np.testing.assert_array_equal(painted(examples.images), (examples.labels, bias))


@pytest.mark.parametrize(("image_size", "side", "crop"), [(0, 256, 224), (56, 64, 56)])
def test_sizes(root, image_size, side, crop):
    training = read(root, image_size=image_size).training
    assert training.train.images[:1].shape == (1, side, side, 3)
    assert training.framing == Framing(crop=crop)


def test_subsets_follow_the_seed_and_not_the_bias_or_the_order_of_rows(root):
    sizes = {"train_size": 20, "validation_size": 7, "test_size": 9}
    data = read(root, **sizes)
    parts = data.training.train, data.training.validation, data.test.examples
    assert list(map(len, parts)) == [20, 7, 9]
    assert read(root, seed=1, **sizes).training.fingerprint() != data.training.fingerprint()
    rewrite(root, lambda rows: [[*row[:4], "0", row[5]] for row in reversed(rows)])
    assert read(root, **sizes).training.fingerprint() == data.training.fingerprint()


@pytest.mark.parametrize(
    ("place", "given"), [(ARCHIVE, ""), (f"Waterbirds/{ARCHIVE}", ""), ("birds", "birds")]
)
def test_other_places(root, place, given):
    expected = read(root).training.fingerprint()
    (root / "new" / place).parent.mkdir(parents=True)
    folder = (root / "waterbirds").rename(root / "new" / place)
    (folder / "059.California_Gull" / "._Gull.jpg").touch()
    assert read(root / "new" / given).training.fingerprint() == expected


def test_a_table_that_lost_its_last_rows(root):
    rewrite(root, lambda rows: rows[:-3])
    with pytest.raises(UserError, match="ends at line 78 with no row for 3 of the images"):
        read(root)
    data = read(root, verify_checksums=False)
    assert len(data.training.train) + len(data.training.validation) + len(data.test.bias) == 77


def test_a_row_without_its_file(root):
    image = min(root.rglob("*.jpg"))
    image.unlink()
    with pytest.raises(UserError, match=f"{image.name} is missing"):
        read(root)


def test_a_missing_set(tmp_path):
    with pytest.raises(UserError, match=rf"(?s)missing from .*waterbirds.*{ARCHIVE}\.tar\.gz"):
        read(tmp_path / "absent")
