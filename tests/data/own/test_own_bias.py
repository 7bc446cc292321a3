import numpy as np
import pytest

from ula_jax.comparison import Answers
from ula_jax.config.settings import DataSettings
from ula_jax.data.own import from_arrays
from ula_jax.evaluation import scores

SIZE = 120
ROWS = np.arange(SIZE)
SPLIT = np.repeat(["train", "val", "test"], [80, 8, 32])


def read(bias, split=SPLIT):
    return from_arrays(ROWS[:, None], ROWS % 2, DataSettings(), 0, split=split, bias=bias)


def notes(dataset):
    return scores(Answers.of(np.eye(2)[dataset.test.examples.labels]), dataset.test).get("notes")


def test_whole_groups_need_no_note():
    assert notes(read(ROWS // 2 % 2)) is notes(read(None)) is None


def test_several_attributes_make_pairs():
    pairs = np.stack([ROWS // 2 % 2, ROWS // 4 % 2], axis=1)
    for bias in (pairs, pairs.tolist(), {"bias1": pairs[:, 0], "bias2": pairs[:, 1]}):
        dataset = read(bias)
        assert dataset.catalog.bias_names[1] == "bias1=0 & bias2=1"
        np.testing.assert_array_equal(dataset.test.bias, (pairs @ [2, 1])[88:])


def test_a_pair_with_a_gap_is_unknown_and_is_counted_beside_the_figure():
    dataset = read({"a": ROWS // 2 % 2, "b": ["x"] * 116 + [None, "", "nan", np.nan]})
    assert dataset.test.bias[-5:].tolist() == [1, -1, -1, -1, -1]
    assert notes(dataset) == [
        "There is no bias value for 4 of the 32 rows tested. They count in the accuracy, and in "
        "no group."
    ]


def test_a_group_that_the_test_lacks_is_named():
    bias = np.where((ROWS // 2 % 2 == 1) & ((SPLIT != "test") | (ROWS % 2 == 0)), "sea", "land")
    (note,) = notes(read(bias))
    assert note.startswith("The test lacks 1 group of class and bias: (1, sea).")


@pytest.mark.parametrize(("scale", "kind"), [(0.5, float), (3, int), (0.5, str)])
def test_a_measurement_is_binned_without_the_test_rows(scale, kind):
    values = scale * np.where(SPLIT == "test", 1000 + ROWS, ROWS)
    dataset = read(values.astype(kind))
    assert dataset.catalog.bias_names[::3] == (
        f"Q1 (up to {21 * scale:g})",
        f"Q4 (over {65 * scale:g})",
    )
    assert np.bincount(dataset.bias_labels.train).tolist() == [22, 22, 22, 14]
    assert "binned at their quartiles" in notes(dataset)[0]


@pytest.mark.parametrize(("heading", "values"), [("site", 30), ("age", 4)])
def test_numbered_things_are_not_binned(heading, values):
    dataset = read({heading: ROWS // 2 % 30})
    assert dataset.test.num_bias == values
    assert ("mostly chance" in notes(dataset)[-1]) == (heading == "site")


@pytest.mark.parametrize(("val", "test"), [("val", "test"), ("ood_val", "ood_test")])
def test_further_splits_are_tested_and_never_trained_on(val, test):
    split = np.repeat(["train", "id_val", val, "id_test", test], [80, 4, 8, 12, 16])
    dataset = read(ROWS // 2 % 2, split)
    parts = {"": dataset.test} | dict(dataset.other_tests)
    rows = {name: part.examples.images[:, 0].tolist() for name, part in parts.items()}
    assert rows == {
        "": [*range(104, 120)],
        "id_test": [*range(92, 104)],
        "id_val": [*range(80, 84)],
    }
    assert (dataset.training.train.images.max(), dataset.training.validation.images.min()) == (
        79,
        84,
    )
    assert dataset.other_tests["id_val"].bias.tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize(("no", "yes"), [(0, 1), (-1, 1), ("", "yes")])
def test_overlapping_attributes_are_scored_one_at_a_time(no, yes):
    marks = np.stack([ROWS // 2 % 2 == 0, ROWS // 2 % 3 == 0, ROWS // 2 % 4 == 0], axis=1)
    dataset = read(np.where(marks, yes, no))
    assert dataset.catalog.bias_names == ("bias1", "bias2", "bias3", "none of these")
    assert dataset.bias_labels.train[:8:2].tolist() == [0, 3, 0, 1]
    predicted = np.where(ROWS == 96, 1, ROWS % 2)[88:]  # Row 96 has all three.
    result = scores(Answers.of(np.eye(2)[predicted]), dataset.test, dataset.training_groups())
    found = [(group["count"], group["accuracy"]) for group in result["groups"]]
    assert found == [(8, 7 / 8), (5, 4 / 5), (4, 3 / 4), (8, 1), (5, 1), (4, 1)]
    assert (result["worst_group_accuracy"], len(result["notes"])) == (3 / 4, 1)


def test_attributes_stay_combined_where_that_can_be_scored():
    rows = np.arange(800)
    plentiful = np.stack([rows // 2 % 2, rows // 4 % 2, rows // 8 % 2], axis=1)
    dataset = from_arrays(rows[:, None], rows % 2, DataSettings(), 0, bias=plentiful)
    assert dataset.test.num_bias == 8
    assert read(np.eye(3)[ROWS % 3]).catalog.bias_names[0] == "bias1=0 & bias2=0 & bias3=1"
