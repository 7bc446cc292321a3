"""A killed run continues to the weights of an unbroken one."""

import json
import shutil

import pytest

from tests import support
from ula_jax import pipeline
from ula_jax.errors import UserError
from ula_jax.training.loop import Trainer
from ula_jax.training.progress import Progress

# Runs the real command again and again, and sends it SIGKILL just before a chosen file operation.
# Each is a fork, to spare the imports. The last is left to finish.
KILLED_AT = """
import json, os, re, signal, sys
import ula_jax.pipeline
from ula_jax.cli import train_main

def hook(event, arguments):
    if event == operation and re.search(pattern, str(arguments[0])):
        os.kill(os.getpid(), signal.SIGKILL)

for operation, pattern in json.loads(sys.argv[1]):
    if os.fork() == 0:
        sys.addaudithook(hook)
        os._exit(train_main(sys.argv[2:]))
    assert os.waitstatus_to_exitcode(os.wait()[1]) == -signal.SIGKILL, pattern
print("LAST", file=sys.stderr)
sys.exit(train_main(sys.argv[2:]))
"""

MOMENTS = [
    ("os.rename", r"config\.json"),  # Before the folder has its settings.
    ("open", r"pretrain/2\..*history"),  # In the middle of a save.
    ("os.rmdir", r"^d$|ocdbt|array_metadatas|^state$"),  # While a checkpoint is half deleted.
    ("os.rename", r"finetune/3\.[\w-]+$"),  # When a save is whole, but not yet committed.
    ("os.rename", r"metrics\.jsonl"),  # Between a save and its line in the log.
    ("os.rename", r"results\.json"),
]


@pytest.mark.slow
def test_sigkill_again_and_again(data_root, finished_run, tmp_path):
    arguments = support.tiny_arguments(data_root, tmp_path)
    printed = support.python("-c", KILLED_AT, json.dumps(MOMENTS), *arguments).stderr
    assert "finetune: 5 of 5 epochs are done already" in printed.partition("LAST")[2]
    support.assert_same_training(tmp_path, finished_run)
    assert support.results(tmp_path)["test"] == support.results(finished_run)["test"]


def test_stopping_after_every_single_epoch(data_root, finished_run, tmp_path, monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Progress, "end_epoch", stop)
    for _ in support.metrics(finished_run):
        with pytest.raises(KeyboardInterrupt):
            pipeline.run(support.tiny_config(data_root), tmp_path)
    seconds = pipeline.run(support.tiny_config(data_root), tmp_path)["seconds"]
    support.assert_same_training(tmp_path, finished_run)
    assert seconds["total"] > seconds["pretrain"] + seconds["probe"] + seconds["finetune"]


@pytest.mark.parametrize("part", ["state", "history"])
def test_a_damaged_checkpoint_is_named_and_its_cure_works(data_root, finished_run, tmp_path, part):
    workdir = shutil.copytree(finished_run, tmp_path / "moved")
    (workdir / "results.json").unlink()
    for path in support.snapshot(workdir / "checkpoints" / "probe" / "2" / part):
        path.write_bytes(b"damaged")
    with pytest.raises(UserError, match=r"probe.2 is missing or damaged.*delete"):
        pipeline.run(support.tiny_config(data_root), workdir)
    shutil.rmtree(workdir / "checkpoints" / "probe")
    pipeline.run(support.tiny_config(data_root), workdir)
    support.assert_same_training(workdir, finished_run)


@pytest.mark.slow
def test_a_run_continues_on_another_device_count(data_root, finished_run, tmp_path, monkeypatch):
    run_stage = Trainer.run

    def stop_after_pretraining(self, stage):
        run_stage(self, stage)
        raise KeyboardInterrupt

    monkeypatch.setattr(Trainer, "run", stop_after_pretraining)
    with pytest.raises(KeyboardInterrupt):
        pipeline.run(support.tiny_config(data_root), tmp_path)
    # Back to the second epoch, so that every stage takes steps on three devices,
    # which do not divide the batch.
    shutil.rmtree(tmp_path / "checkpoints" / "pretrain" / "3")
    arguments = support.tiny_arguments(data_root, tmp_path)
    support.python("-m", "ula_jax.main", *arguments, env=support.cpu_devices(3))
    assert support.results(tmp_path)["devices"] == "3 x cpu"
    losses = [
        [record["loss"] for record in support.metrics(run)] for run in (tmp_path, finished_run)
    ]
    assert losses[0] == pytest.approx(losses[1], rel=2e-3)
