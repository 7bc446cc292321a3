"""Time and peak memory of listing a user's data, as `ula check` does, at ten times the usual size.

    python -m experiments.scale_reading

No image is opened, so the files are empty. The tables name each of them ten times for a million
rows. It needs the extra `parquet`, and Linux, for the peak memory.
"""

import json
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from experiments import common
from ula_jax.config.settings import DataSettings
from ula_jax.data.own import describe

IMAGES, ROWS, CLASSES = 100_000, 1_000_000, 100
CASES = {
    "class folders": "images",
    "CSV of ids, searched for": "ids.csv",
    "CSV of paths, with groups": "paths.csv",
    "JSON Lines": "paths.jsonl",
    "Parquet": "paths.parquet",
    "embeddings of 64 numbers": "embeddings.npz",
}


def write(root: Path) -> None:
    import pyarrow.csv  # type: ignore[import, unused-ignore]
    import pyarrow.parquet  # type: ignore[import, unused-ignore]

    labels = [f"c{number % CLASSES}" for number in range(IMAGES)]
    paths = [f"images/{label}/IMG_{number:06}.jpg" for number, label in enumerate(labels)]
    for label in set(labels):
        (root / "images" / label).mkdir(parents=True)
    for path in paths:
        (root / path).touch()
    ids = pyarrow.table({"image_id": [Path(path).stem for path in paths], "label": labels})
    pyarrow.csv.write_csv(ids, root / "ids.csv")
    columns = {"path": paths * (ROWS // IMAGES), "label": labels * (ROWS // IMAGES)}
    table = pyarrow.table(columns | {"group": [f"g{row // 20}" for row in range(ROWS)]})
    pyarrow.csv.write_csv(table, root / "paths.csv")
    pyarrow.parquet.write_table(pyarrow.table(columns), root / "paths.parquet")
    with (root / "paths.jsonl").open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(row) + "\n" for row in pyarrow.table(columns).to_pylist())
    features = np.random.default_rng(0).random((ROWS, 64), np.float32)
    np.savez(root / "embeddings.npz", features=features, labels=columns["label"])


def measure(path: Path) -> dict[str, Any]:
    before, start = common.peak_mib(), time.process_time()
    said = describe(DataSettings(name="own", root=str(path)), seed=0)
    return {
        "size": said.splitlines()[0].rpartition(" with ")[2],
        "cpu_seconds": round(time.process_time() - start, 1),
        "added_mib": round(common.peak_mib() - before),
    }


def main() -> None:
    rows, spawn = [], multiprocessing.get_context("spawn")
    # A process for each, since the peak never falls.
    with (
        tempfile.TemporaryDirectory() as scratch,
        ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool,
    ):
        pool.submit(write, Path(scratch)).result()
        for case, name in CASES.items():
            rows.append({"case": case, **pool.submit(measure, Path(scratch, name)).result()})
            print(rows[-1])
    common.save(common.RESULTS / "scale_reading.jsonl", common.machine("numpy", "pyarrow"), rows)


if __name__ == "__main__":
    main()
