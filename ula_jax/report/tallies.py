"""The counts behind the page's tables, summed and in the order in which they are shown."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ula_jax.report import summary

Tally = Mapping[str, Any]  # "held_out" examples, and how many each model has "correct".


class TestGroups(NamedTuple):
    """`groups` has each model's accuracy, by (label, bias). Empty groups are left out."""

    models: list[str]
    classes: list[str]
    biases: list[str]
    groups: dict[tuple[int, int], Tally]

    def worst_first(self) -> list[tuple[int, int]]:
        return sorted(self.groups, key=lambda key: min(self.groups[key]["accuracies"]))


def pooled(tallies: Sequence[Tally]) -> Tally:
    correct = zip(*(tally["correct"] for tally in tallies), strict=True)
    return {"held_out": sum(each["held_out"] for each in tallies), "correct": [*map(sum, correct)]}


def class_sizes(proxy: Mapping[str, Any]) -> list[int]:
    sides = zip(proxy["explained"], proxy["contradicting"], strict=True)
    return [one["count"] + other["count"] for one, other in sides]


def most_contradicted(proxy: Mapping[str, Any]) -> list[int]:
    """Every label, by its number of held-out examples that contradict the proxy."""
    tallies = proxy["contradicting"]
    return sorted(range(len(tallies)), key=lambda label: -tallies[label]["held_out"])


def confusion(proxy: Mapping[str, Any]) -> dict[tuple[int, int], int]:
    """The examples in each cell that has any, by (label, guess)."""
    counts = {(cell["label"], cell["guess"]): cell["count"] for cell in proxy["cells"]}
    return counts | {(k, k): tally["count"] for k, tally in enumerate(proxy["explained"])}


def groups_in_test(results: Mapping[str, Any]) -> TestGroups | None:
    titles, _, models = zip(*summary.compared(results), strict=True)
    by_model = [_occupied(model) for model in models]
    groups: dict[tuple[int, int], Tally] = {}
    for key, group in _occupied(results).items():
        count, accuracies = group["count"], [each[key]["accuracy"] for each in by_model]
        correct = [round(accuracy * count) for accuracy in accuracies]
        groups[key] = {"held_out": count, "accuracies": accuracies, "correct": correct}
    if not groups:
        return None
    labels, values = ([*map(str, range(max(axis) + 1))] for axis in zip(*groups, strict=True))
    classes = [*results.get("classes", ()), *results.get("test_only_classes", ())]
    return TestGroups([*titles], classes or labels, results.get("bias_values") or values, groups)


def _occupied(model: Mapping[str, Any]) -> dict[tuple[int, int], Mapping[str, Any]]:
    groups = (model.get("test") or {}).get("groups") or []
    return {(group["label"], group["bias"]): group for group in groups if group["count"]}


def copies(audit: Mapping[str, Any]) -> list[tuple[str, int, Sequence[Any]]]:
    """A title, a count and some pairs, for each set of an audit that has copies."""
    within = audit.get("copies") or {"count": 0, "pairs": []}
    found = [("Within the training data", within["count"], within["pairs"])] + [
        (f"In {place}, beside the training example", other["copies"], other["copy_pairs"])
        for name, place in (("test", "the test split"), ("field", "the field data"))
        if (other := audit.get(name))
    ]
    return [each for each in found if each[1]]
