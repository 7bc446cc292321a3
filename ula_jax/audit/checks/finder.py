"""What the finder made of the labels, or what a method assumed in its place."""

from typing import Any

import numpy as np

from ula_jax.audit.case import Case, Check, Flag, Judgement, Section
from ula_jax.audit.properties import best_of_each, entry_for
from ula_jax.evaluation import held_out_scores
from ula_jax.shortcuts.cue import Cue
from ula_jax.shortcuts.naming import Sample, follows_the_cue
from ula_jax.shortcuts.rules import LEAST_MEMBERS
from ula_jax.wording import printable

_COLLAPSE = 0.25  # Of accuracy, below the proxy's.
_GOES_WITH, _READABLE, _TELLING = 0.75, 0.7, 0.1
_CLASSES_SHOWN, _SHOWN = 2, 4


def examine(case: Case) -> Section:
    logits, labels = case.observed.proxy_logits, case.dataset.training.labels()
    if logits is None:
        return {"kind": "untested", "reason": "not_sought", "count": None}
    counted = case.found.counted if case.found else np.ones(len(labels), bool)
    is_explained, predictions = logits.argmax(axis=1) == labels, case.observed.predictions
    section: dict[str, Any] = {
        "count": int(counted.sum()),
        "contradicting": int(np.sum(counted & ~is_explained)),
        "held_out": [held_out_scores(each, labels, logits) for each in predictions.values()],
    }
    if case.found:
        return section | _of_finding(case, section["contradicting"])
    proxys = float(is_explained[[*predictions.values()][-1] >= 0].mean())
    reason = "collapsed" if section["held_out"][-1]["accuracy"] < proxys - _COLLAPSE else "assumed"
    return section | {"kind": "untested", "reason": reason, "proxy_accuracy": proxys}


def judge(section: Section) -> Judgement:
    cues = [
        {"source": cue["source"], "properties": [each["name"] for each in cue["properties"] or ()]}
        for cue in section.get("cues", ())
    ]
    return Judgement(Flag(section["kind"], section["reason"]), cues)


def cue_properties(case: Case) -> Section:
    """Those that go with the first cue, unless the user has named it."""
    is_found = case.finding.cues and not case.finding.figures.get("ignored")
    return _properties(case, case.finding.cues[0]) if is_found else None


def _of_finding(case: Case, contradicting: int) -> dict[str, Any]:
    finding, names = case.finding, case.dataset.names()
    figures, paths = finding.figures, [*names.train, *names.validation]
    return {
        "kind": finding.kind,
        "reason": finding.reason,
        "strength": finding.strength,
        "correct": figures["correct"],
        "head": figures["head"]["kind"],
        "has_layers": figures["proxy"]["layers"] > 1,
        "tags": figures["tags"],
        "ignored": figures.get("ignored"),
        "naming": _naming(case, contradicting) if figures.get("ignored") else None,
        "outliers": [printable(paths[row]) for row in figures["outliers"]],
        "cues": [_described(case, cue) for cue in finding.cues],
        "trade_off": [point._asdict() for point in finding.trade_off],
    }


def _described(case: Case, cue: Cue) -> dict[str, Any]:
    is_named = bool(case.finding.figures.get("ignored") and case.finding.figures["tags"])
    return {
        "source": "named" if is_named else "finder",
        "is_background": cue.is_background,
        "witness": cue.grounds.witness,
        "chance": cue.grounds.chance,
        "properties": _properties(case, cue) if case.material.pools and not is_named else None,
        "sides": _sides(case, cue) if case.material.pools else [],
    }


def _sides(case: Case, cue: Cue) -> list[dict[str, Any]]:
    """Examples with the cue and against it, of the classes that have most of the second."""
    rows = case.sound(cue)
    labels = case.pool.labels[rows]
    is_against = cue.guesses[rows] != labels
    counts = np.bincount(labels[is_against])
    return [
        {
            "class": case.classes[label],
            **{
                name: case.album.examples(case.pool, rows[side & (labels == label)][:_SHOWN])
                for name, side in (("explained", ~is_against), ("contradicting", is_against))
            },
        }
        for label in np.argsort(-counts, kind="stable")[:_CLASSES_SHOWN]
        if counts[label]
    ]


def _properties(case: Case, cue: Cue) -> list[dict[str, Any]]:
    """Those that go with the cue within the classes."""
    if not len(rows := np.sort(case.sound(cue))):
        return []
    sample, properties = Sample.of(cue.guesses[rows], case.units[rows]), case.pool.about.properties
    scores = [follows_the_cue(p.values[rows], sample, case.pool.labels[rows]) for p in properties]
    return best_of_each(
        [
            entry_for(each, float(score.accuracy))
            for each, score in zip(properties, scores, strict=True)
            if score.passes(_GOES_WITH, len(properties))
        ]
    )


def _naming(case: Case, contradicting: int) -> str:
    """What has come of the cue that `--ignore` gave."""
    finding, sizes = case.finding, np.bincount(case.pool.labels[case.rows])
    if not (tags := finding.figures["tags"]):
        return "background"
    if finding.figures["ignored"]["phrases"] and tags["accuracy"] < _READABLE:
        return "unreadable"
    # The share of mistakes that it spares someone who would otherwise guess the largest class.
    spared = 1 - contradicting / max(sizes.sum() - sizes.max(), 1)
    sway = np.exp(finding.log_prior[:, np.unique(finding.bias)]).std(axis=1).max()
    if spared < _TELLING and sway < _TELLING / 2:
        return "unrelated"
    return "uncontradicted" if contradicting < LEAST_MEMBERS else "ignored"


CHECKS = Check("finder", examine, judge, needs=()), Check("cue_properties", cue_properties)
