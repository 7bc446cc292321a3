"""Turns the nested JSON of labelling tools into a flat record for each image."""

from collections import defaultdict
from collections.abc import Collection
from pathlib import Path
from typing import Any

from ula_jax.data.sheet import keyword
from ula_jax.errors import UserError
from ula_jax.wording import some

Record = dict[str, Any]


def annotated(path: Path, content: Any, labels: Collection[str] | None) -> list[Record] | None:
    """None unless it is COCO's or Label Studio's. `labels` are as `read_columns` takes them."""
    first = content[0] if isinstance(content, list) and content else None
    try:
        if isinstance(content, dict) and {"images", "categories"} <= content.keys():
            return _from_coco(path, content, labels)
        if isinstance(first, dict) and "annotations" in first and "data" in first:
            return _from_label_studio(path, content, labels is not None)
    except (LookupError, TypeError, AttributeError) as error:
        raise UserError(
            f"{path} starts as a COCO or Label Studio file does, but is not whole ({error!r}). "
            "Export it again."
        ) from None
    return None


def _from_coco(path: Path, content: Record, labels: Collection[str] | None) -> list[Record]:
    """An image's label is the one category that it shows, or whether it shows the one named."""
    name_of = {category["id"]: str(category["name"]) for category in content["categories"]}
    shown = defaultdict(set)
    for annotation in content.get("annotations", ()):
        shown[annotation["image_id"]].add(name_of[annotation["category_id"]])
    images = [(shown[image["id"]], _without_id(image)) for image in content["images"]]
    if labels is None or not content.get("annotations"):
        return [image for _, image in images]
    if {*map(keyword, labels)} & {*map(keyword, name_of.values())}:
        return [
            image | {name: int(name in names) for name in name_of.values()}
            for names, image in images
        ]
    for names, image in images:
        if len(names) > 1 and not labels:
            raise UserError(
                f"{path}: {image['file_name']} shows several categories ({some(sorted(names))}), "
                "and a model gives an image one class. To learn whether a category is shown, name "
                f'it, as in --column label="{min(names)}".'
            )
    return [image | {"label": sorted(names)} for names, image in images]


def _without_id(image: Record) -> Record:
    """It only links the annotations, and could pass for another image's name."""
    return {key: value for key, value in image.items() if key != "id"}


def _from_label_studio(path: Path, tasks: list[Record], must_agree: bool) -> list[Record]:
    """Each task's data, and a column for each question. If there is one, it is the label."""
    answers = [_agreed(path, task, must_agree) for task in tasks]
    if len({question for each in answers for question in each}) == 1:
        answers = [{"label": next(iter(each.values()), [])} for each in answers]
    return [task["data"] | each for task, each in zip(tasks, answers, strict=True)]


def _agreed(path: Path, task: Record, must_agree: bool) -> Record:
    done = [each for each in task["annotations"] if not each.get("was_cancelled")]
    answers = [_answers(each) for each in [e for e in done if e.get("ground_truth")] or done]
    answers = list(filter(None, answers))
    if must_agree and any(other != answers[0] for other in answers):
        raise UserError(
            f"{path}: the annotations of task {task.get('id')} disagree. In Label Studio, delete "
            "the wrong one or mark the right one as the ground truth, and export again."
        )
    return answers[0] if answers else {}


def _answers(annotation: Record) -> dict[str, list[str]]:
    answers: dict[str, set[str]] = defaultdict(set)
    for result in annotation["result"]:
        kind = result["type"]
        if kind in ("choices", "taxonomy") or kind.endswith("labels"):
            chosen = result["value"][kind]
            answers[result["from_name"]].update(
                map("/".join, chosen) if kind == "taxonomy" else chosen
            )
    return {question: sorted(chosen) for question, chosen in answers.items()}
