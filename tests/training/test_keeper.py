"""Wherever a kill meets rare saves, the log that is continued has all its best epochs on disk."""

import itertools
import math
import shutil
from types import SimpleNamespace

import numpy as np
import pytest

from ula_jax.training import keeper
from ula_jax.training.checkpoints import Checkpoints, Midway

# When epoch 4 is the best by "a", epoch 3 is by "b". By epoch 6, that one has been beaten.
SCORES = [(1, 1), (0, 0), (0, 2), (3, 0), (0, 4), (0, 0)]


class Killed(BaseException):
    pass


def open_keeper(folder):
    stage = SimpleNamespace(
        name="stage",
        epochs=len(SCORES) + 1,
        select_by="a",
        select_from=1,
        also_select_by=("b",),
        keep_last=False,
        keep_every=0,
        initial_state=lambda: {"epoch": np.int32(0)},
    )
    store = SimpleNamespace(checkpoints=lambda stage: folder, write_metrics=lambda records: None)
    return keeper.Keeper(store, stage, list)


def train(kept):
    """Saves within epoch 3, and within epoch 7."""
    for epoch, (a, b) in list(enumerate(SCORES, 1))[len(kept.history) :]:
        kept.end_epoch({"epoch": np.int32(epoch)}, {"epoch": epoch, "a": a, "b": b})
        if epoch in (2, 6):
            kept.interrupt({"epoch": np.int32(-1)}, Midway(1, {}, 0.0))


def names(folder):
    return sorted(path.name for path in folder.glob("*"))


@pytest.mark.parametrize(("saves", "continued"), [(1, 0), (3, 2), (4, 2), (5, 6)])
def test_a_kill_between_saves(tmp_path, monkeypatch, saves, continued):
    count, save = itertools.count(1), Checkpoints.save

    def save_and_die(*arguments, **options):
        save(*arguments, **options)
        if next(count) == saves:
            raise Killed

    monkeypatch.setattr(keeper, "seconds_between_saves", lambda: math.inf)
    monkeypatch.setattr(Checkpoints, "save", save_and_die)
    with pytest.raises(Killed):
        train(open_keeper(tmp_path))
    kept = open_keeper(tmp_path)
    assert len(kept.history) == continued
    for rule in "ab" if continued else "":
        best = max(kept.history, key=lambda record: record[rule])["epoch"]
        assert kept.state(best)["epoch"] == best
    train(kept)
    assert names(tmp_path) == ["4", "5", "6-step-1"]


def test_a_kill_while_an_abandoned_save_is_removed(tmp_path, monkeypatch):
    def remove_some_and_die(folder, remove=shutil.rmtree):
        remove(folder / "history")
        raise Killed

    Checkpoints(tmp_path).save(4, {"epoch": np.int32(4)}, [], resumable=False)
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "rmtree", remove_some_and_die)
        with pytest.raises(Killed):
            open_keeper(tmp_path)
    assert (open_keeper(tmp_path).history, names(tmp_path)) == ([], [])
