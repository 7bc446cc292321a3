"""Finds and runs config files, and has what they share."""

import inspect
import re
import runpy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from ula_jax.config.parsing import (
    checked_value,
    config_of,
    default_settings,
    method_in,
    settings_from,
)
from ula_jax.errors import UserError


def load_config(spec: str, overrides: Mapping[str, Any] | None = None) -> ConfigDict:
    """Loads `NAME_OR_FILE[:VARIANT]`, then sets fields by dotted name.

    A run's folder, or its config.json, stands for the settings of that run.

    >>> load_config("cmnist:paper", {"finetune.eta": 1.5}).finetune.eta
    1.5
    """
    # Only a word counts as a variant, which leaves the colon of a Windows drive alone.
    parts = re.fullmatch(r"(.*?)(?::([\w-]*))?", spec, flags=re.DOTALL)
    assert parts is not None
    fields = dict(overrides or {})
    method = method_in(fields) if "method" in fields else None
    if parts[2] == "plus" and re.search(r":\w+$", parts[1]):
        raise UserError(f"A config takes one variant. Use {parts[1]} --config.method=ula_plus.")
    if (path := _find(parts[1])).suffix.lower() == ".json":
        config = _stored_config(path, parts[2])
    else:
        config = _run_config_file(path, parts[2], method)
    is_plus = parts[2] == "plus" and path.stem in shipped_configs()
    if is_plus and method not in (None, config.method):
        raise UserError(
            f"{spec} has the settings of {config.method}. For {method}, use {parts[1]}."
        )
    like = default_settings(method or method_in(config))
    for name, value in fields.items():
        _set_field(config, name, checked_value(name, value, like), config_of(like))
    return config


def check_variant(name: str, variant: str, *variants: str) -> None:
    """For a config file: refuses a variant that it does not have."""
    if variant and variant not in variants:
        choices = " or ".join([name, *(f"{name}:{known}" for known in variants)])
        raise UserError(f"{name} has no variant '{variant}'. Use {choices}.")


def as_plus(config: ConfigDict) -> ConfigDict:
    """For a config file: makes `config` its `:plus` variant."""
    config.method = "ula_plus"
    if not config.model.weights:  # With them, the finder has a better proxy to select by.
        config.selection.rule = "clusters"
    ranges = {"eta": "0.75 to 1.5", "weight_decay": "log 0.01 to 1"}
    config.search = {"finetune": ranges, "plus": {"power": "0.25 to 0.75"}}
    return config


def as_head_alone(config: ConfigDict, method: str, rate: float) -> None:
    """For a config file: only a head trains, on features that are computed once."""
    config.pretrain.method = "none"
    config.probe.update(epochs=5, learning_rate=rate, augment=False)
    config.finetune.update(freeze_backbone=True, optimizer="adamw", schedule="cosine", epochs=10)
    config.finetune.update(batch_size=64, learning_rate=rate, weight_decay=0.1)
    config.finetune.augment.update(min_crop_area=1.0, flip_probability=0.0)
    if method in ("dfa", "masktune"):
        # These need more than a head. The rate is untuned.
        config.finetune.update(freeze_backbone=False, epochs=2, learning_rate=5e-5)
    config.baseline.update(learning_rate=config.finetune.learning_rate, weight_decay=0.1)


def as_last_blocks(config: ConfigDict, blocks: int, epochs: int, rate: float) -> None:
    """For a config file: SGD trains the last blocks, on one cached view of each image."""
    config.pretrain.method = "none"
    config.probe.augment = False
    config.finetune.update(trained_blocks=blocks, cached_views=1, epochs=epochs, batch_size=256)
    config.finetune.update(optimizer="sgd", schedule="cosine", learning_rate=rate, tau=0.1)
    config.baseline.update(learning_rate=rate, weight_decay=config.finetune.weight_decay)


def shipped_configs() -> dict[str, Path]:
    """The configs that come with the package, by name."""
    package = Path(__file__).parents[1]
    # A wheel carries them inside the package; a checkout has them beside it.
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("[!_]*.py"))}


def _find(name_or_file: str) -> Path:
    shipped, path = shipped_configs(), Path(name_or_file).expanduser()
    if name_or_file.lower() in shipped:
        return shipped[name_or_file.lower()]
    if (path / "config.json").is_file():
        return path / "config.json"
    if (path / "sweep.json").is_file():
        raise UserError(f"{path} is a sweep. Its winner is the run {path / 'best'}.")
    if not path.is_file():
        raise UserError(
            f"The config '{name_or_file}' is not a file ({path.absolute()}), "
            f"nor one of these names: {', '.join(shipped)}."
        )
    return path


def _stored_config(path: Path, variant: str | None) -> ConfigDict:
    if variant:
        raise UserError(f"{path} has no variants. Leave out ':{variant}'.")
    from ula_jax.runs.folder import RunFolder  # Which has to know what settings are.

    return config_of(settings_from(RunFolder(path.parent).origin_in(path.name).fields))


def _run_config_file(path: Path, variant: str | None, method: str | None) -> ConfigDict:
    contract = "A config is a Python file whose get_config() returns a ConfigDict."
    try:
        get_config = runpy.run_path(str(path)).get("get_config", lambda *_: None)
        parameters = inspect.signature(get_config).parameters.keys()
        if variant and not parameters - {"method"}:
            raise UserError(f"{path.name} has no variants. Leave out ':{variant}'.")
        keywords = {"method": method} if method and "method" in parameters else {}
        config = get_config(variant, **keywords) if variant else get_config(**keywords)
    except UserError:
        raise
    except Exception as error:  # The file is the user's program, and may raise anything.
        raise UserError(f"{path} failed with {type(error).__name__}: {error}") from error
    if not isinstance(config, ConfigDict):
        raise UserError(f"{path} gave no config. {contract}")
    return config


def _set_field(config: ConfigDict, name: str, value: Any, defaults: ConfigDict) -> None:
    *sections, leaf = name.split(".")
    for section in sections:
        defaults = defaults.get(section, ConfigDict())  # `search` has none.
        if section not in config:
            with config.unlocked():
                config[section] = defaults
        config = config[section]
    # The schema has checked the type; a file that wrote `eta = 1` must still accept 1.5.
    with config.unlocked(), config.ignore_type():
        config[leaf] = value
