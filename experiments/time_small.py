"""Times the `:small` configs whose data is not at hand, on made-up files of the real sizes."""

import os
import tempfile
from pathlib import Path

from experiments.cold_run import measure
from experiments.common import RESULTS, machine, save
from experiments.made_up import write_celeba, write_mpi3d, write_waterbirds

WRITERS = {"waterbirds": write_waterbirds, "celeba": write_celeba, "smpi3d": write_mpi3d}


def main() -> None:
    rows = []
    for name, write in WRITERS.items():
        with tempfile.TemporaryDirectory() as root:
            write(Path(root))
            os.environ["ULA_CACHE_DIR"] = os.fspath(Path(root, "cache"))
            rows.append(measure(f"{name}:small", f"--config.data.root={root}"))
        save(RESULTS / "time_small.jsonl", machine(), rows)
    print(*rows, sep="\n")


if __name__ == "__main__":
    main()
