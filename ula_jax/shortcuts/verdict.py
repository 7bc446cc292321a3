"""Says in plain words what the evidence shows, and no more."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ula_jax.shortcuts.candidates import SOME_SUPPORT
from ula_jax.shortcuts.finder import LEAST_MISTAKES, LEAST_PER_CLASS
from ula_jax.shortcuts.finding import Finding, Kind
from ula_jax.shortcuts.noise import Noise
from ula_jax.wording import some

_COLLAPSE = 0.25  # Of accuracy, below the proxy's.
_READABLE, _TELLING = 0.7, 0.1
_FORCE = " If you know that there is a shortcut, `--correct=always` trains past it."


class Verdict(NamedTuple):
    """A headline of one sentence, and a few more that give the grounds and what to do."""

    kind: Kind
    headline: str
    details: tuple[str, ...]


class Subject(NamedTuple):
    """What a verdict is about. `noun` is the plural that names the examples."""

    labels: np.ndarray
    noun: str
    classes: Sequence[str]
    names: Sequence[str]


def verdict_of_finding(
    finding: Finding, subject: Subject, predictions: Sequence[np.ndarray], *, trained: bool
) -> Verdict:
    """`predictions` are ERM's, if there is one, and the model's. They are -1 where not held out."""
    headline, *reasons = reading(finding, subject)
    logits, labels = finding.proxy_logits[finding.counted], subject.labels[finding.counted]
    grounds = _explains(logits, labels, subject.noun)
    if finding.figures.get("ignored"):
        headline, grounds, *reasons = _of_named_cue(
            finding, logits.argmax(axis=1), labels, subject.noun
        )
    model, rows = _the_model(finding, subject, predictions, trained), _odd_rows(finding, subject)
    return Verdict(
        finding.kind, headline, (grounds, *reasons, *model, *_doubts(finding.noise, subject), *rows)
    )


def verdict_of_proxy(
    logits: np.ndarray, noise: Noise | None, predicted: np.ndarray, subject: Subject
) -> Verdict:
    """For a method that tests for nothing. `predicted` is its model's, and -1 where it trained."""
    labels, held = subject.labels, predicted >= 0
    ours, proxys = (
        np.mean(each[held] == labels[held]) for each in (predicted, logits.argmax(axis=1))
    )
    grounds = _explains(logits, labels, subject.noun), *(_doubts(noise, subject) if noise else ())
    if ours < proxys - _COLLAPSE:
        headline = (
            f"The model's held-out accuracy has collapsed to {ours:.0%}, against a simple model's "
            f"{proxys:.0%}."
        )
        cause = (
            "The usual causes are wrong labels, which look like examples that contradict a "
            "shortcut, and too strong a correction. The method ula_plus allows for wrong labels, "
            "and a lower finetune.eta corrects less."
        )
        return Verdict("untested", headline, (*grounds, cause))
    advice = "`ula audit` tests for one, best with a backbone that has seen other data."
    return Verdict(
        "untested", "This method assumes a shortcut, and does not test for one.", (*grounds, advice)
    )


def verdict_without_proxy(title: str) -> Verdict:
    return Verdict("untested", f"{title} does not look for a shortcut.", ("`ula audit` does.",))


def _explains(logits: np.ndarray, labels: np.ndarray, noun: str) -> str:
    wrong = int(np.sum(logits.argmax(axis=1) != labels))
    return (
        f"A simple model names the class of {len(labels) - wrong:,} of the "
        f"{len(labels):,} {noun}, and {f'{wrong:,}' if wrong else 'none'} "
        f"contradict{'s' if wrong == 1 else ''} it."
    )


def reading(finding: Finding, subject: Subject) -> Iterator[str]:
    """The headline, and then the reasons for it."""
    figures, noun = finding.figures, subject.noun
    force = "" if finding.strength == 1 else _FORCE
    if figures.get("at_chance") and finding.kind != "shortcut":
        yield f"Accuracy is at chance, so nothing can be said of a shortcut in these {noun}."
        yield (
            "No model did clearly better than guessing on examples that it had not seen. Check "
            "that each label belongs to its example, and that the features can show the class."
        )
    elif finding.kind == "shortcut":
        cued = [subject.classes[at] for at in figures.get("cued_classes", ())]
        yield f"These {noun} very likely have a shortcut."
        yield (
            "It is sure of itself on many of those, and yet their labels hold up. So it "
            "seems to go by some cue other than the class."
            + (
                f" That is clearest where it guesses {some(cued)}."
                if 0 < 2 * len(cued) < len(subject.classes)
                else ""
            )
        )
        yield (
            "A rare kind within a class, or a look-alike group with the wrong label, gives the "
            "same signs. Look at the contradicting examples: if the cue is a fair one to go by, "
            "train with `--correct=never`."
        )
    elif finding.kind == "too_thin":
        yield "The evidence is too thin to tell whether there is a shortcut."
        yield f"{_what_is_lacking(finding, subject)}{force}"
    elif finding.kind == "unlearnable":
        yield f"Some {noun} stand out, but they do not prove a shortcut."
        yield (
            "A simple model is sure and wrong about them, but one that ignores it does not uphold "
            "their labels either. They may be mislabelled, or the features may show the cue better "
            f"than the class.{force}"
        )
    else:
        has_layers = figures["proxy"]["layers"] > 1
        yield "No shortcut was found."
        yield (
            "Its mistakes are like those on any hard task. That speaks against a cue which is "
            f"plain to see in {'the layers of the backbone' if has_layers else 'the features'}, "
            f"and which dozens of {noun} contradict."
        )
        yield (
            "It could not have seen a cue that never fails in this data, or one that is fainter "
            "than the class itself. So test the model on data from another source."
        )


