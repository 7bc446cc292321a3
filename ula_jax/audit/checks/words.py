"""Words for the cue or, without examples against one, for how the classes differ."""

import itertools

import numpy as np

from ula_jax.audit.case import Case, Check, Judgement, Section
from ula_jax.audit.describing import Pools, described
from ula_jax.shortcuts.rules import LEAST_MEMBERS
from ula_jax.shortcuts.words import Contrast

_IMAGES, _MOST_SIDES = 256, 4


def examine(case: Case) -> Section:
    pool, labels, cues = case.pool, case.pool.labels, case.finding.cues
    rows, guesses = (case.sound(cues[0]), cues[0].guesses) if cues else (case.rows, labels)
    against = rows[(guesses != labels)[rows]]
    agreeing = pool.shuffled(rows[(guesses == labels)[rows]])
    is_cue = len(against) >= LEAST_MEMBERS
    sizes = np.bincount(np.r_[guesses[against], labels[against]] if is_cue else labels)
    chosen = sorted(k for k in np.argsort(-sizes, kind="stable")[:_MOST_SIDES] if sizes[k])
    count = _IMAGES // (len(chosen) * min(len(case.classes), 3))

    def few(rows: np.ndarray, is_taken: np.ndarray, most: int = count) -> np.ndarray:
        return Pools([pool]).few(pool, rows[is_taken[rows]], most)

    def of_class(label: int) -> Contrast:
        order = pool.shuffled(case.rows)
        return Contrast([(few(order, labels == label), few(order, labels != label))], (), True)

    def of_guess(label: int) -> Contrast:
        """Images that the cue points to `label`, each beside others of their own class."""
        typical, lost = (few(side, labels == label) for side in (agreeing, against))
        drawn = few(against, guesses == label)
        classes, counts = np.unique(labels[drawn], return_counts=True)
        counts = counts if len(classes) > 1 else np.full_like(counts, count)
        peers = (few(agreeing, labels == k, n) for k, n in zip(classes, counts, strict=True))
        matched = np.concatenate([drawn[:0], *peers])
        return Contrast([(typical, lost), (drawn, matched)], [(typical, drawn), (lost, matched)])

    words = described(case, list(map(of_guess if is_cue else of_class, chosen)))
    sides = [{"class": case.classes[k], "words": w} for k, w in zip(chosen, words, strict=True)]
    return {"within_classes": is_cue, "sides": sides}


def judge(section: Section) -> Judgement:
    by_rank = itertools.zip_longest(*(side["words"] for side in section["sides"]))
    words = (w for rank in by_rank for w in sorted(filter(None, rank), key=lambda w: -w["score"]))
    phrases = list(dict.fromkeys(word["phrase"] for word in words))
    return Judgement(cues=[{"source": "words", "words": phrases}] * bool(phrases))


CHECKS = (Check("words", examine, judge, needs=("data", "finding", "words")),)
