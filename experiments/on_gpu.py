"""Half an hour on one NVIDIA GPU: the tests of its arithmetic, the steps' speed, and ccifar10.

Each call stops itself after --slice-seconds. Repeat it while it exits with 75, and it continues.
"""

import argparse
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

MORE_TO_DO = 75
TESTS = (
    "tests/pretrain/test_moco.py",
    "tests/models/test_convolution.py",
    "tests/training/test_hardware.py::test_a_run_in_bfloat16_learns_as_one_in_float32",
    "tests/training/test_steps.py",
    "tests/training/test_trunk.py",
    "tests/test_batch_norm.py",
    "tests/test_losses.py",
)
_EPOCHS = {"pretrain": 500, "probe": 100, "finetune": 100}  # The config's.
_CONTINUES = "ccifar10"  # The other steps start again if they are stopped.


def commands(out: Path, work: Path, share: float) -> dict[str, list[str]]:
    """The arguments of Python for each step. `share` shortens every stage of ccifar10."""
    epochs = [f"--config.{stage}.epochs={max(1, round(share * n))}" for stage, n in _EPOCHS.items()]
    cases = ["--cases", "resnet18_cifar", "resnet18_moco"]
    return {
        "tests": ["-m", "pytest", "-m", "not second_tier", "--numprocesses=4", *TESTS],
        "speed": ["-m", "experiments.speed_resnet", *cases, f"--out={out / 'speed.jsonl'}"],
        _CONTINUES: ["-m", "ula_jax.main", "--config=ccifar10", f"--workdir={work}", *epochs],
    }


def advance(steps: Mapping[str, Sequence[str]], out: Path, seconds: float) -> int:
    """Runs each step that has no status in `out` yet. One that fails does not stop the others."""
    deadline = time.monotonic() + seconds
    statuses = {name: out / f"{name}.status" for name in steps}
    for place, name in enumerate([name for name in steps if not statuses[name].exists()]):
        with (
            (out / f"{name}.log").open("a") as log,
            subprocess.Popen([sys.executable, *steps[name]], stdout=log, stderr=log) as child,
        ):
            try:
                statuses[name].write_text(str(child.wait(deadline - time.monotonic())))
            except subprocess.TimeoutExpired:
                child.terminate()  # A run saves, and exits within 30 seconds.
                if not place and name != _CONTINUES:  # It had a whole call, so none would do.
                    statuses[name].write_text("too slow")
                return MORE_TO_DO
    failed = [name for name, status in statuses.items() if status.read_text() != "0"]
    print(f"Failed: {', '.join(failed)}. The logs are in {out}." if failed else "Finished.")
    return int(bool(failed))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/gpu_logs"), help="for the logs")
    parser.add_argument("--work", type=Path, default=Path("runs/on_gpu"), help="for the run")
    parser.add_argument("--slice-seconds", type=float, default=540)
    parser.add_argument("--share", type=float, default=0.4, help="of the config's epochs")
    given = parser.parse_args()
    # In a process of its own, since JAX would keep the card's memory from the steps.
    if subprocess.call([sys.executable, "-c", "import jax; exit(jax.default_backend() != 'gpu')"]):
        parser.error('JAX sees no GPU. Check the driver, and run: pip install ".[cuda12]"')
    given.out.mkdir(parents=True, exist_ok=True)
    return advance(commands(given.out, given.work, given.share), given.out, given.slice_seconds)


if __name__ == "__main__":
    sys.exit(main())
