"""A user's own images or embeddings. docs/your-data.md gives the layouts, formats and limits."""

from ula_jax.data.own.datasets import describe, from_arrays, full_fingerprint, read_own, read_sample
from ula_jax.data.own.inference import Wanted, read_field, read_for_evaluation, read_for_prediction
from ula_jax.data.pixels import as_pixels

__all__ = [
    "Wanted",
    "as_pixels",
    "describe",
    "from_arrays",
    "full_fingerprint",
    "read_field",
    "read_for_evaluation",
    "read_for_prediction",
    "read_own",
    "read_sample",
]
