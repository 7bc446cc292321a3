"""The table that closes a run."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

HEADER = ("method", "group-balanced", "worst group", "epoch", "selected by", "bias labels")
# For a user's data. A column is shown if its figure is known.
_COLUMNS = {
    "held out": ("held_out", "accuracy"),
    "explained": ("held_out", "explained_accuracy"),
    "contradicting": ("held_out", "contradicting_accuracy"),
    "test": ("test", "accuracy"),
    "class-balanced": ("test", "class_balanced_accuracy"),
    "group-balanced": ("test", "group_balanced_accuracy"),
    "worst group": ("test", "worst_group_accuracy"),
}
# What two models are compared by.
FIGURES = {
    "accuracy": "accuracy",
    "class_balanced_accuracy": "class-balanced accuracy",
    "worst_group_accuracy": "worst group",
    "auroc": "AUROC",
    "average_precision": "average precision",
    "calibration_error": "calibration error",
}
BASELINES = {"baseline": "ERM", "balanced": "balanced ERM"}
_CLASSES_PRINTED, _SAME_RANKING = 20, 0.005


def compared(results: Mapping[str, Any]) -> list[tuple[str, str, Mapping[str, Any]]]:
    """The title, the last stage's name and the results of each model in the run, ERM first."""
    models = [(results["title"], "finetune", results)]
    if "baseline" in results:
        models.insert(0, ("ERM", "baseline", results["baseline"]))
    return models


def with_baselines(content: Mapping[str, Any]) -> dict[str, Mapping[str, Any]]:
    """The part of results, or of an evaluation, for each model. By title, ERM first."""
    baselines = {title: content[key] for key, title in BASELINES.items() if content.get(key)}
    return baselines | {content["title"]: content}


def against_baseline(content: Mapping[str, Any] | None, place: str = "the test split") -> list[str]:
    """Whether the model is better than ERM, from results or from an evaluation."""
    gaps = ((content or {}).get("baseline") or {}).get("differences")
    if not (content and gaps) or not any(gaps["accuracy"]["interval"]):
        return []
    key = "worst_group_accuracy" if "worst_group_accuracy" in gaps else "class_balanced_accuracy"
    erm, ours = (each.get("test", each)[key] for each in (content["baseline"], content))

    def is_clear(name: str) -> bool:
        low, high = gaps[name]["interval"]
        return bool(low * high > 0)

    what = "the worst group" if key.startswith("worst") else FIGURES[key]
    word = ("a clear gain" if ours > erm else "a clear loss") if is_clear(key) else "within chance"
    lines = [f"On {place}, {what} goes from {erm:.1%} to {ours:.1%}, which is {word}."]
    ranks_alike = "auroc" in gaps and abs(gaps["auroc"]["difference"]) < _SAME_RANKING
    if ranks_alike and (is_clear(key) or is_clear("accuracy")):
        lines.append(
            "The two rank the examples about equally well (AUROC), so much of the difference is "
            "where the line between the classes is drawn."
        )
    return lines


def difference(gap: Mapping[str, Any]) -> str:
    """In points, with its interval."""
    low, high = (100 * each for each in gap["interval"])
    return f"{100 * gap['difference']:+.1f} ({low:+.1f} to {high:+.1f})"


def tested_models(results: Mapping[str, Any]) -> list[tuple[str, Mapping[str, Any]]]:
    """The title and the results of each of those, and of each epoch that another rule chose."""
    models = [(title, model) for title, _, model in compared(results)]
    return models + [(models[-1][0], other) for other in results.get("other_rules", {}).values()]


def describe_selection(selection: Mapping[str, Any]) -> tuple[str, str]:
    """What chose the epoch, and where true bias labels were used."""
    criterion, rule = selection["criterion"].replace("_", " "), selection["rule_title"]
    if rule not in ("", criterion) and selection["rule"] != "cells":
        criterion = f"{rule}, {criterion}"
    phases = selection["bias_labels"]
    used = f"used in {' and '.join(phases)}" if phases else "not used"
    return "worst cell" if criterion == "worst" else criterion, used


