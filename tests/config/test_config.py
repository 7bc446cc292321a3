import dataclasses
import re

import pytest

from tests import support
from ula_jax.config import Settings, default_config, load_config, settings_from
from ula_jax.config.loading import shipped_configs
from ula_jax.config.parsing import flatten
from ula_jax.errors import UserError


def test_the_paper_variant_has_the_papers_sizes():
    settings = settings_from(load_config("cmnist:paper"))
    pretrain, finetune = settings.pretrain, settings.finetune
    assert (settings.model.width, settings.model.depth) == (100, 3)
    assert (pretrain.epochs, settings.probe.epochs, finetune.epochs) == (100, 10, 100)
    assert (pretrain.queue_size, pretrain.projector_width) == (32_768, 2048)
    assert (pretrain.embedding_size, pretrain.batch_size, finetune.batch_size) == (256, 256, 256)


def test_a_shipped_name_and_its_path_give_the_same_settings():
    assert {"cmnist", "demo"} <= shipped_configs().keys()
    for name in shipped_configs():
        path = support.REPOSITORY / "configs" / f"{name}.py"
        assert settings_from(load_config(name)) == settings_from(load_config(str(path)))


def test_each_method_gets_its_own_tuning_unless_a_field_is_set():
    def finetune(fields):
        return settings_from(load_config("cmnist", fields)).finetune

    baseline, erm = settings_from(load_config("cmnist")).baseline, finetune({"method": "ERM"})
    assert (erm.learning_rate, erm.weight_decay) == (baseline.learning_rate, baseline.weight_decay)
    assert finetune({"method": "sla"}).eta == 1 != finetune({}).eta
    assert finetune({"finetune.eta": 2, "method": "sla"}).eta == 2


def test_the_docs_list_every_field():
    page = (support.REPOSITORY / "docs" / "settings.md").read_text(encoding="utf-8")
    fields = page.partition("## Fields")[2].partition("\n## ")[0]
    first_cells = "".join(re.findall(r"^\| (`[a-z].*?) \|", fields, flags=re.MULTILINE))
    assert set(re.findall("`(.*?)`", first_cells)) == set(
        flatten(dataclasses.asdict(settings_from({})))
    )


@pytest.mark.parametrize(
    ("name", "typed", "expected"),
    [
        ("finetune.eta", "2", 2.0),
        ("finetune.learning_rate", "1E-3", 0.001),
        ("pretrain.queue_size", "1e3", 1000),
        ("seed", "4294967295", 2**32 - 1),
        ("method", "uLA", "ula"),
        ("baseline.enabled", "True", True),
        ("data.root", "My Data/007", "My Data/007"),
    ],
)
def test_typed_text_becomes_the_fields_type(name, typed, expected):
    value = flatten(dataclasses.asdict(settings_from(load_config("cmnist", {name: typed}))))[name]
    assert (value, type(value)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("finetune.etta", "1", "Did you mean finetune.eta"),
        ("finetune.lr", "1", "Did you mean finetune.learning_rate"),
        ("tau", "1", "Did you mean finetune.tau"),
        ("probe", "1", "Did you mean probe.epochs or probe.learning_rate"),
        ("zzz", "1", "--show-config lists"),
        ("data.conflict_ratio", "5", r"\(5% is 0.05\)"),
        ("data.conflict_ratio", "1", r"\(5% is 0.05\)"),
        ("data.conflict_ratio", "0,05", "must be a number, written like 0.05"),
        ("finetune.tau", "0", "above 0"),
        ("finetune.tau", "inf", "above 0"),
        ("finetune.eta", "nan", "from 0 to 10"),
        ("finetune.eta", "-1", "from 0 to 10"),
        ("probe.epochs", "0", "from 1 to"),
        ("probe.epochs", "1.5", "whole number"),
        ("probe.epochs", True, "whole number"),
        ("seed", None, "whole number"),
        ("method", "magic", "one of ula, erm, sla"),
        ("baseline.enabled", "maybe", "true or false"),
    ],
)
def test_a_bad_field_is_named_with_its_cure(name, value, message):
    with pytest.raises(UserError, match=message) as raised:
        load_config("cmnist", {name: value})
    assert name in str(raised.value)


def test_a_misspelt_field_in_a_config_file_is_caught_too():
    config = default_config()
    config.finetune.epoch = 3
    with pytest.raises(UserError, match=r"no config field 'finetune\.epoch'"):
        settings_from(config)


def test_a_partial_config_takes_defaults_and_overrides(tmp_path):
    path = tmp_path / "my config.py"
    path.write_text(
        "from ml_collections import ConfigDict\n"
        "def get_config(variant):\n"
        "    return ConfigDict({'finetune': {'eta': 1}, 'seed': len(variant)}).lock()\n"
    )
    settings = settings_from(load_config(f"{path}:abc", {"finetune.eta": 1.5, "probe.epochs": 2}))
    assert (settings.seed, settings.finetune.eta, settings.probe.epochs) == (3, 1.5, 2)
    assert settings.pretrain == Settings().pretrain


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def get_config(:", "SyntaxError"),
        ("x = 1", "gave no config"),
        ("def get_config(): pass", "gave no config"),
        ("def get_config(): return 1 / 0", "ZeroDivisionError"),
    ],
)
def test_a_broken_config_file(tmp_path, source, message):
    (tmp_path / "broken.py").write_text(source)
    with pytest.raises(UserError, match=message):
        load_config(str(tmp_path / "broken.py"))


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("nope", "one of these names: ccifar10, celeba, cmnist"),
        ("cmnist:x", "cmnist:paper"),
        ("ccifar10:small:plus", "Use ccifar10:small --config.method=ula_plus"),
        ("demo:x", "no variant 'x'. Use demo or demo:plus"),
    ],
)
def test_an_unknown_config_or_variant(spec, message):
    with pytest.raises(UserError, match=message):
        load_config(spec)


def test_a_variant_of_a_file_that_has_none(tmp_path):
    (tmp_path / "mine.py").write_text("def get_config(*, method='ula'): ...")
    with pytest.raises(UserError, match="no variants"):
        load_config(f"{tmp_path}/mine.py:plus")
