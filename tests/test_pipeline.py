import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests import reference, support
from ula_jax import pipeline
from ula_jax.errors import UserError
from ula_jax.runs import selecting
from ula_jax.runs import start as startup
from ula_jax.training import keeper


def test_the_folder_and_its_results(finished_run):
    results = support.results(finished_run)
    expected = {"format": 3, "dataset": "cmnist", "method": "ula", "seed": 0}
    assert results.items() >= expected.items()
    assert results["selection"]["criterion"] == "balanced"
    assert results["selection"]["uses_bias_labels"] is False
    assert results["seconds"].keys() == {"pretrain", "features", "probe", "finetune", "total"}
    assert [(record["stage"], record["epoch"]) for record in support.metrics(finished_run)] == [
        (stage, epoch + 1)
        for stage, epochs in (("pretrain", 3), ("probe", 2), ("finetune", 5))
        for epoch in range(epochs)
    ]
    assert support.saved_states(finished_run).keys() == {
        *("pretrain/2", "pretrain/3", "probe/2", "finetune/5"),
        f"finetune/{results['selection']['epoch']}",
    }


@pytest.mark.parametrize(("method", "label_free"), [("ula", True), ("erm", True), ("sla", False)])
def test_scrambled_bias_labels_and_test_set(
    data_root, dataset, tmp_path, monkeypatch, method, label_free
):
    config = support.tiny_config(data_root, {"method": method})
    true = pipeline.run(config, tmp_path / "true")
    monkeypatch.setattr(startup, "load_dataset", lambda *_: support.scrambled(dataset))
    false = pipeline.run(config, tmp_path / "false")
    assert true["test"] != false["test"]
    assert true["selection"]["uses_bias_labels"] is not label_free
    if label_free:
        support.assert_same_training(tmp_path / "true", tmp_path / "false")
    else:
        assert support.metrics(tmp_path / "true") != support.metrics(tmp_path / "false")


def test_ula_finetunes_the_pretrained_backbone_with_the_proxys_offsets(
    data_root, dataset, tmp_path, stages
):
    changes = {"finetune.tau": 0.6, "finetune.eta": 1.3}
    pipeline.run(support.tiny_config(data_root, changes), tmp_path)
    stage, train = stages["finetune"], dataset.training.train
    proxy = support.proxy_logits(tmp_path, train)
    joint = reference.soft_confusion(proxy, train.labels, 10, 0.6)
    assert_allclose(stage.objective.log_prior, reference.log_conditional(joint), atol=1e-3)
    assert_array_equal(stage.examples.offset_index, proxy.argmax(axis=1))
    assert stage.objective.eta == 1.3
    pretrained = support.saved_state(tmp_path, "pretrain", 3)["params"]["backbone"]
    jax.tree.map(assert_array_equal, stage.initial_state().params["backbone"], pretrained)


def test_sla_takes_the_true_groups_counted_from_one(data_root, dataset, tmp_path, stages):
    pipeline.run(support.tiny_config(data_root, {"method": "sla"}), tmp_path)
    bias, labels = dataset.bias_labels.train, dataset.training.train.labels
    counts = 1 + np.bincount(10 * labels + bias, minlength=100).reshape(10, 10)
    assert list(stages) == ["pretrain", "finetune"]
    prior = stages["finetune"].objective.log_prior
    assert_allclose(prior, reference.log_conditional(counts), atol=1e-5)
    assert_array_equal(stages["finetune"].examples.offset_index, bias)


def test_erm_beside_another_method_is_the_plain_erm_run(data_root, tmp_path):
    alone = pipeline.run(support.tiny_config(data_root, {"method": "erm"}), tmp_path / "alone")
    beside = pipeline.run(
        support.tiny_config(data_root, {"baseline.enabled": True, "baseline.learning_rate": 0.01}),
        tmp_path / "b",
    )
    for part in ("selection", "test"):
        assert beside["baseline"][part] == alone[part]
    assert beside["baseline"]["held_out"]["accuracy"] == alone["held_out"]["accuracy"]
    assert alone["selection"]["criterion"] == "accuracy"
    assert {record["stage"] for record in support.metrics(tmp_path / "alone")} == {"finetune"}