def aligned(cells: Sequence[Sequence[str]], sides: str) -> list[str]:
    """A table's lines. `sides` has < or > for each column."""
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        "  ".join(
            f"{cell:{side}{width}}" for cell, side, width in zip(row, sides, widths, strict=True)
        ).rstrip()
        for row in cells
    ]


def caption(results: Mapping[str, Any]) -> str:
    if "classes" in results:
        return f"Accuracy on {results['dataset']} (seed {results['seed']})"
    return f"Test accuracy on {results['dataset']} ({results['shortcut']}, seed {results['seed']})"


def rows(results: Mapping[str, Any]) -> list[tuple[str, ...]]:
    return [
        (
            title,
            f"{model['test']['group_balanced_accuracy']:.1%}",
            f"{model['test']['worst_group_accuracy']:.1%}",
            str(model["selection"]["epoch"]),
            *describe_selection(model["selection"]),
        )
        for title, model in tested_models(results)
    ]


def table(results: Mapping[str, Any]) -> list[tuple[str, ...]]:
    """The header, and a row for each model."""
    if "classes" not in results:
        return [HEADER, *rows(results)]
    known = {name: at for name, at in _COLUMNS.items() if results[at[0]].get(at[1]) is not None}
    return [
        ("method", *known),
        *(
            (title, *(f"{model[part][key]:.1%}" for part, key in known.values()))
            for title, model in with_baselines(results).items()
        ),
    ]


def notes(results: Mapping[str, Any]) -> list[str]:
    if "classes" in results:
        return _legend(results) + remarks(results)
    # The paper gives the i.i.d. accuracy for its two sets of photographs.
    if results["dataset"] not in ("waterbirds", "celeba"):
        return []
    return [
        f"{title}'s i.i.d. accuracy, with the groups weighted as in training: {accuracy:.1%}"
        for title, _, model in compared(results)
        if (accuracy := model["test"]["iid_accuracy"]) is not None
    ] + results["test"].get("notes", [])


def render_summary(results: Mapping[str, Any], audit: Mapping[str, Any] | None = None) -> str:
    cells, own = table(results), "classes" in results
    lines = aligned(cells, "<".ljust(len(cells[0]), ">") if own else "<>>><<")
    stages = {name: value for name, value in results["seconds"].items() if name != "total"}
    times = ", ".join(f"{name} {value:.0f} s" for name, value in stages.items() if value)
    timing = f"Time: {results['seconds']['total']:.0f} s in all ({times})"
    is_said = own or results["verdict"]["reason"] == "collapsed"
    opening = [render_verdict(audit or results), ""] if is_said else []
    filled = [textwrap.fill(note, 100) for note in notes(results)]
    return "\n".join([*opening, caption(results), *lines, "", *filled, timing])


def render_verdict(audit: Mapping[str, Any], with_steps: bool = False) -> str:
    """From audit.json, or else from results.json, which has only the verdict."""

    def listed(line: str) -> str:
        return textwrap.fill(line, 100, initial_indent="- ", subsequent_indent="  ")

    verdict, findings, outcome = (
        audit["verdict"],
        audit.get("findings", []),
        audit.get("outcome", []),
    )
    rest = [detail for detail in verdict["details"] if detail not in findings + outcome]
    lines = [textwrap.fill(verdict["headline"], 100), *map(listed, findings)]
    lines += [""] * bool(rest) + list(map(listed, rest))
    lines += [f"\n{textwrap.fill(' '.join(outcome), 100)}"] * bool(outcome)
    for at, step in enumerate(audit["steps"] if with_steps else ()):
        lines += ["\nWhat to do next:"] * (not at) + [listed(step["text"])]
        lines += [f"    {step['command']}"] * bool(step["command"])  # On one line, to be pasted.
    return "\n".join(lines)


