import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.layouts import own
from ula_jax.comparison import Answers
from ula_jax.config.settings import DataSettings
from ula_jax.data.own import from_arrays, full_fingerprint, read_own
from ula_jax.errors import UserError
from ula_jax.evaluation import scores
from ula_jax.runs.ignoring import ignored

FEATURES = np.arange(8.0).reshape(4, 2)


def read(path, **arrays):
    np.savez(path / "data.npz", **arrays)
    return read_own(DataSettings(name="own", root=str(path / "data.npz")), 0)


def numbered(labels, seed=0, split=None, **settings):
    features = np.arange(len(labels))[:, None]
    return from_arrays(features, labels, DataSettings(**settings), seed, split=split).training


def test_an_npz_with_every_array(tmp_path):
    arrays = own.embeddings(per_class=(4, 1, 2))
    dataset = read(tmp_path, **arrays, names=list("abcdefghijklmn"))
    assert (dataset.catalog.class_names, dataset.catalog.bias_names) == (own.CLASSES, own.BIASES)
    assert dataset.catalog.validation == ("i", "j")
    np.testing.assert_array_equal(
        dataset.training.train.images, arrays["features"][:8], strict=True
    )
    assert dataset.training.train.labels.tolist() == [0, 0, 0, 0, 1, 1, 1, 1]
    assert dataset.bias_labels.train.tolist() == [0, 0, 0, 1, 1, 1, 1, 0]
    assert dataset.test.bias.tolist() == [0, 1, 0, 1]


@pytest.mark.parametrize(
    ("labels", "names"),
    [
        ([10, 10, 9, 9], ("9", "10")),
        ([[1.0], [1.0], [-1.0], [-1.0]], ("1", "-1")),
        ([True, True, False, False], ("False", "True")),
        ([b"b", b"b", b"a", b"a"], ("a", "b")),
        (["None", "None", "NA", "NA"], ("NA", "None")),
    ],
)
def test_kinds_of_label(tmp_path, labels, names):
    dataset = read(tmp_path, X=FEATURES.astype(np.float16), Y=labels)
    train = dataset.training.train
    assert (dataset.catalog.class_names, train.images.dtype) == (names, np.float32)
    assert train.labels.tolist() == ([0, 1] if "-1" in names else [1, 0])
    np.testing.assert_array_equal(train.images, FEATURES[list(map(int, dataset.catalog.train))])


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"labels": np.array(list("aabb"), object)}, r"np.array\(list\(labels\), dtype=str\)"),
        ({"labels": [0, 1, 0]}, r"`labels` has shape \[3\]"),
        ({"labels": np.eye(4)}, "argmax"),
        ({"labels": np.tri(4)}, r"several labels or none.*labels\[:, 0\]"),
        ({"features": np.ones((4, 3, 8, 9))}, "looks like images.*to folders"),
        ({"features": np.ones((4, 8, 9))}, r"float64 \[4, 8, 9\]"),
        ({"labels": [0, 1, 0.5, 1]}, "row 2: the label is 0.5"),
        ({"labels": [0, np.nan, 0, 1]}, "no label in 1 row, counting from 0: 1"),
        ({"labels": ["a", "nan", "b", "<NA>"]}, "no label in 2 rows, counting from 0: 1, 3"),
        ({"labels": [1, 1, 1, 1]}, "only one class"),
        ({"labels": [0, 1, 2, 3]}, "none for validation"),
        ({"split": [0, 0, 1, 1]}, "row 0: the split is '0'"),
        ({"features": np.ones((4, 2, 3))}, r"float64 \[4, 2, 3\]"),
        ({"features": [[0], [np.nan], [1], [1e300]]}, "row 1 has NaN.*\n  row 3 has NaN"),
    ],
)
def test_a_mistake_is_named(tmp_path, arrays, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, **{"features": FEATURES, "labels": [0, 0, 1, 1], **arrays})


def test_a_file_without_the_arrays_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"no array `labels`\. It has: features, kinds"):
        read(tmp_path, features=FEATURES, kinds=[0, 0, 1, 1])
    path = tmp_path / "data.npz"
    for damaged in (path.read_bytes()[:200], b"", b"text"):
        path.write_bytes(damaged)
        with pytest.raises(UserError, match="cut off, damaged or not NumPy's"):
            read_own(DataSettings(root=str(path)), 0)


@pytest.mark.parametrize("keys", [("arr_0", "arr_1"), ("feats", "Targets")])
@pytest.mark.parametrize("shape", [(4, 2, 1, 1), (4, 1, 2)])
def test_arrays_as_a_model_leaves_them(tmp_path, keys, shape):
    dataset = read(tmp_path, **{keys[0]: FEATURES.reshape(shape), keys[1]: [0, 0, 1, 1]})
    rows = list(map(int, dataset.catalog.train))
    np.testing.assert_array_equal(dataset.training.train.images, FEATURES[rows])
    assert (dataset.training.train.labels.tolist(), dataset.catalog.warnings) == ([0, 1], ())


