"""Says in plain words what the evidence shows, and no more."""

from typing import NamedTuple

import numpy as np

from ula_jax.shortcuts.finding import Finding, Kind
from ula_jax.shortcuts.findings import (
    LEAST_CONTRADICTING_SHARE,
    LEAST_FIRM_CONTRADICTIONS,
    LEAST_PER_CLASS,
    Findings,
)

_UNSEEN = (
    "A cue that never fails in this data cannot be told from the real thing, so test the model on "
    "data from another source."
)
_HEADS = {
    "plain": "Nothing spoke for another model, so uLA+ keeps plain ERM, and scores the same.",
    "class_balanced": "The model is plain ERM, but rare classes count as much as common ones.",
}


class Verdict(NamedTuple):
    """A headline of one sentence, and a few more that give the grounds and what to do."""

    kind: Kind
    headline: str
    details: tuple[str, ...]


def verdict_of_finding(finding: Finding, noun: str, *, trained: bool) -> Verdict:
    """`noun` is the plural that names the examples."""
    findings = Findings(*finding.figures["findings"])
    kind, examples, contradictions, gain, cost, head, _ = findings
    grounds = _explains(examples, contradictions, noun)
    if kind == "shortcut":
        details = (
            f"{grounds} It is sure of itself on many of those, as a model is that goes by some "
            "cue other than the class.",
            f"On them, plain training (ERM) is right {gain[0]:.0%} of the time, and training that "
            f"ignores the cue {gain[1]:.0%}.",
            f"Where the cue holds, accuracy goes from {cost[0]:.0%} to {cost[1]:.0%}.",
            f"{'This run' if trained else '`ula train`'} gives the model that ignores the cue.",
        )
        return Verdict(kind, f"These {noun} very likely have a shortcut.", details)

    kept = (_HEADS[head],) if trained else ()
    if kind == "too_thin":
        headline = "The evidence is too thin to tell whether there is a shortcut."
        reason = _what_is_lacking(findings, noun)
        return Verdict(kind, headline, (grounds, reason, *kept))
    if kind == "unlearnable":
        headline = f"Some {noun} stand out, but they do not prove a shortcut."
        reason = (
            "It is sure of itself on many of those, but training against it brought no clear gain. "
            "They may be mislabelled, or the features may show the cue better than the class. "
            "Check their labels."
        )
        return Verdict(kind, headline, (grounds, reason, *kept))
    reason = "Its mistakes are like those on any hard task, and not like those of a misleading cue."
    return Verdict(kind, "No shortcut was found.", (grounds, reason, _UNSEEN, *kept))


def verdict_of_proxy(logits: np.ndarray, labels: np.ndarray, noun: str) -> Verdict:
    grounds = _explains(len(labels), int((logits.argmax(axis=1) != labels).sum()), noun)
    headline = "This method assumes a shortcut, and does not test for one."
    return Verdict(
        "untested",
        headline,
        (grounds, "`ula audit` tests for one, best with a backbone that has seen other data."),
    )


def verdict_without_proxy(title: str) -> Verdict:
    details = ("`ula audit` does.",)
    return Verdict("untested", f"{title} does not look for a shortcut.", details)


def _explains(examples: int, contradictions: int, noun: str) -> str:
    return (
        f"A simple model, the proxy, names the class of {examples - contradictions:,} of the "
        f"{examples:,} {noun}, and {contradictions or 'none':{',' if contradictions else ''}} "
        f"contradict{'s' if contradictions == 1 else ''} it."
    )


def _what_is_lacking(findings: Findings, noun: str) -> str:
    if findings.small_classes:
        return (
            f"With so few {noun} in a class, a shortcut could go unnoticed. It takes about "
            f"{LEAST_PER_CLASS} of each."
        )
    needed = max(LEAST_FIRM_CONTRADICTIONS, round(LEAST_CONTRADICTING_SHARE * findings.examples))
    return (
        f"That may be a shortcut, or an easy task. To tell, it takes about {needed:,} on which the "
        f"proxy is sure and wrong, so add {noun} in which a class appears in unusual conditions."
    )
