"""The record by which `ula evaluate` knows a run's examples again, and copies of them."""

import numpy as np
from safetensors.numpy import load, save

from ula_jax.audit.pools import data_pool
from ula_jax.data.types import Dataset, EvaluationData
from ula_jax.runs.folder import RunFolder
from ula_jax.shortcuts.copies import Looks, copies_across
from ula_jax.shortcuts.discriminants import Projection, projection_of

_FILE = "examples.safetensors"


def write_known(folder: RunFolder, dataset: Dataset) -> None:
    """A hash of each, with an image's sketch or an embedding's principal components."""
    if not (pool := data_pool(dataset)):
        return
    hashes = np.frombuffer(pool.about.identities.tobytes(), np.uint8).reshape(len(pool), -1)
    if pool.about.sketches is not None:
        record = {"sketches": pool.about.sketches}
    else:
        projection = projection_of(rows := np.asarray(pool.inputs_of(np.arange(len(pool)))))
        record = projection._asdict() | {"points": projection(rows)}
    record = {name: np.ascontiguousarray(each) for name, each in record.items()}
    folder.write_bytes(_FILE, save(record | {"identities": hashes}))


def among_known(folder: RunFolder, test: EvaluationData) -> np.ndarray | None:
    """[N]: whether the run learnt from each, or from a copy. None if it has no record of that."""
    if not (test.about and (record := folder.read_tensors(_FILE, load))):
        return None
    known = set(map(bytes, record["identities"]))
    marks = np.array([identity.tobytes() in known for identity in test.about.identities])
    if "sketches" in record:
        marks |= (
            copies_across(Looks(None, record["sketches"]), Looks(None, test.about.sketches)) >= 0
        )
    elif "points" in record:
        points = Projection(record["centre"], record["basis"])(np.asarray(test.examples.images))
        marks |= copies_across(Looks(record["points"]), Looks(points)) >= 0
    return marks
