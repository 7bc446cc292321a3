"""The peak memory of whole runs on JPEG files in CelebA's layout, and on ten times as many.

The networks are tiny, so that the data's share shows. It needs 2 GB in the temporary folder.
"""

import argparse
import os
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

from experiments.cold_run import measure
from experiments.common import RESULTS, machine, save
from experiments.made_up import write_celeba

_ONE_EPOCH = {"data.feed": "stream", "data.image_size": 64, "finetune.epochs": 1, "method": "erm"}
_TRUNK = {
    "model.backbone": "resnet18",
    "model.weights": "auto",
    "pretrain.method": "none",
    "finetune.trained_blocks": 1,
    "finetune.batch_size": 64,
}
# The fewer files, and the changes to `celeba`.
CASES: dict[str, tuple[int, dict[str, Any]]] = {
    "streaming": (20_000, _ONE_EPOCH | {"model.backbone": "mlp"}),
    "trunk": (600, _ONE_EPOCH | _TRUNK),
}


def peak_on(count: int, fields: dict[str, Any]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as root, mock.patch.dict(os.environ, ULA_CACHE_DIR=root):
        write_celeba(Path(root), (count, 1000, 1000))
        flags = [f"--config.{k}={v}" for k, v in (fields | {"data.root": root}).items()]
        row = {"files": count, **measure("celeba", *flags)}
        cached = sum(path.stat().st_size for path in Path(root).glob("*.sqlite"))
    return row | {"cached_mb": round(cached / 1e6)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    for case in parser.parse_args().cases:
        count, fields = CASES[case]
        print(*(rows := [peak_on(n, fields) for n in (count, 10 * count)]), sep="\n")
        save(RESULTS / f"memory_{case}.jsonl", machine("grain", "pillow") | fields, rows)


if __name__ == "__main__":
    main()