def evaluation_notes(evaluation: Mapping[str, Any]) -> list[str]:
    notes = [
        f"{title}: {render_scores(model)}. Its worst class is {model['worst_class']!r}."
        for title, model in with_baselines(evaluation).items()
    ]
    notes += against_baseline(evaluation, "this data")
    if known := evaluation["trained_on"]:
        rest = evaluation.get("new_accuracy")
        notes.append(
            f"The model was trained or selected on {known:,} of these {evaluation['count']:,} "
            "examples, or on copies of them, so the figures flatter it."
            + ("" if rest is None else f" On the others, it gets {rest:.1%}.")
        )
    if (count := evaluation.get("unfamiliar") or 0) > evaluation["count"] / 10:
        notes.append(f"{count:,} of these examples are unlike any that it was trained on.")
    return notes + evaluation.get("notes", [])


def worst_classes_first(evaluation: Mapping[str, Any]) -> list[tuple[Mapping[str, Any], ...]]:
    """For each class, its entry from each model."""
    by_class = zip(*(m["per_class"] for m in with_baselines(evaluation).values()), strict=True)
    return sorted(by_class, key=lambda entries: entries[-1]["accuracy"])


def render_evaluation(evaluation: Mapping[str, Any]) -> str:
    def figures(*entries: Mapping[str, Any]) -> list[str]:
        return ["{:.1%} ({:.1%} to {:.1%})".format(e["accuracy"], *e["interval"]) for e in entries]

    models, classes = with_baselines(evaluation), worst_classes_first(evaluation)
    cells = [
        ["class", "count", *models],
        ["all", f"{evaluation['count']:,}", *figures(*models.values())],
        *([e[0]["class"], f"{e[0]['count']:,}", *figures(*e)] for e in classes[:_CLASSES_PRINTED]),
    ]
    legend = "In brackets is the 95% interval. The worst classes come first."
    notes = (textwrap.fill(note, 100) for note in (legend, *evaluation_notes(evaluation)))
    return "\n".join([*aligned(cells, "<" + ">" * (1 + len(models))), "", *notes])


def render_scores(test: Mapping[str, Any]) -> str:
    """A "test" object, in one line."""
    shown = {
        "accuracy" if n == "test" else n: key for n, (at, key) in _COLUMNS.items() if at == "test"
    }
    shown |= {FIGURES[key]: key for key in ("auroc", "calibration_error")}
    return ", ".join(
        f"{n} {test[key]:.1%}" for n, key in shown.items() if test.get(key) is not None
    )


def remarks(results: Mapping[str, Any]) -> list[str]:
    """What the table for a user's data has no room for."""
    title, remarks = results["title"], list(results["test"].get("notes", ()))
    if worst := results["test"].get("worst_group"):
        label = [*results["classes"], *results.get("test_only_classes", ())][worst["label"]]
        bias = results["bias_values"][worst["bias"]]
        remarks.append(f"{title}'s worst group is {label!r} with the bias {bias!r}.")
    for name, test in results.get("other_tests", {}).items():
        remarks.append(
            " ".join([f"{title} on {name}: {render_scores(test)}.", *test.get("notes", ())])
        )
    rule, used = describe_selection(chosen := results["selection"])
    if chosen["rule"] == "own" and chosen["bias_labels"]:
        remarks.append(f"{title}: bias labels {used}.")
    elif chosen["rule"] != "own":
        remarks.append(f"{title}: epoch {chosen['epoch']}, selected by {rule}; bias labels {used}.")
    for other in results.get("other_rules", {}).values():
        (rule, used), epoch = describe_selection(other["selection"]), other["selection"]["epoch"]
        test = render_scores(other["test"]) or "no test split"
        remarks.append(f"Selected by {rule} (bias labels {used}): epoch {epoch}, {test}.")
    return remarks


def _legend(results: Mapping[str, Any]) -> list[str]:
    held_out = (
        f"Held out: {results['held_out']['count']:,} training or validation examples, each "
        "classified by a model that had not trained on it."
    )
    if "explained_accuracy" in results["held_out"]:
        held_out += " A simple model names the class of the explained ones, and not of the others."
    if "balanced" in results:
        held_out += " Balanced ERM is ERM with all classes counting equally."
    if results["test"]["accuracy"] is None:
        return [held_out, "There is no test split. `ula evaluate` tests the model on other data."]
    return [held_out, "From `test` on, the columns are for the test split."]
