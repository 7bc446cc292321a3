import shutil

import numpy as np
import pytest

from tests.layouts import own
from ula_jax.config.settings import DataSettings
from ula_jax.data.own import full_fingerprint, read_own
from ula_jax.errors import UserError

TABLE = """path,label,split,bias
café/a.png,007,train,x
café/b.png,7,train,y
café/c.png,NA,train,
café/d.png,thé vert,train,x
café/e f.png,7,val,y
café/g.png,thé vert,test,
"""


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("table")
    for line in TABLE.splitlines()[1:]:
        own.write_image(folder / line.split(",")[0])
    return folder


def read(path):
    return read_own(DataSettings(name="own", root=str(path)), 0)


def read_text(root, text, encoding="utf-8", name="data.csv"):
    (root / name).write_bytes(text.encode(encoding))
    return read(root / name)


def assert_is_the_table(dataset):
    assert dataset.catalog.class_names == ("007", "7", "NA", "thé vert")
    assert dataset.catalog.bias_names == ("x", "y")
    assert dataset.catalog.train == tuple(f"café/{name}.png" for name in "abcd")
    assert dataset.catalog.validation == ("café/e f.png",)
    assert dataset.training.train.labels.tolist() == [0, 1, 2, 3]
    assert dataset.bias_labels.train.tolist() == [0, 1, -1, 0]
    assert (dataset.test.examples.labels.tolist(), dataset.test.bias.tolist()) == ([3], [-1])


SPELLINGS = {
    "plain": TABLE,
    "semicolons": "sep=;\r\n" + TABLE.replace(",", ";").replace("\n", "\r\n"),
    "tabs": TABLE.replace(",", "\t").replace("\n", "\r"),
    "title": "Images, by class,,\nImage\n,,,\n" + TABLE,
    "empty cells": TABLE.replace("\n", ",,\n,,,,,\n\n"),
    "spaces": TABLE.replace(",", " , ").replace("thé vert", '"thé\xa0vert"'),
    "synonyms": TABLE.replace("path,label,split,bias", "File Name,CLASS,Subset,Bias "),
    "other columns": TABLE.replace("\n", ',"a\nb",image\n').replace(",\n", "\n"),
    "short rows": TABLE.replace(",\n", "\n"),
    "backslashes": TABLE.replace("café/", ".\\café\\"),
    "macOS accents": TABLE.replace("é", "e\u0301"),
    "letter case": TABLE.replace("café/a.png", "CAFÉ/a.PNG").replace("thé vert,te", "Thé Vert,Te"),
    "split words": TABLE.replace("train", "Training").replace("val,", "DEV,"),
    "split numbers": TABLE.replace("train", "0").replace("val,", "1,").replace("test", "2"),
    "split decimals": TABLE.replace("train", "0.0").replace("val,", '"1,0",').replace("test", "2"),
    "typed splits": TABLE.replace("val,", "Val.,").replace("test", "\uff54est set"),
    "padded in another locale": TABLE.replace("\n", ";;\n"),
    "comma and tab": TABLE.replace(",", ",\t"),
    "Chinese commas": TABLE.replace(",", "\N{FULLWIDTH COMMA}"),
    "header in a comment too": "# Path, Label, Split, Bias\n" + TABLE,
    "invisible": TABLE.replace("NA", "NA\0").replace("007", "\u200b007"),
    "guarded": TABLE.replace("007", '="007"') + "# The end\n" + TABLE.splitlines()[0],
    "reversed": "\n".join([TABLE.splitlines()[0], *TABLE.splitlines()[:0:-1]]),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_spellings_of_one_table(root, spelling):
    assert_is_the_table(read_text(root, SPELLINGS[spelling]))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_encodings(root, encoding):
    dataset = read_text(root, TABLE, encoding)
    assert_is_the_table(dataset)
    assert ("not Unicode" in dataset.catalog.warnings[0]) == (encoding == "cp1252")


@pytest.mark.parametrize("label", ["猫", "maçã", "crème brûlée"])
def test_utf8_is_never_taken_for_a_code_page(root, label):
    assert label in read_text(root, TABLE.replace("thé vert", label)).catalog.class_names


def test_a_stray_word_among_numbered_splits_is_the_one_named(root):
    with pytest.raises(UserError, match="line 8: the split is 'all'"):
        read_text(root, SPELLINGS["split numbers"] + "Total,6,all")


@pytest.mark.parametrize(
    ("label", "warning"),
    [
        ("7.0", "kept apart: '007' and '7' and '7.0'"),
        ("“thé vert”", "'thé vert' and '“thé vert”'"),
        ("\uff54hé vert", "Classes that are spelt almost alike"),
        ("nan", "may stand for a missing one"),
        ("#N/A", "errors were read as classes: #N/A"),
        ("#WERT!", "errors were read as classes: #WERT!"),
    ],
)
def test_a_doubtful_label_stays_a_class_with_a_warning(root, label, warning):
    catalog = read_text(root, TABLE.replace("NA", label)).catalog
    assert label in catalog.class_names
    assert warning in " ".join(catalog.warnings)


def test_absolute_paths(root, tmp_path):
    text = TABLE.replace("café/", f"{root}/café/")
    beside = read_text(root, text)
    assert_is_the_table(beside)
    assert full_fingerprint(read_text(tmp_path, text)) == full_fingerprint(beside)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (TABLE, "", "is empty"),
        (TABLE, "path,label\n", "nothing below it"),
        ("label,split,bias", "kind,split,place", "'path', 'kind', 'split', 'place'.*label=kind"),
        ("path,label,split,bias\n", "", "The columns are: '1', '2', '3', '4'.*--column label="),
        ("label,split", "class,category", "'class', 'category' could be the label"),
        ("b.png,7,", "b.png,,", "line 3: the label is empty"),
        ("7,val", "7,vla", "line 6: the split is 'vla'"),
        ("7,val", "7,", "line 6: the split is empty"),
        ("d.png,thé vert", "d.png,thé, vert", "line 5: 'x' is beyond the last column"),
        ("NA", '"NA', "line 4: a double quote is never closed"),
        ("NA,train,\ncafé/d.png,thé vert", '"NA,train,\ncafé/d.png,"thé vert"', "line 4: a double"),
        pytest.param("NA", "N" * 200_000, "line 4: a cell is past the limit", id="long cell"),
        pytest.param("b.png", "b/" * 3000, "line 3: .* cannot be read", id="long path"),
        (",", ":", "--column path=NAME"),
        ("7,val", "seven,val", r"no class in both training \(007, .* validation \(seven\)"),
        ("b.png", "z.png", "line 3: café/z.png is missing\nA path in a table has to be"),
    ],
)
def test_a_mistake_is_named(root, old, new, message):
    with pytest.raises(UserError, match=message):
        read_text(root, TABLE.replace(old, new))


