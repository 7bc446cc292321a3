"""Layouts that people publish and tools export. An image's colour tells its true class."""

import json
import logging
import sys

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image
from pyarrow import parquet

from tests.layouts import own
from ula_jax.config.settings import DataSettings
from ula_jax.data.own import Wanted, describe, full_fingerprint, read_for_prediction, read_own
from ula_jax.errors import UserError

ROWS = range(8)


def settings(path, *columns):
    return DataSettings(name="own", root=str(path), columns="\n".join(columns), workers=1)


def read(path, *columns):
    """Also checks that every image has the label that it shows."""
    dataset = read_own(settings(path, *columns), 0)
    for part in (dataset.training.train, dataset.training.validation, dataset.test.examples):
        if len(part):
            np.testing.assert_array_equal(own.painted(part.images)[0], part.labels)
    return dataset


def sizes(dataset):
    return len(dataset.training.train), len(dataset.training.validation), len(dataset.test.examples)


def lines(pattern, rows=ROWS):
    """`n` is a row's number, `y` its class's, and `c` its class. `g` pairs the rows."""
    fields = (
        {"n": n, "y": n % 2, "no": 1 - n % 2, "c": own.CLASSES[n % 2], "g": n // 2} for n in rows
    )
    return [pattern.format(s="train" if f["n"] < 6 else "test", v=f["n"] > 5, **f) for f in fields]


def write(root, files, header=None, row=None, name="t.csv", rows=ROWS):
    for n, file in zip(rows, lines(files, rows), strict=True):
        own.write_image(root / file, n % 2)
    if row:
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text("\n".join([header] * bool(header) + lines(row, rows)))
    return root / name


@pytest.mark.parametrize(
    ("files", "header", "row", "name"),
    [
        ("train/I{n}.png", "image_name,sex,target", "I{n},f,{y}", "t.csv"),
        ("part{g}/1.2.{n}.PNG", "lesion,uid,label", "L{g},1.2.{n},{c}", "t.csv"),
        ("a/b/{c}/i{n}.png", "classname,img", "{c},I{n}.png", "t.csv"),
        ("a/{c}/{g}.png", "id,label", "{g},{c}", "t.csv"),
        ("x/{n}.png", "id,breed", "{n},{c}", "t.tsv"),
        ("x/{n}.png", ",name,label", "{y},{n}.png,{y}", "t.csv"),
        ("x/i{n}.png", None, "i{n},{c}", "t.csv"),
        ("train/{c}/{g}.png", None, "{c}/{g}.png {y}", "train.txt"),
        ("{c}/{g}.png", "path,label", "C:\\Users\\me\\{c}\\{g}.png,{c}", "t.csv"),
        ("a {n}.png", "image,label", "/data/upload/7/0a1b2c3{n}-a%20{n}.png,{c}", "t.csv"),
        ("x/{n}.png", "image,label", "/data/local-files/?d=set/x/{n}.png,{c}", "t.csv"),
        ("images/{n}.png", "file,label", "{n}.png,{c}", "annotations/t.csv"),
        ("{n}.png", "filename, X, Y, Z", "{n}.png, {no}, {y}, 0", "_classes.csv"),
        ("{n}.png", "image,person,train", "{n},{no}.0,{y}.00e+00", "t.csv"),
        ("part_{g}/{n}.png", "file_name,label", "part_{g}/{n}.png,{c}", "metadata.csv"),
        ("{n}.png", None, '{{"file_name": "{n}.png", "label": {y}, "x": {{"a": []}}}}', "t.jsonl"),
    ],
)
def test_images_are_found_from_the_table_and_from_its_folder(tmp_path, files, header, row, name):
    table = write(tmp_path, files, header, row, name)
    assert sizes(read(table)) == sizes(read(tmp_path)) == (6, 2, 0)


@pytest.mark.parametrize(
    "content",
    [
        {"classes": own.CLASSES, "labels": {f"{n}": n % 2 for n in ROWS}},
        {"classes": None, "labels": {f"{n}": {"label": own.CLASSES[n % 2]} for n in ROWS}},
        {f"{n}.png": own.CLASSES[n % 2] for n in ROWS},
        [{"image": f"data/{n}.png", "labels": [own.CLASSES[n % 2]]} for n in ROWS],
    ],
)
@pytest.mark.parametrize("indent", [None, 2])
def test_json(tmp_path, content, indent):
    write(tmp_path, "data/{n}.png")
    (tmp_path / "labels.json").write_text(json.dumps(content, indent=indent), "utf-16")
    assert read(tmp_path).catalog.class_names == own.CLASSES


def test_a_missing_image_is_not_taken_for_its_namesake(tmp_path):
    table = write(tmp_path, "train/{c}/{g}.png", "path,label", "/old/{c}/{g}.png,{c}")
    (tmp_path / "train/cat/2.png").unlink()
    for reader in (read_own, describe):
        with pytest.raises(UserError, match=r"line 6: /old/cat/2\.png is missing"):
            reader(settings(table), 0)


def test_two_paths_are_not_taken_for_one_file(tmp_path):
    table = write(tmp_path, "{g}.png", "path,label", "{c}/{g}.png,{c}")
    with pytest.raises(UserError, match=r"Both cat/0\.png and dog/0\.png"):
        read(table)


@pytest.mark.parametrize(
    ("heading", "cell", "expected"),
    [
        ("data set", "{s}", (4, 2, 2)),
        ("is_valid", "{v}", (6, 2, 0)),
        ("isTest", "{v:d}", (4, 2, 2)),
    ],
)
def test_a_split_column_is_known_by_its_values(tmp_path, heading, cell, expected):
    table = write(tmp_path, "{n}.png", f"path,label,{heading}", "{n}.png,{c}," + cell)
    dataset = read(table)
    assert sizes(dataset) == expected
    assert {"6.png", "7.png"}.isdisjoint(dataset.catalog.train)
    assert sizes(read(table, "split=")) == (6, 2, 0)


@pytest.mark.parametrize(
    ("header", "row", "message", "answer"),
    [
        ("path,dx,site", "{n}.png,{c},{g}", "'path', 'dx', 'site'.*label=dx", "label=DX"),
        ("path,label,a,b", "{n}.png,{c},{s},{s}", "'a', 'b' could be the split", "split=b"),
        ("path,label,is_train,is_test", "{n}.png,{c},{y},{no}", "could be the split", "split="),
        ("a,b,label", "{n}.png,./{n}.png,{c}", "'a', 'b' could be the path", "path=2"),
        ("path,X,Y", "{n}.png,{no},{y}", "--column label=NAME", "label=X\nlabel=Y"),
        ("path,X,Y,Z", "{n}.png,{no},{y},{v:d}", "--column label=NAME", "label=Y"),
        ("path,x,y,breed", "{n}.png,{g},{g},{c}", "as in --column label=breed", "label=breed"),
        ("path,dx,f,m", "{n}.png,{c},{no},{y}", "--column label=NAME", "label=dx"),
    ],
)
def test_a_doubt_stops_with_the_flag_that_settles_it(tmp_path, header, row, message, answer):
    table = write(tmp_path, "{n}.png", header, row)
    with pytest.raises(UserError, match=message):
        read(table)
    assert sum(sizes(read(table, answer))) == 8


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ("label", "takes ROLE=NAME"),
        ("colour=x", "The roles are path, label, split, bias, group"),
        ("bias=place", "bias=place does not name one column .* 'path', 'label'"),
        ("group=a\ngroup=b", "more than one group"),
        ("label=path\nlabel=label", "not one-hot"),
    ],
)
def test_a_wrong_flag_is_named(tmp_path, columns, message):
    with pytest.raises(UserError, match=message):
        read(write(tmp_path, "{n}.png", "path,label", "{n}.png,{c}"), columns)


