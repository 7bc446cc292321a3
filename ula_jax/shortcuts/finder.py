"""From features and class labels to a finding. docs/finder.md walks through the steps."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import log_softmax

from ula_jax.shortcuts import rows
from ula_jax.shortcuts.adjustment import adjustment_for
from ula_jax.shortcuts.calibration import calibration_of
from ula_jax.shortcuts.cue import Cue
from ula_jax.shortcuts.examples import Examples
from ula_jax.shortcuts.features import Features
from ula_jax.shortcuts.finding import Finding
from ula_jax.shortcuts.fit_head import Baselines, Choice, baselines_of, fit_head
from ula_jax.shortcuts.kinds import Kind
from ula_jax.shortcuts.noise import Noise
from ula_jax.shortcuts.propose import View, plain_proposal, propose, views_of, without
from ula_jax.shortcuts.rules import LEAST_MEMBERS, RULES, Rules
from ula_jax.shortcuts.subject import is_the_background
from ula_jax.shortcuts.tags import spread
from ula_jax.shortcuts.test import Setting, blind_heads, tested

_log = logging.getLogger(__name__)


class Known(NamedTuple):
    """What is known of the examples besides their features and labels. Each array is [N].

    Attributes:
        groups: numbers. Examples with the same one stay in one fold.
        copies: numbers that are equal for copies. Without them, the features tell which are.
        properties: the values of plain properties, such as brightness.
        tags: values of the cue, and -1 for the rest. They take the place of any that is found.
        tags_are_guesses: whether a model gave them, so that some are wrong.
    """

    groups: np.ndarray | None = None
    copies: np.ndarray | None = None
    properties: Sequence[np.ndarray] = ()
    tags: np.ndarray | None = None
    tags_are_guesses: bool = False

    def take(self, rows: np.ndarray) -> "Known":
        groups, copies, tags = (
            None if each is None else each[rows] for each in (self.groups, self.copies, self.tags)
        )
        properties = [each[rows] for each in self.properties]
        return Known(groups, copies, properties, tags, self.tags_are_guesses)


class Wishes(NamedTuple):
    """How far to correct.

    Attributes:
        correct: "auto" goes by the evidence. "always", "never" and a strength overrule it.
        ignores_background: whether the head is to go by the subject alone.
        takes_cheap_part: whether a cue without a witness gets what costs little. That price is
            known for the head, and not for a network that trains on from it.
    """

    correct: str | float = "auto"
    ignores_background: bool = False
    takes_cheap_part: bool = True


def find(
    features: Features,
    labels: np.ndarray,
    classes: int,
    seed: int = 0,
    known: Known = Known(),  # noqa: B008
    wishes: Wishes = Wishes(),  # noqa: B008
    rules: Rules = RULES,
) -> Finding:
    """Looks for a shortcut, and fits a head past it. `labels` are numbered from 0."""
    is_outlier = rows.outliers(features.last, labels)
    if not is_outlier.any():
        return _find(features, labels, classes, seed, known, wishes, rules)
    kept = np.flatnonzero(~is_outlier)
    found = _find(features.take(kept), labels[kept], classes, seed, known.take(kept), wishes, rules)
    return _with_outliers(found, is_outlier, labels)


def _find(
    features: Features,
    labels: np.ndarray,
    classes: int,
    seed: int,
    known: Known,
    wishes: Wishes,
    rules: Rules,
) -> Finding:
    rng, views = np.random.default_rng(seed), views_of(features, classes, rules)
    last = views[-2]
    # By a generator of their own, so that the folds do not depend on how the copies were found.
    copies = rows.copies(last.points, rng.spawn(1)[0]) if known.copies is None else known.copies
    copies = rows.joined(copies)
    units = copies if known.groups is None else rows.joined(copies, known.groups)
    examples = Examples.of(features.last, labels, classes, copies, units, rules, rng)

    _log.info("Fitting plain training, to compare with")
    baselines = baselines_of(examples, rng)
    setting = Setting(last, baselines.balanced.logits, known.properties)
    candidates = tested(propose(views, examples), examples, setting, rng)
    cues = _cues(candidates, views, examples, setting, rng)
    # With no evidence, a middle layer has the best chance of reading a cue and not the class.
    shown = candidates[0] if cues or (wishes.correct != "auto" and candidates) else None
    shown = shown or plain_proposal(views[len(features.layers) // 2], examples).cue(examples)
    kind, reason = _verdict(candidates[:1], examples, baselines)

    tagging = None
    if known.tags is not None:
        tagging = spread(views, known.tags, examples, rng, known.tags_are_guesses)
        cues = [shown := tagging.cue]
    if wishes.ignores_background and not tagging and kind != "shortcut":
        cues = []  # The user vouches for the background, and not for what may be a rare kind.
    if not (cues or wishes.ignores_background):
        cues = [shown] * (wishes.correct not in ("auto", "never", 0))
    cues = [cue._replace(is_background=is_the_background(cue, features, examples)) for cue in cues]

    _log.info("Checking the labels, and fitting the final head")
    choice = fit_head(
        features,
        examples,
        baselines,
        cues,
        last.points,
        rng,
        of_subject=wishes.ignores_background,
        checks_labels=kind != "unlearnable",
    )
    is_named = bool(tagging) or wishes.ignores_background
    if kind == "shortcut" and not (is_named or choice.earns_its_price):
        kind, reason = "too_thin", "too_dear"
    strength = _strength(wishes, is_named or kind == "shortcut", choice)
    values, prior = adjustment_for([c.values for c in cues or [shown]], examples, choice.trust)
    is_plain, (head, head_kind) = wishes.correct == "never", choice.head_at(strength)
    return Finding(
        kind=kind,
        reason=reason,
        bias=values,
        log_prior=log_softmax(strength * bool(cues) * prior, axis=0).astype(np.float32),
        strength=strength,
        cues=[cue._replace(logits=_as_chances(cue.logits, labels)) for cue in cues],
        proxy_logits=_as_chances(shown.logits, labels),
        head=baselines.plain if is_plain else head,
        plain=baselines.plain,
        balanced=baselines.balanced,
        trade_off=choice.trade_off(strength),
        noise=choice.noise,
        counted=np.isin(
            np.arange(len(labels)), np.unique(copies * classes + labels, return_index=True)[1]
        ),
        copies=copies,
        units=units,
        figures={
            "proxy": {
                "layer": shown.proxy.view,
                "layers": len(features.layers),
                "support": max((each.grounds.evidence for each in candidates[:1]), default=0.0),
            },
            "head": {"kind": "plain" if is_plain else head_kind, "strength": strength},
            "baseline": {"penalty": baselines.penalty},
            "correct": wishes.correct,
            "copies": len(labels) - int(copies.max()) - 1,
            "outliers": [],
            "tags": tagging and {"count": tagging.tagged, "accuracy": tagging.accuracy},
        },
    )


def _cues(
    candidates: Sequence[Cue],
    views: Sequence[View],
    examples: Examples,
    setting: Setting,
    rng: np.random.Generator,
) -> list[Cue]:
    """The best candidate, if it may be a cue. A sure one is taken out, to look for another.

    What then remains loudest in the last features is the class itself, so they are left out.
    """
    cues = [cue for cue in candidates[:1] if cue.grounds.standing in ("possible", "sure")]
    views = [view for view in views if view.number != setting.last.number]
    while views and _is_sure(cues) and len(cues) < examples.rules.most_cues:
        views = [without(view, cues[-1].values, examples) for view in views]
        known = [cue.values for cue in cues]
        setting = setting._replace(logits=blind_heads([known], examples, rng)[0][0], known=known)
        further = tested(propose(views, examples), examples, setting, rng)
        new = [c for c in further if c.grounds.standing == "sure" and _is_new(c, cues, examples)]
        if not new:
            break
        cues.append(new[0])
    return cues


def _is_sure(cues: Sequence[Cue]) -> bool:
    return any(cue.grounds.standing == "sure" for cue in cues)


def _is_new(cue: Cue, known: Sequence[Cue], examples: Examples) -> bool:
    """Whether it and each `known` one mostly fail in different examples.

    One that often fails is a poor reading of the class itself, which is all that may be left.
    """
    if examples.accuracy_of(cue.logits)[0] < examples.rules.cue_accuracy:
        return False
    ours = cue.guesses != examples.labels
    theirs = [each.guesses != examples.labels for each in known]
    return all(2 * np.sum(ours & each) < min(ours.sum(), each.sum()) for each in theirs)


def _strength(wishes: Wishes, is_warranted: bool, choice: Choice) -> float:
    if wishes.correct != "auto":
        return float({"always": 1, "never": 0}.get(str(wishes.correct), wishes.correct))
    if is_warranted:
        return 1.0
    return choice.cheap_strength if wishes.takes_cheap_part else 0.0


def _verdict(best: Sequence[Cue], examples: Examples, baselines: Baselines) -> tuple[Kind, str]:
    """`best` has the best candidate, if there is one."""
    standing = best[0].grounds.standing if best else "none"
    sizes, rules = examples.sizes, examples.rules
    if standing == "sure":
        return "shortcut", best[0].grounds.witness
    if standing == "possible":
        return "too_thin", "cue_or_rare_kind"
    if np.median(sizes[sizes >= min(LEAST_MEMBERS, sizes.max())]) < rules.least_per_class:
        return "too_thin", "few_examples"
    guesses = baselines.balanced.predictions
    # Guesses that know nothing get each class as often as they name it.
    luck = np.bincount(guesses, examples.even, examples.classes) / examples.even.sum()
    beyond_luck = (guesses == examples.labels) - luck[examples.labels]
    gain, error = examples.mean_of(beyond_luck, examples.even)
    if gain < rules.least_errors * error:
        return "unlearnable", "at_chance"
    if examples.weights @ (guesses != examples.labels) < LEAST_MEMBERS:
        return "none_found", "hardly_any_mistakes"
    return "none_found", "rare_kind" if standing == "rare_kind" else "no_evidence"


def _as_chances(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """On a scale that reads as probability."""
    return logits * np.float32(calibration_of(logits, labels, np.ones(len(labels)), False).scale)


def _with_outliers(found: Finding, is_outlier: np.ndarray, labels: np.ndarray) -> Finding:
    """Gives them rows that say nothing, and do not count."""

    def whole(values: np.ndarray, default: Any = 0) -> Any:
        filled = np.array(np.broadcast_to(default, (len(labels), *values.shape[1:])), values.dtype)
        filled[~is_outlier] = values
        return filled

    def widened(record: Any, *names: str) -> Any:
        return record._replace(**{name: whole(getattr(record, name)) for name in names})

    (rate, doubt, likelier), alone = found.noise, len(labels) + np.arange(len(labels))
    return dataclasses.replace(
        found,
        **{name: whole(getattr(found, name)) for name in ("bias", "proxy_logits", "counted")},
        **{name: widened(getattr(found, name), "logits") for name in ("head", "plain", "balanced")},
        cues=[widened(cue, "logits", "values", "firm") for cue in found.cues],
        noise=Noise(rate, whole(doubt), whole(likelier, labels)),
        **{name: whole(getattr(found, name), alone) for name in ("copies", "units")},
        figures=found.figures | {"outliers": np.flatnonzero(is_outlier).tolist()},
    )