def _of_named_cue(
    finding: Finding, guesses: np.ndarray, labels: np.ndarray, noun: str
) -> Iterator[str]:
    """The headline, the grounds and any caution, for a cue that `--ignore` gave."""
    ignored, against = finding.figures["ignored"], int(np.sum(guesses != labels))
    named = some([repr(name) for names in ignored.values() for name in names])
    sizes, readable = np.bincount(labels), finding.figures["tags"]["accuracy"]
    # The share of mistakes that it spares someone who would otherwise guess the largest class.
    spared = 1 - against / (len(labels) - sizes.max())
    sway = float(np.exp(finding.log_prior[:, np.unique(finding.bias)]).std(axis=1).max())
    if ignored["phrases"] and readable < _READABLE:
        yield f"The features hardly tell {named} apart, so try other phrases for the cue."
    elif spared < _TELLING and sway < _TELLING / 2:
        yield f"The cue that you named, {named}, says almost nothing of the class."
    elif against < LEAST_MISTAKES:
        yield f"Too few {noun} contradict the cue that you named, {named}, to learn much from."
    else:
        yield f"The model was trained to ignore the cue that you named: {named}."
    yield (
        "That cue was given with `--ignore`, and not found from the labels. It points to the "
        f"class of {len(labels) - against:,} of the {len(labels):,} {noun}, and stands in for the "
        "simple model here."
    )
    if finding.kind == "shortcut":
        yield (
            "From the labels alone, there is good evidence of a shortcut. If that is another than "
            "the one you named, this model still takes it: train without `--ignore` to compare."
        )


def _what_is_lacking(finding: Finding, subject: Subject) -> str:
    sizes, noun = np.bincount(subject.labels[finding.counted]), subject.noun
    if finding.figures["proxy"].get("support", 0) > SOME_SUPPORT / 2:
        return (
            "A few of those are contradictions of the kind that a cue gives, but too few to be "
            "sure."
        )
    if np.median(sizes[sizes > 0]) < LEAST_PER_CLASS:
        return (
            f"With so few {noun} in a class, a shortcut could go unnoticed. It takes about "
            f"{LEAST_PER_CLASS} of each."
        )
    return (
        f"Too few {noun} clearly contradict it to tell a shortcut that seldom fails here from an "
        f"easy task. To tell, add {noun} in which a class appears in unusual conditions."
    )


def _the_model(
    finding: Finding, subject: Subject, predictions: Sequence[np.ndarray], trained: bool
) -> Iterator[str]:
    figures, rows = finding.figures, predictions[-1] >= 0
    who, kind = "This run" if trained else "`ula train`", figures["head"]["kind"]
    if (tags := figures.get("tags")) and not figures.get("ignored"):
        yield (
            f"Your {tags['count']:,} bias tags were spread over all the {subject.noun} and used in "
            f"training. Held out, {tags['accuracy']:.0%} of them were predicted rightly."
        )
    if not finding.strength:
        why = (
            "As `--correct=never` asks"
            if figures.get("correct") == "never"
            else "With no clear cue to ignore"
        )
        how = {
            "plain": "plain training (ERM)",
            "class_balanced": "plain training (ERM), but with all classes counting equally",
            "cleaned": "plain training (ERM), but without the labels that look wrong",
        }[kind]
        yield f"{why}, the model is that of {how}."
        return
    forced = ", as `--correct=always` asks" if figures.get("correct") == "always" else ""
    yield (
        f"{who} corrects the model {'fully' if finding.strength == 1 else 'in part'} for the "
        f"cue{forced}."
    )
    if len(predictions) < 2:
        return
    hits = np.array(predictions) == subject.labels
    if (against := rows & (finding.proxy_logits.argmax(axis=1) != subject.labels)).any():
        erm, ours = hits[:, against].mean(axis=1)
        suspects = int(np.sum(against & (finding.noise.likelier != subject.labels)))
        yield (
            f"On the contradicting {subject.noun}, plain training (ERM) gets {erm:.1%} "
            f"right, and this model {ours:.1%}."
            + (f" That counts {suspects:,} labels that look wrong." if suspects > 1 else "")
        )
    erm, ours = hits[:, rows].mean(axis=1)
    yield (
        f"The price: on data like the training data, accuracy goes from {erm:.1%} to {ours:.1%}."
    )


def _doubts(noise: Noise, subject: Subject) -> Iterator[str]:
    if count := int(np.sum(noise.likelier != subject.labels)):
        yield (
            f"About {noise.rate:.1%} of the labels look wrong. suspect_labels.csv lists the "
            f"likeliest {count:,}. Look before you relabel: a rare kind of example can look wrong "
            "too."
        )


def _odd_rows(finding: Finding, subject: Subject) -> Iterator[str]:
    if copies := finding.figures.get("copies"):
        yield (
            f"Copies or near-copies outside the test split: {copies:,}. Each set of them "
            "stays in one fold, and counts once in these figures."
        )
    if outliers := [subject.names[row] for row in finding.figures.get("outliers", ())]:
        yield (
            "Left out for lying absurdly far from all the rest, as a code for a missing value "
            f"does: {'row ' if outliers[0].isdecimal() else ''}{some(outliers)}."
        )