def test_unused_columns_are_said_and_can_be_used(tmp_path):
    header, row = "path,y,PatientID,kfold,place,light", "{n}.png,{y},p{g},{g},{v},{c}"
    table = write(tmp_path, "{n}.png", header, row)
    said = describe(settings(table), 0)
    assert "Columns not used: PatientID, kfold, place, light" in said
    assert "--column group=PatientID" in said
    assert "'kfold' looks like a split" in said
    dataset = read(table, "group=patient id", "bias=place", "bias=light", "split=")
    assert np.bincount(dataset.training.groups).tolist() == [2] * 4
    assert (dataset.catalog.bias_names[0], dataset.catalog.warnings) == (
        "place=False & light=cat",
        (),
    )


@pytest.mark.parametrize(("label", "is_several"), [("cat|fox", 1), ("cat dog", 1), ("hot dog", 0)])
def test_two_labels_in_a_cell_get_a_warning(tmp_path, label, is_several):
    table = write(tmp_path, "{n}.png", "path,label", "{n}.png,{c}")
    table.write_text(table.read_text().replace("cat", label, 1))
    assert ("look like two labels" in describe(settings(table), 0)) == is_several


def test_a_table_in_each_split_folder(tmp_path):
    for split, rows in (("train", range(6)), ("valid", range(4)), ("test", range(2))):
        write(tmp_path / split, "{n}.png", "filename, cat, dog", "{n}.png, {no}, {y}", rows=rows)
    assert sizes(read(tmp_path)) == (6, 4, 2)


