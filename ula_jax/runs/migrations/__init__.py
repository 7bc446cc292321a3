"""All that is known of format 1. Its files are upgraded as they are read, and never rewritten."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ula_jax.config.identity import fields_of
from ula_jax.config.parsing import changed
from ula_jax.config.settings import Settings
from ula_jax.data.own.names import naturally_sorted
from ula_jax.data.types import Dataset

# What the configs `own` and `demo` said, where today's leave the choice open.
_SHIPPED = {
    "model.backbone": "resnet18",
    "finetune.learning_rate": 2e-5,
    "baseline.learning_rate": 2e-5,
    "selection.first_epoch": 1,
}
_WEIGHTS = {
    "resnet18": "timm/resnet18.a1_in1k",
    "resnet50": "timm/resnet50.a1_in1k",
    "dinov2": "facebook/dinov2-small",
    "dinov2small": "facebook/dinov2-small",
}
_METHOD_TITLES = {
    "ula": "uLA", "erm": "ERM", "sla": "sLA", "ula_plus": "uLA+", "group_dro": "GroupDRO",
    "jtt": "JTT", "lff": "LfF", "dfa": "DFA", "lc": "LC", "masktune": "MaskTune",
    "early_stopped": "Early-stopped proxy (stand-in)",
}  # fmt: skip
_RULE_TITLES = {
    "cells": "label-free cells", "accuracy": "accuracy", "worst_class": "worst class",
    "true_groups": "true groups", "early_cells": "early-stopped cells",
    "clusters": "label-free clusters", "own": "",
}  # fmt: skip


def upgraded(name: str, content: dict[str, Any]) -> dict[str, Any]:
    """The content of the JSON file `name`, with today's keys. Its "format" stays."""
    if content["format"] != 1:
        return content
    if name == "results.json":
        return _results(content)
    if name == "sweep.json":
        fields, auto = settled(content["fields"])
        results = {"results": _results(content["results"])} if "results" in content else {}
        return content | {"fields": fields, "auto": auto} | results
    return content


def settled(fields: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Stored fields with nothing left open, and what each open value stood for at the time."""
    implied: dict[str, Any] = {"plus.recipe": 1}
    backbone = fields.get("model.backbone", "mlp").strip().lower().replace("-", "").replace("_", "")
    if fields.get("data.name") == "own" and backbone != "none":
        implied["data.largest_side"] = 224
    if fields.get("model.weights", "").strip().lower() == "auto" and backbone in _WEIGHTS:
        implied["model.weights"] = _WEIGHTS[backbone]
    return {**fields, **implied}, _SHIPPED | implied


def as_begun(dataset: Dataset, auto: Mapping[str, Any]) -> Dataset:
    """A run of format 1, which `auto` tells, has the classes of its test split among its own."""
    catalog = dataset.catalog
    if auto.get("plus.recipe") != 1 or not (catalog and catalog.test_only_classes):
        return dataset
    names = naturally_sorted(ours := (*catalog.class_names, *catalog.test_only_classes))
    numbers, data = np.array([names.index(name) for name in ours], np.int32), dataset.training
    train, validation, test = (
        replace(each, labels=numbers[each.labels])
        for each in (data.train, data.validation, dataset.test.examples)
    )
    return replace(
        dataset,
        training=replace(data, train=train, validation=validation, num_classes=len(names)),
        test=replace(dataset.test, examples=test),
        catalog=replace(catalog, class_names=names, test_only_classes=()),
    )


def as_named_then(settings: Settings) -> Settings:
    """What the same command's settings were, and so what its default folder was named after."""
    fields = fields_of(settings)
    return changed(settings, {n: old for n, old in _SHIPPED.items() if fields[n] in ("auto", 0)})


def _results(results: dict[str, Any]) -> dict[str, Any]:
    for model in (results, results.get("baseline"), *results.get("other_rules", {}).values()):
        if model:
            model["selection"]["rule_title"] = _RULE_TITLES[model["selection"]["rule"]]
    return results | {"title": _METHOD_TITLES[results["method"]]}
