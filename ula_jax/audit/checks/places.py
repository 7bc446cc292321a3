"""Whether the class can be told without its subject. That needs no example against the cue."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ula_jax.audit.case import Case, Check, Flag, Judgement, Section
from ula_jax.audit.pools import DATA, named
from ula_jax.data.blanking import covered
from ula_jax.data.own.splits import capped
from ula_jax.features.extract import through_cache
from ula_jax.features.maps import attention_of
from ula_jax.models import DINOv2
from ula_jax.report.thumbnails import showing_only, thumbnail
from ula_jax.shortcuts import regions
from ula_jax.shortcuts.adjustment import adjusting
from ula_jax.shortcuts.examples import Examples
from ula_jax.shortcuts.naming import Sample
from ula_jax.shortcuts.rules import RULES
from ula_jax.shortcuts.subject import NEARLY_ALL, reach_of, subject_head

_ALMOST_ALWAYS = 0.95  # Simple shapes, such as digits, show in their texture nearly as well.
_MOST_TILED, _AT_ONCE, _SHOWN, _SIDE = 1200, 32, 4, 128


def examine(case: Case) -> Section:
    features, finding = case.seen[DATA].features, case.finding
    given = features.last, case.pool.labels.astype(np.int32), len(case.classes)
    examples = Examples.of(*given, finding.copies, finding.units, RULES, np.random.default_rng(0))
    examples = examples._replace(weights=examples.weights * finding.counted)
    section = {
        "region": _region(case) if case.pool.are_images else None,
        "first_layer": _first_layer(case, examples) if features.layers[1:] else None,
        "background": _background(case, examples) if features.parts else None,
    }
    return section if any(section.values()) else None


def judge(section: Section) -> Judgement:
    telling = [name for name, each in section.items() if each and each["gives_away"]]
    cues: list[dict[str, Any]] = [{"source": "background"}] * ("background" in telling)
    boxes = section["region"]["regions"] if section["region"] else ()
    cues += [{"source": "region", "region": box} for box in boxes]
    if not telling:
        return Judgement(None, cues)
    return Judgement(Flag("giveaway", telling[0], telling[0] == "background"), cues)


def _reach(case: Case, examples: Examples, view: np.ndarray) -> tuple[dict[str, Any], np.ndarray]:
    """How well one view alone tells the class, and its held-out guesses."""
    figures = reach_of(view, case.finding.balanced, examples)._asdict()
    return figures, figures.pop("guesses")


def _first_layer(case: Case, examples: Examples) -> dict[str, Any]:
    found, _ = _reach(case, examples, case.seen[DATA].features.layers[0])
    return found | {"gives_away": found["gives_away"] and found["accuracy"] >= _ALMOST_ALWAYS}


def _background(case: Case, examples: Examples) -> dict[str, Any]:
    features, pool = case.seen[DATA].features, case.pool
    found, guesses = _reach(case, examples, features.parts[1])
    model = next(iter(case.models.values()), None)
    if not (found["gives_away"] and model and isinstance(model.network.backbone, DINOv2)):
        return found | {"subject_accuracy": None, "examples": []}
    recipe = adjusting([], examples, examples.weights)
    head = subject_head(features, examples, recipe, np.random.default_rng(0))
    rows = pool.shuffled(case.rows[(guesses == pool.labels)[case.rows]])
    rows = _of_each_class(rows, pool.labels)
    images = pool.images(rows)[:]
    attention = attention_of(model.network.backbone, model.weights.part("backbone"), images)
    kept = attention < np.median(attention, axis=(1, 2), keepdims=True)
    return found | {
        "subject_accuracy": examples.accuracy_of(head.logits)[0],
        "examples": _shown(case, "background", rows, images, kept),
    }


def _region(case: Case) -> dict[str, Any] | None:
    pool, rows = case.pool, case.pool.shuffled(case.rows)
    rows = rows[capped(pool.labels[rows], _MOST_TILED, np.random.default_rng(0))]
    images = pool.images(rows)

    def measured(missing: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for start in range(0, len(missing), _AT_ONCE):
            batch = missing[start : start + _AT_ONCE]
            yield batch, regions.tile_measures(images[batch]).reshape(len(batch), -1)

    measures = np.zeros((len(rows), regions.GRID**2 * regions.MEASURES), np.float32)
    through_cache(f"tiles-{regions.GRID}", images.digests or (), measured, measures)
    if not (
        found := regions.telling_region(measures, Sample.of(pool.labels[rows], case.units[rows]))
    ):
        return None
    rows = _of_each_class(rows, pool.labels != found.label)
    kept = np.array([covered(found.boxes, *images.shape[1:3])[..., 0]] * len(rows))
    share = case.share_of(found.label, found.accuracy)
    return {
        "class": case.classes[found.label],
        "accuracy": found.accuracy,
        "share": share,
        "gives_away": share >= NEARLY_ALL,
        "regions": found.boxes,
        "examples": _shown(case, "region", rows, pool.images(rows)[:], kept),
    }


def _of_each_class(rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
    classes = np.unique(labels[rows])[: 2 * _SHOWN]
    return np.concatenate([rows[labels[rows] == k][: 2 * _SHOWN // len(classes)] for k in classes])


def _shown(
    case: Case, kind: str, rows: np.ndarray, images: np.ndarray, kept: np.ndarray
) -> list[dict[str, Any]]:
    return [
        named(case.pool, row)
        | {"label": case.classes[case.pool.labels[row]]}
        | case.album.drawn(f"{kind}/{row}", thumbnail(showing_only(image, marks), _SIDE))
        for row, image, marks in zip(rows, images, kept, strict=True)
    ]


CHECKS = (Check("without_subject", examine, judge),)
