"""What an audit is asked besides. The files behind that are read before any long work."""

import os
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ula_jax.audit.pools import FIELD, TEST, Pool, data_pool, other_pool
from ula_jax.audit.predictions import read_predictions
from ula_jax.config.settings import DataSettings
from ula_jax.data.mirror import naming_the_bucket, own_copy
from ula_jax.data.own import Wanted, read_field
from ula_jax.data.own.kinds import existing
from ula_jax.data.sheet import read_lines
from ula_jax.data.types import Dataset
from ula_jax.errors import UserError
from ula_jax.features.meanings import Describer, find_describer
from ula_jax.shortcuts.words import phrases_in, vocabulary, without_class_words
from ula_jax.storage.places import place

Given = str | os.PathLike[str] | None
_MOST_PHRASES, _MOST_WORDS_BYTES = 5000, 2**20


class Questions(NamedTuple):
    """The options of `ula audit`."""

    explain: bool = False
    words: Given = None
    field: Given = None
    predictions: Given = None


class Wording(NamedTuple):
    describer: Describer
    phrases: list[str]


class Material(NamedTuple):
    """The data's pool comes first. `predictions` has a class for each example of some pools."""

    pools: list[Pool]
    wording: Wording | None = None
    predictions: Mapping[str, np.ndarray] | None = None


def wording_for(questions: Questions) -> Wording | None:
    """Also refuses a path that leads nowhere, which need not wait for the data."""
    for given in (questions.field, questions.predictions):
        if given is not None:
            existing(own_copy(place(given)))
    if not questions.explain and questions.words is None:
        return None
    own = [] if questions.words is None else _read_phrases(questions.words)
    return Wording(find_describer("--explain"), list(dict.fromkeys([*own, *vocabulary()])))


def material_for(
    dataset: Dataset,
    settings: DataSettings,
    questions: Questions = Questions(),  # noqa: B008
    wording: Wording | None = None,
) -> Material | None:
    """None for a benchmark."""
    if (data := data_pool(dataset)) is None:
        if any(questions):
            raise UserError("--explain, --field and --predictions are for your own DATA.")
        return None
    classes, field = dataset.names().class_names, None
    if wording:
        if not data.has_pictures(np.arange(len(data))[:: 1 + len(data) // 100]).any():
            raise UserError(
                "--explain needs images. Give embeddings a `names` array with their images' paths, "
                "from the folder of the .npz, or leave out --explain."
            )
        wording = wording._replace(phrases=without_class_words(wording.phrases, classes))
    with naming_the_bucket():
        if questions.field is not None:
            wanted = Wanted(data.inputs[0].shape[1:], skip_unreadable=settings.skip_unreadable)
            field = read_field(own_copy(place(questions.field)), classes, wanted, settings.columns)
        others = (
            other_pool(TEST, dataset.test, len(classes)),
            other_pool(FIELD, field, len(classes)),
        )
        pools = [data, *filter(None, others)]
        if questions.predictions is None:
            return Material(pools, wording)
        path, size = own_copy(place(questions.predictions)), len(dataset.training.train)
        unscored = [test.about for test in dataset.other_tests.values() if test.about]
        return Material(pools, wording, read_predictions(path, pools, size, unscored, classes))


def _read_phrases(given: str | os.PathLike[str]) -> list[str]:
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
