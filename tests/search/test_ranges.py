import optuna
import pytest

from ula_jax.config import load_config, settings_from
from ula_jax.config.parsing import checked_range
from ula_jax.config.ranges import parse_seeds
from ula_jax.errors import UserError
from ula_jax.search.space import draw, own_values, space_as_text, space_of


def test_the_default_space_is_the_papers_six_fields():
    assert space_as_text(space_of(load_config("cmnist"))) == {
        "finetune.learning_rate": "log 0.0004 to 0.04",
        "finetune.weight_decay": "0 or log 0.0001 to 0.3",
        "finetune.eta": "0.5 to 2.5",
        "finetune.tau": "log 0.25 to 2",
        "pretrain.checkpoint": "5 or 10",
        "probe.epochs": "2 to 20",
    }
    assert "pretrain.checkpoint" not in space_of(load_config("waterbirds"))


def test_a_range_that_the_method_would_ignore_is_dropped_with_a_warning(caplog):
    ranges = {f"search.{name}": "1 to 2" for name in ("jtt.copies", "finetune.eta", "early.epochs")}
    space = space_of(load_config("cmnist", ranges | {"method": "early_stopped"}))
    assert list(space) == ["finetune.learning_rate", "finetune.weight_decay", "early.epochs"]
    assert {message.split()[1] for message in caplog.messages} == {"jtt.copies", "finetune.eta"}


def test_a_config_changes_the_space_and_no_setting():
    ranges = {"search.finetune.eta": "fixed", "search.finetune.batch_size": [64, 128]}
    config = load_config("cmnist", ranges)
    space = space_as_text(space_of(config))
    assert (space["finetune.batch_size"], "finetune.eta" in space) == ("64 or 128", False)
    assert settings_from(config) == settings_from(load_config("cmnist"))


@pytest.mark.parametrize(
    ("name", "text", "spans"),
    [
        ("finetune.eta", " 1 TO 2.5 ", [(1, 2.5, False)]),
        ("finetune.eta", "1,2, or 3", [(1, 1, False), (2, 2, False), (3, 3, False)]),
        ("finetune.weight_decay", "0 or Log 1E-4 to .3", [(0, 0, False), (1e-4, 0.3, True)]),
        ("finetune.weight_decay", "0,0.1", [(0, 0, False), (0.1, 0.1, False)]),
        ("lc.mixup", "true, false", [(True, True, False), (False, False, False)]),
        ("finetune.optimizer", "SGD or adam", [("sgd", "sgd", False), ("adam", "adam", False)]),
        ("finetune.eta", "Fixed", []),
    ],
)
def test_ranges_as_they_are_typed(name, text, spans):
    assert [span[1:] for span in checked_range(name, text, settings_from({}))] == spans


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("finetune.eta", "2 to 1", "lower number to a higher"),
        ("finetune.eta", "log 0 to 1", "two numbers above 0"),
        ("finetune.eta", "1 to 11", "from 0 to 10"),
        ("finetune.eta", "1..2", 'Write "1 to 2"'),
        ("finetune.eta", "0,5 to 2", "decimals as in 0.5"),
        ("probe.epochs", "1.5 to 3", "whole number"),
        ("finetune.lr", "1 to 2", "Did you mean finetune.learning_rate"),
        ("seed", "1 to 5", "cannot search seed"),
        ("pretrain.checkpoint", "5 to 10", "multiple of pretrain.keep_every"),
        ("pretrain.epochs", "5, 10", "search.pretrain.checkpoint=fixed"),
    ],
)
def test_a_mistaken_range_is_named(name, text, words):
    with pytest.raises(UserError, match=words):
        space_of(load_config("cmnist", {f"search.{name}": text}))


def test_random_trials_fill_their_ranges_and_depend_on_their_number_alone():
    space, study = space_of(load_config("cmnist")), optuna.create_study()
    trials = [study.ask() for _ in range(200)]
    drawn = [draw(trial, space, "random", 0) for trial in reversed(trials)][::-1]
    assert drawn[0] == draw(optuna.create_study().ask(), space, "random", 0)
    assert drawn[0] != draw(optuna.create_study().ask(), space, "random", 1)
    assert drawn[0] == draw(trials[0], space, "tpe", 1)

    def share(name, test):
        return sum(test(values[name]) for values in drawn) / len(drawn)

    assert share("finetune.learning_rate", lambda rate: 4e-4 <= rate <= 4e-2) == 1
    assert share("finetune.learning_rate", lambda rate: rate < 4e-3) == pytest.approx(0.5, abs=0.1)
    assert share("finetune.weight_decay", lambda decay: decay == 0) == pytest.approx(0.5, abs=0.1)
    assert share("finetune.eta", lambda eta: eta < 1.5) == pytest.approx(0.5, abs=0.1)
    assert {values["probe.epochs"] for values in drawn} == set(range(2, 21))


def test_the_first_trial_has_the_configs_values_unless_a_given_range_rules_them_out():
    config = load_config("cmnist", {"search.finetune.eta": "7 to 8"})
    settings, space, study = settings_from(config), space_of(config), optuna.create_study()
    own = own_values(settings, space, ["finetune.eta"])
    first, second = (draw(study.ask(), space, "random", 0, own) for _ in range(2))
    assert 7 <= first.pop("finetune.eta") <= 8
    assert first == {
        "finetune.learning_rate": config.finetune.learning_rate,
        "finetune.weight_decay": config.finetune.weight_decay,
        "finetune.tau": config.finetune.tau,
        "probe.epochs": config.probe.epochs,
        "pretrain.checkpoint": config.pretrain.epochs,
    }
    assert second["finetune.tau"] != first["finetune.tau"]


def test_a_first_trial_that_was_begun_with_other_values_keeps_them():
    config, trial = load_config("cmnist"), optuna.create_study().ask()
    space = space_of(config)
    trial.set_user_attr("fields", begun := draw(trial, space, "random", 0))
    assert draw(trial, space, "random", 0, own_values(settings_from(config), space, [])) == begun


def test_tpe_moves_towards_good_scores():
    space = {"finetune.eta": checked_range("finetune.eta", "0 to 10", settings_from({}))}
    study, errors = optuna.create_study(direction="maximize"), []
    for _ in range(40):
        errors.append(abs(draw(trial := study.ask(), space, "tpe", 0)["finetune.eta"] - 9))
        study.tell(trial, -errors[-1])
    assert sorted(errors[20:])[10] < 1.5  # At random, the median is 4.


@pytest.mark.parametrize(
    "text", ["", "0", "3-1", "a", "1.5", "-1", "1001", "1-2000", "1,9999999999"]
)
def test_mistaken_seeds(text):
    with pytest.raises(UserError, match="--seeds must be"):
        parse_seeds(text, 5)


@pytest.mark.parametrize("text", ["1,2,3", "1 2 3", "1 - 3", "1 to 3", "1,2,2,3,", " 3 "])
def test_seeds_as_they_are_typed(text):
    assert parse_seeds(text, 1) == [1, 2, 3]
