import time

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests import support
from tests.layouts.photos import write_waterbirds
from ula_jax import pipeline
from ula_jax.data.images import LazyImages
from ula_jax.data.types import Examples, TrainingData
from ula_jax.errors import UserError
from ula_jax.training import stopping
from ula_jax.training.feed import Streamed, batches, is_streamed
from ula_jax.training.progress import Progress
from ula_jax.training.resident import to_device

SHRUNK = {
    "data.name": "waterbirds",
    "data.image_size": 16,
    "pretrain.batch_size": 10,
    "finetune.batch_size": 10,
    "finetune.epochs": 2,
    "finetune.augment.flip_probability": 0.5,
}


def numbered_images(count, reads):
    def read(row):
        reads.append(row)
        time.sleep(0.002 * (row % 3))  # So that threads finish out of turn.
        return np.full((2, 2, 3), row % 256, np.uint8)

    return LazyImages(read, (count, 2, 2, 3), "numbered")


@pytest.mark.parametrize("workers", [0, 1, 5])
def test_batches_follow_the_plan_and_keep_their_labels(workers):
    plan = np.random.default_rng(0).permutation(60).reshape(-1, 3)
    examples = Streamed(numbered_images(60, []), workers), np.arange(60)
    images, labels = zip(*batches(examples, plan), strict=True)
    assert_array_equal(np.array(images)[..., 0, 0, 0], plan)
    assert_array_equal(labels, plan)


def test_reading_runs_ahead_but_not_far():
    reads = []
    stream = batches(Streamed(numbered_images(1000, reads), 4), np.arange(1000)[:, None])
    next(stream)
    time.sleep(0.5)
    assert 1 < len(reads) <= 10
    stream.close()


def test_what_does_not_fit_streams_unread():
    reads = []
    small, huge = (Examples(numbered_images(n, reads), np.zeros(4, int)) for n in (4, 10**10))
    assert is_streamed(to_device(TrainingData(huge, small, 2)).train)
    assert not reads
    resident = to_device(TrainingData(small, small, 2)).train.inputs
    assert resident.dtype == np.uint8
    assert_array_equal(resident[:, 0, 0, 0], range(4))


@pytest.mark.slow
def test_a_streamed_run_that_stops_and_changes_workers_is_the_resident_run(tmp_path, monkeypatch):
    def run(name, **data):
        changes = SHRUNK | {f"data.{field}": value for field, value in data.items()}
        return pipeline.run(support.tiny_config(root, changes), tmp_path / name)

    root = write_waterbirds(tmp_path / "data")
    resident = run("resident", feed="resident")
    steps = iter(range(1000))

    def stop_now_and_then(_, share):
        if next(steps) % 6 == 5:  # An epoch has four steps, so this comes in the middle of one.
            raise KeyboardInterrupt

    monkeypatch.setattr(stopping, "_SECONDS_PER_SPELL", 0)
    monkeypatch.setattr(Progress, "within_epoch", stop_now_and_then)
    for workers in range(6):
        with pytest.raises(KeyboardInterrupt):
            run("streamed", feed="stream", workers=workers)
    assert run("streamed", feed="stream")["test"] == resident["test"]
    support.assert_same_training(tmp_path / "resident", tmp_path / "streamed")


def test_damage_that_shows_only_on_decoding_is_named(tmp_path):
    root = write_waterbirds(tmp_path / "data")
    for path in root.glob("waterbirds/059*/*.jpg"):
        path.write_bytes(bytes(20) + path.read_bytes()[20:])
    with pytest.raises(UserError, match=r"California_Gull_\w+\.jpg is empty, truncated or not an"):
        pipeline.run(support.tiny_config(root, SHRUNK | {"data.feed": "stream"}), tmp_path / "run")
