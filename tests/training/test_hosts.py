"""One device, four devices, and two processes of two devices all train the same model."""

import json
import re
import shutil
import signal
from functools import partial

import jax
import numpy as np
import pytest

from tests import cluster, support
from tests.layouts import own
from tests.layouts.photos import write_waterbirds
from tests.layouts.weights import write_weights
from ula_jax.cli import train_main
from ula_jax.config.settings import HostSettings
from ula_jax.training import hosts
from ula_jax.training.hardware import keep_compiled_programs

# Runs several commands in one process, and notes the files that it decodes and writes.
SEVERAL_RUNS = """
import json, sys
from pathlib import Path
from ula_jax.cli import train_main
from ula_jax.data.images import LazyImages

runs, notes = json.loads(sys.argv[1]), {}
take = LazyImages.__getitem__

def counted(self, rows):
    images = take(self, rows)
    noted["images"] += len(images)
    return images

def hook(event, arguments):
    if event == "open" and "runs-of-" in str(arguments[0]):
        noted["opened"] += 1
    if event == "open" and sys._getframe(1).f_code.co_name == "_inspect":
        noted["checked"] += 1

LazyImages.__getitem__ = counted
sys.addaudithook(hook)
for name, arguments in runs.items():
    noted = notes[name] = {"images": 0, "opened": 0, "checked": 0}
    assert train_main([*arguments, *sys.argv[2:]]) == 0
print("NOTES", json.dumps(notes))
"""

# Runs each command in turn, in one process.
IN_TURN = """
import json, sys
from ula_jax.cli import train_main

print("STATUSES", [train_main([*run, *sys.argv[2:]]) for run in json.loads(sys.argv[1])])
"""

# Sends itself a signal as the third step of the second epoch of pretraining ends.
SIGNALLED = """
import os, sys
from ula_jax.cli import train_main
from ula_jax.training import progress
from ula_jax.training import stopping

def signal_midway(self, share):
    if (self._stage.name, self._epochs_done, share) == ("pretrain", 1, 3 / 15):
        os.kill(os.getpid(), int(sys.argv[1]))

stopping._SECONDS_PER_SPELL = 0
progress.Progress.within_epoch = signal_midway
sys.exit(train_main(sys.argv[2:]))
"""

# Batches of 30 and of 10 do not divide among four devices, and 101 validation images do not.
# The rates are low, since a tiny ResNet soon blows a difference in rounding up.
RESNET = {
    "data.train_size": 60,
    "model.backbone": "tests.cluster:SHORT_RESNET",
    "pretrain.learning_rate": 1e-5,
    "pretrain.epochs": 1,
    "pretrain.batch_size": 30,
    "probe.epochs": 1,
    "finetune.epochs": 3,
    "finetune.batch_size": 30,
    "finetune.learning_rate": 1e-5,
    "finetune.head_rate_factor": 3000,
    "finetune.optimizer": "sgd",
}
FILES = {
    "data.name": "waterbirds",
    "data.image_size": 16,
    "pretrain.batch_size": 10,
    "finetune.batch_size": 10,
    "finetune.epochs": 2,
}
STREAMED = FILES | {"data.feed": "stream", "method": "sla", "pretrain.method": "byol"}
STREAMED |= {"pretrain.epochs": 1, "pretrain.learning_rate": 1e-4}
RESIDENT = FILES | {"data.feed": "resident", "method": "erm"}
TAIL = {"finetune.trained_blocks": 1, "finetune.augment.min_crop_area": 0.8, "finetune.epochs": 2}
RUNS = ("mlp", "tail", "resnet", "streamed", "resident", "own")