def test_unused_arrays_get_a_warning_and_are_never_loaded(tmp_path):
    dataset = read(tmp_path, X=FEATURES, y=[0, 0, 1, 1], X_test=FEATURES, notes={"a": 1})
    assert dataset.catalog.warnings[0].startswith("Left out 2 arrays of data.npz: X_test, notes.")


def test_a_pickle_is_never_loaded(tmp_path):
    (tmp_path / "data.npz").write_bytes(pickle.dumps({"features": FEATURES, "y": [0, 0, 1, 1]}))
    with pytest.raises(UserError, match="not NumPy's"):
        read_own(DataSettings(root=str(tmp_path / "data.npz")), 0)


def test_several_labels_for_a_row_are_refused():
    with pytest.raises(UserError, match=r"row 0: `labels` holds the collection \['a'\]"):
        from_arrays(FEATURES, [["a"], ["a"], ["a", "b"], ["a", "b"]], DataSettings(), 0)


def test_lists_with_gaps_in_the_bias():
    split, bias = ["train"] * 3 + ["val"], ["x", None, np.nan, "y"]
    dataset = from_arrays(
        FEATURES.tolist(), list("abab"), DataSettings(), 0, split=split, bias=bias
    )
    assert (dataset.bias_labels.train.tolist(), dataset.bias_labels.num_bias) == ([0, -1, -1], 2)


@pytest.mark.parametrize("key", ["features", "labels", "bias", "split"])
def test_the_full_fingerprint_sees_the_last_test_row(key):
    arrays = own.embeddings()
    before = full_fingerprint(from_arrays(**arrays, settings=DataSettings(), seed=0))
    arrays[key][-1] = arrays[key][0]
    assert full_fingerprint(from_arrays(**arrays, settings=DataSettings(), seed=0)) != before


COUNTS = st.lists(st.integers(1, 60), min_size=1, max_size=5).map(lambda counts: [30, *counts])


@given(COUNTS, st.integers(0, 99))
def test_a_tenth_of_each_class_is_held_out(counts, seed):
    data = numbered(np.repeat(range(len(counts)), counts), seed)
    expected = [max(1, round(0.1 * count)) if count > 1 else 0 for count in counts]
    assert np.bincount(data.validation.labels, minlength=len(counts)).tolist() == expected
    assert sorted([*data.train.images[:, 0], *data.validation.images[:, 0]]) == [
        *range(sum(counts))
    ]


@given(COUNTS, st.integers(1, 28), st.integers(1, 5))
def test_caps_lose_no_class(counts, train_size, validation_size):
    labels = np.repeat(range(len(counts)), counts)
    data = numbered(labels, train_size=train_size, validation_size=validation_size)
    assert len(data.train) == max(train_size, len(counts))
    assert set(data.train.labels) == set(labels)
    assert 1 <= len(data.validation) <= max(validation_size, len(counts))


def test_a_cap_keeps_the_proportions():
    data = numbered([0] * 300 + [1] * 100 + [0], split=["train"] * 400 + ["val"], train_size=40)
    assert np.bincount(data.train.labels).tolist() == [30, 10]


@given(st.lists(st.integers(0, 15), max_size=60), st.integers(0, 99))
def test_identical_rows_stay_on_one_side(copies, seed):
    values = np.array([*range(16), *copies])
    data = from_arrays(values[:, None], values % 2, DataSettings(), seed).training
    assert set(data.train.images[:, 0]).isdisjoint(data.validation.images[:, 0])
    assert set(data.train.labels) == set(data.validation.labels) == {0, 1}


def test_classes_of_nothing_but_copies_are_parted_with_a_warning():
    dataset = from_arrays([[0], [0], [1], [1]], list("aabb"), DataSettings(), 0)
    assert dataset.training.validation.labels.tolist() == [0, 1]
    assert "2 rows identical to one in the training split" in dataset.catalog.warnings[0]


def test_test_labels_shape_nothing():
    def read_with(test_labels):
        split = ["train"] * 20 + ["test"] * len(test_labels)
        labels, features = [*"bc" * 10, *test_labels], np.arange(len(split))[:, None]
        return from_arrays(
            features, labels, DataSettings(), 0, split=split, bias=["x"] * len(split)
        )

    plain, odd = read_with("bc"), read_with("Bad")
    assert (odd.catalog.class_names, odd.catalog.test_only_classes) == (("b", "c"), ("a", "d"))
    assert (odd.training.num_classes, odd.test.examples.labels.tolist()) == (2, [0, 2, 3])
    assert "The training split lacks 2 classes: a, d." in " ".join(odd.catalog.warnings)
    for other in (odd, read_with([f"id{n}" for n in range(2001)])):
        assert other.training.fingerprint() == plain.training.fingerprint()
    result = scores(Answers.of(np.zeros((3, 2))), odd.test, odd.training_groups())
    assert result["accuracy"] == result["class_balanced_accuracy"] == pytest.approx(1 / 3)
    assert (result["worst_group_accuracy"], len(result["groups"])) == (0, 2)
    assert "lacks 2 classes of the test: a, d. That makes 2 rows wrong" in result["notes"][-1]


