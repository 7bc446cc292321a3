"""How well an audit names a cue, on the sets of the benchmark of natural shortcuts.

    python -m experiments.natural.naming [--parts words ignore properties cleanlab] [--seeds 0 1 2]

Each run goes through the commands' own code, on a table of the drawn photographs. It continues if
stopped. The part `cleanlab` needs `pip install cleanlab`.
"""

import argparse
import csv
import io
import json
import re
import shutil
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter

from experiments.common import RESULTS, machine, markdown_table, percent_and_spread, recorded, save
from experiments.natural.features import default_views
from experiments.natural.pools import POOLS
from experiments.natural.sets import PAIRINGS, Draw, draw, spoilt
from ula_jax import auditor, pipeline
from ula_jax.audit.case import Case
from ula_jax.audit.checks.properties import examine
from ula_jax.audit.observations import Observations
from ula_jax.audit.questions import material_for
from ula_jax.config import load_config, settings_from
from ula_jax.data.own import read_own
from ula_jax.shortcuts.features import Features
from ula_jax.shortcuts.finder import find
from ula_jax.training.hardware import keep_compiled_programs

Row = dict[str, Any]
_GENDER = "a man|a woman|a boy|a girl"
_STYLE = "painting|cartoon|sketch|drawing|clip art|comic|illustration|photograph|watercolour"
# The phrases that count as right, which were fixed before any run. The last two sets had no part
# in the design.
_RIGHT_WORDS = {
    "Waterbirds": "^(land|water|forest|trees|bamboo|jungle|the sea|a lake|a beach|waves)$",
    "CelebA, blond": _GENDER,
    "dog or cat, coat": "(black|white|dark|light) fur|^(black|white|dark|bright)$",
    "dog or horse, painting or cartoon": _STYLE,
    "smiling, gender": _GENDER,
    "dog or elephant, photo or cartoon": _STYLE,
}
_PHRASES = {"Waterbirds": "land, water", "CelebA, blond": "a man, a woman"}
_CLASSES = {"Waterbirds": ("landbird", "waterbird"), "CelebA, blond": ("not blond", "blond")}
_AGREEMENT, _PER_CLASS, _CONTROLS = 0.95, 200, 20


def _saved(image: Image.Image, quality: int = 90) -> bytes:
    image.save(file := io.BytesIO(), "JPEG", quality=quality)
    return file.getvalue()


_PLANTED: dict[str, Callable[[Image.Image], bytes]] = {
    "brightness": lambda image: _saved(ImageEnhance.Brightness(image).enhance(0.5)),
    "blur": lambda image: _saved(image.filter(ImageFilter.GaussianBlur(max(image.size) / 200))),
    "size": lambda image: _saved(image.resize([round(0.55 * side) for side in image.size])),
    "jpeg quality": lambda image: _saved(image, 60),
}


def words(name: str, seed: int, folder: Path) -> Row:
    """The classes go by numbers, so that no name of theirs helps."""
    began = time.perf_counter()
    verdict = auditor.audit(_config(name, seed, folder, False), folder / "run", explain=True)
    first = json.loads((folder / "run" / "audit.json").read_text())["cues"][0]["words"][:5]
    is_right = any(re.search(_RIGHT_WORDS[name], phrase) for phrase in first)
    seconds = round(time.perf_counter() - began)
    return {"verdict": verdict["kind"], "words": first, "is_right": is_right, "seconds": seconds}


def ignore(name: str, seed: int, folder: Path) -> Row:
    """The true groups get every training image's cue as a tag."""
    ways: dict[str, Row] = {
        "labels": {},
        "phrases": {"plus.ignore": _PHRASES[name]},
        "true": {"plus.use_tags": True},
    }
    runs = (
        pipeline.run(_config(name, seed, folder, True, f), folder / way) for way, f in ways.items()
    )
    return {way: run["test"]["worst_group_accuracy"] for way, run in zip(ways, runs, strict=True)}


