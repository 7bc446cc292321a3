"""The templates, as HTML for the page and as plain text for audit.json and the terminal."""

from collections.abc import Mapping
from typing import Any

import jinja2

from ula_jax.report import summary, tallies, thumbnails
from ula_jax.report.intervals import THIN, percent, wilson
from ula_jax.wording import counted, some

TEXT = jinja2.Environment(
    loader=jinja2.PackageLoader("ula_jax.report"),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEXT.filters.update(counted=counted, percent=percent, some=some, quoted=repr)
TEXT.filters.update(number="{:,}".format, exact="{:.1%}".format)
TEXT.globals.update(summary=summary, tallies=tallies, wilson=wilson, THIN=THIN)
TEXT.globals.update(FULL_GALLERIES=thumbnails.FULL_GALLERIES, PAIRS_SHOWN=thumbnails.PAIRS_SHOWN)
TEXT.globals.update(OPEN_GALLERIES=4, OPEN_ROWS=12, MAX_ROWS=200, MAX_SIDE=16)
HTML = TEXT.overlay(autoescape=True)


def check_templates(environment: jinja2.Environment, context: Mapping[str, Any]) -> list[Any]:
    """Those whose `keys` the audit has a section for, by their `rank`."""
    names = (name for name in environment.list_templates() if name.startswith("checks/"))
    modules: list[Any] = [environment.get_template(n).make_module(dict(context)) for n in names]
    present = (each for each in modules if any(map(context["audit"].get, each.keys)))
    return sorted(present, key=lambda each: each.rank)