@pytest.fixture(scope="module")
def layouts(data_root, tmp_path_factory):
    """Each layout's folder of runs, and what its processes printed."""
    home = tmp_path_factory.mktemp("layouts")
    birds, weights = write_waterbirds(home / "birds"), home / "weights.safetensors"
    write_weights(weights, cluster.SHORT_RESNET)
    table = own.write_table(home / "photos", ("a", "b"), (25, 7, 7))
    fields = {
        "model.backbone": RESNET["model.backbone"],
        "model.weights": weights,
        "data.image_size": 16,
    }
    fields |= {"baseline.enabled": False}
    small = [f"--config.{name}={value}" for name, value in fields.items()]

    def runs(layout):
        folder = home / f"runs-of-{layout}"
        return json.dumps({
            "mlp": support.tiny_arguments(data_root, folder / "mlp"),
            "tail": support.tiny_arguments(data_root, folder / "tail", TAIL),
            "resnet": support.tiny_arguments(data_root, folder / "resnet", RESNET),
            "streamed": support.tiny_arguments(birds, folder / "streamed", STREAMED),
            "resident": support.tiny_arguments(birds, folder / "resident", RESIDENT),
            "own": [str(table), f"--workdir={folder / 'own'}", *small],
        })  # fmt: skip

    printed = {}
    with pytest.MonkeyPatch.context() as patch:
        for layout, devices in (("one", 1), ("four", 4)):
            patch.setenv("ULA_CACHE_DIR", str(home / f"cache-{layout}"))
            done = support.python(
                "-c", SEVERAL_RUNS, runs(layout), env=support.cpu_devices(devices)
            )
            printed[layout] = [done.stderr + done.stdout]
        patch.setenv("ULA_CACHE_DIR", str(home / "cache-hosts"))
        statuses, printed["hosts"] = cluster.run_two_hosts(
            lambda _: ["-c", SEVERAL_RUNS, runs("hosts")], home
        )
    assert statuses == [0, 0], printed["hosts"]
    return home, printed


def notes(printed):
    return json.loads(re.search(r"NOTES (.*)", printed)[1])


@pytest.mark.slow
def test_every_layout_trains_the_same_models(layouts):
    home, printed = layouts
    for layout, devices in (("four", "4 x cpu"), ("hosts", "4 x cpu on 2 hosts")):
        assert all(f"Running on {devices}," in output for output in printed[layout])
        for run in RUNS:
            ours, alone = (home / f"runs-of-{each}" / run for each in (layout, "one"))
            assert support.results(ours)["devices"] == devices
            for line, expected in zip(support.metrics(ours), support.metrics(alone), strict=True):
                assert line.pop("stage") == expected.pop("stage")
                assert line == pytest.approx(expected, rel=1e-3, abs=1e-5), (layout, run)
            for part in ("selection", "test"):
                found, expected = (support.results(folder)[part] for folder in (ours, alone))
                for name in ("groups", "criterion", "rule", "bias_labels"):
                    assert found.pop(name, None) == expected.pop(name, None)
                for name in found.keys() & {"score", "accuracy", "worst_group_accuracy"}:
                    assert found[name] == pytest.approx(expected[name])
                # Rounding may swap two scores in a ranking, or move one into another bin.
                (found, shape), (expected, wanted) = map(jax.tree.flatten, (found, expected))
                assert shape == wanted
                assert found == pytest.approx(expected, abs=5e-3), (layout, run)

    first, second = printed["hosts"]
    assert "finetune epoch 1/" in first
    assert "Test accuracy" in first
    assert not re.search(r"epoch \d|accuracy", second)
    for run in RUNS:
        assert notes(first)[run]["opened"] > 0 == notes(second)[run]["opened"]
    for run in ("streamed", "resident"):
        # Half, but for the repeats that even the shares out.
        share = notes(second)[run]["images"] / notes(printed["one"][0])[run]["images"]
        assert 0.4 < share < 0.65
    checked = [notes(output)["own"]["checked"] for output in (first, second, printed["one"][0])]
    assert checked == [39, 39, 78]


@pytest.mark.slow
def test_two_hosts_survive_sigterm_and_sigkill(data_root, finished_run, tmp_path):
    def run(signals, **options):
        arguments = support.tiny_arguments(data_root, tmp_path / "broken")
        return cluster.run_two_hosts(
            lambda index: ["-c", SIGNALLED, int(signals[index]), *arguments], tmp_path, **options
        )

    statuses, printed = run((0, signal.SIGKILL), timeout=200)
    assert statuses == [75, -signal.SIGKILL]
    assert "Another host was lost" in printed[0]
    assert "Traceback" not in printed[0]

    statuses, printed = run((0, signal.SIGTERM))
    assert statuses == [143, 143]
    assert "pretrain: 1 of 3 epochs are done already" in printed[0]
    assert (tmp_path / "broken" / "checkpoints" / "pretrain" / "1-step-3").is_dir()
    shutil.copytree(tmp_path / "broken", tmp_path / "on_one_device")

    both = [support.tiny_arguments(data_root, tmp_path / name) for name in ("broken", "unbroken")]
    statuses, printed = cluster.run_two_hosts(
        lambda _: ["-c", IN_TURN, json.dumps(both)], tmp_path, cluster.by_slurm
    )
    assert statuses == [0, 0]
    assert all("STATUSES [0, 0]" in text for text in printed)
    support.assert_same_training(tmp_path / "broken", tmp_path / "unbroken")

    assert train_main(support.tiny_arguments(data_root, tmp_path / "on_one_device")) == 0
    losses = [
        [line["loss"] for line in support.metrics(folder)]
        for folder in (tmp_path / "on_one_device", finished_run)
    ]
    np.testing.assert_allclose(*losses, rtol=2e-3)


