"""The wall time and peak memory of whole commands, from a new process and an empty folder."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from experiments.common import RESULTS, machine, save


def measure(config: str, *flags: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as workdir:
        command = [sys.executable, "-m", "ula_jax.main", "--config", config, "--workdir", workdir]
        began = time.perf_counter()
        with subprocess.Popen([*command, *flags]) as process:
            _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
    if status:
        sys.exit(f"The run of {config} failed.")
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {
        "config": config,
        "seconds": round(seconds, 1),
        "peak_gib": round(peak_bytes / 2**30, 3),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--configs", nargs="+", default=["cmnist", "demo"])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--out", type=Path, default=RESULTS / "cold_run.jsonl")
    arguments = parser.parse_args()
    rows = [measure(config) for _ in range(arguments.repeats) for config in arguments.configs]
    save(arguments.out, machine(), rows)
    print(*rows, sep="\n")


if __name__ == "__main__":
    main()