@pytest.mark.parametrize(
    ("name", "message"),
    [("a.xlsx", "is a workbook"), ("a.zip", "Unpack"), ("a.csv", "not text"), ("a.pt", "cannot")],
)
def test_other_files_get_a_message(tmp_path, name, message):
    with pytest.raises(UserError, match=message):
        read_text(tmp_path, "PK\3\4\0\0\1\2" * 9, name=name)


@pytest.mark.parametrize(
    ("classes", "rows", "message"), [(50, 50, "look like names"), (2001, 4002, "limit is 2,000")]
)
def test_too_many_classes_are_refused_before_any_image_is_opened(tmp_path, classes, rows, message):
    text = "path,label\n" + "".join(f"{row}.png,{row % classes}\n" for row in range(rows))
    with pytest.raises(UserError, match=message):
        read_text(tmp_path, text)


def test_the_bias_column_travels_with_its_images_and_moves_none(tmp_path):
    table = own.write_table(tmp_path / "a", per_class=(12, 0, 4))
    dataset = read(table)
    labels, bias = own.painted(dataset.training.train.images)
    np.testing.assert_array_equal(labels, dataset.training.train.labels)
    np.testing.assert_array_equal(bias, dataset.bias_labels.train)
    np.testing.assert_array_equal(own.painted(dataset.test.examples.images)[1], dataset.test.bias)

    copy = shutil.copytree(tmp_path / "a", tmp_path / "b")
    without = read_text(copy, table.read_text().replace("bias", "notes"))
    assert without.training.fingerprint() == dataset.training.fingerprint()
    assert full_fingerprint(without) != full_fingerprint(dataset)


def test_bare_file_names_are_found_in_the_one_folder_that_has_them(root, tmp_path):
    shutil.copytree(root / "café", tmp_path / "café")
    (tmp_path / "notes").mkdir()
    assert_is_the_table(read_text(tmp_path, TABLE.replace("café/", "")))
    shutil.copytree(root / "café", tmp_path / "older")
    with pytest.raises(UserError, match=r"any of café/a\.png, older/a\.png"):
        read_text(tmp_path, TABLE.replace("café/", ""))


def test_a_slip_in_a_label_is_pointed_out(tmp_path):
    text = own.write_table(tmp_path, ("circle", "square")).read_text()
    warnings = read_text(tmp_path, text.replace("circle", "cirlce", 1)).catalog.warnings
    assert "Some rare labels look like typing slips: cirlce for circle." in warnings


def test_a_group_column_keeps_its_rows_together(tmp_path):
    rows = [(own.write_image(tmp_path / f"{n}.png").name, n % 2, f"p{n // 4}") for n in range(40)]
    text = "path,label,Group\n" + "".join(f"{a},{b},{c}\n" for a, b, c in rows)
    dataset = read_text(tmp_path, text)
    assert len({int(name[:-4]) // 4 for name in dataset.catalog.validation}) == 1
    assert np.bincount(dataset.training.groups).tolist() == [4] * 10


def test_a_slip_in_a_bias_value_is_pointed_out(root):
    warnings = " ".join(read_text(root, TABLE.replace(",x", ",x.", 1)).catalog.warnings)
    assert "Bias values that are spelt almost alike were kept apart: 'x' and 'x.'" in warnings
