import logging
import shutil
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.layouts.mpi3d import draw, write_mpi3d, write_split_files
from ula_jax.config.settings import DataSettings
from ula_jax.data.benchmarks import npz
from ula_jax.data.benchmarks.mpi3d import read_smpi3d
from ula_jax.errors import UserError


@pytest.fixture(autouse=True)
def cache(_no_real_data, tmp_path, monkeypatch):
    monkeypatch.setenv("ULA_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def read(root, seed=0, **fields):
    sizes = {"train_size": 60, "validation_size": 12, "test_size": 72}
    return read_smpi3d(root, DataSettings(name="smpi3d", **sizes | fields), seed)


def identities(data):
    """The (colour, shape, serial) of each split's images, once they are seen to fit the labels."""
    found = []
    for examples, colors in [
        (data.training.train, data.bias_labels.train),
        (data.training.validation, data.bias_labels.validation),
        (data.test.examples, data.test.bias),
    ]:
        with ThreadPoolExecutor(4) as pool:
            images = np.stack(list(pool.map(examples.images.read, range(len(examples)))))
        triples = images[:, 0, 0].tolist()
        assert colors.dtype == examples.labels.dtype == np.int32
        assert images.shape == examples.images.shape
        np.testing.assert_array_equal(images[:, 0, 0, :2].T, [colors, examples.labels])
        np.testing.assert_array_equal(images, draw(triples, images.shape[1]))
        found.append(set(map(tuple, triples)))
    return found


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_the_archive_gives_disjoint_systematic_splits(tmp_path, save):
    train, validation, test = identities(read(write_mpi3d(tmp_path, save=save)))
    assert (len(train), len(validation), len(train | validation | test)) == (60, 12, 144)
    assert len({triple[:2] for triple in train | validation}) == 12
    assert len({triple[:2] for triple in test}) == 36


def test_an_archive_with_an_axis_per_factor_reads_the_same(tmp_path):
    def save(file, images):
        np.savez(file, images=images.reshape(6, 6, 2, 6, 8, 8, 3))

    nested = read(write_mpi3d(tmp_path / "nested", side=8, save=save))
    assert identities(nested) == identities(read(write_mpi3d(tmp_path, side=8)))


def test_files_as_users_keep_them_have_the_same_fingerprint(tmp_path):
    clean = write_mpi3d(tmp_path / "clean", side=8)
    expected = read(clean).training.fingerprint()
    folder = tmp_path / "untidy" / "MPI3D" / "download"
    folder.mkdir(parents=True)
    shutil.copy(clean / "mpi3d/real.npz", folder / "MPI3D_real.npz")
    (folder / "._MPI3D_real.npz").write_bytes(b"junk")
    assert read(tmp_path / "untidy").training.fingerprint() == expected
    assert read(folder).training.fingerprint() == expected


def test_the_cache_is_reused_until_a_pixel_changes(tmp_path, cache, monkeypatch):
    first = read(write_mpi3d(tmp_path, side=8))
    with monkeypatch.context() as patch:
        patch.setattr(npz, "_stream_rows", lambda *_: pytest.fail("It was unpacked again."))
        read(tmp_path)
    write_mpi3d(tmp_path, side=8, save=lambda file, images: np.savez(file, images=~images))
    second = read(tmp_path)
    assert second.training.fingerprint() != first.training.fingerprint()
    np.testing.assert_array_equal(second.test.examples.images[:], ~first.test.examples.images[:])
    for path in cache.glob("*/images.bin"):
        path.write_bytes(b"short")
    with pytest.raises(UserError, match=r"images\.bin is incomplete"):
        read(tmp_path)


def test_memory_does_not_follow_the_archive(tmp_path):
    (tmp_path / "mpi3d").mkdir()
    images = np.broadcast_to(np.uint8(7), (36 * 300, 64, 64, 3))
    np.savez(tmp_path / "mpi3d/real.npz", images=images)
    tracemalloc.start()
    try:
        read(tmp_path, train_size=9000, colors_per_class=6)
        assert tracemalloc.get_traced_memory()[1] < images.nbytes / 4
    finally:
        tracemalloc.stop()


def test_split_files_are_read_whole_or_capped(tmp_path):
    write_split_files(tmp_path, colors=3, seed=4, side=8)
    whole = read(tmp_path, 4, colors_per_class=3, train_size=0, validation_size=999, test_size=0)
    capped = identities(read(tmp_path, 4, colors_per_class=3, test_size=40))
    assert [len(split) for split in identities(whole)] == [144, 36, 72]
    assert [len(split) for split in capped] == [60, 12, 40]


@pytest.mark.parametrize(
    ("source", "seed", "side", "logged"),
    [("auto", 0, 16, "split files"), ("auto", 1, 8, "archive"), ("original", 0, 8, "archive")],
)
def test_the_source_is_chosen_and_logged(tmp_path, caplog, monkeypatch, source, seed, side, logged):
    write_split_files(write_mpi3d(tmp_path, side=8), colors=2, seed=0, side=16)
    monkeypatch.setattr(logging.getLogger("ula_jax"), "propagate", True)
    with caplog.at_level(logging.INFO, "ula_jax"):
        assert read(tmp_path, seed, source=source).training.train.images.shape[1] == side
    assert f"from the {logged}" in caplog.text


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"source": "split_files"}, "mpi3d_real_valid_K2_seed0.npz, mpi3d_real_test_K2_seed0.npz"),
        ({"train_size": 0, "test_size": 0}, "180,000 training, 12 validation and 54,000 test"),
    ],
)
def test_settings_that_the_archive_cannot_meet(tmp_path, fields, message):
    with pytest.raises(UserError, match=message):
        read(write_mpi3d(tmp_path, side=8), **fields)


