"""The methods, one to a file. Each declares what it may see, and builds its last stage."""

from ula_jax.config.settings import Settings
from ula_jax.methods import (
    dfa,
    early_stopped,
    erm,
    group_dro,
    jtt,
    lc,
    lff,
    masktune,
    sla,
    ula,
    ula_plus,
)
from ula_jax.methods.method import Method

METHODS: dict[str, Method] = {
    "erm": erm.METHOD,
    "sla": sla.METHOD,
    "ula": ula.METHOD,
    "ula_plus": ula_plus.METHOD,
    "group_dro": group_dro.METHOD,
    "jtt": jtt.METHOD,
    "lff": lff.METHOD,
    "dfa": dfa.METHOD,
    "lc": lc.METHOD,
    "masktune": masktune.METHOD,
    "early_stopped": early_stopped.METHOD,
}


def gets_pretraining(settings: Settings) -> bool:
    """Whether the method is given the pretrained backbone."""
    return METHODS[settings.method].pretrains or settings.finetune.start == "pretrained"
