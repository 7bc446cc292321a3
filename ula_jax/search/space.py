"""The fields that a sweep searches, and a trial's values for them."""

import logging
import zlib
from collections.abc import Collection, Mapping
from typing import Any

import optuna
from ml_collections import ConfigDict

from ula_jax.config.identity import fields_of
from ula_jax.config.parsing import changed, checked_range, search_ranges, settings_from
from ula_jax.config.ranges import Span
from ula_jax.config.settings import Settings
from ula_jax.errors import UserError
from ula_jax.methods import method_of
from ula_jax.runs.preflight import check_settings, has_effect
from ula_jax.runs.resolving import resolved

_log = logging.getLogger(__name__)
SAMPLERS = {"random": optuna.samplers.RandomSampler, "tpe": optuna.samplers.TPESampler}
Space = Mapping[str, tuple[Span, ...]]


def space_of(config: ConfigDict, earlier: Mapping[str, Any] | None = None) -> Space:
    """The method's own ranges, with those of the config's `search` section laid over them.

    `earlier` has what the config's open fields came to when the sweep was begun.
    """
    settings = resolved(settings_from(config), earlier or {})
    if not has_effect(settings, "finetune.learning_rate"):
        raise UserError(
            f"On a frozen backbone, {settings.method} tunes itself, and leaves a sweep "
            "nothing. Use `ula train`, or sweep another method, as with --config.method=ula."
        )
    rate = settings.finetune.learning_rate
    texts = {
        "finetune.learning_rate": f"log {rate / 10:g} to {rate * 10:g}",
        "finetune.weight_decay": "0 or log 0.0001 to 0.3",
        **method_of(settings).space(settings),
        **search_ranges(config),
    }
    space = {
        name: spans
        for name, text in texts.items()
        if (spans := checked_range(name, text, settings))
    }
    for name in [name for name in space if not has_effect(settings, name)]:
        _log.warning("Warning: %s has no effect on this method, and is not searched.", name)
        del space[name]
    if not space:
        raise UserError(
            'Every field is fixed. Give one a range, as in --config.search.finetune.eta="1 to 2".'
        )
    _check_values(settings, space)
    return space


def space_as_text(space: Space) -> dict[str, str]:
    return {name: " or ".join(span.text for span in spans) for name, spans in space.items()}


def own_values(settings: Settings, space: Space, narrowed: Collection[str]) -> dict[str, Any]:
    """The config's values for the searched fields, less any that a `narrowed` range rules out."""
    values = fields_of(resolved(settings, {}))
    values["pretrain.checkpoint"] = settings.pretrain.used_epoch
    return {
        name: values[name]
        for name, spans in space.items()
        if name not in narrowed or any(span.low <= values[name] <= span.high for span in spans)
    }


def draw(
    trial: optuna.Trial,
    space: Space,
    sampler: str,
    seed: int,
    first: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Trial 0 takes the values in `first`. A trial that has values keeps them."""
    given = trial.user_attrs.get("fields") or (first if first and trial.number == 0 else {})
    values = {}
    for name, spans in space.items():
        # So a random trial is the same whichever worker draws it, and after whichever others.
        own_seed = zlib.crc32(f"{seed} {trial.number} {name}".encode())
        trial.study.sampler = SAMPLERS[sampler](seed=own_seed)
        values[name] = given[name] if name in given else _draw(trial, name, spans)
    return values


def _draw(trial: optuna.Trial, name: str, spans: tuple[Span, ...]) -> Any:
    if all(span.low == span.high for span in spans):
        return trial.suggest_categorical(name, [span.low for span in spans])
    span, by_text = spans[0], {span.text: span for span in spans}
    if len(spans) > 1:
        span = by_text[trial.suggest_categorical(f"{name} from", list(by_text))]
        name = f"{name} {span.text}"
    if span.low == span.high:
        return span.low
    if isinstance(span.low, int):
        return trial.suggest_int(name, span.low, span.high, log=span.log)
    value = trial.suggest_float(name, span.low, span.high, log=span.log)
    return min(max(float(f"{value:.3g}"), span.low), span.high)  # Short enough to type.


def _check_values(settings: Settings, space: Space) -> None:
    """Finds an illegal trial now, and not after hours."""
    if "pretrain.checkpoint" in space and {"pretrain.epochs", "pretrain.keep_every"} & set(space):
        raise UserError(
            "The checkpoints depend on pretrain.epochs and pretrain.keep_every. To search those, "
            "add --config.search.pretrain.checkpoint=fixed."
        )
    for name, spans in space.items():
        for span in spans:
            is_listed = name == "pretrain.checkpoint"
            for value in range(span.low, span.high + 1) if is_listed else (span.low, span.high):
                check_settings(changed(settings, {name: value}))
