"""The copies within the training data, and the images that show one object or scene."""

import numpy as np

from ula_jax.audit.case import Case, Check, Section

_GROUPS_SHOWN, _MEMBERS_SHOWN = 4, 6


def copies(case: Case) -> Section:
    _, first, numbers = np.unique(case.finding.copies, return_index=True, return_inverse=True)
    rows = np.flatnonzero(first[numbers] != np.arange(len(numbers)))
    pairs = case.album.pairs(case.pool, rows, case.pool, first[numbers][rows], case.classes)
    return {"count": len(rows), "pairs": pairs}


def hidden_groups(case: Case) -> Section:
    """Those that join examples which the user's own groups leave apart."""
    rows, given = case.rows, case.dataset.training.groups
    pairs = np.unique(np.c_[case.units[rows], rows if given is None else given[rows]], axis=0)
    units, parts = np.unique(pairs[:, 0], return_counts=True)
    hidden = units[np.argsort(-parts, kind="stable")][: np.sum(parts > 1)]
    members = (rows[case.units[rows] == unit] for unit in hidden[:_GROUPS_SHOWN])
    return {
        "count": len(hidden),
        "members": int(np.isin(case.units[rows], hidden).sum()),
        "of": len(rows),
        "groups": [case.album.examples(case.pool, each[:_MEMBERS_SHOWN]) for each in members],
    }


CHECKS = Check("copies", copies), Check("hidden_groups", hidden_groups)
