"""SIGTERM saves the step that it meets, and saves may be rarer than epochs."""

import itertools
import math
import os
import signal

import pytest

from tests import support
from ula_jax import pipeline
from ula_jax.errors import Preempted
from ula_jax.training import hosts, keeper, stopping
from ula_jax.training.checkpoints import Checkpoints

NEVER_SAVES = """
import os, signal, time
from ula_jax.training import stopping

stopping._SECONDS_TO_SAVE = 0.1
with stopping.deferring_sigterm():
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(300)
"""


@pytest.mark.parametrize(("feed", "seconds"), [("resident", 0), ("stream", math.inf)])
def test_sigterm_again_and_again(data_root, tmp_path, monkeypatch, feed, seconds):
    config = support.tiny_config(data_root, {"data.feed": feed})
    pipeline.run(config, tmp_path / "unbroken")
    boundaries, least = itertools.count(1), hosts.least

    def now_and_then(steps, *others):
        # An epoch has 15 steps and 4 batches to validate, so this meets both kinds.
        if others and signal.getsignal(signal.SIGTERM) and next(boundaries) % 23 == 0:
            os.kill(os.getpid(), signal.SIGTERM)
        return least(steps, *others)

    monkeypatch.setattr(hosts, "least", now_and_then)
    monkeypatch.setattr(stopping, "_SECONDS_PER_SPELL", 0)
    monkeypatch.setattr(keeper, "seconds_between_saves", lambda: seconds)
    midway = set()
    for _ in range(30):
        try:
            pipeline.run(config, tmp_path / "run")
            break
        except Preempted:
            midway |= {path.name for path in tmp_path.glob("run/checkpoints/*/*-step-*")}
    assert len(midway) >= 5
    assert any(name.endswith("-step-15") for name in midway)
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    support.assert_same_training(tmp_path / "run", tmp_path / "unbroken")


def test_rare_saves_still_keep_the_selected_epoch(data_root, tmp_path, monkeypatch):
    config = support.tiny_config(data_root, {"method": "erm", "finetune.epochs": 12})
    selected = pipeline.run(config, tmp_path / "often")["selection"]["epoch"]
    assert selected < 12
    saved, save = [], Checkpoints.save
    monkeypatch.setattr(keeper, "seconds_between_saves", lambda: math.inf)
    monkeypatch.setattr(
        Checkpoints, "save", lambda *all, **named: saved.append(all[1]) or save(*all, **named)
    )
    pipeline.run(config, tmp_path / "rarely")
    assert saved == [selected, 12]
    support.assert_same_training(tmp_path / "often", tmp_path / "rarely")


def test_a_step_that_outlasts_the_notice_is_given_up():
    done = support.python("-c", NEVER_SAVES, check=False)
    assert done.returncode == 143
    assert "before it could save" in done.stderr
