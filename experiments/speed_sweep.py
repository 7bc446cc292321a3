"""Times a 64-trial search on coloured MNIST against the same trials as separate runs.

Each starts as a new process with an empty folder and no compiled programs. Only a few of the
separate runs are made, and their mean stands for the rest.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from experiments.common import RESULTS, machine, save


def timed(*arguments: str) -> float:
    with tempfile.TemporaryDirectory() as compiled:
        began = time.perf_counter()
        subprocess.run(
            [sys.executable, "-c", "import sys, ula_jax.cli as c; sys.exit(c.main())", *arguments],
            env=os.environ | {"JAX_COMPILATION_CACHE_DIR": compiled},
            check=True,
        )
        return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=64)
    parser.add_argument("--separate", type=int, default=3, help="how many of them to run alone")
    parser.add_argument("--workdir", type=Path, help="a new folder, if the sweep is to be kept")
    parser.add_argument("--out", type=Path, default=RESULTS / "speed_sweep.jsonl")
    arguments = parser.parse_args()
    if arguments.workdir and arguments.workdir.exists():
        parser.error(f"{arguments.workdir} exists, so the sweep would not start from nothing.")

    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.workdir or Path(scratch, "sweep")
        search = timed(
            "sweep", "--config=cmnist", f"--trials={arguments.trials}", f"--workdir={folder}"
        )
        trials = json.loads((folder / "sweep.json").read_text())["trials"]
        first = sorted((t for t in trials if t["score"] is not None), key=lambda t: t["trial"])
        separate = [
            timed(
                "train",
                "--config=cmnist",
                f"--workdir={scratch}/{trial['trial']}",
                *(f"--config.{name}={value}" for name, value in trial["fields"].items()),
            )
            for trial in first[: arguments.separate]
        ]
    row = {
        "trials": arguments.trials,
        "diverged": len(trials) - len(first),
        "search_seconds": round(search, 1),
        "separate_seconds": [round(each, 1) for each in separate],
        "ratio": round(search / (arguments.trials * statistics.mean(separate)), 3),
    }
    save(arguments.out, machine("optuna"), [row])
    print(row)


if __name__ == "__main__":
    main()
