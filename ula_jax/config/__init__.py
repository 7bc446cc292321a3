"""Configs as users write them (`ConfigDict`), and as the program reads them (`Settings`)."""

from ula_jax.config.loading import (
    as_head_alone,
    as_last_blocks,
    as_plus,
    check_variant,
    load_config,
)
from ula_jax.config.parsing import default_config, settings_from
from ula_jax.config.settings import Settings

__all__ = [
    "Settings",
    "as_head_alone",
    "as_last_blocks",
    "as_plus",
    "check_variant",
    "default_config",
    "load_config",
    "settings_from",
]
