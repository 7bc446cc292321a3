"""report.html: one page, with no scripts and no outside files. Its words are in templates/."""

import re
from collections.abc import Mapping
from typing import Any

import jinja2

from ula_jax.report import summary, tallies
from ula_jax.report.curves import History, curves
from ula_jax.report.evidence import FULL_GALLERIES
from ula_jax.report.intervals import THIN, percent, wilson
from ula_jax.wording import counted, printable

# Control characters, and the marks that would reverse the rest of a sentence.
_INVISIBLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("ula_jax.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters.update(
    counted=counted, percent=percent, number="{:,}".format, exact="{:.1%}".format
)
_TEMPLATES.globals.update(summary=summary, tallies=tallies, wilson=wilson)
_TEMPLATES.globals.update(
    THIN=THIN,
    FULL_GALLERIES=FULL_GALLERIES,
    OPEN_GALLERIES=4,
    OPEN_ROWS=12,
    MAX_ROWS=200,
    MAX_SIDE=16,
)


def render_page(
    results: Mapping[str, Any],
    histories: Mapping[str, History],
    evidence: Mapping[str, Any] | None = None,
    audit: Mapping[str, Any] | None = None,
    pictures: Mapping[str, str] | None = None,
    evaluations: Mapping[str, Any] | None = None,
) -> str:
    """A run's page, from its results, each stage's records, and the content of its other files."""
    found = {"evidence": evidence, "audit": audit, "pictures": pictures or {}}
    charts = curves(results, histories)
    return _render(
        subject=results["dataset"], results=results, curves=charts, evaluations=evaluations, **found
    )


def render_audit(
    title: str,
    evidence: Mapping[str, Any],
    audit: Mapping[str, Any] | None = None,
    pictures: Mapping[str, str] | None = None,
) -> str:
    """The page of an audit, which has no final model. `title` names the data."""
    found = {"evidence": evidence, "audit": audit, "pictures": pictures or {}}
    return _render(subject=title, results=None, curves={}, evaluations=None, **found)


def _render(**content: Any) -> str:
    page = _TEMPLATES.get_template("page.html").render(content)
    return printable(_INVISIBLE.sub(lambda match: ascii(match[0])[1:-1], page))