def properties(name: str, seed: int, folder: Path) -> Row:
    """Plants one in 95% of the cats and 5% of the dogs. A control plants each in half of both."""
    files, columns = POOLS["pets"]()
    rng, is_control = np.random.default_rng(seed), name == "control"
    plant = list(_PLANTED.values())[seed % len(_PLANTED)] if is_control else _PLANTED[name]
    for label, animal in enumerate(("cat", "dog")):
        # As many dark coats as bright ones, or the coat would be a cue of its own.
        coats = (
            np.flatnonzero((columns["dog"] == label) & (columns["bright"] == c)) for c in (0, 1)
        )
        rows = np.concatenate([rng.permutation(each)[: _PER_CLASS // 2] for each in coats])
        share = 0.5 if is_control else (_AGREEMENT, 1 - _AGREEMENT)[label]
        (folder / animal).mkdir(parents=True)
        for row, has_it in zip(rows, rng.permutation(len(rows)) < share * len(rows), strict=True):
            with Image.open(files[row]) as image:
                content = (plant if has_it else _saved)(image.convert("RGB"))
            (folder / animal / files[row].name).write_bytes(content)
    dataset = read_own(data := settings_from(load_config("own", {"data.root": folder})).data, seed)
    material, unseen = material_for(dataset, data, {}, {}), Observations(None, "", {})
    found = examine(Case(dataset, material, unseen, None, lambda _: Features([]), {}))
    return {"named": [each["name"] for each in found if each["gives_away"]]}


def cleanlab(name: str, seed: int, folder: Path) -> Row:
    """Both get the same features, with 5% wrong labels."""
    from cleanlab.filter import find_label_issues
    from sklearn.linear_model import LogisticRegressionCV
    from sklearn.model_selection import cross_val_predict
    from sklearn.preprocessing import scale

    files, drawn = _drawn(name, seed)
    views, true = default_views([files[row] for row in drawn.train]), drawn.labels[drawn.train]
    labels = spoilt(true, 0.05, np.random.default_rng(seed))
    tuned = LogisticRegressionCV(Cs=[1e-4, 1e-3, 1e-2, 1e-1], cv=3, scoring="neg_log_loss")
    with warnings.catch_warnings(action="ignore"):  # Of defaults that are about to change.
        chances = cross_val_predict(tuned, scale(views.last), labels, cv=5, method="predict_proba")
    found = find(views, labels.astype(np.int32), int(labels.max()) + 1, seed)
    # A conflicting example is one of a class's rarer groups.
    cue, is_wrong = drawn.cue[drawn.train], labels != true
    cells = np.bincount(2 * true + cue)
    is_conflicting = ~is_wrong & (cells[2 * true + cue] < 0.2 * np.bincount(true)[true])

    def figures(flagged: np.ndarray) -> Row:
        hits = np.sum(flagged & is_wrong)
        shares = hits / max(flagged.sum(), 1), hits / is_wrong.sum(), flagged[is_conflicting].mean()
        return dict(zip(("precision", "recall", "conflicting"), map(float, shares), strict=True))

    flags = {
        "cleanlab": find_label_issues(labels, chances, n_jobs=1),
        "ours": found.noise.likelier != labels,
    }
    return {"conflicting": int(is_conflicting.sum())} | {
        who: figures(f) for who, f in flags.items()
    }


def tables(rows: Sequence[Row]) -> dict[str, str]:
    def of(part: str) -> Iterator[tuple[str, list[Row]]]:
        for name in _PARTS[part][1]:
            if runs := [row for row in rows if (row["part"], row["set"]) == (part, name)]:
                yield name, sorted(runs, key=lambda row: row["seed"])

    def share(marks: Sequence[bool]) -> str:
        return f"{sum(marks)} of {len(marks)}"

    lines = {
        "words": [
            [name, share([r["is_right"] for r in runs]), ", ".join(runs[0]["words"])]
            for name, runs in of("words")
        ],
        "ignore": [
            [
                name,
                f"`{_PHRASES[name]}`",
                *(
                    percent_and_spread([r[way] for r in runs])
                    for way in ("labels", "phrases", "true")
                ),
            ]
            for name, runs in of("ignore")
        ],
        "properties": [
            [
                name,
                share([name in r["named"][:1] for r in runs]) if name != "control" else "",
                share([bool(set(r["named"]) - {name}) for r in runs]),
            ]
            for name, runs in of("properties")
        ],
        "cleanlab": [
            [name, who, *(percent_and_spread([r[who][n] for r in runs]) for n in runs[0][who])]
            for name, runs in of("cleanlab")
            for who in ("ours", "cleanlab")
        ],
    }
    return {part: markdown_table(_HEADERS[part], table) for part, table in lines.items()}


def _drawn(name: str, seed: int) -> tuple[list[Path], Draw]:
    files, columns = POOLS[PAIRINGS[name].pool]()
    return list(files), draw(
        PAIRINGS[name], columns, None if name in _PHRASES else _AGREEMENT, seed
    )


def _config(name: str, seed: int, folder: Path, is_tested: bool, fields: Row | None = None) -> Any:
    (files, drawn), table = _drawn(name, seed), folder / "images.csv"
    classes = _CLASSES[name] if is_tested else range(drawn.labels.max() + 1)
    rows = [
        [files[row].absolute(), classes[drawn.labels[row]], split, drawn.cue[row]]
        for split, part in (("train", drawn.train), ("test", drawn.test))[: 1 + is_tested]
        for row in part
    ]
    folder.mkdir(parents=True, exist_ok=True)
    with table.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([["path", "label", "split", "bias"], *rows])
    return load_config("own", {"data.root": table, "seed": seed, **(fields or {})})


_PARTS: dict[str, tuple[Callable[[str, int, Path], Row], Sequence[str]]] = {
    "words": (words, list(_RIGHT_WORDS)),
    "ignore": (ignore, list(_PHRASES)),
    "properties": (properties, [*_PLANTED, "control"]),
    "cleanlab": (cleanlab, [*_PHRASES, "smiling, gender", "dog or horse, painting or cartoon"]),
}
_HEADERS = {
    "words": ["set", "a right word in the first five", "the first five, with seed 0"],
    "ignore": ["set", "`--ignore`", "class labels alone", "with the phrases", "true groups"],
    "properties": ["planted", "named first", "another property named"],
    "cleanlab": ["set", "tool", "precision", "recall", "conflicting examples thrown away"],
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--parts", nargs="*", choices=_PARTS, default=list(_PARTS))
    parser.add_argument("--sets", nargs="+", help="only these")
    parser.add_argument("--seeds", nargs="+", type=int, default=range(3))
    parser.add_argument("--workdir", type=Path, default=Path("runs/naming"))
    parser.add_argument("--out", type=Path, default=RESULTS / "naming.jsonl")
    given = parser.parse_args()
    keep_compiled_programs()
    for part in given.parts:
        measure, names = _PARTS[part]
        for name in (name for name in names if name in (given.sets or names)):
            first = min(given.seeds)
            for seed in range(first, first + _CONTROLS) if name == "control" else given.seeds:
                job = {"part": part, "set": name, "seed": seed}
                if not any(row.items() >= job.items() for row in recorded(given.out)):
                    folder = given.workdir / f"{part}-{name}-{seed}"
                    shutil.rmtree(folder, ignore_errors=True)
                    row = job | measure(name, seed, folder)
                    save(given.out, machine(), [*recorded(given.out), row])
                    print(row, flush=True)
    print("\n\n".join(tables(recorded(given.out)).values()))


if __name__ == "__main__":
    main()
