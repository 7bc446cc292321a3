"""How far rounding alone moves the demo's result: the same seed on other cores and devices.

Each layout's first loss shows that the steps agree. Its test accuracy at every epoch shows how much
of the final difference comes from training, and how much from the choice of an epoch.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from experiments.common import RESULTS, machine, save

LAYOUTS = {"1 core": (1, 1), "2 cores": (2, 1), "2 devices": (2, 2), "4 devices": (2, 4)}


def measure(fields: dict[str, Any]) -> dict[str, Any]:
    from ula_jax import pipeline
    from ula_jax.config import load_config, settings_from
    from ula_jax.evaluation import evaluate
    from ula_jax.runs.results import classifier
    from ula_jax.runs.start import prepare, start
    from ula_jax.training.stage import Stage

    with start(prepare(settings_from(load_config("demo", fields)), {}, None), None) as run:
        trained = pipeline.train(run)
        stage = trained.final
        assert isinstance(stage, Stage)
        network, outcome = classifier(run, trained).network, run.trainer.run(stage)
        tests = [
            evaluate(network, outcome.state_at(e + 1).params, run.dataset.test, 256)
            for e in range(stage.epochs)
        ]
    return {
        "first_loss": run.trainer.histories["pretrain"][0]["loss"],
        "last_loss": run.trainer.histories["pretrain"][-1]["loss"],
        "selected": trained.selected[0].epoch,
        "by_epoch": [round(test["group_balanced_accuracy"], 3) for test in tests],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=RESULTS / "rounding.jsonl")
    parser.add_argument("--fields", type=json.loads, default={}, help="of the config, as JSON")
    parser.add_argument("--cores", type=int, help="measure one layout, in this process")
    arguments = parser.parse_args()
    if arguments.cores:
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-arguments.cores :])
        print(json.dumps(measure(arguments.fields)))
        return
    rows = []
    for name, (cores, devices) in LAYOUTS.items():
        command = [
            sys.executable,
            "-m",
            "experiments.rounding",
            f"--cores={cores}",
            f"--fields={json.dumps(arguments.fields)}",
        ]
        printed = subprocess.check_output(
            command, env=os.environ | {"JAX_NUM_CPU_DEVICES": str(devices)}
        )
        rows.append({"layout": name} | json.loads(printed))
        print(rows[-1], flush=True)
    save(arguments.out, machine(), rows)


if __name__ == "__main__":
    main()