def grouped(labels, group, seed=0, **columns):
    features = np.arange(len(labels))[:, None]
    return from_arrays(features, labels, DataSettings(), seed, group=group, **columns)


@given(st.lists(st.integers(0, 30), min_size=40, max_size=90), st.integers(0, 99))
def test_a_drawn_split_parts_no_group(drawn, seed):
    group = np.array([*drawn, 40, 40, 41, 41])
    data = grouped(np.arange(len(group)) % 2, group, seed).training
    rows = np.concatenate([data.train.images, data.validation.images])[:, 0].astype(int)
    assert set(group[rows[: len(data.train)]]).isdisjoint(group[rows[len(data.train) :]])
    assert set(data.train.labels) == set(data.validation.labels) == {0, 1}
    assert (
        len(set(zip(group[rows], data.groups, strict=True)))
        == len(set(group))
        == len(set(data.groups))
    )


@pytest.mark.parametrize("seed", range(5))
def test_groups_that_share_a_copy_stay_together(seed):
    features = np.array([0, 1, 0, 2, 3, 4, 5, 6, 7, 8, 9, 10])[:, None]
    group = np.arange(12) // 2
    data = from_arrays(features, [0, 1] * 6, DataSettings(), seed, group=group).training
    assert set(data.train.images[:, 0]).isdisjoint(data.validation.images[:, 0])


def test_about_a_tenth_is_drawn_from_groups():
    data = grouped(np.arange(600) // 200, np.arange(600) // 5).training
    assert np.bincount(data.validation.labels).tolist() == [20, 20, 20]


def test_groups_in_a_given_split():
    labels, split = list("ababab"), ["train"] * 4 + ["val"] * 2
    dataset = grouped(labels, ["p", "p", None, "", "q", "p"], split=split)
    assert dataset.training.groups.tolist() == [0, 0, 1, 2, 3, 0]
    assert "validation split share 1 group: p." in dataset.catalog.warnings[0]
    without = grouped(labels, None, split=split)
    assert without.training.groups is None
    assert full_fingerprint(without) != full_fingerprint(dataset)


def test_groups_that_leave_none_to_spare_are_refused(tmp_path):
    with pytest.raises(UserError, match="no group that training can spare"):
        read(tmp_path, X=FEATURES, y=[0, 0, 1, 1], group=list("ppqq"))


def test_arrays_by_other_names(tmp_path):
    arrays = {"X": FEATURES, "y": [0] * 4, "kind": list("abab"), "is_val": [0, 0, 1, 1]}
    np.savez(tmp_path / "a.npz", **arrays, sex=list("ffmm"), old=[True, False, True, True])
    columns = "label=kind\nsplit=is_val\nbias=sex\nbias=old"
    catalog = read_own(DataSettings(root=str(tmp_path / "a.npz"), columns=columns), 0).catalog
    assert (catalog.class_names, catalog.validation) == (("a", "b"), ("2", "3"))
    assert catalog.bias_names == ("sex=f & old=False", "sex=f & old=True", "sex=m & old=True")


def test_images_in_arrays_are_refused_as_images(tmp_path):
    with pytest.raises(UserError, match=r"`x_train` is \[4, 8, 9\], which looks like images"):
        read(tmp_path, y_train=[0, 0, 1, 1], x_train=np.zeros((4, 8, 9), np.uint8))


def test_further_arrays_are_columns_and_views_are_passed_over(tmp_path):
    plain = {"X": FEATURES, "y": [0, 0, 1, 1], "split": ["train", "val"] * 2}
    days = np.datetime64("2020-01-01", "ns") + np.arange(4) * np.timedelta64(1, "D")
    further = {"ward": list("abba"), "dose": [[0.5], [np.nan], [2], [3]], "day": days}
    dataset = read(tmp_path, **plain, **further, view_0=FEATURES, view_1=FEATURES[:, :1])
    ward, dose, day = dataset.catalog.about.properties
    assert (ward.name, ward.is_column, ward.values.tolist()) == ("ward", True, list("abba"))
    np.testing.assert_array_equal(dose.values, [0.5, 2, np.nan, 3])
    assert ((day.values - day.values[0]).tolist(), day.high) == ([0, 2, 1, 3], "later")
    assert dataset.catalog.warnings == ()
    assert ignored("Ward", dataset).declaration()["columns"] == ["ward"]
    assert full_fingerprint(dataset) == full_fingerprint(read(tmp_path, **plain))


def test_further_arrays_that_are_no_cue_get_a_warning(tmp_path):
    further = {"patient": list("ppqq"), "prediction": [0, 0, 1, 1], "ward": np.full(4, None)}
    group, unused = read(tmp_path, X=FEATURES, y=[0, 0, 1, 1], **further).catalog.warnings
    assert "--column group=patient" in group
    assert unused.startswith("Left out 2 arrays of data.npz: prediction, ward.")