@pytest.mark.parametrize(
    ("criterion", "reduce", "batch_size"),
    [("balanced", np.mean, 32), ("balanced", np.mean, 1000), ("worst", np.min, 7)],
)
def test_selection_and_test_count_every_example_once(
    data_root, dataset, tmp_path, criterion, reduce, batch_size
):
    changes = {"selection.criterion": criterion, "finetune.batch_size": batch_size}
    results = pipeline.run(support.tiny_config(data_root, changes), tmp_path)

    validation = dataset.training.validation
    cells = reference.cell_accuracies(
        support.selected_predictions(tmp_path, validation),
        validation.labels,
        support.proxy_logits(tmp_path, validation).argmax(axis=1),
    )
    scores = [record[f"validation_{criterion}"] for record in support.metrics(tmp_path, "finetune")]
    assert results["selection"]["epoch"] == 1 + np.argmax(scores)
    assert results["selection"]["score"] == pytest.approx(reduce(list(cells.values())))

    test, predicted = dataset.test, support.selected_predictions(tmp_path, dataset.test.examples)
    groups = reference.cell_accuracies(predicted, test.examples.labels, test.bias)
    reported = results["test"]
    assert sum(group["count"] for group in reported["groups"]) == 203
    assert {(g["label"], g["bias"]): g["accuracy"] for g in reported["groups"]} == pytest.approx(
        groups
    )
    assert reported["accuracy"] == pytest.approx(np.mean(predicted == test.examples.labels))
    assert reported["group_balanced_accuracy"] == pytest.approx(np.mean(list(groups.values())))
    assert reported["worst_group_accuracy"] == pytest.approx(min(groups.values()))


def test_the_selected_checkpoint_is_tested_and_not_the_last(
    data_root, dataset, finished_run, tmp_path, monkeypatch
):
    for module in (keeper, selecting):
        monkeypatch.setattr(module, "best_record", lambda _, history, __: history[0])
    tested = pipeline.run(support.tiny_config(data_root), tmp_path)["test"]["accuracy"]
    examples = dataset.test.examples
    assert tested == np.mean(support.selected_predictions(tmp_path, examples) == examples.labels)
    assert tested != support.results(finished_run)["test"]["accuracy"]


@pytest.mark.parametrize(("first", "allowed"), [(0, 3), (99, 5)])
def test_no_epoch_before_the_first_allowed_is_chosen(
    data_root, finished_run, tmp_path, first, allowed
):
    # At this rate no prediction changes, so the earliest epoch that may win does.
    fields = {"selection.first_epoch": first, "finetune.learning_rate": 1e-12}
    config = support.tiny_config(data_root, fields)
    assert (
        pipeline.run(config, tmp_path, pretraining_from=finished_run)["selection"]["epoch"]
        == allowed
    )


def test_one_epoch_of_everything_with_no_conflicts_and_a_tiny_tau(data_root, tmp_path):
    changes = dict.fromkeys(["pretrain.epochs", "probe.epochs", "finetune.epochs"], 1)
    changes |= {"pretrain.warmup_epochs": 5, "data.conflict_ratio": 0, "finetune.tau": 1e-30}
    assert (
        pipeline.run(support.tiny_config(data_root, changes), tmp_path)["selection"]["epoch"] == 1
    )
    assert all(np.isfinite(record["loss"]) for record in support.metrics(tmp_path))


def test_copied_pretraining_changes_no_result(data_root, finished_run, tmp_path, caplog):
    caplog.set_level("INFO", logger="ula_jax")
    pipeline.run(support.tiny_config(data_root), tmp_path, pretraining_from=finished_run)
    assert "pretrain: 3 of 3 epochs are done already" in caplog.messages
    support.assert_same_training(tmp_path, finished_run)


def test_pretraining_made_with_other_settings_is_not_copied(data_root, finished_run, tmp_path):
    config = support.tiny_config(data_root, {"pretrain.temperature": 0.2})
    with pytest.raises(UserError, match=r"pretrained with another pretrain\.temperature"):
        pipeline.run(config, tmp_path, pretraining_from=finished_run)


@pytest.mark.slow
def test_on_the_demos_real_digits_ula_leads_erm_by_far(tmp_path, monkeypatch):
    monkeypatch.delenv("XLA_FLAGS")  # A new process, with the optimiser that users have.
    support.python("-m", "ula_jax.main", "--config=demo", f"--workdir={tmp_path}")
    results = support.results(tmp_path)
    ula, erm = (
        model["test"]["group_balanced_accuracy"] for model in (results, results["baseline"])
    )
    assert ula > erm + 0.12
