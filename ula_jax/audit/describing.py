"""Finds words for the cue, for what is new in the field, and for a model's worst slices."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from ula_jax.audit.own_model import Slice
from ula_jax.audit.pools import Album, Pool
from ula_jax.audit.questions import Wording
from ula_jax.audit.views import Seen, firm_rows
from ula_jax.shortcuts.evidence import LEAST_MEMBERS
from ula_jax.shortcuts.finding import Finding
from ula_jax.shortcuts.words import Contrast, ranked
from ula_jax.training import hosts
from ula_jax.wording import printable

_log = logging.getLogger(__name__)
_IMAGES_FOR_CUE, _PER_SIDE = 256, 24
_MOST_SIDES, _MOST_FIELD_CLASSES, _MOST_SLICES = 4, 2, 3
_WORDS, _ILLUSTRATED, _SHOWN = 8, 4, 4


class Describing:
    """Collects contrasts, and then answers all of them from one pass of SigLIP.

    Rows are numbered through the pools, one after the other.
    """

    def __init__(self, pools: Sequence[Pool]) -> None:
        self._pools, self._starts = pools, np.cumsum([0, *map(len, pools)])
        self._asked: list[tuple[Contrast, dict[str, Any]]] = []

    def cue(self, seen: Seen, finding: Finding, classes: Sequence[str]) -> dict[str, Any]:
        """The "words" object of audit.json, which `answer` completes."""
        labels, guesses = seen.pool.labels, finding.proxy_logits.argmax(axis=1)
        rows = firm_rows(finding, labels)
        against = rows[(guesses != labels)[rows]]
        agreeing = seen.pool.shuffled(rows[(guesses == labels)[rows]])
        is_cue = seen.cue is not None and len(against) >= LEAST_MEMBERS
        # Without examples that contradict a cue, all that can be said is how the classes differ.
        sizes = np.bincount(np.r_[guesses[against], labels[against]] if is_cue else labels)
        chosen = [k for k in np.argsort(-sizes, kind="stable")[:_MOST_SIDES] if sizes[k]]
        count = _IMAGES_FOR_CUE // (2 * len(chosen) if len(classes) == 2 else 3 * len(chosen))
        sides = []
        for label in sorted(chosen):
            sides.append({"class": printable(classes[label]), "words": []})
            if is_cue:
                contrast = self._of_guess(seen.pool, guesses, against, agreeing, label, count)
            else:
                order = seen.pool.shuffled(np.flatnonzero(seen.counted))
                own, rest = order[labels[order] == label], order[labels[order] != label]
                contrast = Contrast(
                    [(self._few(seen.pool, own, count), self._few(seen.pool, rest, count))],
                    are_classes=True,
                )
            self._asked.append((contrast, sides[-1]))
        return {"within_classes": is_cue, "sides": sides}

    def field(self, data: Seen, other: Seen, section: dict[str, Any]) -> None:
        for entry in [e for e in section["classes"] if e["looks_different"]][:_MOST_FIELD_CLASSES]:
            new = np.array([example["row"] for example in entry["examples"]])
            old = data.pool.shuffled(np.flatnonzero(data.pool.labels == entry["label"]))
            pair = self._few(other.pool, new, _PER_SIDE), self._few(data.pool, old, _PER_SIDE)
            self._asked.append((Contrast([pair]), entry))

    def slices(self, slices: Sequence[Slice], entries: Sequence[dict[str, Any]]) -> None:
        for (seen, rows), entry in zip(slices[:_MOST_SLICES], entries, strict=False):
            pool = seen.pool
            rest = np.setdiff1d(np.flatnonzero(pool.labels == pool.labels[rows[0]]), rows)
            inside, outside = (self._few(pool, pool.shuffled(r), _PER_SIDE) for r in (rows, rest))
            self._asked.append((Contrast([(inside, outside)]), entry))

    def answer(self, wording: Wording, album: Album) -> None:
        """Gives each entry that was asked about its "words"."""
        wanted = np.unique(np.concatenate([contrast.rows() for contrast, _ in self._asked]))
        rows = np.array(hosts.on_first(wanted.tolist), np.int64)  # Rounding may part the hosts.
        if not len(rows):
            return
        _log.info(
            "Finding words, from %s images and %s phrases",
            f"{len(rows):,}",
            f"{len(wording.phrases):,}",
        )
        parts = np.split(rows, np.searchsorted(rows, self._starts[1:-1]))
        images = [
            p.images(r - s) for p, r, s in zip(self._pools, parts, self._starts, strict=False)
        ]
        likeness = wording.describer.likeness(images, wording.phrases)

        def places(pairs: Sequence[tuple[np.ndarray, np.ndarray]]) -> list[Any]:
            return [tuple(np.flatnonzero(np.isin(rows, side)) for side in pair) for pair in pairs]

        for contrast, entry in self._asked:
            pairs = places(contrast.pairs)
            best = ranked(
                likeness, contrast._replace(pairs=pairs, of_class=places(contrast.of_class))
            )[:_WORDS]
            fitting, entry["words"] = np.concatenate([first for first, _ in pairs]), []
            for rank, (at, gap) in enumerate(best):
                shown = rows[
                    fitting[np.argsort(-likeness[fitting, at])][: _SHOWN * (rank < _ILLUSTRATED)]
                ]
                examples = [each for row in shown for each in self._example(row, album)]
                phrase = printable(wording.phrases[at])
                entry["words"].append(
                    {"phrase": phrase, "score": round(gap, 3), "examples": examples}
                )

    def _of_guess(
        self,
        pool: Pool,
        guesses: np.ndarray,
        against: np.ndarray,
        agreeing: np.ndarray,
        label: int,
        count: int,
    ) -> Contrast:
        """Images that the cue points to `label`, each beside others of their own class."""
        labels = pool.labels
        typical = self._few(pool, agreeing[labels[agreeing] == label], count)
        lost = self._few(pool, against[labels[against] == label], count)
        drawn = self._few(pool, against[guesses[against] == label], count)
        classes, sizes = np.unique(labels[drawn], return_counts=True)
        if len(classes) == 1:
            sizes[0] = count
        peers = [
            self._few(pool, agreeing[labels[agreeing] == k], n)
            for k, n in zip(classes, sizes, strict=True)
        ]
        matched = np.concatenate([drawn[:0], *peers])
        return Contrast([(typical, lost), (drawn, matched)], [(typical, drawn), (lost, matched)])

    def _few(self, pool: Pool, rows: np.ndarray, count: int) -> np.ndarray:
        rows = rows[: 2 * count]
        start = next(s for p, s in zip(self._pools, self._starts, strict=False) if p is pool)
        return start + rows[pool.has_pictures(rows)][:count]

    def _example(self, row: int, album: Album) -> list[dict[str, Any]]:
        at = int(np.searchsorted(self._starts, row, "right")) - 1
        return album.examples(self._pools[at], [row - self._starts[at]])
