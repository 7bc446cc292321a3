from pathlib import Path

import numpy as np
import pytest

from ula_jax.audit.pools import Pool
from ula_jax.audit.predictions import read_predictions
from ula_jax.data.types import About
from ula_jax.errors import UserError

CLASSES = ("007", "Dog")
NAMES = ["007/a.jpg", "007/é b.jpg", "Dog/c.jpg", "Dog/d.jpg"]
GUESSES = ["007", "Dog", "Dog", "007"]


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for path in (tmp_path / home / name for home in ("photos", "field", "other") for name in NAMES):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()

    def read(text, homes=("photos",), encoding="utf-8"):
        Path("theirs.csv").write_text(text, encoding)
        abouts = (About(NAMES, tmp_path / home, np.zeros(4), []) for home in homes)
        pools = [
            Pool(n, np.zeros(4, int), a, [])
            for n, a in zip(("data", "field"), abouts, strict=False)
        ]
        found = read_predictions(Path("theirs.csv"), pools, 4, [], CLASSES)
        return {name: each.tolist() for name, each in found.items()}

    return read


def table(names, guesses=GUESSES, top="path,prediction", separator=","):
    return "\n".join([top, *map(separator.join, zip(names, guesses, strict=True))])


@pytest.mark.parametrize(
    "spell",
    [
        lambda name: name,
        lambda name: f"./photos/{name}",
        lambda name: str(Path("photos", name).absolute()),
        lambda name: f"C:\\Users\\me\\photos\\{name}".replace("/", "\\"),
        lambda name: Path(name).name,
        lambda name: Path(name).stem,
        lambda name: name.replace("é", "e\N{COMBINING ACUTE ACCENT}"),
    ],
)
def test_paths_as_people_write_them(read, spell):
    assert read(table(list(map(spell, NAMES)))) == {"data": [0, 1, 1, 0]}


def test_a_table_as_a_spreadsheet_saves_it(read):
    text = table(NAMES[::-1], ["7", "dog", " DOG", "7,0"], "My model\n\nFile Name;Predicted", ";")
    assert read(text + "\n;\n", encoding="utf-16") == {"data": [0, 1, 1, 0]}


def test_the_field_is_told_from_data_with_the_same_names(read):
    in_field = [f"field/{name}" for name in NAMES]
    assert read(table(in_field), ("photos", "field")) == {"field": [0, 1, 1, 0]}
    both = table([*in_field, *(f"photos/{name}" for name in NAMES)], GUESSES + ["Dog"] * 4)
    assert read(both, ("photos", "field")) == {"data": [1] * 4, "field": [0, 1, 1, 0]}


@pytest.mark.parametrize("top", ["image,007,Dog", "path,p_007,P(dog)"])
def test_probabilities_are_read_by_their_highest(read, top):
    chances = ["0.9,0.1", "0.2,0.8", "1e-3,0.999", "60%,40%"]
    assert read(table(NAMES, chances, top)) == {"data": [0, 1, 1, 0]}


def test_names_that_fit_two_sets_alike_are_not_guessed_at(read):
    with pytest.raises(UserError, match="not unique"):
        read(table(NAMES), ("photos", "field"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (table(NAMES[:3], GUESSES[:3]), "missing 1 of the 4 examples of the data: Dog/d.jpg"),
        (table([*NAMES, "Dog/x.jpg"], [*GUESSES, "Dog"]), "1 extra path .*: Dog/x.jpg"),
        (table([f"other/{name}" for name in NAMES]), "4 extra paths .*other/007/a.jpg.*--field"),
        (
            table([*NAMES, "photos/Dog/c.jpg"], [*GUESSES, "Dog"]),
            "repeats 1 path: photos/Dog/c.jpg",
        ),
        (table(NAMES, ["007", "wolf", "Dog", "007"]), "'wolf'.*007, Dog"),
        (table(NAMES, top="path,label"), "no column `prediction`"),
    ],
)
def test_what_does_not_fit_is_named(read, text, message):
    with pytest.raises(UserError, match=message):
        read(text)
