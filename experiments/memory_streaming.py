"""The peak memory of a whole streamed run, on 20,000 and on 200,000 JPEG files in CelebA's layout.

The network is tiny, so that the data's share shows. It needs 2 GB in the temporary folder.
"""

import tempfile
from pathlib import Path

from experiments.cold_run import measure
from experiments.common import RESULTS, machine, save
from experiments.made_up import write_celeba

FIELDS = {
    "data.feed": "stream",
    "data.image_size": 64,
    "method": "erm",
    "model.backbone": "mlp",
    "finetune.epochs": 1,
}


def main() -> None:
    rows = []
    for count in (20_000, 200_000):
        with tempfile.TemporaryDirectory() as root:
            write_celeba(Path(root), (count, 1000, 1000))
            flags = [f"--config.{k}={v}" for k, v in (FIELDS | {"data.root": root}).items()]
            rows.append({"files": count, **measure("celeba", *flags)})
    save(RESULTS / "memory_streaming.jsonl", machine("grain", "pillow") | FIELDS, rows)
    print(*rows, sep="\n")


if __name__ == "__main__":
    main()
