"""Puts an audit in words. Each check's sentences are in its template, under templates/checks/."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ula_jax.report.commands import Commands
from ula_jax.report.templating import TEXT, check_templates
from ula_jax.wording import printable


def worded(
    audit: Mapping[str, Any],
    noun: str,
    results: Mapping[str, Any] | None,
    commands: Commands | None,
) -> dict[str, Any]:
    """`audit` with its sentences. The check that gave the verdict speaks first.

    A template says each sentence into a slot: the `headline`, or a `named` cue's in its place, an
    `alarm` that follows it, a `finding`, the `grounds`, the model's `outcome`, a `detail`, a
    `step`, one for `later`, or one that follows a `review`.
    """
    said: dict[str, list[str]] = defaultdict(list)
    steps: dict[str, list[dict[str, Any]]] = {"step": [], "later": [], "review": []}

    def say(slot: str, command: str | None = None, *, caller: Callable[[], str]) -> str:
        text = printable(re.sub(r" *\n\s*", " ", caller()).strip())
        if slot in steps:
            steps[slot].append({"text": text, "command": command and printable(command)})
        said[slot].append(text)
        return ""

    how = TEXT.get_template("phrases.html").module.how  # type: ignore[attr-defined]
    for entry in _compared(audit):
        entry["how"] = how(entry)
    context = {"audit": audit, "noun": noun, "results": results, "run": commands, "say": say}
    templates = check_templates(TEXT, context)
    for template in sorted(templates, key=lambda each: audit["verdict"]["check"] not in each.keys):
        template.sentences()
    headline = " ".join([*(said["named"] or said["headline"])[:1], *said["alarm"][:1]])
    details = [*said["finding"], *said["grounds"], *said["outcome"], *said["detail"]]
    return {
        **audit,
        "verdict": audit["verdict"] | {"headline": headline, "details": details},
        "findings": said["finding"],
        "outcome": said["outcome"],
        "steps": (ordered := steps["step"] + steps["later"]),
        "review": steps["review"],
        "next": [s["text"] + (f" `{s['command']}`" if s["command"] else "") for s in ordered],
        "data": commands and printable(commands.data),
    }


def _compared(content: Any) -> Iterator[dict[str, Any]]:
    """Each entry that says how some examples differ in a property."""
    if isinstance(content, dict) and "difference" in content:
        yield content
    elif isinstance(content, dict | list):
        for each in content.values() if isinstance(content, dict) else content:
            yield from _compared(each)
