"""What an audit is asked besides. The files behind that are read before any long work."""

import contextlib
import dataclasses
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ula_jax.audit.pools import FIELD, TEST, Pool, data_pool, other_pool
from ula_jax.audit.predictions import read_predictions
from ula_jax.config.identity import digest_of
from ula_jax.config.settings import DataSettings
from ula_jax.data.blanking import blanked, regions_in
from ula_jax.data.mirror import naming_the_bucket, own_copy
from ula_jax.data.own import Wanted, read_field
from ula_jax.data.own.kinds import existing
from ula_jax.data.sheet import read_lines
from ula_jax.data.types import Dataset
from ula_jax.errors import UserError
from ula_jax.features.meanings import Describer, find_describer
from ula_jax.shortcuts.words import phrases_in, vocabulary, without_class_words
from ula_jax.storage.places import place

_log = logging.getLogger(__name__)
Given = str | os.PathLike[str] | None
QUESTIONS = ("words", "field", "predictions")
_MOST_PHRASES, _MOST_WORDS_BYTES = 5000, 2**20


class Questions(NamedTuple):
    """The options of `ula audit`."""

    explain: bool = False
    words: Given = None
    field: Given = None
    predictions: Given = None

    def as_stored(self) -> dict[str, str]:
        """The whole path behind each of `QUESTIONS` that is asked. Our own words have none."""
        places = {n: place(given) for n in QUESTIONS if (given := getattr(self, n)) is not None}
        whole = {n: str(at.absolute() if isinstance(at, Path) else at) for n, at in places.items()}
        return ({"words": ""} if self.explain else {}) | whole

    def check(self) -> None:
        """Refuses a path that leads nowhere, or a missing model, before the data is read."""
        for name, path in self.as_stored().items():
            _wording(path, ()) if name == "words" else existing(own_copy(place(path)))


class Wording(NamedTuple):
    describer: Describer
    phrases: list[str]


@dataclasses.dataclass
class Material:
    """What the files behind an audit's questions hold.

    Attributes:
        pools: the user's data first. A benchmark has none.
        asked: as `Questions.as_stored` gives them, with those that were asked before.
        fingerprints: of the material of each question that could be read.
        lost: the questions whose material is no longer there.
        wording: what finds words.
        predictions: a class, or -1, for each example of some pools.
    """

    pools: list[Pool]
    asked: dict[str, str]
    fingerprints: dict[str, str] = dataclasses.field(default_factory=dict)
    lost: set[str] = dataclasses.field(default_factory=set)
    wording: Wording | None = None
    predictions: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)


def material_for(
    dataset: Dataset, settings: DataSettings, new: Mapping[str, str], before: Mapping[str, str]
) -> Material:
    """What was asked `before` is asked again, so that no answer outlives its data."""
    if (data := data_pool(dataset)) is None:
        if new:
            raise UserError("--explain, --field and --predictions are for your own DATA.")
        return Material([], {})
    classes, asked = dataset.names().class_names, {**before, **new}
    material = Material(
        [data, *filter(None, [other_pool(TEST, dataset.test, len(classes))])], asked
    )

    @contextlib.contextmanager
    def reading(name: str) -> Iterator[None]:
        try:
            with naming_the_bucket():
                yield
        except UserError as error:
            if name in new:
                raise
            _log.warning("An earlier question cannot be asked again: %s", error)
            if name == "words" or not place(asked[name]).exists():
                material.lost.add(name)

    def note(name: str, *parts: Any) -> None:
        material.fingerprints[name] = digest_of(parts)

    if "words" in asked:
        with reading("words"):
            _require_pictures(data)
            material.wording = _wording(asked["words"], classes)
            note("words", material.wording.phrases)
    if "field" in asked:
        with reading("field"):
            material.pools.append(field := _field(asked["field"], data, classes, settings))
            note("field", field.about.identities, field.labels, list(field.about.names))
    if "predictions" in asked:
        with reading("predictions"):
            path, size = (
                existing(own_copy(place(asked["predictions"]))),
                len(dataset.training.train),
            )
            unscored = [test.about for test in dataset.other_tests.values() if test.about]
            material.predictions = read_predictions(path, material.pools, size, unscored, classes)
            note("predictions", *material.predictions.values())
    return material


def _field(given: str, data: Pool, classes: Sequence[str], settings: DataSettings) -> Pool:
    wanted = Wanted(data.inputs[0].shape[1:], skip_unreadable=settings.skip_unreadable)
    read = read_field(existing(own_copy(place(given))), classes, wanted, settings.columns)
    pool = other_pool(FIELD, read, len(classes))
    assert pool is not None
    return dataclasses.replace(pool, inputs=[blanked(pool.inputs[0], regions_in(settings.mask))])


def _require_pictures(data: Pool) -> None:
    if not data.has_pictures(np.arange(len(data))[:: 1 + len(data) // 100]).any():
        raise UserError(
            "--explain needs images. Give embeddings a `names` array with their images' paths, "
            "from the folder of the .npz, or leave out --explain."
        )


def _wording(file: str, classes: Sequence[str]) -> Wording:
    phrases = list(dict.fromkeys([*(_read_phrases(file) if file else ()), *vocabulary()]))
    return Wording(find_describer("--explain"), without_class_words(phrases, classes))


def _read_phrases(given: str) -> list[str]:
    path = existing(own_copy(place(given)))
    if not path.is_file() or path.stat().st_size > _MOST_WORDS_BYTES:
        raise UserError(
            f"--words takes a text file of up to {_MOST_PHRASES:,} phrases, not {path}."
        )
    phrases = phrases_in(line for line in read_lines(path)[0] if not line.startswith("#"))
    if not 0 < len(phrases) <= _MOST_PHRASES:
        raise UserError(
            f"{path} has {len(phrases):,} phrases. Give from 1 to {_MOST_PHRASES:,}, one a line."
        )
    return phrases
