"""All that is known of formats 1 and 2. Their files are upgraded as they are read."""

import re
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


# In a config's `auto`: the run has the classes of its test split among its own, as format 1 had.
_TESTED_CLASSES = "tested_classes"
_RECIPE = "plus.recipe"


def upgraded(name: str, content: dict[str, Any]) -> dict[str, Any]:
    """The content of the JSON file `name`, with today's keys. Its "format" stays."""
    version = content["format"]
    if version > 2:
        return content
    if name == "results.json":
        return _results(content)
    if name == "audit.json":
        return _audit(content)
    if name == "sweep.json":
        fields, auto = settled(content["fields"], content.get("auto", {}), version)
        results = {"results": _results(content["results"])} if "results" in content else {}
        return content | {"fields": fields, "auto": auto} | results
    return content


def audit_in(evidence: Mapping[str, Any] | None) -> dict[str, Any] | None:
    """Format 1 has no audit.json, and keeps its verdict in evidence.json."""
    if not (evidence and evidence["format"] == 1):
        return None
    return _audit({"format": 1, "verdict": evidence["verdict"], "findings": [], "next": []})


def settled(
    fields: Mapping[str, Any], auto: Mapping[str, Any], version: int
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Stored fields with nothing left open, and what each open value stood for at the time."""
    implied: dict[str, Any] = {}
    if version == 1:
        backbone = re.sub("[-_]", "", fields.get("model.backbone", "mlp").strip().lower())
        if fields.get("data.name") == "own" and backbone != "none":
            implied["data.largest_side"] = 224
        if fields.get("model.weights", "").strip().lower() == "auto" and backbone in _WEIGHTS:
            implied["model.weights"] = _WEIGHTS[backbone]
        auto = _SHIPPED | implied | {_RECIPE: 1}
    marks = {_TESTED_CLASSES: True} if auto.get(_RECIPE) == 1 else {}
    kept, chosen = ({n: v for n, v in each.items() if n != _RECIPE} for each in (fields, auto))
    return kept | implied, chosen | marks


def marks_in(auto: Mapping[str, Any]) -> dict[str, Any]:
    """What a later trial of a stored sweep has to keep of it."""
    return {name: value for name, value in auto.items() if name == _TESTED_CLASSES}


def as_begun(dataset: Dataset, auto: Mapping[str, Any]) -> Dataset:
    """A run of format 1, which `auto` tells, has the classes of its test split among its own."""
    catalog = dataset.catalog
    if not (marks_in(auto) and catalog and catalog.test_only_classes):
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
    results = results | {"verdict": _verdict(results["verdict"])}
    if results["format"] > 1:
        return results
    for model in (results, results.get("baseline"), *results.get("other_rules", {}).values()):
        if model:
            model["selection"]["rule_title"] = _RULE_TITLES[model["selection"]["rule"]]
    return results | {"title": _METHOD_TITLES[results["method"]]}


def _verdict(verdict: dict[str, Any]) -> dict[str, Any]:
    has_collapsed = verdict["kind"] == "untested" and "collapsed" in verdict["headline"]
    return {"reason": "collapsed" if has_collapsed else "unrecorded", "check": None} | verdict


def _audit(audit: dict[str, Any]) -> dict[str, Any]:
    for other in filter(None, map(audit.get, ("field", "test"))):
        other |= {"collapsed": [], "unfamiliar": None}
    if theirs := audit.get("predictions"):
        theirs |= {
            "renumbered": [],
            "sets": [each | {"failed_classes": []} for each in theirs["sets"]],
        }
    cues = [{"source": "finder"}] * (audit["verdict"]["kind"] == "shortcut")
    steps = [{"text": text, "command": None} for text in audit["next"]]
    blank = {"cues": cues, "outcome": [], "steps": steps, "asked": {}, "sources": {}, "homes": {}}
    return blank | audit | {"verdict": _verdict(audit["verdict"])}
