"""From the finder's verdict and an audit's sections to the last word, and the next steps."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ula_jax.shortcuts.finding import Kind
from ula_jax.shortcuts.verdict import Verdict
from ula_jax.wording import counted, some

Sections = Mapping[str, Any]
_IS_THE_CUE = 0.85  # Below this, a property only goes with the cue.
_PLACES = {"field": "the field data", "test": "the test split", "data": "the training data"}
_WORDS_SHOWN = 5
_DOUBTS = {
    "at_chance": " That is no better than guessing. Check that its classes are named rightly.",
    "by_heart": " If it trained on those, that hides what it leans on: give it other data too.",
}


def concluded(
    verdict: Verdict,
    grounds: Sequence[str],
    sections: Sections,
    noun: str,
    source: str | None,
    is_trained: bool,
) -> dict[str, Any]:
    """The content of audit.json.

    `grounds` are the details that argue for the finder's own kind. The `source` of its cue is
    "finder" or "named", or None if it has none.
    """
    kind, headline, details = verdict
    if kind == "shortcut":
        named = [p for p in sections["cue_properties"] or () if p["accuracy"] >= _IS_THE_CUE]
        shown = some([_called(each) for each in named], 3)
        headline = f"{headline[:-1]}, which shows in {shown}." if named else headline
    elif kind != "untested" and (overruling := _overruling(kind, sections)):
        kind, headline = overruling[0], headline if source == "named" else overruling[1]
        details = tuple(detail for detail in details if detail not in grounds)
    found = [line for line in _findings(sections, noun) if line != headline]
    return {
        "verdict": Verdict(kind, headline, (*found, *details))._asdict(),
        "findings": found,
        "cues": _cues(sections, source),
        "next": list(_next_steps(kind, sections, noun, is_trained)),
        **sections,
    }


def _overruling(kind: Kind, sections: Sections) -> tuple[Kind, str] | None:
    """The kind and the headline, if something speaks against data that the finder let pass."""
    if drop := _drop(sections):
        return "field_drop", drop
    if telling := named_properties(sections):
        return "giveaway", _gives_away(telling[0])
    if kind != "unlearnable" and _is_strange_and_unlabelled(sections["field"]):
        return "too_thin", "The field data looks different, and only labels can show if that harms."
    return None


def _is_strange_and_unlabelled(field: Mapping[str, Any] | None) -> bool:
    return bool(
        field and not field["labelled"] and any(c["looks_different"] for c in field["classes"])
    )


def _cues(sections: Sections, source: str | None) -> list[dict[str, Any]]:
    names = [each["name"] for each in sections["cue_properties"] or ()]
    cues: list[dict[str, Any]] = [{"source": source, "words": None, "properties": names}] * bool(
        source
    )
    cues += [
        {"source": "property", "words": None, "properties": [each["name"]]}
        for each in named_properties(sections)
        if each["name"] not in names
    ]
    if sections["words"]:
        cues = cues or [{"source": "words", "properties": []}]
        by_rank = itertools.zip_longest(*(side["words"] for side in sections["words"]["sides"]))
        words = (
            w for rank in by_rank for w in sorted(filter(None, rank), key=lambda w: -w["score"])
        )
        cues[0]["words"] = list(dict.fromkeys(word["phrase"] for word in words))
    return cues


def named_properties(sections: Sections) -> list[dict[str, Any]]:
    return [each for each in sections["properties"] or () if each["gives_away"]]


def _called(entry: Mapping[str, Any]) -> str:
    plain = {"grey": "being grey or in colour", "jpeg quality": "JPEG quality"}
    name = entry["name"]
    return f"the column {name!r}" if entry["is_column"] else plain.get(name, name)


def _gives_away(entry: Mapping[str, Any]) -> str:
    name = _called(entry)
    return (
        f"{name[0].upper()}{name[1:]} alone gives away the class {entry['class']!r}, with "
        f"{entry['accuracy']:.1%} accuracy: its examples are {entry['how']}."
    )


def _drop(sections: Sections) -> str:
    dropping = [name for name in ("field", "test") if sections[name] and sections[name]["drops"]]
    return _accuracy(dropping[0], sections[dropping[0]]) if dropping else ""


def _accuracy(name: str, section: Mapping[str, Any]) -> str:
    held_out, erm, place = section["held_out_accuracy"], section["erm_accuracy"], _PLACES[name]
    if "ERM" in section["drops"]:
        return (
            f"Plain training does not hold up on {place}: its accuracy falls from "
            f"{held_out:.1%} to {erm:.1%}."
        )
    if section["drops"]:
        return (
            f"Your model does not hold up on {place}: it gets {section['accuracy']:.1%}, where "
            f"plain training gets {erm:.1%}."
        )
    return f"Plain training gets {held_out:.1%} held out and {erm:.1%} on {place}: no clear drop."


def _findings(sections: Sections, noun: str) -> Iterator[str]:
    for side in (sections["words"] or {}).get("sides", ()):
        if phrases := ", ".join(word["phrase"] for word in side["words"][:_WORDS_SHOWN]):
            how = "the cue for" if sections["words"]["within_classes"] else "what sets apart"
            yield f"Words that may describe {how} {side['class']!r}: {phrases}."
    if named := sections["cue_properties"]:
        listed = some(
            [f"{_called(each)} ({each['accuracy']:.1%} of the time)" for each in named], 3
        )
        yield f"The cue goes with {listed}."
        if named[1:]:
            yield "Properties that go together often have one cause, such as a style or a source."
    yield from map(_gives_away, named_properties(sections)[:3])
    for name in ("field", "test"):
        if section := sections[name]:
            yield from _of_other_data(name, section, noun)
    if section := sections["predictions"]:
        yield from _of_their_model(section, noun)


def _of_other_data(name: str, section: Mapping[str, Any], noun: str) -> Iterator[str]:
    place = _PLACES[name]
    if section["labelled"] and (name == "field" or section["drops"]):
        yield _accuracy(name, section)
    if differing := [each["class"] for each in section["classes"] if each["looks_different"]]:
        yield f"These classes look different in {place} than in training: {some(differing)}."
    if (shares := section["cue_agreement"]) and (name == "field" or section["drops"]):
        yield (
            f"The cue agrees with the class in {shares['training']:.1%} of the training data, and "
            f"in {shares['here']:.1%} of {place}."
        )
    if section["copies"]:
        yield (
            f"Copies or near-copies of training {noun} in {place}: {section['copies']:,} of "
            f"{section['count']:,}. They flatter any accuracy there."
        )


def _of_their_model(section: Mapping[str, Any], noun: str) -> Iterator[str]:
    for each in section["sets"]:
        place = _PLACES[each["set"]]
        if each["leans_on_cue"] is None:
            doubt = _DOUBTS.get(each["doubt"], "")
            yield f"Your model gets {each['accuracy']:.1%} of {place} right.{doubt}"
            continue
        agrees, contradicts = (
            each["sides"][side]["accuracy"] or 0 for side in ("agrees", "contradicts")
        )
        leans = "leans" if each["leans_on_cue"] else "shows no clear sign of leaning"
        yield (
            f"Your model {leans} on the cue: in {place}, it gets {agrees:.1%} where the cue holds "
            f"and {contradicts:.1%} where it misleads."
        )
    if not section["sets"]:
        yield "Your model's predictions are for examples without labels, so they cannot be judged."
    for worst in section["slices"][:1]:
        yield (
            f"It does worst on a group of {worst['count']:,} alike {noun} of {worst['class']!r}, "
            f"with {worst['accuracy']:.1%}."
        )


def _next_steps(kind: str, sections: Sections, noun: str, is_trained: bool) -> Iterator[str]:
    telling = named_properties(sections)
    if kind == "shortcut":
        yield (
            "Compare the explained examples with the contradicting ones. If what sets them apart "
            "is a fair thing to go by, train with `--correct=never`."
        )
        yield (
            "Otherwise use this run's model, with `ula predict` or `ula export`."
            if is_trained
            else "Otherwise run `ula train` with the same `--workdir`, for a model that ignores it."
        )
    elif kind == "field_drop":
        yield (
            f"Add labelled {noun} like those that it fails on to the training data, above all of "
            "the classes that lose most. A correction learns from examples that break the cue, so "
            "without them `--correct=always` helps only in part."
        )
    elif kind in ("too_thin", "unlearnable"):
        yield f"Add {noun} that show each class in unusual conditions, and audit again."
    if telling and kind != "shortcut":
        yield (
            f"If {_called(telling[0])} should say nothing of the class, add {noun} that break the "
            "pattern. Once there are a few dozen, train with `--ignore` and that property's name."
        )
    if not sections["words"] and noun == "images" and kind in ("shortcut", "field_drop"):
        yield "For words that describe the cue, run `ula audit` with `--explain`."
    if not sections["field"] and kind != "untested":
        yield "To see if a model holds up where you use it, audit with such data as `--field`."
    if _is_strange_and_unlabelled(sections["field"]):
        yield f"Label a hundred or so of the field {noun}, and audit again to measure any drop."
    if (suspects := sections["suspect_labels"]) and suspects["count"]:
        yield f"Check the {counted(suspects['count'], 'label')} in `suspect_labels.csv`."
    if any(sections[name] and sections[name]["copies"] for name in ("field", "test")):
        yield "Take the copies of training examples out of the data that you test on."
