"""Times `smpi3d:small`, whose data is not at hand, on a made-up archive of the real size."""

import os
import tempfile
from pathlib import Path

from experiments.cold_run import measure
from experiments.common import RESULTS, machine, save
from experiments.made_up import write_mpi3d


def main() -> None:
    with tempfile.TemporaryDirectory() as root:
        write_mpi3d(Path(root))
        os.environ["ULA_CACHE_DIR"] = os.fspath(Path(root, "cache"))
        row = measure("smpi3d:small", f"--config.data.root={root}") | machine()
    save(RESULTS / "time_small.jsonl", {"data": "made up"}, [row])
    print(row)


if __name__ == "__main__":
    main()
