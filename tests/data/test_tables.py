import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ula_jax.data.benchmarks.tables import read_table, require_same_images, splits
from ula_jax.errors import UserError

COLUMNS = {"Bald": (-1, 1), "Male": (-1, 1)}
CLEAN = "image_id,Bald,Male\na.jpg,1,-1\nb.jpg,-1,-1\nc.jpg,-1,1\n"
ORIGINAL = "3\nBald Male \na.jpg  1 -1\nb.jpg -1 -1\nc.jpg -1  1\n"


def read(folder, text, name="table.csv", columns=COLUMNS, implied=()):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_table(folder / name, "image_id", columns, implied)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        ORIGINAL,
        ORIGINAL.replace("\n", ",,\n"),
        "3;;\nBald;Male;\na.jpg;1;-1\nb.jpg;-1;-1\nc.jpg;-1;1\n",
        "3\t\t\n\tBald\tMale\na.jpg\t1\t-1\nb.jpg\t-1\t-1\nc.jpg\t-1\t1\n",
        "image_id;Bald;Male\na.jpg;1,0;-1,0\nb.jpg;-1,0;-1,0\nc.jpg;-1,0;1,0",
        ",Male,Image ID,Bald\n0,1,c.jpg,-1\n1,-1,a.jpg,1\n2,-1,b.jpg,-1\n",
        'image_id,Bald,Male,note\na.jpg,1,-1,"two\nlines"\nb.jpg,-1,-1,\nc.jpg,-1,1,\n',
        CLEAN.replace("-", "\N{MINUS SIGN}").replace(",", " , "),
        CLEAN.encode("utf-16"),
        "2024\n" + CLEAN,
        '"Faces" of 2024\n' + CLEAN,
        "Célébrités\n".encode("cp1252") + CLEAN.encode(),
    ],
)
def test_saved_forms_read_alike(tmp_path, text):
    table = read(tmp_path, text)
    assert table.names == ["a.jpg", "b.jpg", "c.jpg"]
    assert table.columns["Bald"].tolist() == [1, -1, -1]
    assert table.columns["Male"].tolist() == [-1, -1, 1]


@settings(deadline=None, derandomize=True, max_examples=60)
@given(
    values=st.lists(st.tuples(*[st.sampled_from([-1, 1])] * 2), min_size=1, max_size=6),
    separator=st.sampled_from([",", ";", "\t", "   "]),
    end=st.sampled_from(["\n", "\r\n", "\r"]),
    top=st.sampled_from(["", "\ufeff", "CelebA, aligned\n\n"]),
    quote=st.sampled_from(["", '"']),
    spelling=st.sampled_from(["{}", "{:+}", "{:.1f}"]),
    case=st.sampled_from([str.lower, str.upper]),
    padding=st.integers(0, 2),
)
def test_any_mix_of_forms(
    tmp_path_factory, values, separator, end, top, quote, spelling, case, padding
):
    rows = [[f"{n}.jpg", *map(spelling.format, pair)] for n, pair in enumerate(values)]
    rows = [list(map(case, ["image_id", *COLUMNS])), ["", "", ""], *reversed(rows), ["", "", ""]]
    lines = [separator.join(quote + cell + quote for cell in row + [""] * padding) for row in rows]
    table = read(tmp_path_factory.mktemp("table"), top + end.join(lines))
    assert table.names == [f"{n}.jpg" for n in range(len(values))]
    assert list(zip(*table.columns.values(), strict=True)) == values


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Title\n\n" + CLEAN + "\nd.jpg,0,1\n", "line 8: Bald is '0', and has to be -1 or 1"),
        (CLEAN + "d.jpg,1,nan\n", "line 5: Male is 'nan'"),
        (CLEAN + "d.jpg,1,\n", "line 5: Male is ''"),
        (CLEAN + ",1,1\n", "line 5: no image_id"),
        (CLEAN + "b.jpg,1,1\n", "line 5: b.jpg is also on line 3"),
        (CLEAN + "d.jpg,1", "line 5: Male is ''"),
        (CLEAN + "d.jpg,1,1,1", "line 5: '1' is beyond the last column"),
        (CLEAN.replace("b.jpg", '"b.jpg'), "line 3: a double quote is never closed"),
        (ORIGINAL.replace("3", "4"), "cut off after line 5: it announces 4 rows and has 3"),
        (
            CLEAN.replace("Male", "Young"),
            "line 1: no columns are named 'Male'.*image_id, Bald, Young",
        ),
        (CLEAN.replace("Male", "BALD"), "2 columns are named 'Bald'"),
        ("a.jpg,1,1\n", "no header"),
        ("", "is empty"),
    ],
)
def test_faults_are_named(tmp_path, text, message):
    with pytest.raises(UserError, match=rf"table\.csv.*{message}"):
        read(tmp_path, text)


@pytest.mark.parametrize("top", ["", "Official split\n", "image_id partition\n"])
def test_an_implied_header_loses_no_row(tmp_path, top):
    text, columns = top + "a.jpg 0\nb.jpg 2\n", {"partition": (0, 1, 2)}
    table = read(tmp_path, text, columns=columns, implied=("image_id", "partition"))
    assert table.columns["partition"].tolist() == [0, 2]
    with pytest.raises(UserError, match="no validation images"):
        splits(table, "partition")


def test_the_table_that_lacks_an_image_is_named(tmp_path):
    short, long = read(tmp_path, CLEAN, "short"), read(tmp_path, CLEAN + "d.jpg,1,1", "long")
    for pair in ((short, long), (long, short)):
        with pytest.raises(UserError, match=r"short has no row for 1 .* d\.jpg on line 5"):
            require_same_images(*pair)