def test_another_variant_is_not_taken_for_the_real_one(tmp_path):
    with pytest.raises(UserError, match=r"(?s)real\.npz.*https://.*Found instead: mpi3d_toy\.npz"):
        read(write_mpi3d(tmp_path, side=8, name="mpi3d_toy.npz"))


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("damage", ["truncate", "flip"])
def test_a_broken_download_is_named_and_not_cached(tmp_path, cache, save, damage):
    path = write_mpi3d(tmp_path, side=8, save=save) / "mpi3d/real.npz"
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content[:-1000] if damage == "truncate" else content)
    with pytest.raises(UserError, match=r"real\.npz .* is cut short or damaged"):
        read(tmp_path)
    assert not list(cache.glob("*/images.bin"))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"imgs": np.zeros(1)}, r"no array `images`, only \['imgs'\]"),
        ({"images": np.zeros((36, 8, 8, 3))}, "as float64"),
        ({"images": np.zeros((36, 8, 8, 3), object)}, "as object"),
        ({"images": np.zeros((36, 8, 8, 3), np.uint8, order="F")}, "in F order"),
        ({"images": np.zeros((37, 8, 8, 3), np.uint8)}, "holds 37 images"),
    ],
)
def test_other_content_is_refused(tmp_path, arrays, message):
    np.savez(tmp_path / "real.npz", **arrays)
    with pytest.raises(UserError, match=message):
        read(tmp_path)


@pytest.mark.parametrize(
    "attributes", [np.zeros((3, 7)), np.zeros(2), np.full((2, 7), 6), np.zeros((2, 7), object)]
)
def test_attributes_that_do_not_fit_are_refused(tmp_path, attributes):
    path = write_split_files(tmp_path, 2, 0, side=8) / "mpi3d/mpi3d_real_test_K2_seed0.npz"
    np.savez(path, data=np.zeros((2, 8, 8, 3), np.uint8), attributes=attributes)
    with pytest.raises(UserError, match=path.name):
        read(tmp_path)


def test_a_cache_that_cannot_be_written_is_named(tmp_path, cache):
    cache.write_text("a file")
    with pytest.raises(UserError, match="Set ULA_CACHE_DIR"):
        read(write_mpi3d(tmp_path, side=8))
