"""A file here returns a section of audit.json. Its template in report/ puts that in words."""

from ula_jax.audit.checks import (
    copies,
    field,
    finder,
    labels,
    maps,
    places,
    predictions,
    properties,
    words,
)

_MODULES = finder, places, properties, field, predictions, words, labels, copies, maps
CHECKS = [check for module in _MODULES for check in module.CHECKS]
