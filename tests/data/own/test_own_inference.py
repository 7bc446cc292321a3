from pathlib import Path

import numpy as np
import pytest

from tests.layouts import own
from ula_jax.data.own import Wanted, read_for_evaluation, read_for_prediction
from ula_jax.errors import UserError

SHAPE = (9, 8, 3)
WANTED = Wanted(SHAPE)


@pytest.mark.parametrize(("per_class", "count"), [((3, 2, 1), 1), ((3, 2, 0), 2), ((3, 0, 0), 3)])
def test_evaluation_takes_the_last_split_and_the_models_numbers(tmp_path, per_class, count):
    table = own.write_table(tmp_path, per_class=per_class)
    data, bias_names = read_for_evaluation(table, ["ant", "Dog", "cat"], WANTED)
    assert data.examples.labels.tolist() == [2] * count + [1] * count
    assert (data.examples.images.shape, bias_names) == ((2 * count, *SHAPE), own.BIASES)
    np.testing.assert_array_equal(own.painted(data.examples.images)[1], data.bias)


def test_one_class_is_enough_to_evaluate(tmp_path):
    own.write_class_folders(tmp_path / "dog", ("beagle", "pug"), 2)
    data, bias_names = read_for_evaluation(tmp_path, own.CLASSES, WANTED)
    assert data.examples.labels.tolist() == [1] * 4
    assert (data.bias.tolist(), data.num_bias, bias_names) == ([-1] * 4, 0, ())


@pytest.mark.parametrize(
    ("name", "classes", "shape", "message"),
    [
        ("images", ("cat", "fox"), SHAPE, "1 class that the model was not trained on: dog"),
        ("images", own.CLASSES, (8,), "holds no embeddings"),
        ("a.npz", own.CLASSES, SHAPE, "trained on images"),
        ("a.npz", own.CLASSES, (5,), "embeddings of 5 numbers, and .* embeddings of 8"),
    ],
)
def test_data_that_does_not_fit_the_model(tmp_path, name, classes, shape, message):
    own.write_class_folders(tmp_path / "images", per_class=1)
    own.write_npz(tmp_path / "a.npz")
    with pytest.raises(UserError, match=message):
        read_for_evaluation(tmp_path / name, classes, Wanted(shape))


def test_prediction_names_images_as_they_were_given(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    names = ["z.png", "tree/a/b.png", "tree/c.png", "set/y, 1.png", "set/x.png"]
    for label, name in enumerate(names):
        own.write_image(Path(name), label)
    Path("set/list.csv").write_text("Filename\ny, 1.png\nx.png\n")
    Path("notes.txt").touch()
    sources = [Path(name) for name in ("z.png", "tree", "notes.txt", "set/list.csv")]
    found, images = read_for_prediction(sources, WANTED)
    monkeypatch.chdir("tree")
    assert (found, own.painted(images)[0].tolist()) == (names, [0, 1, 2, 3, 4])
    assert caplog.messages == ["Left out notes.txt, which is no image."]


def test_prediction_skips_on_request(tmp_path):
    good = own.write_image(tmp_path / "good.png")
    (tmp_path / "bad.png").touch()
    with pytest.raises(
        UserError, match=r"(?s)bad\.png is empty.*skip them with --skip-unreadable\."
    ):
        read_for_prediction([tmp_path], WANTED)
    assert read_for_prediction([tmp_path], Wanted(SHAPE, skip_unreadable=True))[0] == [str(good)]


def test_prediction_from_embeddings(tmp_path):
    np.savez(tmp_path / "a.npz", embeddings=[[1, 2], [3, 4]], names=["p", "q"])
    np.save(tmp_path / "b.npy", [5, 6])
    assert read_for_prediction([tmp_path / "a.npz"], Wanted((2,)))[0] == ["p", "q"]
    names, features = read_for_prediction([tmp_path / "b.npy", tmp_path / "a.npz"], Wanted((2,)))
    assert names == [f"{tmp_path}/{name}" for name in ("b.npy:0", "a.npz:p", "a.npz:q")]
    np.testing.assert_array_equal(features, np.float32([[5, 6], [1, 2], [3, 4]]), strict=True)


@pytest.mark.parametrize(
    ("name", "message"), [("a", "does not exist"), ("*.png", "unquoted"), (".", "no images in")]
)
def test_mistakes_in_the_shell(tmp_path, name, message):
    with pytest.raises(UserError, match=message):
        read_for_prediction([tmp_path / name], WANTED)


def test_a_class_that_only_the_test_split_has_counts_on_from_the_models(tmp_path, caplog):
    own.write_split_folders(tmp_path, per_class=(1, 0, 1))
    own.write_image(tmp_path / "test/ant/0.png")
    data, _ = read_for_evaluation(tmp_path, own.CLASSES, WANTED)
    assert data.examples.labels.tolist() == [2, 0, 1]
    assert "not trained on: ant. Such examples count as wrong" in caplog.text


def test_evaluation_takes_columns_and_knows_its_own_classes(tmp_path):
    for place in own.BIASES:
        own.write_class_folders(tmp_path / place, per_class=1)
    data, _ = read_for_evaluation(tmp_path, own.CLASSES, WANTED)
    assert data.examples.labels.tolist() == [0, 1, 0, 1]
    (tmp_path / "outdoors/dog/00.png").unlink()
    data, names = read_for_evaluation(tmp_path, own.CLASSES, WANTED, columns="bias=level1")
    assert (data.bias.tolist(), names) == ([0, 0, 1], own.BIASES)
    assert "lacks 1 group of class and bias: (dog, outdoors)" in data.notes[0]
