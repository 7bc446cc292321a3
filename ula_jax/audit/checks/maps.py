"""Where in the images each model finds its evidence for their class."""

import numpy as np

from ula_jax.audit.case import Case, Check, Section
from ula_jax.audit.pools import named
from ula_jax.features.maps import has_maps, maps_of
from ula_jax.report.thumbnails import thumbnail, with_maps

_MOST_CLASSES, _IMAGES, _SHOWN, _SIDE = 4, 48, 4, 128


def examine(case: Case) -> Section:
    pool, models, cues = case.pool, case.models, case.finding.cues
    if not (pool.are_images and models and all(has_maps(m.network) for m in models.values())):
        return None
    rows = pool.shuffled(case.rows[(case.finding.noise.likelier == pool.labels)[case.rows]])
    firm = case.sound(cues[0]) if cues else rows[:0]
    against = firm[cues[0].guesses[firm] != pool.labels[firm]] if cues else firm
    sizes = np.bincount(pool.labels[rows])
    labels = np.sort(np.argsort(-sizes, kind="stable")[: min(_MOST_CLASSES, np.sum(sizes > 0))])

    def of_class(label: int) -> Section:
        usual = rows[pool.labels[rows] == label][: _IMAGES // len(labels)]
        odd = against[pool.labels[against] == label][: _SHOWN // 2]
        chosen = np.r_[odd, usual]
        images = pool.images(chosen)[:]
        maps = {
            title: maps_of(m.network, m.weights, m.framing, images, pool.labels[chosen])
            for title, m in models.items()
        }

        def drawn(name: str, pixels: np.ndarray, at: slice) -> dict[str, str]:
            sheet = with_maps(pixels, {t: each[at].mean(axis=0) for t, each in maps.items()}, _SIDE)
            return case.album.drawn(f"map/{name}", thumbnail(sheet, sheet.width))

        mean = images[len(odd) :].mean(axis=0).astype(np.uint8)
        return {
            "class": case.classes[label],
            "count": len(usual),
            "mean": drawn(f"class{label}", mean, slice(len(odd), None))["picture"],
            "examples": [
                named(pool, row)
                | {"contradicts": at < len(odd)}
                | drawn(str(row), images[at], slice(at, at + 1))
                for at, row in enumerate(chosen[:_SHOWN])
            ],
        }

    return {"models": list(models), "classes": list(map(of_class, labels))}


CHECKS = (Check("maps", examine),)
