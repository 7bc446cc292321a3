"""What training DINOv2's last blocks gains over a head alone, on images unlike photographs.

    python -m experiments.adapting [--sets ham10000 tiles] [--blocks 0 2 4] [--seeds 0 1 2]

Each run is `ula train` with its defaults, on a table. A seed draws a quarter of each class's
lesions or tiles for the test. It continues if stopped, and a second terminal shares the work.
"""

import csv
import functools
import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from experiments import copies
from experiments.common import markdown_table
from experiments.scoring import Row, complete, grouped, parser_for, spread, write_tables
from experiments.seeing.on_pixels import trained_on

_TESTED_SHARE = 0.25
_MOST_OF_A_CLASS = 400


class Job(NamedTuple):
    set: str
    blocks: int
    seed: int


class Pictured(NamedTuple):
    """Each file's class, and the object that it shows."""

    files: list[Path]
    labels: np.ndarray
    objects: np.ndarray


def ham10000() -> Pictured:
    """Two thirds of the set are moles, which would take most of the time, so classes are capped."""
    with (copies.root() / "ham10000" / "metadata.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    labels, lesions, names = (
        np.array([r[n] for r in rows]) for n in ("dx", "lesion_id", "image_id")
    )
    order = np.random.default_rng(0).permutation(len(rows))
    kept = np.concatenate(
        [order[labels[order] == dx][:_MOST_OF_A_CLASS] for dx in np.unique(labels)]
    )
    files = [copies.root() / "ham10000" / "images" / f"{name}.jpg" for name in names[kept]]
    return Pictured(files, labels[kept], lesions[kept])


@functools.cache
def tiles() -> Pictured:
    files, _, objects = copies.tiles()
    return Pictured(files, np.array([file.parents[1].name for file in files]), objects)


SETS: dict[str, Callable[[], Pictured]] = {"ham10000": ham10000, "tiles": tiles}


def tested(labels: np.ndarray, objects: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """[N]: whole objects, and that share of every class."""
    names, first = np.unique(objects, return_index=True)
    by_class = (rng.permutation(names[labels[first] == label]) for label in np.unique(labels))
    chosen = [each[: round(_TESTED_SHARE * len(each))] for each in by_class]
    return np.isin(objects, np.concatenate(chosen))


def measure(job: Job) -> Row:
    files, labels, objects = SETS[job.set]()
    splits = np.where(tested(labels, objects, np.random.default_rng(job.seed)), "test", "train")
    rows = [("path", "label", "split", "group"), *zip(files, labels, splits, objects, strict=True)]
    fields = {"seed": job.seed, "finetune.trained_blocks": job.blocks}
    with tempfile.TemporaryDirectory() as folder:
        results = json.loads((trained_on(rows, fields, folder) / "results.json").read_text())

    def figures(test: Row) -> dict[str, float]:
        return {
            "balanced": round(test["class_balanced_accuracy"], 4),
            "plain": round(test["accuracy"], 4),
        }

    return {
        "ours": figures(results["test"]),
        "erm": figures(results["baseline"]["test"]),
        "verdict": results["verdict"]["kind"],
        "seconds": round(results["seconds"]["total"]),
        "device": jax.devices()[0].device_kind,
    }


def tables(rows: list[Row]) -> str:
    header = ["set", "blocks trained", "seeds", "device"]
    header += [f"{m}, {f}" for f in ("class-balanced", "plain") for m in ("uLA+", "ERM")]
    lines = [
        [name, str(blocks), str(len(runs)), device]
        + [spread(runs, model, f) for f in ("balanced", "plain") for model in ("ours", "erm")]
        for (name, device, blocks), runs in sorted(grouped(rows, "set", "device", "blocks"))
    ]
    return (
        "# Training DINOv2's last blocks\n\nTest accuracy in %, from `python -m "
        "experiments.adapting`. With 0 blocks, only a head trains.\n\n"
        f"{markdown_table(header, lines)}\n"
    )


def main() -> None:
    parser = parser_for(__doc__, "adapting", "adapting", range(3))
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--blocks", nargs="+", type=int, default=[0, 2, 4])
    given = parser.parse_args()
    jobs = (Job(n, b, s) for s in given.seeds for n in given.sets for b in given.blocks)
    complete(jobs, measure, given.out, given.workdir)
    write_tables(given.out, tables)


if __name__ == "__main__":
    main()
