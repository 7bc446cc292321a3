import shutil

import numpy as np
import pytest
from PIL import Image

from tests.layouts import own
from ula_jax.config.settings import DataSettings
from ula_jax.data.own import Wanted, as_pixels, describe, full_fingerprint, read_field, read_own
from ula_jax.errors import UserError


def read(root, seed=0, **settings):
    return read_own(DataSettings(name="own", root=str(root), **settings), seed)


def write(root, folders):
    for folder in folders:
        for name in ("0.png", "1.png"):
            own.write_image(root / folder / name)
    return root


def sizes(dataset):
    return len(dataset.training.train), len(dataset.training.validation), len(dataset.test.examples)


def test_class_folders(tmp_path):
    dataset = read(own.write_class_folders(tmp_path, ("7", "10", "café noir"), 20))
    catalog, train = dataset.catalog, dataset.training.train
    assert catalog.class_names == ("7", "10", "café noir")
    assert (sizes(dataset), catalog.warnings, catalog.bias_names) == ((54, 6, 0), (), ())
    assert dataset.training.validation.labels.tolist() == [1, 1, 0, 0, 2, 2]
    assert (dataset.test.num_bias, set(dataset.bias_labels.train)) == (0, {-1})
    np.testing.assert_array_equal(own.painted(train.images)[0], train.labels)
    expected = [as_pixels(tmp_path / name, (12, 12)) for name in catalog.train]
    np.testing.assert_array_equal(train.images[:], expected)
    assert read(tmp_path, 1).catalog.validation != catalog.validation
    assert read(tmp_path, workers=0).catalog == catalog


@pytest.mark.parametrize(
    ("folders", "classes", "expected"),
    [
        ("Training/a Training/b VALID/A Valid/b Testing/a", "a b", (4, 4, 2)),
        ("zip/set/train/a zip/set/train/b zip/set/dev/a", "a b", (4, 2, 0)),
        ("zip/a zip/b/x zip/b/y/z", "a b", (4, 2, 0)),
        ("train/a train/b", "a b", (2, 2, 0)),
        ("train/a train/b eval/a", "a b", (2, 2, 2)),
        ("train/a train/b eval/a my_test/a my_test/b", "a b", (2, 2, 4)),
        ("train/train/a train/train/b test/a/x test/a/y", "a b", (2, 2, 4)),
        ("seg_train/seg_train/a seg_train/seg_train/b seg_test/seg_test/b", "a b", (2, 2, 2)),
        ("bus test train", "bus test train", (3, 3, 0)),
        ("train/bus train/train test/train", "bus train", (2, 2, 2)),
        ("train/caf\xe9 train/b val/cafe\u0301 val/\xa0b", "b caf\xe9", (4, 4, 0)),
        ("train/a train/A val/A", "A a", (4, 2, 0)),
        ("train/a train/b test", "a b", (2, 2, 0)),
        ("x_train/x_train/a x_train/x_train/b x_test/x_test/b x_pred/x_pred", "a b", (2, 2, 2)),
        ("Train_set/a Train_set/b Val2/a extra", "a b", (4, 2, 0)),
        ("train/a/images train/b/images val/images test/unknown", "a b", (2, 2, 0)),
        (
            "bullet_train/x bullet_train/y car/z test_tube/w",
            "bullet_train car test_tube",
            (5, 3, 0),
        ),
    ],
)
def test_layouts(tmp_path, folders, classes, expected):
    dataset = read(write(tmp_path, folders.split(" ")))
    assert (dataset.catalog.class_names, sizes(dataset)) == (tuple(classes.split()), expected)


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        ("", "holds no images"),
        (".", "no class folders"),
        ("train test", "no class folders"),
        ("cat", "only one class to train on, 'cat'"),
        ("test/a test/b", "no labelled training images"),
        ("train/a train/b val/x val/y", "no class in both training"),
        ("train/a train/b holdout/a", "may be a split or a class"),
    ],
)
def test_layouts_that_are_refused(tmp_path, folders, message):
    (tmp_path / "labels.csv").write_text("a,b\n1,2")
    with pytest.raises(UserError, match=message):
        read(write(tmp_path, folders.split()))


def test_litter_changes_nothing(tmp_path):
    before = read(own.write_split_folders(tmp_path))
    for name in (".DS_Store", "train/cat/._00.png", "val/dog/Thumbs.db", "train/cat/00.txt"):
        (tmp_path / name).write_bytes(b"litter")
    write(tmp_path, ["__MACOSX/train/cat", "train/.ipynb_checkpoints", "train/cat/@eaDir"])
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs/model.safetensors").touch()
    (tmp_path / "train/cat/loop").symlink_to(tmp_path)
    after = read(tmp_path)
    assert (after.catalog, full_fingerprint(after)) == (before.catalog, full_fingerprint(before))


