"""The methods, one to a file. Each declares what it may see, and builds its last stage."""

from ula_jax.config.settings import Settings
from ula_jax.methods import (
    dfa,
    dfr,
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
    xrm,
)
from ula_jax.methods.from_file import load_method
from ula_jax.methods.method import Method

METHODS: dict[str, Method] = {
    "ula": ula.METHOD,
    "erm": erm.METHOD,
    "sla": sla.METHOD,
    "ula_plus": ula_plus.METHOD,
    "group_dro": group_dro.METHOD,
    "jtt": jtt.METHOD,
    "lff": lff.METHOD,
    "dfa": dfa.METHOD,
    "lc": lc.METHOD,
    "masktune": masktune.METHOD,
    "early_stopped": early_stopped.METHOD,
    "dfr": dfr.METHOD,
    "xrm": xrm.METHOD,
}
BASELINE, AUDITOR = "erm", "ula_plus"


def method_of(settings: Settings) -> Method:
    """The method, in the form that these settings give it."""
    named = _named(settings.method)
    return named.recipe(settings) if named.recipe else named


def has_baseline(settings: Settings) -> bool:
    return settings.baseline.enabled and settings.method != BASELINE


def gets_pretraining(settings: Settings) -> bool:
    """Whether the method is given the pretrained backbone."""
    return method_of(settings).pretrains or settings.finetune.start == "pretrained"


def code_fingerprint(settings: Settings) -> str | None:
    """A hash of the file behind a user's method."""
    return None if settings.method in METHODS else load_method(settings.method)[1]


def sections(name: str) -> dict[str, type]:
    """Those of every built-in method, so that one config serves them all, and those of `name`."""
    methods = *METHODS.values(), _named(name)
    return {section: kind for method in methods for section, kind in method.settings.items()}


def _named(name: str) -> Method:
    return METHODS.get(name) or load_method(name)[0]