def test_a_table_with_predictions_is_read_only_if_it_has_labels_too(tmp_path):
    write(tmp_path, "{n}.png", "path,Label,prediction", "{n}.png,{c},cat")
    write(tmp_path, "{n}.png", "path,prediction,confidence", "{n}.png,cat,0.9", "out.csv")
    assert sizes(read(tmp_path)) == (6, 2, 0)


def test_a_contests_folder(tmp_path):
    write(tmp_path, "train_images/{n}.png", "id,label", "{n},{c}", "train.csv")
    write(tmp_path, "test_images/{n}.png", "id", "{n}", "test.csv", range(3))
    write(tmp_path, "test_images/{n}.png", "id,label", "{n},cat", "sample_submission.csv", range(3))
    dataset = read(tmp_path)
    assert sizes(dataset) == sizes(read(tmp_path / "train.csv")) == (6, 2, 0)
    assert "3 images of test, which has no labels" in dataset.catalog.warnings[0]
    (tmp_path / "train_old.csv").write_text((tmp_path / "train.csv").read_text())
    with pytest.raises(UserError, match=r"Both .*train\.csv and .*train_old\.csv list"):
        read(tmp_path)


def test_split_folders_beside_a_table_without_splits(tmp_path):
    table = write(tmp_path, "{s}/{n}.png", "path,label", "{s}/{n}.png,{c}")
    assert sizes(read(tmp_path)) == (4, 2, 2)
    assert "folders named test, train" in read(table).catalog.warnings[0]


@pytest.mark.parametrize(
    ("header", "row", "rows"),
    [
        ("path,label", "{c}/{n}.png,{y}", ROWS),
        ("path,label", "{c}/{n}.png,{no}", range(3)),
        ("path,prediction,confidence", "{c}/{n}.png,{g},1", ROWS),
        ("epoch,class", "{n},{no}", ROWS),
        ("path,width", "{c}/{n}.png,{g}", ROWS),
    ],
)
def test_a_table_that_adds_no_labels_leaves_class_folders_as_they_were(tmp_path, header, row, rows):
    write(tmp_path, "{c}/{n}.png")
    before = full_fingerprint(read(tmp_path))
    write(tmp_path, "{c}/{n}.png", header, row, rows=rows)
    assert full_fingerprint(read(tmp_path)) == before


def test_a_broken_table_does_not_make_classes_of_shards(tmp_path):
    write(tmp_path, "part_{g}/{n}.png", "path,label", "part_{g}/{n}.png,{c},x", "labels.csv")
    with pytest.raises(UserError, match=r"line 2: 'x' is beyond.*--column label=level1"):
        read(tmp_path)


