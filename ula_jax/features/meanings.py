"""How well phrases fit images, by SigLIP. The vectors of both are cached."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from ula_jax.data.images import LazyImages
from ula_jax.data.types import Framing
from ula_jax.errors import UserError
from ula_jax.features.extract import extractor_of, features_of, through_cache
from ula_jax.models.hub import WEIGHTS_FILE, download
from ula_jax.models.siglip import SIDE, TOKENS, ImageTower, TextTower, read_tower
from ula_jax.training.feed import Streamed
from ula_jax.training.mesh import replicate
from ula_jax.training.overlap import overlapped
from ula_jax.training.progress import counting

MODEL, FOLDER_VARIABLE = "google/siglip-base-patch16-224", "ULA_SIGLIP_DIR"
_TOKENIZER_FILE = "tokenizer.json"
_PADDING, _PHRASES_PER_BATCH, _READERS = 1, 8, 2


class Describer(NamedTuple):
    """SigLIP's files. A tower is in memory only while it works."""

    weights: Path
    tokenizer: Path
    image_tower: ImageTower = ImageTower()
    text_tower: TextTower = TextTower()

    def likeness(
        self, images: Sequence[LazyImages | np.ndarray], phrases: Sequence[str]
    ) -> np.ndarray:
        """[images, phrases] cosines. The rows of the sets of `images` follow one another."""
        return self.of_images(images) @ self.of_phrases(phrases).T

    def of_images(self, images: Sequence[LazyImages | np.ndarray]) -> np.ndarray:
        splits = [Streamed(each, _READERS) for each in images if len(each)]
        weights = read_tower(self.weights, self.image_tower)
        return features_of(self.image_tower, weights, splits, Framing(size=SIDE), "words").last

    def of_phrases(self, phrases: Sequence[str]) -> np.ndarray:
        tower, numbers = self.text_tower, self.tokens(phrases)
        weights, apply = read_tower(self.weights, tower), jax.jit(tower.apply)
        variables = replicate({"params": weights.params})

        def compute(rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
            starts = range(0, len(rows), _PHRASES_PER_BATCH)
            parts = [rows[start : start + _PHRASES_PER_BATCH] for start in starts]
            batches = (replicate(numbers[np.resize(part, _PHRASES_PER_BATCH)]) for part in parts)
            results = overlapped(lambda batch: apply(variables, batch), batches)
            with counting("words", len(rows), "phrases") as advance:
                for part, vectors in zip(parts, results, strict=True):
                    yield part, vectors[: len(part)]
                    advance(len(part))

        vectors = np.zeros((len(phrases), tower.width), np.float32)
        digests = [hashlib.sha256(row.tobytes()).digest() for row in numbers]
        through_cache(extractor_of(tower, weights, Framing()), digests, compute, vectors)
        return vectors

    def tokens(self, phrases: Sequence[str]) -> np.ndarray:
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_file(str(self.tokenizer))
        tokenizer.enable_truncation(TOKENS)
        tokenizer.enable_padding(length=TOKENS, pad_id=_PADDING)
        return np.array([tokenizer.encode(phrase).ids for phrase in phrases], np.int32)


def find_describer(purpose: str) -> Describer:
    """Downloads the files if need be. `purpose` names the option that needs them."""
    names = _TOKENIZER_FILE, WEIGHTS_FILE
    if folder := os.environ.get(FOLDER_VARIABLE):
        tokenizer, weights = (Path(folder).expanduser() / name for name in names)
        if not (tokenizer.is_file() and weights.is_file()):
            raise UserError(f"{FOLDER_VARIABLE} is {folder}, which needs {' and '.join(names)}.")
        return Describer(weights, tokenizer)
    cure = (
        f"{purpose} needs this model, of 813 MB. You can download {' and '.join(names)} from "
        f"https://huggingface.co/{MODEL} elsewhere, and set {FOLDER_VARIABLE} to their folder. "
        f"Everything else works without {purpose}."
    )
    tokenizer, weights = (download(MODEL, name, cure) for name in names)
    return Describer(weights, tokenizer)