def test_nothing_is_left_out_in_silence(tmp_path, caplog):
    caplog.set_level("WARNING", "ula_jax")
    write(tmp_path, ["train/a", "train/b", "val/a", "val/c"])
    own.write_image(tmp_path / "train/loose.png")
    own.write_image(tmp_path / "train/a/bare.png").rename(tmp_path / "train/a/bare")
    (tmp_path / "train/a/film.mp4").touch()
    catalog = read(tmp_path).catalog
    assert catalog.class_names == ("a", "b", "c")
    assert "train/a/bare" in catalog.train
    expected = ["film.mp4", "loose.png", "training split lacks 1 class: c", "lacks 1 class: b"]
    assert all(text in line for text, line in zip(expected, catalog.warnings, strict=True))
    assert tuple(caplog.messages) == catalog.warnings


def test_a_class_folder_without_images_gets_a_warning(tmp_path):
    own.write_split_folders(tmp_path)
    (tmp_path / "train/fox").mkdir()
    (tmp_path / "train/fox/film.mp4").touch()
    catalog = read(tmp_path).catalog
    assert catalog.class_names == own.CLASSES
    assert catalog.warnings == ("Left out 1 folder with no images: train/fox/.",)


def test_splits_within_classes_get_a_warning(tmp_path):
    (warning,) = read(write(tmp_path, ["a/train", "a/test", "b/train", "b/test"])).catalog.warnings
    assert "(test, train) were not read as splits" in warning


@pytest.mark.parametrize("white", [4095, 65535])
def test_twelve_bits_in_sixteen_get_a_warning(tmp_path, white):
    rng = np.random.default_rng(0)
    for path in write(tmp_path, "ab").rglob("*.png"):
        Image.fromarray(rng.integers(0, white, (8, 8), np.uint16)).save(path)
    warnings = " ".join(read(tmp_path).catalog.warnings)
    assert ("Found 4 images that are nearly black" in warnings) == (white == 4095)


