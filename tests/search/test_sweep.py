import csv
import json
import shutil
import statistics

import jax
import numpy as np
import pytest

from tests import reference, support
from tests.training.test_resume import KILLED_AT
from ula_jax import cli, load, pipeline
from ula_jax.errors import UserError
from ula_jax.runs import inputs
from ula_jax.runs import start as startup
from ula_jax.search.folder import SweepFolder
from ula_jax.search.sweep import sweep

SHORT = support.SHORT_SWEEP


@pytest.fixture(scope="module")
def finished(data_root, tmp_path_factory):
    """The folder of a sweep of four trials. Tests must not change it."""
    sweep(support.tiny_config(data_root, SHORT), folder := tmp_path_factory.mktemp("sweep"), 4)
    return folder


def test_the_winner_is_the_run_that_its_settings_give(finished, tmp_path):
    assert cli.main(["train", f"--config={finished / 'best'}", f"--workdir={tmp_path}"]) == 0
    support.assert_same_training(finished / "best", tmp_path)
    assert support.results(tmp_path)["test"] == support.results(finished / "best")["test"]
    best = support.ranking(finished)[0]
    config = json.loads((tmp_path / "config.json").read_text())
    assert config["finetune"]["eta"] == best["fields"]["finetune.eta"]
    with (finished / "trials.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert (len(rows), float(rows[0]["score"])) == (4, best["score"])


def test_the_first_trial_is_the_configs_own_run(data_root, finished):
    recipe = support.tiny_config(data_root, SHORT).finetune
    (first,) = (trial for trial in support.ranking(finished) if trial["trial"] == 0)
    assert first["fields"]["finetune.learning_rate"] == recipe.learning_rate
    assert first["score"] == pytest.approx(first["own_score"])  # Its proxy is the reference.


def test_one_reference_proxy_ranks_every_trial(finished, finished_run, dataset):
    validation, ranking = dataset.training.validation, support.ranking(finished)
    columns = support.proxy_logits(finished_run, validation).argmax(axis=1)
    for trial in ranking:
        run = finished / "trials" / f"{trial['trial']:03}"
        params = support.saved_state(run, "finetune", trial["epoch"])["params"]
        predicted = support.logits(params["backbone"], params["head"], validation.images).argmax(1)
        cells = reference.cell_accuracies(predicted, validation.labels, columns)
        assert trial["score"] == pytest.approx(np.mean(list(cells.values())))
    scores = [trial["score"] for trial in ranking]
    assert scores == sorted(scores, reverse=True) != [trial["own_score"] for trial in ranking]
    assert len(list(finished.glob("trials/*/results.json"))) == 1


def test_trials_share_their_work_and_see_no_bias_or_test(
    data_root, dataset, finished, tmp_path, monkeypatch, caplog
):
    calls = []

    def counted(name, function):
        return lambda *arguments: calls.append(name) or function(*arguments)

    def stop(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(startup, "load_dataset", lambda *_: support.scrambled(dataset))
    monkeypatch.setattr(inputs, "features_of", counted("features", inputs.features_of))
    monkeypatch.setitem(pipeline.PRETRAINING, "moco", counted("moco", pipeline.PRETRAINING["moco"]))
    with monkeypatch.context() as before_the_winner:
        before_the_winner.setattr(pipeline, "run", stop)
        with pytest.raises(KeyboardInterrupt):
            sweep(support.tiny_config(data_root, SHORT), tmp_path, 4)
    assert sorted(calls) == ["features", "features", "moco"]  # For each of the two checkpoints.
    sweep(support.tiny_config(data_root, SHORT), tmp_path, 4)
    assert support.ranking(tmp_path) == support.ranking(finished)


@pytest.mark.parametrize("name", ["ula", "jtt", "lc", "group_dro"])
def test_a_later_trial_compiles_nothing(data_root, finished, tmp_path, caplog, name):
    # At these rates JTT always has errors. Without any it is ERM, which is another program.
    rates = {"search.finetune.learning_rate": "log 0.0005 to 0.002"}
    config = support.tiny_config(data_root, SHORT | rates | {"method": name})
    sweep(config, tmp_path, 1, shared=finished / "pretraining")
    with jax.log_compiles():
        sweep(config, tmp_path, 3, shared=finished / "pretraining")
        jax.jit(lambda: 0)()
    compiled = [message for message in caplog.messages if message.startswith("Compiling")]
    assert len(compiled) == 1, compiled


@pytest.mark.slow
def test_sigkill_and_more_trials_give_the_same_sweep(data_root, finished, tmp_path):
    arguments = support.sweep_arguments(data_root, tmp_path)
    program = KILLED_AT.replace("train_main", "main")
    moment = "os.rename", r"001/checkpoints/finetune/2\.[\w-]+$"
    support.python("-c", program, json.dumps([moment]), *arguments, "--trials=3")
    first_epoch = (tmp_path / "trials/001/metrics.jsonl").read_text()
    assert cli.main([*arguments, "--trials=2"]) == cli.main([*arguments, "--trials=4"]) == 0
    assert first_epoch in (tmp_path / "trials/001/metrics.jsonl").read_text()  # With its timing.
    assert support.ranking(tmp_path) == support.ranking(finished)
    support.assert_same_training(tmp_path / "best", finished / "best")


def test_a_diverged_trial_stops_nothing_but_a_sweep_of_them_does(data_root, tmp_path, capsys):
    fields = {"method": "erm", "search.finetune.learning_rate": "0.01, 1e30"}
    assert (
        cli.main([*support.sweep_arguments(data_root, tmp_path / "a", fields), "--trials=5"]) == 0
    )
    ranking = support.ranking(tmp_path / "a")
    wild = [trial["fields"]["finetune.learning_rate"] > 1 for trial in ranking]
    assert wild == sorted(wild) == [trial["score"] is None for trial in ranking]
    assert f"({sum(wild)} diverged)" in capsys.readouterr().out
    fields["search.finetune.learning_rate"] = "1e30"
    with pytest.raises(UserError, match="All 2 trials diverged"):
        sweep(support.tiny_config(data_root, fields), tmp_path / "b", 2)


def test_seeds_repeat_the_winner(data_root, finished, tmp_path, capsys):
    folder = shutil.copytree(finished, tmp_path / "moved", symlinks=True)
    assert cli.main([*support.sweep_arguments(data_root, folder), "--trials=4", "--seeds=2"]) == 0
    (second,) = folder.glob("repeats/*/seed-*")
    configs = [json.loads((run / "config.json").read_text()) for run in (folder / "best", second)]
    assert (configs[1]["seed"], configs[1]["finetune"]) == (1, configs[0]["finetune"])
    figures = [
        100 * support.results(run)["test"]["group_balanced_accuracy"]
        for run in (folder / "best", second)
    ]
    assert (
        f"{statistics.mean(figures):.1f} ± {statistics.stdev(figures):.1f}"
        in capsys.readouterr().out
    )


def test_seeds_repeat_any_config(data_root, tmp_path, capsys):
    fields = {"method": "erm", "finetune.epochs": 1, "selection.also": "true_groups"}
    assert (
        cli.main(["train", *support.tiny_arguments(data_root, tmp_path, fields), "--seeds=4,7"])
        == 0
    )
    figures = [support.results(tmp_path / f"seed-{seed}")["test"]["accuracy"] for seed in (4, 7)]
    own, other = json.loads((tmp_path / "seeds.json").read_text())["models"]
    assert own["accuracy"] == {
        "mean": pytest.approx(np.mean(figures)),
        "standard_deviation": pytest.approx(np.std(figures, ddof=1)),
        "values": figures,
    }
    assert (own["bias_labels"], other["bias_labels"]) == ("not used", "used in validation")
    assert "over seeds 4, 7" in capsys.readouterr().out


def test_a_value_on_the_command_line_is_not_searched(capsys):
    assert cli.main(["sweep", "--config=cmnist", "--config.finetune.eta=1", "--show-config"]) == 0
    shown = capsys.readouterr().out
    assert "search.finetune.tau = 'log 0.25 to 2'" in shown
    assert "search.finetune.eta" not in shown


@pytest.mark.parametrize(
    ("extra", "words"),
    [
        ("--trials=0", "--trials must be from 1"),
        ("--sampler=grid", "random or tpe"),
        ("--sampler=tpe", "--sampler was random, is now tpe"),
        ("--config.seed=1", "seed was 0, is now 1"),
        ("--config.search.finetune.eta=1 to 2", "finetune.eta was 0.5 to 2.5, is now 1 to 2"),
        ("--storage=my database", "must be a database URL"),
        ("--storage=sqlite:///elsewhere.db", "--storage was not given"),
        ("--workdir=gs://bucket/sweep", "has to be on a disk"),
        ("--config.hosts.count=2", "worker is one host"),
    ],
)
def test_a_mistake_changes_nothing(refusal, data_root, finished, extra, words):
    before, (_, *arguments) = (
        support.snapshot(finished),
        support.sweep_arguments(data_root, finished),
    )
    assert words in refusal(*arguments, extra, command="sweep")
    assert support.snapshot(finished) == before


def test_runs_and_sweeps_keep_to_their_own_folders(refusal, data_root, finished, finished_run):
    assert "holds a sweep" in refusal(*support.tiny_arguments(data_root, finished))
    assert "Its winner is the run" in refusal(str(finished), command="report")
    assert "Its winner is the run" in refusal(f"--config={finished}")
    into_a_run = support.sweep_arguments(data_root, finished_run)[1:]
    assert "something other than a sweep" in refusal(*into_a_run, command="sweep")
    assert "is for `ula sweep`" in refusal("--config=cmnist", "--config.search.finetune.eta=1,2")


def test_other_data_cannot_join_a_sweep(finished, tmp_path):
    folder = shutil.copytree(finished, tmp_path / "copy", symlinks=True)
    with pytest.raises(UserError, match="started on other data"):
        sweep(support.tiny_config(support.write_mnist(tmp_path, seed=1), SHORT), folder, 5)


def test_without_links_the_winner_is_copied(finished, tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise OSError("A required privilege is not held by the client")

    folder = SweepFolder(shutil.copytree(finished, tmp_path / "sweep", symlinks=True))
    monkeypatch.setattr("pathlib.Path.symlink_to", refuse)
    ranking, best = support.ranking(finished), folder.path / "best"
    for _ in range(2):
        folder.conclude("cells", ranking, {})
    assert (best.is_symlink(), list(folder.path.glob("best-*"))) == (False, [])
    assert load(best).results == load(finished / "best").results
    (best / "notes.txt").touch()
    folder.conclude("cells", ranking[1:], {})
    second = folder.trial(ranking[1]["trial"])
    assert (best / "config.json").read_text() == (second / "config.json").read_text()
    assert (folder.path / "best-before-0/notes.txt").exists()
