"""A method in a user's file: the one in the docs."""

import json

import numpy as np
import pytest

import ula_jax
from tests import support
from ula_jax.cli import main


@pytest.fixture
def focal(tmp_path):
    page = (support.REPOSITORY / "docs" / "contributing.md").read_text(encoding="utf-8")
    (path := tmp_path / "Focal.py").write_text(page.split("```python")[1].partition("```")[0])
    return path


def test_it_runs_with_its_own_settings(focal, data_root, tmp_path, stages):
    fields = {"method": f"{focal}:METHOD", "focal.gamma": 3, "finetune.epochs": 2}
    arguments = support.tiny_arguments(data_root, run := tmp_path / "run", fields)
    assert main(["train", *arguments]) == 0
    assert stages["finetune"].objective.gamma == 3
    assert (support.results(run)["title"], support.results(run)["selection"]["rule"]) == (
        "Focal",
        "cells",
    )
    first, second = support.metrics(run, "finetune")
    assert second["loss"] < first["loss"] < 0.8 * np.log(10)  # At chance, it is 0.73 of that.


def test_its_run_is_tied_to_its_code_and_its_model_is_not(
    focal, data_root, tmp_path, refusal, capsys
):
    fields = {"method": f"{focal}:METHOD", "finetune.epochs": 1, "selection.rule": "accuracy"}
    arguments = support.tiny_arguments(data_root, run := tmp_path / "run", fields)
    assert main(["train", *arguments]) == 0
    capsys.readouterr()
    assert "focal.gamma was 2.0, is now 1.0" in refusal(*arguments, "--config.focal.gamma=1")
    assert "Did you mean focal.gamma" in refusal(*arguments, "--config.focal.gama=1")
    focal.write_text(focal.read_text() + "\n# Another method now.\n")
    assert "has changed since" in refusal(*arguments)
    focal.unlink()
    assert len(ula_jax.load(run).classes) == 10
    assert main(["report", str(run)]) == 0


def test_a_sweep_searches_its_own_range(focal, data_root, tmp_path):
    fields = {"method": f"{focal}:METHOD", "finetune.epochs": 1, "selection.rule": "accuracy"}
    assert (
        main(["sweep", *support.tiny_arguments(data_root, tmp_path / "s", fields), "--trials=2"])
        == 0
    )
    gammas = [trial["fields"]["focal.gamma"] for trial in support.ranking(tmp_path / "s")]
    assert 0 <= min(gammas) < max(gammas) <= 5
    assert json.loads((tmp_path / "s/best/config.json").read_text())["focal"]["gamma"] == gammas[0]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("METHOD =", "OTHER =", "AttributeError"),
        ("METHOD =", "METHOD = 1\nOTHER =", "it is a int"),
        ('{"focal": F', '{"data": F', "another name than 'data'"),
        ("gamma: float = 2.0", "gamma: tuple = ()", "a bool, an int, a float or a str"),
    ],
)
def test_a_faulty_file_is_named_with_its_fault(focal, refusal, old, new, words):
    focal.write_text(focal.read_text().replace(old, new))
    assert words in refusal("--config=cmnist", f"--config.method={focal}:METHOD")
