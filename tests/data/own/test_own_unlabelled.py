"""Examples whose label is missing or withheld, however that is written."""

import numpy as np
import pytest

from tests.layouts import own
from ula_jax import cli
from ula_jax.config.settings import DataSettings
from ula_jax.data.own import Wanted, from_arrays, read_field, read_for_evaluation, read_own
from ula_jax.errors import UserError

WANTED = Wanted((8, 8, 3))


def read(path, columns="", **settings):
    return read_own(DataSettings(root=str(path), columns=columns, workers=1, **settings), 0)


def numbered(labels, split=None, bias=None, **settings):
    features = np.arange(len(labels))[:, None]
    return from_arrays(features, labels, DataSettings(**settings), 0, split=split, bias=bias)


def write_table(root, header, rows):
    lines = [f"{own.write_image(root / f'{n}.png').name},{row}" for n, row in enumerate(rows)]
    (root / "t.csv").write_text("\n".join([f"path,{header}", *lines]))
    return root / "t.csv"


@pytest.mark.parametrize("withheld", [-1, 255, "?", "unknown", None])
@pytest.mark.parametrize("splits", [("train", "val", "test"), (0, 1, 2)])
def test_a_test_split_with_withheld_labels_is_left_out(withheld, splits):
    dataset = numbered([0, 1] * 3 + [withheld] * 3, np.repeat(splits, [4, 2, 3]))
    assert (len(dataset.training.train), len(dataset.test.examples)) == (4, 0)
    assert dataset.catalog.warnings[0].startswith("Left out 3 rows of test, which has no labels")


def test_a_tables_test_split_is_left_out_only_if_its_one_label_is_no_class(tmp_path):
    for label, count in (("-1", 0), ("B", 2)):
        rows = ["a,train", "b,train"] * 2 + [f"{label},test"] * 2
        assert len(read(write_table(tmp_path, "label,split", rows)).test.examples) == count


@pytest.mark.parametrize(
    "gap", [-1, -100.0, "\N{MINUS SIGN}1", "-1.0e+00", "NA", "?", "Unlabeled", None]
)
def test_a_gap_among_the_labels_is_asked_about_and_can_be_skipped(gap):
    labels = [0, gap, 1, 0, gap, 1]
    with pytest.raises(UserError, match=r"2 rows, counting from 0: 1, 4\..*--skip-unlabelled"):
        numbered(labels)
    split = ["train", "", "train", "val", "", "val"]
    dataset = numbered(labels, split, list("xxyyxx"), skip_unlabelled=True)
    assert (dataset.catalog.class_names, dataset.catalog.validation) == (("0", "1"), ("3", "5"))
    assert dataset.training.validation.images[:, 0].tolist() == [3, 5]
    assert dataset.bias_labels.validation.tolist() == [1, 0]
    assert dataset.catalog.warnings[0].startswith("Left out 2 unlabelled rows.")


@pytest.mark.parametrize(
    ("labels", "columns"),
    [([-1, 1], ""), ([0, "a", "NA"], ""), ([-2, -1, 0, 1], ""), ([-1, 0, 1], "keep=-1")],
)
def test_classes_that_only_look_like_gaps(labels, columns):
    assert numbered(labels * 2, columns=columns).training.num_classes == len(labels)


def test_findings_whose_blanks_mean_no(tmp_path, capsys, refusal):
    rows = [f"{'fm'[n % 2]},{cell},1" for n, cell in enumerate(["1.0", "", "0.0", "-1.0", ""] * 2)]
    table = str(write_table(tmp_path, "Sex,Edema,Sharp", rows))
    assert "as in --column label=Edema" in refusal(table, command="check")
    flags = [table, "--column", "label=Edema"]
    assert "--column blank=0" in refusal(*flags, command="check")
    assert "--column keep=-1.0" in refusal(*flags, "blank=0", command="check")
    assert cli.main(["check", *flags, "blank=0", "--skip-unlabelled"]) == 0
    counts = [line.split() for line in capsys.readouterr().out.splitlines() if line[0] == " "]
    assert counts[1:] == [["0.0", "5", "1", "0"], ["1.0", "1", "1", "0"]]


def test_a_trained_model_passes_over_gaps_unless_they_may_mean_no(tmp_path):
    table = write_table(tmp_path, "label", ["cat", "", "-1", "dog"])
    assert read_for_evaluation(table, own.CLASSES, WANTED)[0].examples.labels.tolist() == [0, 1]
    table, classes = write_table(tmp_path, "label", ["1.0", "", "1.0"]), ("0.0", "1.0")
    with pytest.raises(UserError, match=r"--column blank=0.*--column blank= with no name"):
        read_for_evaluation(table, classes, WANTED)
    for columns, labels in (("blank=0", [1, 0, 1]), ("blank=", [1, 1])):
        assert read_field(table, classes, WANTED, columns).examples.labels.tolist() == labels


@pytest.mark.parametrize("name", ["_unlabeled", "Unlabelled images", "to_label/monday"])
def test_a_folder_of_unlabelled_images_is_no_class(tmp_path, name):
    own.write_class_folders(tmp_path, (*own.CLASSES, name), 2)
    catalog = read(tmp_path).catalog
    assert (catalog.class_names, len(catalog.warnings)) == (own.CLASSES, 1)
    assert catalog.warnings[0].startswith(f"Left out 2 unlabelled images, in {name}.")
    assert read(tmp_path, f"keep={name.partition('/')[0]}").training.num_classes == 3


def test_a_folder_called_minus_one_is_asked_about(tmp_path):
    own.write_class_folders(tmp_path, ("0", "1", "-1"), 2)
    with pytest.raises(UserError, match="--column keep=-1"):
        read(tmp_path)
    assert read(tmp_path, skip_unlabelled=True).catalog.class_names == ("0", "1")
