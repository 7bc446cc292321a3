"""uLA+, in the three forms that suit three kinds of backbone. docs/method.md has the algorithms."""

import dataclasses

from ula_jax.config.settings import Settings
from ula_jax.methods.method import Method
from ula_jax.methods.ula_plus.clustered import CLUSTERED
from ula_jax.methods.ula_plus.found import FINE_TUNED, HEAD_ALONE


def _recipe(settings: Settings) -> Method:
    # The finder's heads cannot tell what a new backbone has yet to learn.
    is_trained = settings.finetune.freeze_backbone or bool(settings.model.weights)
    if settings.plus.proxy == "clusters" or (
        settings.plus.proxy == "auto" and not (is_trained or settings.plus.overrules_the_finder)
    ):
        return CLUSTERED
    found = HEAD_ALONE if settings.finetune.reuses_features else FINE_TUNED
    return dataclasses.replace(
        found, uses_bias_labels=settings.plus.use_tags, needs_every_bias=False
    )


METHOD = dataclasses.replace(CLUSTERED, recipe=_recipe)