def write_parquet(path, scratch, rows, labels=None):
    contents = [own.write_image(scratch / path.stem / f"{n}.png", n % 2).read_bytes() for n in rows]
    features = {"label": {"names": own.CLASSES, "_type": "ClassLabel"}}
    table = pa.table(
        {
            "image": [{"bytes": content, "path": "a.png"} for content in contents],
            "label": labels or [n % 2 for n in rows],
        },
        metadata={"huggingface": json.dumps({"info": {"features": features}})},
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    parquet.write_table(table, path)
    return path


def test_parquet_files_that_hold_the_images(tmp_path):
    data = tmp_path / "set" / "data"
    write_parquet(data / "train-00000-of-00002.parquet", tmp_path, range(4))
    write_parquet(data / "train-00001-of-00002.parquet", tmp_path, range(4, 6))
    write_parquet(data / "validation-00000-of-00001.parquet", tmp_path, range(2))
    hidden = write_parquet(data / "test-00000-of-00001.parquet", tmp_path, range(3), [-1] * 3)
    dataset = read(data.parent)
    assert (dataset.catalog.class_names, sizes(dataset)) == (own.CLASSES, (6, 2, 0))
    assert dataset.catalog.warnings[0].startswith("Left out 3 images of test")
    names, images = read_for_prediction([hidden], Wanted((8, 8, 3)))
    assert (names[2], own.painted(images)[0].tolist()) == (f"{hidden}/image/0000002", [0, 1, 0])
    write_parquet(data.with_name("small") / "train.parquet", tmp_path, range(4))
    with pytest.raises(UserError, match="Give one of those folders"):
        read(data.parent)


def test_parquet_that_names_the_images(tmp_path, monkeypatch):
    path = write(tmp_path, "x/{n}.png", name="t.parquet")
    parquet.write_table(pa.table({"id": ROWS, "label": [n % 2 == 1 for n in ROWS]}), path)
    assert read(path).catalog.class_names == ("False", "True")
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(UserError, match="cut off, damaged or not Parquet"):
        read(path)
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(UserError, match="needs the extra `parquet`"):
        read(path)


def test_a_run_logs_what_a_check_says_without_opening_an_image(tmp_path, caplog, monkeypatch):
    table = write(tmp_path, "x/{n}.png", "file,label,set,note", "{n}.png,{c},{s},")
    monkeypatch.setattr(logging.getLogger("ula_jax"), "propagate", True)
    caplog.set_level(logging.INFO, "ula_jax")
    read(table)
    monkeypatch.delattr(Image, "open")
    assert describe(settings(table), 0) == caplog.messages[0]
    assert caplog.messages[0].splitlines() == [
        f"Data: {table}, with 8 images",
        "Table: t.csv",
        "Columns used: path=file; label=label; split=set",
        "Columns not used: note",
        "Images in: x",
        "Classes: 2: cat, dog",
        "Splits: 4 training, 2 validation (drawn from training), 2 test",
        "  class  training  validation  test",
        "  cat           2           1     1",
        "  dog           2           1     1",
    ]


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("train", "eval", (4, 2, 2)),
        ("pets", "pets_test", (4, 2, 2)),
        ("labels", "test", (4, 2, 2)),
        ("part1", "part2", (6, 2, 0)),
        ("train", "holdout", None),
        ("train", "labels", None),
        ("data", "ood", None),
        ("train-00000-of-00001", "ood-00000-of-00001", None),
    ],
)
def test_a_table_is_not_trained_on_by_a_guess(tmp_path, first, second, expected):
    for name, rows in ((first, range(6)), (second, range(6, 8))):
        write(tmp_path, "{n}.png", "path,label", "{n}.png,{c}", f"{name}.csv", rows)
    if not expected:
        with pytest.raises(UserError, match=rf"split of {second}\.csv is not known"):
            read(tmp_path)
    assert sizes(read(tmp_path, "" if expected else "split=")) == (expected or (6, 2, 0))


def test_nor_is_a_folder_beside_the_training_images(tmp_path):
    write(tmp_path, "{s}/{n}.png", "path,label", "{n}.png,{c}")
    (tmp_path / "test").rename(tmp_path / "holdout")
    with pytest.raises(UserError, match=r"split of holdout/6\.png, holdout/7\.png is not known"):
        read(tmp_path)
    (tmp_path / "holdout").rename(tmp_path / "eval")
    assert sizes(read(tmp_path)) == (4, 2, 2)


