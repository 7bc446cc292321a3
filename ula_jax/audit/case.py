"""All that a check may look at, and the one shape in which it answers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ula_jax.audit.observations import Observations
from ula_jax.audit.pools import Album, Pool
from ula_jax.audit.questions import Material
from ula_jax.audit.seen import Seen
from ula_jax.data.types import Dataset
from ula_jax.model import Model
from ula_jax.shortcuts.cue import Cue
from ula_jax.shortcuts.features import Features
from ula_jax.shortcuts.finding import Finding
from ula_jax.shortcuts.kinds import Kind
from ula_jax.shortcuts.rows import joined
from ula_jax.shortcuts.slices import renumbering
from ula_jax.wording import printable

Section = Any  # A check's figures and examples, as they stand in audit.json.


class Flag(NamedTuple):
    """A verdict that a check calls for. `reason` is a short code.

    One that `is_vague` gives way to another of its kind.
    """

    kind: Kind
    reason: str
    is_vague: bool = False


class Judgement(NamedTuple):
    flag: Flag | None = None
    cues: Sequence[Mapping[str, Any]] = ()


class Check(NamedTuple):
    """One thing that an audit looks into.

    Attributes:
        key: that of its section.
        examine: gives the section, or None.
        judge: says what a section means for the verdict.
        needs: what it cannot be run without: "data" of the user's, a "finding", or a question.
        reads: the further questions that bear on it.
    """

    key: str
    examine: Callable[["Case"], Section]
    judge: Callable[[Section], Judgement] = lambda _: Judgement()
    needs: tuple[str, ...] = ("data", "finding")
    reads: tuple[str, ...] = ()


class Result(NamedTuple):
    """`source` has the fingerprint of each thing that the section was computed from."""

    section: Section
    judgement: Judgement
    source: Mapping[str, str | None]


@dataclass(frozen=True)
class Case:
    """`models` go by title, ERM first. `features_of` is only called if there is a finding."""

    dataset: Dataset
    material: Material
    observed: Observations
    found: Finding | None
    features_of: Callable[[Pool], Features]
    models: Mapping[str, Model]
    album: Album = field(default_factory=Album)

    @property
    def finding(self) -> Finding:
        assert self.found is not None
        return self.found

    @property
    def pool(self) -> Pool:
        """The training and the validation examples."""
        return self.material.pools[0]

    @cached_property
    def classes(self) -> list[str]:
        return list(map(printable, self.dataset.names().class_names))

    @cached_property
    def rows(self) -> np.ndarray:
        """Those of the pool that count."""
        return np.flatnonzero(self.found.counted) if self.found else np.arange(len(self.pool))

    @cached_property
    def units(self) -> np.ndarray:
        if self.found:
            return self.found.units
        twins = np.unique(self.pool.about.identities, return_inverse=True)[1]
        return twins if (groups := self.dataset.training.groups) is None else joined(twins, groups)

    @cached_property
    def seen(self) -> dict[str, Seen]:
        """By the pool's name, the training data first."""
        data = Seen.in_training(self.pool, self.features_of(self.pool), self.finding)
        others = (
            data.elsewhere(p, self.features_of(p), self.finding) for p in self.material.pools[1:]
        )
        return {each.pool.name: each for each in (data, *others)}

    @cached_property
    def meant(self) -> np.ndarray | None:
        """The class that each of the user's predictions stands for, if they look renumbered.

        Where ERM errs too, the data has changed, and not the numbers.
        """
        pairs = [
            np.stack([theirs, seen.pool.labels])[:, (theirs >= 0) & (seen.erm == seen.pool.labels)]
            for name, theirs in self.material.predictions.items()
            for seen in [self.seen[name]]
        ]
        count = len(self.classes)
        if not pairs or count < 3:
            return None
        predicted, labels = np.hstack(pairs)
        return renumbering(predicted, labels, count)

    @cached_property
    def theirs(self) -> dict[str, np.ndarray]:
        """The user's own model's classes, or -1, by pool."""
        meant = np.r_[np.arange(len(self.classes)) if self.meant is None else self.meant, -1]
        return {name: meant[each] for name, each in self.material.predictions.items()}

    def sound(self, cue: Cue) -> np.ndarray:
        """The rows with a sure value of the cue and a sound label, the surest first."""
        finding, margins = self.finding, np.diff(np.sort(cue.logits)[:, -2:])[:, 0]
        rows = self.pool.shuffled(self.rows)
        rows = rows[(cue.firm & (finding.noise.likelier == self.pool.labels))[rows]]
        return rows[np.argsort(-margins[rows], kind="stable")]

    def share_of(self, label: int, accuracy: float) -> float:
        """How much of a model's work a cue does, if it tells that class from the rest so well."""
        inside, best = self.pool.labels[self.rows] == label, 1.0
        if self.found and 0 < inside.sum() < len(inside):
            says = self.found.balanced.predictions[self.rows] == label
            best = (says[inside].mean() + (~says[~inside]).mean()) / 2
        return float(np.clip((accuracy - 0.5) / max(best - 0.5, 1e-6), 0, 1))
