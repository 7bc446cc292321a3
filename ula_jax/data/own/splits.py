"""Which rows are in which split: as the user says, or drawn from the seed."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
from scipy import sparse

from ula_jax.data.own.listing import SPLIT_NAMES, TEST, TRAIN
from ula_jax.data.own.names import (
    naturally_sorted,
    number_of,
    split_of,
    split_within,
    tidy,
    whole_number,
    words_of,
)
from ula_jax.errors import UserError

_VALIDATION_SHARE = 0.1
_TRUTHS = {"true": True, "yes": True, "false": False, "no": False, 1.0: True, 0.0: False}


def parse_splits(
    words: Sequence[str], where: Callable[[int], str]
) -> tuple[list[int], tuple[str, ...]]:
    """Each row's split, and the names of any after `TEST`. `where` names a row for a message."""
    distinct = set(words := unnumbered(words))
    if distinct == {""}:
        return [TRAIN] * len(words), ()
    meanings, other_tests = split_meanings(distinct)
    for at, word in enumerate(words):
        if word not in meanings:
            raise UserError(
                f"{where(at)}: the split is {repr(word) if word else 'empty'}. Write train, val or "
                "test in every row, or pass --column split= with no name to have a validation "
                "set drawn."
            )
    return [meanings[word] for word in words], other_tests


def unnumbered(words: Sequence[str]) -> list[str]:
    """Waterbirds and CelebA number the splits 0, 1 and 2. Any other numbers might mean anything."""
    numbers = {word: number for word in set(words) if (number := whole_number(word))}
    if set(numbers.values()) != {"0", "1", "2"}:
        return list(words)
    return [SPLIT_NAMES[int(numbers[word])] if word in numbers else word for word in words]


def split_meanings(words: Iterable[str]) -> tuple[dict[str, int], tuple[str, ...]]:
    """The split of each word that names one, and the names of the further test sets.

    A word such as `id_val` stands in for a split that has no plainer name, and is otherwise a
    further test set. WILDS prefers the splits that are out of distribution, and so do we.

    >>> split_meanings(["seg_train", "val", "id_val"])
    ({'val': 1, 'id_val': 3, 'seg_train': 0}, ('id_val',))
    """
    ordered = sorted(
        naturally_sorted(words),
        key=lambda word: ("ood" not in words_of(word), "eval" in word.lower()),
    )
    meanings = {word: split for word in ordered if (split := split_of(word)) is not None}
    plain, others = set(meanings.values()), list[str]()
    for word in ordered:
        if word in meanings or (split := split_within(word)) is None:
            continue
        if split not in (plain if split == TRAIN else meanings.values()):
            meanings[word] = split
        elif split != TRAIN:
            others.append(tidy(word))
            meanings[word] = TEST + len(others)
    return meanings, tuple(others)


def split_words(heading: str, cells: list[str]) -> list[str]:
    """A split column in words, if it is numbered, or one of true and false such as `is_valid`."""
    split, truths = flagged_split(heading), {cell: truth_of(cell) for cell in set(cells)}
    if split is None or None in truths.values():
        return unnumbered(cells)
    yes, no = SPLIT_NAMES[split], SPLIT_NAMES[TEST if split == TRAIN else TRAIN]
    return [yes if truths[cell] else no for cell in cells]


def flagged_split(heading: str) -> int | None:
    """The split that a heading such as `is_valid` or `test` asks about."""
    return split_within(heading) if words_of(heading)[:1] == ["is"] else split_of(heading)


def truth_of(cell: str) -> bool | None:
    return _TRUTHS.get(cell.lower() if (number := number_of(cell)) is None else number)


def validation_mask(
    labels: np.ndarray, identities: np.ndarray, most: int, rng: np.random.Generator
) -> np.ndarray:
    """A mask of a tenth of each class, and about `most` rows at most.

    Rows with the same identity stay together, and every class keeps a row outside the mask.
    """
    _, first, group_of, sizes = np.unique(
        identities, return_index=True, return_inverse=True, return_counts=True
    )
    # A group with two labels stays in training: it would be wrong in validation either way.
    pure = np.bincount(group_of, labels != labels[first][group_of]) == 0
    # By position, so that the draw does not depend on the hashes.
    shuffled = rng.permutation(np.argsort(first))
    shuffled = shuffled[pure[shuffled]]
    counts, share = np.bincount(labels), min(_VALIDATION_SHARE, most / len(labels))
    held = np.zeros(len(sizes), bool)
    for label, members in enumerate(_by_class(labels[first[shuffled]])):
        groups = shuffled[members]
        groups = groups[2 * sizes[groups] <= counts[label]]
        room = max(1, round(share * counts[label]))
        for group in groups:
            if sizes[group] <= room:
                held[group] = True
                room -= sizes[group]
            if not room:
                break
        if len(groups) and not held[groups].any():
            held[groups[sizes[groups].argmin()]] = True
    return held[group_of]


def grouped_validation_mask(
    labels: np.ndarray,
    identities: np.ndarray,
    groups: np.ndarray,
    most: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """The same for rows in groups, which may mix classes. No group is parted."""
    # Identical rows tie their groups together, in a graph with a node for each group and identity.
    twins = groups.max() + 1 + identities
    links = sparse.coo_array((np.ones(len(groups)), (groups, twins)), shape=(twins.max() + 1,) * 2)
    unit_of = sparse.csgraph.connected_components(links, directed=False)[1][groups]
    units = sparse.coo_array((np.ones(len(labels), int), (unit_of, labels))).tocsr()
    counts, sizes = np.bincount(labels), np.bincount(unit_of)
    wanted = np.maximum(1, np.round(min(_VALIDATION_SHARE, most / len(labels)) * counts))
    held, taken = np.zeros(len(sizes), bool), np.zeros_like(counts)

    def take(unit: int, only_if_nearer: bool) -> None:
        own = slice(*units.indptr[unit : unit + 2])
        classes, more = units.indices[own], units.data[own]
        lacking = (wanted - taken)[classes]
        is_nearer = abs(lacking - more).sum() < abs(lacking).sum()
        if (is_nearer or not only_if_nearer) and (taken[classes] + more < counts[classes]).all():
            held[unit] = True
            taken[classes] += more

    order = rng.permutation(np.flatnonzero(sizes))
    for unit in order:
        if taken.sum() < wanted.sum():
            take(unit, only_if_nearer=True)
    for label in np.flatnonzero(taken == 0):  # Such a class gets its smallest group.
        for unit in sorted(np.unique(unit_of[labels == label]), key=sizes.__getitem__):
            if not taken[label] and 2 * (taken.sum() + sizes[unit]) <= len(labels):
                take(unit, only_if_nearer=False)
    return held[unit_of]


def capped(labels: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """`size` rows, in order, with the classes in proportion and none lost. 0 takes them all."""
    if not 0 < size < len(labels):
        return np.arange(len(labels))
    shuffled = rng.permutation(len(labels))
    # Rows take turns by how far through their class they are, so each class's first is at 0.
    progress = np.empty(len(labels))
    for members in _by_class(labels[shuffled]):
        progress[members] = np.linspace(0, 1, len(members), endpoint=False)
    size = max(size, int(np.sum(progress == 0)))
    return np.sort(shuffled[np.argsort(progress, kind="stable")[:size]])


def _by_class(labels: np.ndarray) -> list[np.ndarray]:
    return np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1])