@pytest.mark.parametrize("end", ["", " "])
def test_a_list_of_attributes_has_no_heading_for_the_images(tmp_path, end):
    table = write(tmp_path, "{n}.png", f"8\nBald Hat Old{end}", "{n}.png {no}  {y} 1", "list.txt")
    assert sizes(read(table, "label=Hat")) == (6, 2, 0)


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("Bald,Hat", "{n}.png,{no},{y}"),
        ("Bald\tHat\t", "{n}.png\t{no}\t{y}"),
        ("Bald,Hat,", "{n},{no},{y}"),
        ("path,Hat,", "{g},{n}.png,{y}"),
    ],
)
def test_any_other_short_header_is_refused(tmp_path, header, row):
    with pytest.raises(UserError, match="line 1: the header is at least one cell shorter"):
        read(write(tmp_path, "{n}.png", header, row), "label=Hat")


def test_a_last_column_needs_no_heading(tmp_path):
    assert sizes(read(write(tmp_path, "{n}.png", "Photo,label,", "{n}.png,{c},x"))) == (6, 2, 0)


def test_label_studios_own_json(tmp_path):
    def annotation(name, **more):
        result = {"from_name": "choice", "type": "choices", "value": {"choices": [name]}}
        return {"result": [result], **more}

    def save():
        (tmp_path / "project-1-at-2025-01-01-12-00-0a1b2c3d.json").write_text(json.dumps(tasks))

    write(tmp_path, "{n}.png")
    tasks = [
        {
            "id": n,
            "annotations": [annotation("fox", was_cancelled=True), annotation(own.CLASSES[n % 2])],
            "data": {"image": f"/data/upload/1/0a1b2c3d-{n}.png"},
        }
        for n in ROWS
    ]
    tasks[3]["annotations"] += [annotation("cat"), annotation("dog", ground_truth=True)]
    save()
    assert (read(tmp_path).catalog.class_names, sizes(read(tmp_path))) == (own.CLASSES, (6, 2, 0))
    for annotations, message in [
        (tasks[3]["annotations"][:-1], "task 3 disagree"),
        ([], "row 4: the label is empty.*--skip-unlabelled"),
        ([{}], "is not whole"),
    ]:
        tasks[3]["annotations"] = annotations
        save()
        with pytest.raises(UserError, match=message):
            read(tmp_path)


def test_coco(tmp_path):
    write(tmp_path, "train2017/{n}.png")
    content = {
        "images": [{"id": 7 - n, "file_name": f"{n}.png"} for n in ROWS],
        "categories": [{"id": 5, "name": "cat"}, {"id": 9, "name": "dog"}],
        "annotations": [{"image_id": 7 - n, "category_id": (5, 9)[n % 2]} for n in ROWS] * 2,
    }
    (path := tmp_path / "annotations/instances_train2017.json").parent.mkdir()
    path.write_text(json.dumps(content))
    assert read(tmp_path).catalog.class_names == read(path).catalog.class_names == own.CLASSES
    content["annotations"].append({"image_id": 6, "category_id": 5})
    path.write_text(json.dumps(content))
    with pytest.raises(UserError, match=r"1\.png shows several categories.*--column label="):
        read(path)
    assert read(path, "label=dog").catalog.class_names == ("0", "1")
    assert len(read_for_prediction([path], Wanted((8, 8, 3)))[0]) == 8


@pytest.mark.parametrize("feature", [[{"names": own.CLASSES}], {"feature": {"names": own.CLASSES}}])
def test_parquet_lists_of_classes_keep_their_names(tmp_path, feature):
    path = write(tmp_path, "{n}.png", name="t.parquet")
    metadata = {"huggingface": json.dumps({"info": {"features": {"labels": feature}}})}
    columns = {"path": lines("{n}.png"), "labels": [[n % 2] for n in ROWS]}
    parquet.write_table(pa.table(columns, metadata=metadata), path)
    assert read(path).catalog.class_names == own.CLASSES
