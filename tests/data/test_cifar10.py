import os
import pickle
import re

import numpy as np
import pytest

from tests.layouts import cifar
from ula_jax.data.benchmarks import cifar10
from ula_jax.data.benchmarks.cifar10 import has_cifar10, read_cifar10
from ula_jax.errors import UserError

SPLITS = cifar.cifar10_splits()
TEST_BATCH = "cifar10/cifar-10-batches-py/test_batch"


@pytest.fixture(autouse=True)
def cache(monkeypatch, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("ULA_CACHE_DIR", os.fspath(folder))
    return folder


def assert_reads(root, form, splits=SPLITS):
    assert has_cifar10(root)
    for read, written in zip(read_cifar10(root), splits, strict=True):
        if form.startswith(("png", "jpg")):
            written = written.take(np.argsort(written.labels, kind="stable"))
        assert (read.images.dtype, read.labels.dtype) == (np.uint8, np.int32)
        np.testing.assert_array_equal(read.labels, written.labels)
        error = np.abs(read.images.astype(int) - written.images).mean()
        assert error <= (15 if form.startswith("jpg") else 0)


def halve(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    return path


@pytest.mark.parametrize("form", cifar.FORMS)
def test_every_form_reads_from_the_root_and_from_one_level_too_deep(tmp_path, form):
    cifar.write_cifar10(tmp_path, form)
    assert_reads(tmp_path, form)
    assert_reads(tmp_path / "cifar10", form)


@pytest.mark.parametrize("form", cifar.FORMS)
def test_nesting_case_and_litter_change_nothing(tmp_path, form):
    folder = tmp_path / "CIFAR-10"
    cifar.write_cifar10(folder / "Download", form)
    for path in sorted(folder.rglob("*"), reverse=True):
        if path.is_file():
            path.with_name(f"._{path.name}").write_bytes(b"litter")
            twin = folder / "__MACOSX" / path.relative_to(folder)
            twin.parent.mkdir(parents=True, exist_ok=True)
            twin.write_bytes(b"litter")
        path.rename(path.with_name(path.name.upper()))
    assert_reads(tmp_path, form)


@pytest.mark.parametrize("kind", ["binary", "png"])
def test_an_archive_may_have_any_name_order_and_litter(tmp_path, kind):
    files = {f"./all/{name}": data for name, data in reversed(cifar.cifar10_files(kind).items())}
    litter = {"/._".join(name.rsplit("/", 1)): b"litter" for name in files}
    (tmp_path / "cifar10").mkdir()
    cifar.write_archive(tmp_path / "cifar10/images.tgz", files | litter, "w:gz")
    assert_reads(tmp_path, kind)


def test_the_official_archive_is_preferred_to_jpeg_files(tmp_path):
    cifar.write_cifar10(tmp_path, "jpg")
    assert_reads(cifar.write_cifar10(tmp_path, "python.tar"), "python")


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_imitation_of_python_2_is_a_real_pickle():
    batch = pickle.loads(cifar.python2_pickle(SPLITS[1]), encoding="bytes")
    assert batch[b"labels"] == SPLITS[1].labels.tolist()
    assert batch[b"data"][7, 1024 + 3 * 32 + 5] == SPLITS[1].images[7, 3, 5, 1]


@pytest.mark.parametrize("protocol", range(6))
@pytest.mark.parametrize(("key", "order"), [(str, "C"), (str.encode, "C"), (str, "F")])
def test_batches_that_python_3_has_rewritten(tmp_path, protocol, key, order):
    cifar.write_cifar10(tmp_path, "python")
    batch = {
        key("labels"): SPLITS[1].labels.tolist(),
        key("batch_label"): key("testing batch 1 of 1"),
        key("data"): np.array(cifar.planes(SPLITS[1]), order=order),
    }
    (tmp_path / TEST_BATCH).write_bytes(pickle.dumps(batch, protocol))
    assert_reads(tmp_path, "python")


def test_a_pickle_is_never_run(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (os.fspath(tmp_path / "ran"),)

    cifar.write_cifar10(tmp_path, "python")
    (tmp_path / TEST_BATCH).write_bytes(pickle.dumps({"data": MakesFolder()}))
    with pytest.raises(UserError, match="test_batch is truncated or damaged"):
        read_cifar10(tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("data", "labels", "cause"),
    [
        (SPLITS[1].images, [1] * 100, "rows of 3,072 bytes"),
        (cifar.planes(SPLITS[1]), [1] * 99, "as many labels"),
        (cifar.planes(SPLITS[1]), [10] * 100, "outside 0 to 9"),
    ],
)
def test_a_batch_of_something_else_is_refused(tmp_path, data, labels, cause):
    cifar.write_cifar10(tmp_path, "python")
    (tmp_path / TEST_BATCH).write_bytes(pickle.dumps({"data": data, "labels": labels}))
    with pytest.raises(UserError, match=cause):
        read_cifar10(tmp_path)


@pytest.mark.parametrize("form", cifar.FORMS)
def test_a_truncated_file_is_named(tmp_path, form):
    cifar.write_cifar10(tmp_path, form)
    path = max(tmp_path.rglob("*"), key=lambda path: path.is_file() and path.stat().st_size)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2 + 1])
    with pytest.raises(UserError, match=f"{re.escape(str(path))} is .*truncated"):
        read_cifar10(tmp_path)


def test_an_archive_that_is_cut_between_two_images_is_named(tmp_path):
    path = cifar.write_cifar10(tmp_path, "png.tar") / "cifar10/cifar10-png.tar"
    content = path.read_bytes()
    path.write_bytes(content[: content.rindex(b"test/")])
    with pytest.raises(UserError, match=r"png\.tar is truncated or damaged: it ends too early"):
        read_cifar10(tmp_path)


@pytest.mark.parametrize("content", [b"", b"<html>Not found</html>"])
def test_a_failed_download_is_named(tmp_path, content):
    (tmp_path / "cifar-10-python.tar.gz").write_bytes(content)
    with pytest.raises(UserError, match=r"python\.tar\.gz is truncated or damaged"):
        read_cifar10(tmp_path)


def test_a_truncated_image_in_an_archive_is_named(tmp_path):
    files = cifar.cifar10_files("jpg")
    name = list(files)[17]
    cifar.write_archive(tmp_path / "cifar10.tar", files | {name: files[name][:-100]})
    with pytest.raises(UserError, match=f"cifar10.tar/{name} is truncated"):
        read_cifar10(tmp_path)


@pytest.mark.parametrize(
    ("form", "pattern", "named"),
    [("binary", "data_batch_3.bin", "data_batch_3"), ("png", "test/dog/*", "test/dog/")],
)
def test_a_missing_part_is_named(tmp_path, form, pattern, named):
    for path in list(cifar.write_cifar10(tmp_path, form).rglob(pattern)):
        path.unlink()
    with pytest.raises(UserError, match=f"lacks CIFAR-10's {named}\\."):
        read_cifar10(tmp_path)


def test_a_broken_link_is_named(tmp_path):
    (tmp_path / "cifar10").mkdir()
    (tmp_path / "cifar10/cifar-10-binary.tar.gz").symlink_to(tmp_path / "gone")
    with pytest.raises(UserError, match=r"binary\.tar\.gz cannot be read"):
        read_cifar10(tmp_path)


def test_other_data_sets_are_not_mistaken_for_it(tmp_path):
    for name in ("cifar-100-python.tar.gz", "CIFAR-10-C.tar", "cifar10c.tar.gz", "pets.tar"):
        (tmp_path / name).touch()
    (cifar.write_cifar10(tmp_path, "png") / "cifar10").rename(tmp_path / "cinic10")
    (tmp_path / "cifar10/3.0.2").mkdir(parents=True)
    (tmp_path / "cifar10/3.0.2/dataset_info.json").touch()
    assert not has_cifar10(tmp_path)
    assert not has_cifar10(tmp_path / "absent")
    with pytest.raises(UserError, match=re.escape(f"{tmp_path / 'cifar10'}. Put {cifar10.URL}")):
        read_cifar10(tmp_path)


def test_images_are_decoded_once_and_again_when_they_change(tmp_path, monkeypatch):
    read_cifar10(cifar.write_cifar10(tmp_path, "png.tar"))
    with monkeypatch.context() as patch:
        patch.delattr(cifar10, "benchmark_pixels")
        assert_reads(tmp_path, "png")
    assert_reads(cifar.write_cifar10(tmp_path, "png.tar", seed=1), "png", cifar.cifar10_splits(1))


def flip_a_pixel(path):
    content = bytearray(path.read_bytes())
    content[5000] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("damage", [halve, flip_a_pixel, os.remove])
def test_a_damaged_cache_is_named(tmp_path, cache, damage):
    read_cifar10(cifar.write_cifar10(tmp_path))
    [path] = cache.glob("*/*.npz")
    damage(path)
    with pytest.raises(UserError, match=re.escape(f"{path.parent} is damaged")):
        read_cifar10(tmp_path)


def test_an_unusable_cache_folder_is_named(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("ULA_CACHE_DIR", os.fspath(tmp_path / "file/cache"))
    with pytest.raises(UserError, match="Set ULA_CACHE_DIR"):
        read_cifar10(cifar.write_cifar10(tmp_path))
