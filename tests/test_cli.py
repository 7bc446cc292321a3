import json
import os
import pty
import re
import shutil
import subprocess
import sys
import termios

import pytest

from tests import support
from ula_jax import cli, pipeline
from ula_jax.config import load_config, settings_from
from ula_jax.runs.preflight import warn_of_idle_fields
from ula_jax.training.progress import Progress


@pytest.mark.slow
def test_a_logged_run_prints_plain_lines_and_a_table_and_nothing_else(data_root, tmp_path):
    done = support.python("-m", "ula_jax.main", *support.tiny_arguments(data_root, tmp_path))
    first, second, *epochs = done.stderr.splitlines()
    assert first.startswith("uLA on cmnist, seed 0: 499 training and 101 validation")
    assert second.startswith("Running on ")
    assert len(epochs) == 10
    assert all(re.fullmatch(r"\w+ epoch \d/\d: loss [\d.]+, [\w .]+%, [\d.]+ s", e) for e in epochs)
    balanced = support.results(tmp_path)["test"]["group_balanced_accuracy"]
    assert re.search(rf"^uLA +{balanced:.1%} ", done.stdout, flags=re.MULTILINE)


def test_a_terminal_gets_a_bar_with_the_time_left(data_root, tmp_path):
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    arguments = support.tiny_arguments(data_root, tmp_path, {"method": "erm"})
    with subprocess.Popen([sys.executable, "-m", "ula_jax.main", *arguments], stderr=terminal):
        os.close(terminal)
        shown = b""
        while b"epoch 5/5" not in shown:
            shown += os.read(screen, 4096)
    os.close(screen)
    assert re.search(r"\rfinetune +\d+%\|.*\d\d:\d\d left", shown.decode())
    assert "loss" not in shown.decode()


@pytest.mark.parametrize("arguments", [["--help"], ["train", "--help"]])
def test_help_is_short(capsys, arguments):
    with pytest.raises(SystemExit, match="0"):
        cli.main(arguments)
    assert 5 < len(capsys.readouterr().out.splitlines()) < 28


def test_show_config_takes_both_spellings_of_an_override(capsys):
    arguments = ["--config", "demo", "--config.seed", "7", "--config.method=ERM", "--show-config"]
    assert cli.train_main(arguments) == 0
    assert capsys.readouterr().out.startswith("seed = 7\nmethod = 'erm'\n")


def test_a_finished_run_prints_its_result_and_reads_no_data(
    finished_run, tmp_path, capsys, refusal
):
    before = support.snapshot(finished_run)
    assert cli.train_main(support.tiny_arguments(tmp_path, finished_run)) == 0
    assert "group-balanced" in capsys.readouterr().out
    assert "does not exist" in refusal(*support.tiny_arguments(tmp_path / "typo", finished_run))
    assert support.snapshot(finished_run) == before