def test_unreadable_images_are_listed_together_and_skipped_on_request(tmp_path):
    before = read(own.write_class_folders(tmp_path))
    (tmp_path / "cat/cut.png").write_bytes((tmp_path / "cat/00.png").read_bytes()[:100])
    (tmp_path / "cat/gone.jpg").symlink_to("nowhere")
    (tmp_path / "cat/phone.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    Image.new("RGB", (8, 8)).save(tmp_path / "cat/raw.nef", "TIFF")
    for index in range(20):
        (tmp_path / f"dog/empty{index}.jpg").touch()
    with pytest.raises(UserError) as refusal:
        read(tmp_path)
    for text in (
        *("24 of 44 images", "cut.png is truncated", "gone.jpg is missing", "is HEIC", "is NEF"),
        *("empty0.jpg is empty", "and 4 more", "--skip-unreadable"),
    ):
        assert text in str(refusal.value)
    after = read(tmp_path, skip_unreadable=True)
    assert full_fingerprint(after) == full_fingerprint(before)
    assert after.catalog.warnings[0].startswith("Skipped 24 unreadable images: cat/cut.png")


def test_identical_images_get_a_warning_even_in_another_format(tmp_path):
    own.write_split_folders(tmp_path)
    with Image.open(tmp_path / "train/cat/03.png") as image:
        image.save(tmp_path / "test/dog/copy.bmp")
    leak, conflict = read(tmp_path).catalog.warnings
    assert "training split: test/dog/copy.bmp = train/cat/03.png" in leak
    assert "another label: train/cat/03.png = test/dog/copy.bmp" in conflict


@pytest.mark.parametrize(
    ("settings", "side"),
    [({}, 8), ({"enlargement": 3.5}, 21), ({"enlargement": 32}, 192), ({"image_size": 300}, 300)],
)
def test_the_side_follows_the_training_images(tmp_path, settings, side):
    own.write_class_folders(tmp_path / "train", per_class=2, size=(20, 6))
    own.write_class_folders(tmp_path / "test", per_class=3, size=(40, 40))
    assert read(tmp_path, **settings).test.examples.images[:1].shape == (1, side, side, 3)


def test_hashes_follow_the_content_and_not_the_place(tmp_path):
    before = read(own.write_split_folders(tmp_path / "a"))
    digests = before.training.train.images.digests
    assert full_fingerprint(
        read(shutil.copytree(tmp_path / "a", tmp_path / "b"))
    ) == full_fingerprint(before)
    assert set(digests).isdisjoint(read(tmp_path / "a", image_size=9).training.train.images.digests)

    own.write_image(tmp_path / "b/test/dog/01.png", label=3)
    assert full_fingerprint(read(tmp_path / "b")) != full_fingerprint(before)

    own.write_image(tmp_path / "a/train/cat/01.png", label=3)
    after = read(tmp_path / "a")
    assert [d in digests for d in after.training.train.images.digests] == [1, 0] + [1] * 18
    assert after.training.fingerprint() != before.training.fingerprint()
    with pytest.raises(UserError, match=r"01\.png was checked at the start, but now has changed"):
        before.training.train.images[:]


def test_a_name_that_is_not_utf8_can_be_read_and_printed(tmp_path):
    dataset = read(write(tmp_path, ["b", "caf\udce9"]))
    assert dataset.catalog.class_names == ("b", r"caf\xe9")
    assert dataset.training.train.images[:].shape == (2, 12, 12, 3)
    assert dataset.catalog.train[1].startswith(r"caf\xe9/")


def test_an_unlabelled_split_and_hidden_classes_are_named(tmp_path):
    write(tmp_path, ["train/a", "train/b", "train/.22", "test/images"])
    hidden, unlabelled = read(tmp_path).catalog.warnings
    assert hidden.startswith("Left out 1 hidden folder with images: train/.22/.")
    assert unlabelled.startswith("Left out 2 images of test/, which has no class folders")


def test_further_splits_are_test_sets(tmp_path):
    splits = ("train", "val", "test", "test_hard")
    dataset = read(write(tmp_path, [f"{split}/{name}" for split in splits for name in "ab"]))
    assert (sizes(dataset), list(dataset.other_tests)) == ((4, 4, 4), ["test_hard"])


@pytest.mark.parametrize("top", ["", "zip/train/"])
def test_the_same_subfolders_everywhere_raise_a_question(tmp_path, top):
    write(tmp_path, [f"{top}{one}" for one in ("art/a", "art/b", "art/c", "photo/a", "photo/b")])
    with pytest.raises(UserError, match=r"level1 has art, photo, and level2 has a, b\. .*--column"):
        read(tmp_path)
    assert read(tmp_path, columns="label=level1").catalog.class_names == ("art", "photo")
    for columns in ("label=level2\nbias=level1", "bias=level1"):
        dataset = read(tmp_path, columns=columns)
        catalog = dataset.catalog
        assert (catalog.class_names, catalog.bias_names) == (("a", "b", "c"), ("art", "photo"))
        assert dataset.bias_labels.train.tolist() == ["photo" in name for name in catalog.train]
    with pytest.raises(UserError, match="label=kind does not fit"):
        read(tmp_path, columns="label=kind")


def test_levels_of_folders_as_splits_and_groups(tmp_path):
    write(tmp_path, [f"{a}/{b}/{c}/{a}" for a in "pq" for b in ("train", "test") for c in "ab"])
    with pytest.raises(UserError, match="--column split=level2"):
        read(tmp_path)
    dataset = read(tmp_path, columns="split=level2\nlabel=level3\ngroup=level1")
    assert (dataset.catalog.class_names, sizes(dataset)) == (("a", "b"), (4, 4, 8))
    assert dataset.training.groups.tolist() == [0] * 4 + [1] * 4


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("{c}/{n}.png", "{c}/{n}_mask.png"),
        ("{c}/{n}.png", "{c}/{n}-gt.png"),
        ("{c}/Imgs/{n}.jpg", "{c}/Imgs/{n}.png"),
        ("{c}/{n}.tif", "{c}/{n}.png"),
        ("{c}/images/{n}.png", "{c}/masks/{n}.png"),
        ("{c}/{c}{n}.png", "ground_truth/{c}{n}_segmentation.png"),
    ],
)
def test_masks_are_left_out(tmp_path, image, mask):
    names = [{"c": name, "n": n} for name in own.CLASSES for n in range(3)]
    for name in names:
        own.write_image(tmp_path / image.format(**name))
    before = full_fingerprint(read(tmp_path))
    for name in names:
        (path := tmp_path / mask.format(**name)).parent.mkdir(exist_ok=True)
        Image.fromarray(np.pad(np.full((4, 4), 255 * (name["n"] % 2), np.uint8), 4)).save(path)
    dataset = read(tmp_path)
    assert full_fingerprint(dataset) == before
    (warning,) = dataset.catalog.warnings
    assert warning.startswith("Left out 6 files that look like masks")
    assert len(read_field(tmp_path, ("x", "y"), Wanted((8, 8, 3))).examples) == 6


def test_photographs_that_are_named_like_masks_stay(tmp_path):
    for name in ("mask/0.png", "mask/1.png", "wine/0.png", "wine/0.jpg", "wine/0_label.png"):
        own.write_image(tmp_path / name)
    dataset = read(tmp_path)
    assert (sum(sizes(dataset)), dataset.catalog.warnings) == (5, ())


@pytest.mark.parametrize(("suffix", "fault"), [("dcm", "is DCM, a type"), ("tif", "use 8 or 16")])
def test_a_check_does_not_pass_a_type_that_cannot_be_read(tmp_path, suffix, fault):
    settings = DataSettings(root=str(write(tmp_path, "ab")))
    own.write_image(tmp_path / "a/2.bmp")
    assert "with 5 images" in describe(settings, 0)
    for path in list(tmp_path.rglob("*.png")):
        path.rename(path.with_suffix(f".{suffix}")).write_bytes(bytes(128) + b"DICM")
    with pytest.raises(UserError, match=f"(?s)4 of 5 images.*{fault}"):
        describe(settings, 0)