@pytest.mark.slow
def test_a_host_that_falls_silent_stops_the_other(data_root, tmp_path):
    arguments = support.tiny_arguments(data_root, tmp_path / "run")

    def impatient(index, port):
        flags, env = cluster.by_hand(index, port)
        return [*flags, "--config.hosts.timeout=8"], env

    def frozen(index):
        return ["-c", SIGNALLED, int(signal.SIGSTOP) * index, *arguments]

    with cluster.two_hosts(frozen, tmp_path, impatient) as (first, _):
        assert first.wait(200) != 0
    assert re.search("another task died|host was lost", (tmp_path / "0.log").read_text())


def test_one_hosts_mistake_stops_both_with_its_message(data_root, tmp_path):
    (tmp_path / "file").touch()

    def arguments(index):
        runs = [
            support.tiny_arguments(data_root, tmp_path / "run", {"seed": index}),
            support.tiny_arguments(tmp_path / "no-data" if index else data_root, tmp_path / "run"),
            support.tiny_arguments(data_root, tmp_path / "file" / "run"),
        ]
        return ["-c", IN_TURN, json.dumps(runs)]

    statuses, printed = cluster.run_two_hosts(arguments, tmp_path)
    assert statuses == [0, 0], printed
    for text in printed:
        assert "STATUSES [2, 2, 2]" in text
        seed, data, folder = re.findall("error: (.*)", text)
        assert "On host 1: The run differs from host 0 in seed" in seed
        assert "Every host needs the same command" in seed
        assert re.match("On host 1: .*no-data", data)
        assert str(tmp_path / "file") in folder
    assert not (tmp_path / "run").exists()


def test_hosts_with_unequal_devices_both_refuse(tmp_path):
    def unequal(index, port):
        return cluster.by_hand(index, port)[0], support.cpu_devices(index + 1)

    arguments = ["-m", "ula_jax.main", "--config=demo", f"--workdir={tmp_path / 'run'}"]
    statuses, printed = cluster.run_two_hosts(lambda _: arguments, tmp_path, unequal)
    assert statuses == [2, 2]
    assert all("host 0 has 1, host 1 has 2" in text for text in printed)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"count": 2}, "hosts.coordinator must be"),
        ({"count": 2, "coordinator": "127.0.0.1"}, "a free port"),
        ({"count": 2, "index": 2, "coordinator": "127.0.0.1:8476"}, "counts from 0"),
        ({"coordinator": "127.0.0.1:8476"}, "Set hosts.count"),
        ({"count": 2, "detect": True}, "either"),
    ],
)
def test_incomplete_settings_are_refused_before_any_waiting(tmp_path, capsys, fields, message):
    flags = [f"--config.hosts.{name}={value}" for name, value in fields.items()]
    assert train_main(["--config=demo", f"--workdir={tmp_path}", *flags]) == 2
    assert message in capsys.readouterr().err


def test_a_slurm_job_without_srun_is_refused(tmp_path, monkeypatch, refusal):
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    monkeypatch.delenv("SLURM_STEP_NODELIST", raising=False)
    message = refusal("--config=demo", f"--workdir={tmp_path}", "--config.hosts.detect=true")
    assert "SLURM_STEP_NODELIST is not set). Put srun before it" in message


@pytest.mark.parametrize(
    ("count", "named", "kept"), [(1, False, True), (2, False, False), (2, True, True)]
)
def test_several_hosts_keep_compiled_programs_only_where_the_user_says(
    tmp_path, monkeypatch, request, count, named, kept
):
    for option in ("jax_compilation_cache_dir", "jax_compilation_cache_max_size"):
        request.addfinalizer(partial(jax.config.update, option, jax.config.values[option]))
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    jax.config.update("jax_compilation_cache_dir", str(tmp_path) if named else None)
    monkeypatch.setattr(jax, "process_count", lambda: count)
    monkeypatch.setattr(jax.distributed, "is_initialized", lambda: True)
    keep_compiled_programs()
    hosts.join(HostSettings())
    assert bool(jax.config.values["jax_compilation_cache_dir"]) is kept
