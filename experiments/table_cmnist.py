"""uLA, sLA and ERM on coloured MNIST at four ratios, with the default config.

Stop it at any time; it continues. sLA starts from the same pretraining as uLA.
"""

import argparse
import itertools
from pathlib import Path

from experiments.common import (
    RESULTS,
    machine,
    markdown_table,
    percent_and_spread,
    run_summary,
    save,
)
from ula_jax import pipeline
from ula_jax.config import load_config
from ula_jax.methods import METHODS

COMPARED = ("ula", "sla", "erm")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", default="cmnist")
    parser.add_argument("--ratios", type=float, nargs="+", default=[0.005, 0.01, 0.02, 0.05])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2, 3, 4])
    parser.add_argument("--workdir", type=Path, help="default: runs/table_CONFIG")
    parser.add_argument("--out", type=Path, help="default: experiments/results/table_CONFIG.jsonl")
    arguments = parser.parse_args()
    name = f"table_{Path(arguments.config.replace(':', '_')).stem}"

    rows = []
    for seed, ratio, method in itertools.product(arguments.seeds, arguments.ratios, COMPARED):
        fields = {"method": method, "data.conflict_ratio": ratio, "seed": seed}
        folder = (arguments.workdir or Path("runs", name)) / f"{ratio}-{seed}"
        results = pipeline.run(
            load_config(arguments.config, fields | {"baseline.enabled": False}),
            folder / method,
            pretraining_from=folder / "ula" if method == "sla" else None,
        )
        rows.append(fields | run_summary(results))
        print(rows[-1], flush=True)
    save(arguments.out or RESULTS / f"{name}.jsonl", machine() | {"config": arguments.config}, rows)

    def cell(method: str, ratio: float) -> str:
        runs = [
            row for row in rows if (row["method"], row["data.conflict_ratio"]) == (method, ratio)
        ]
        return percent_and_spread([row["balanced"] for row in runs])

    header = ["group-balanced, %", *(f"{100 * ratio:g}%" for ratio in arguments.ratios)]
    table = [
        [METHODS[method].title, *(cell(method, ratio) for ratio in arguments.ratios)]
        for method in COMPARED
    ]
    print(markdown_table(header, table))


if __name__ == "__main__":
    main()