def test_without_a_workdir_each_setting_has_its_own_folder(data_root, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed in (0, 1, 0):
        arguments = support.tiny_arguments(data_root, "", {"method": "erm", "seed": seed})
        assert cli.train_main([a for a in arguments if a != "--workdir="]) == 0
    assert len(list(tmp_path.glob("runs/cmnist-erm-*/results.json"))) == 2


def test_ctrl_c_stops_the_run_even_where_exceptions_are_swallowed(data_root, tmp_path):
    code = """
import signal, sys
from ula_jax import cli
from ula_jax.runs import start as startup

class Finalizer:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)

startup.load_dataset = lambda *_: Finalizer() and sys.exit("went on")
cli.train_main(sys.argv[1:])
"""
    done = support.python("-c", code, *support.tiny_arguments(data_root, tmp_path), check=False)
    assert done.returncode == 130
    assert done.stderr.strip() == "Stopped. The same command continues the run."


class TestMistakes:
    @pytest.mark.parametrize(
        ("arguments", "message"),
        [
            ([], "required: --config"),
            (["--config=cmnist", "--seed=1"], "Unknown argument --seed=1. Set a field as in"),
            (["--config=cmnist", "--config.seed"], "needs a value"),
            (["--config=cmnist", "--config.finetune.lr=1"], "no config field 'finetune.lr'"),
            (["--config=cmnist", "--config.finetune.tau=-1"], "finetune.tau must be above 0"),
            (["--config=cmnist"], "MNIST is missing"),
        ],
    )
    def test_before_training_no_folder_is_made(self, refusal, tmp_path, arguments, message):
        assert message in refusal(*arguments, f"--workdir={tmp_path / 'run'}")
        assert not (tmp_path / "run").exists()

    def test_the_process_exits_with_2_and_no_traceback(self):
        done = support.python("-m", "ula_jax.main", "--config=nope", check=False)
        assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)

    def test_a_url_is_not_mistaken_for_a_local_folder(self, refusal):
        assert "gs://bucket/folder" in refusal("--config=cmnist", "--workdir=s3://bucket/run")

    def test_damaged_data(self, refusal, tmp_path):
        path = support.write_mnist(tmp_path) / "mnist" / "t10k-images-idx3-ubyte.gz"
        path.write_bytes(path.read_bytes()[:100])
        assert f"{path} is damaged" in refusal(*support.tiny_arguments(tmp_path, tmp_path / "run"))
        assert not (tmp_path / "run").exists()

    def test_the_demo_without_its_extra(self, refusal, tmp_path, monkeypatch):
        monkeypatch.setitem(sys.modules, "mlxtend.data", None)
        assert "pip install mlxtend" in refusal("--config=demo", f"--workdir={tmp_path}")

    def test_other_settings(self, refusal, data_root, finished_run):
        before = support.snapshot(finished_run)
        message = refusal(*support.tiny_arguments(data_root, finished_run, {"probe.epochs": 9}))
        assert "probe.epochs was 2, is now 9" in message
        assert support.snapshot(finished_run) == before

    def test_other_data(self, refusal, finished_run, tmp_path):
        workdir = shutil.copytree(finished_run, tmp_path / "run")
        (workdir / "results.json").unlink()
        before, other = support.snapshot(workdir), support.write_mnist(tmp_path, seed=1)
        assert "other training data" in refusal(*support.tiny_arguments(other, workdir))
        assert support.snapshot(workdir) == before

    def test_a_live_run(self, data_root, finished_run, tmp_path, monkeypatch):
        second_runs = []

        def start_a_second_run(*_):
            if not second_runs:
                before, arguments = (
                    support.snapshot(tmp_path),
                    support.tiny_arguments(data_root, tmp_path),
                )
                second_runs.append(support.python("-m", "ula_jax.main", *arguments, check=False))
                assert support.snapshot(tmp_path) == before

        monkeypatch.setattr(Progress, "end_epoch", start_a_second_run)
        pipeline.run(support.tiny_config(data_root), tmp_path)
        assert second_runs[0].returncode == 2
        assert "in use by a live run" in second_runs[0].stderr
        support.assert_same_training(tmp_path, finished_run)

    @pytest.mark.parametrize(
        ("name", "content", "message"),
        [
            ("results.json", "{}", "not a run that can be continued"),
            ("config.json", '{"mine": 1}', "not written by ula-jax"),
            ("config.json", "{", "is damaged"),
            ("config.json", json.dumps({"format": 4}), "Upgrade ula-jax"),
        ],
    )
    def test_someone_elses_files(self, refusal, data_root, tmp_path, name, content, message):
        (tmp_path / name).write_text(content)
        assert message in refusal(*support.tiny_arguments(data_root, tmp_path))
        assert support.snapshot(tmp_path) == {tmp_path / name: content.encode()}

    @pytest.mark.parametrize("workdir", ["file", "file/run"])
    def test_a_workdir_that_cannot_be_a_folder(self, refusal, data_root, tmp_path, workdir):
        (tmp_path / "file").touch()
        assert str(tmp_path / "file") in refusal(
            *support.tiny_arguments(data_root, tmp_path / workdir)
        )

    @pytest.mark.parametrize(
        ("stage", "rate"),
        [("pretrain", 1e38), ("probe", 1e30), ("finetune", 1e30), ("finetune", 3)],
    )
    def test_a_diverging_loss(self, refusal, data_root, tmp_path, stage, rate):
        changes = {f"{stage}.learning_rate": rate, "finetune.weight_decay": 0}
        message = refusal(*support.tiny_arguments(data_root, tmp_path, changes))
        assert f"diverged in {stage} epoch 1" in message
        assert f"Lower {stage}.learning_rate" in message
        assert not list(tmp_path.glob(f"checkpoints/{stage}/*"))
        assert not (tmp_path / "results.json").exists()

    def test_a_diverged_folder_takes_another_rate_and_keeps_its_pretraining(
        self, refusal, data_root, finished_run, tmp_path
    ):
        wild = {"finetune.learning_rate": 1e30}
        assert "diverged" in refusal(*support.tiny_arguments(data_root, tmp_path, wild))
        pretraining = support.snapshot(tmp_path / "checkpoints" / "pretrain")
        assert "seed was 0" in refusal(*support.tiny_arguments(data_root, tmp_path, {"seed": 1}))
        assert cli.train_main(support.tiny_arguments(data_root, tmp_path)) == 0
        assert support.snapshot(tmp_path / "checkpoints" / "pretrain") == pretraining
        support.assert_same_training(tmp_path, finished_run)
        assert not (tmp_path / "diverged.json").exists()


@pytest.mark.parametrize(
    ("config", "idle", "read"),
    [
        ("own", ["plus.power", "finetune.epochs", "pretrain.epochs", "probe.epochs"], ["seed"]),
        ("cmnist", ["plus.power", "jtt.copies", "baseline.weight_decay"], ["finetune.tau"]),
        ("cmnist:plus", ["finetune.tau", "probe.epochs"], ["plus.power", "plus.clusters"]),
        ("waterbirds", ["pretrain.epochs"], ["probe.epochs", "pretrain.method"]),
    ],
)
def test_a_setting_without_effect_is_named(config, idle, read, caplog):
    warn_of_idle_fields(settings_from(load_config(config)), [*read, *idle])
    assert [message.partition(" ha")[0] for message in caplog.messages] == [
        f"Warning: {', '.join(idle)}"
    ]
