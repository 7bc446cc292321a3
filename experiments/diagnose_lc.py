"""What LC's biased network learns at two rates, and what that does to the final one.

As in tune_cmnist, held-out training images stand in for the test set. It continues after a stop.
"""

import argparse
import itertools
from pathlib import Path

import numpy as np

from experiments.common import RESULTS, machine, markdown_table, run_summary, save
from experiments.tune_cmnist import SEED, write_development_data
from ula_jax import pipeline
from ula_jax.config import load_config, settings_from
from ula_jax.runs.folder import RunFolder
from ula_jax.runs.start import prepare, start
from ula_jax.training.stage import Stage


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workdir", type=Path, default=Path("runs/diagnose_lc"))
    parser.add_argument("--out", type=Path, default=RESULTS / "diagnose_lc.jsonl")
    arguments = parser.parse_args()
    write_development_data(arguments.workdir / "data")

    fixed = {"data.root": arguments.workdir / "data", "data.verify_checksums": False}
    fixed |= {"method": "lc", "seed": SEED, "selection.rule": "true_groups"}
    rows, table = [], []
    for ratio, factor in itertools.product((0.01, 0.05), (1.0, 0.1)):
        fields = {"data.conflict_ratio": ratio, "lc.biased_rate_factor": factor}
        config = load_config("cmnist", fixed | fields)
        settings, folder = settings_from(config), arguments.workdir / f"{ratio}-{factor}"
        summary = run_summary(pipeline.run(config, folder))
        with start(prepare(settings, {}, None), RunFolder(folder)) as run:
            stage = pipeline.train(run).final
            assert isinstance(stage, Stage)
            outcome = run.trainer.run(stage)
            guesses = stage.predict(outcome.state_at(stage.epochs).extra.biased, "train")
        labels = run.dataset.training.train.labels
        fitted = np.mean((np.asarray(guesses) == labels)[run.dataset.bias_labels.train != labels])
        rows.append(fields | summary | {"conflicting_fitted": round(float(fitted), 4)})
        table.append(
            [
                f"{ratio:.0%}",
                f"{factor:g}",
                f"{100 * fitted:.0f}",
                f"{100 * summary['balanced']:.1f}",
            ]
        )
    save(arguments.out, machine(), rows)
    header = ["conflicting", "`lc.biased_rate_factor`", "fitted, %", "group-balanced, %"]
    print(markdown_table(header, table))


if __name__ == "__main__":
    main()
