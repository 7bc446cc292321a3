"""Finds the phrases that fit one side of a contrast better than the other."""

import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ula_jax.audit.case import Case
from ula_jax.audit.pools import Pool
from ula_jax.shortcuts.words import Contrast, ranked
from ula_jax.training import hosts
from ula_jax.wording import printable

_log = logging.getLogger(__name__)
PER_SIDE = 24
_WORDS, _ILLUSTRATED, _SHOWN = 8, 4, 4


class Pools(NamedTuple):
    """Numbers the rows through the pools, one after the other."""

    pools: Sequence[Pool]

    @property
    def starts(self) -> np.ndarray:
        return np.cumsum([0, *map(len, self.pools)])

    def few(self, pool: Pool, rows: np.ndarray, count: int = PER_SIDE) -> np.ndarray:
        """The numbers of the first of those rows that have pictures."""
        rows, at = rows[: 2 * count], [each.name for each in self.pools].index(pool.name)
        return self.starts[at] + rows[pool.has_pictures(rows)][:count]

    def parted(self, numbers: np.ndarray) -> list[tuple[Pool, np.ndarray]]:
        """Each pool, with its own rows among those."""
        homes = np.searchsorted(self.starts, numbers, "right") - 1
        return [(p, numbers[homes == at] - self.starts[at]) for at, p in enumerate(self.pools)]


def described(case: Case, contrasts: Sequence[Contrast]) -> list[list[dict[str, Any]]]:
    """The best words for each, from one pass of SigLIP."""
    wording, pools = case.material.wording, Pools(case.material.pools)
    wanted = sorted({int(row) for contrast in contrasts for row in contrast.rows()})
    rows = np.array(hosts.on_first(lambda: wanted), np.int64)  # Rounding may part the hosts.
    if not (wording and len(rows)):
        return [[] for _ in contrasts]
    _log.info("Finding words, from %d images and %d phrases", len(rows), len(wording.phrases))
    images = [pool.images(own) for pool, own in pools.parted(rows)]
    likeness = wording.describer.likeness(images, wording.phrases)

    def places(pairs: Sequence[tuple[np.ndarray, np.ndarray]]) -> list[Any]:
        return [tuple(np.flatnonzero(np.isin(rows, side)) for side in pair) for pair in pairs]

    def words(contrast: Contrast) -> list[dict[str, Any]]:
        contrast = contrast._replace(
            pairs=places(contrast.pairs), of_class=places(contrast.of_class)
        )
        fitting, found = np.concatenate([first for first, _ in contrast.pairs]), []
        for rank, (at, gap) in enumerate(ranked(likeness, contrast)[:_WORDS]):
            best = fitting[np.argsort(-likeness[fitting, at])][: _SHOWN * (rank < _ILLUSTRATED)]
            shown = [e for each in pools.parted(rows[best]) for e in case.album.examples(*each)]
            phrase = printable(wording.phrases[at])
            found.append({"phrase": phrase, "score": round(gap, 3), "examples": shown})
        return found

    return list(map(words, contrasts))
