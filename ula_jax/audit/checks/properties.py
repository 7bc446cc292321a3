"""Which named properties tell a class from the others."""

from typing import Any

import numpy as np

from ula_jax.audit.case import Case, Check, Flag, Judgement, Section
from ula_jax.audit.properties import best_of_each, difference, entry_for
from ula_jax.data.properties import OF_FILES
from ula_jax.shortcuts.naming import Sample, one_against_the_rest
from ula_jax.shortcuts.subject import NEARLY_ALL

# Classes differ a little in everything, so a property has to do well, and not only beat chance.
_GIVES_AWAY = 0.8
_SHOWN, _MOST_ILLUSTRATED = 4, 3


def examine(case: Case) -> Section:
    """Each property, with the class that it tells best. The best come first."""
    pool, rows, classes = case.pool, case.pool.shuffled(case.rows), len(case.classes)
    sample, found = Sample.of(pool.labels[rows], case.units[rows]), []
    tried = len(pool.about.properties) * (classes if classes > 2 else 1)
    # The others were measured on the whole picture, some of which a masked model never sees.
    is_masked = any(model.masks for model in case.models.values())
    shown = (p for p in pool.about.properties if not is_masked or p.is_column or p.name in OF_FILES)
    for each in (whole.take(rows) for whole in shown):
        score = one_against_the_rest(each.values, sample)
        passes = score.passes(_GIVES_AWAY, tried)
        label = int(np.argmax(score.accuracy + passes))
        if classes == 2 and passes.all():  # Either would do, so take the unusual one.
            label = _more_unusual(each.values, sample.targets)
        how, is_like = difference(each, inside := sample.targets == label)
        # The file type says already which files have a JPEG quality at all.
        if each.is_column or how["relation"] not in ("filled", "empty"):
            found.append(
                entry_for(each, score.accuracy[label])
                | {"class": case.classes[label], "label": label, "difference": how}
                | {"gives_away": bool(passes[label])}
                | {"share": case.share_of(label, score.accuracy[label])}
                | {"proof": (rows[inside & is_like], rows[~inside & ~is_like])}
            )
    return [_illustrated(case, each, rank) for rank, each in enumerate(best_of_each(found))]


def judge(section: Section) -> Judgement:
    named = [each for each in section if each["gives_away"]]
    cues = [{"source": "property", "properties": [each["name"]]} for each in named]
    does_the_work = any(each["share"] >= NEARLY_ALL for each in named)
    return Judgement(Flag("giveaway", "property") if does_the_work else None, cues)


def _illustrated(case: Case, entry: dict[str, Any], rank: int) -> dict[str, Any]:
    """With examples that do have the property, beside others that do not."""
    sides = zip(("examples", "others"), entry.pop("proof"), strict=True)
    if not entry["gives_away"] or rank >= _MOST_ILLUSTRATED:
        return entry
    return entry | {name: case.album.examples(case.pool, rows[:_SHOWN]) for name, rows in sides}


def _more_unusual(values: np.ndarray, labels: np.ndarray) -> int:
    """The smaller class, or of two alike, the one that is narrower in `values`."""
    sizes = np.bincount(labels)
    if values.dtype.kind != "f" or np.isnan(values).any() or sizes.max() > 1.5 * sizes.min():
        return int(sizes.argmin())
    return int(np.argmin([np.ptp(np.quantile(values[labels == k], [0.25, 0.75])) for k in (0, 1)]))


CHECKS = (Check("properties", examine, judge, needs=("data",)),)
