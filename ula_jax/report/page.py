"""report.html: one page, with no outside files. Its words are in templates/."""

import base64
import hashlib
import re
from collections.abc import Mapping
from importlib import resources
from typing import Any

from markupsafe import Markup

from ula_jax.report.curves import History, curves
from ula_jax.report.templating import HTML, check_templates
from ula_jax.wording import printable

# Control characters, and the marks that would reverse the rest of a sentence.
_INVISIBLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def render_page(
    results: Mapping[str, Any] | None,
    histories: Mapping[str, History],
    evidence: Mapping[str, Any] | None = None,
    audit: Mapping[str, Any] | None = None,
    pictures: Mapping[str, str] | None = None,
    evaluations: Mapping[str, Any] | None = None,
) -> str:
    """From each stage's records, and the content of a run's files. An audit has no `results`."""
    script = resources.files(__package__).joinpath("templates/page.js").read_text("utf-8")
    content = {
        "subject": (results or evidence or {})["dataset"],
        "results": results,
        "curves": curves(results, histories) if results else {},
        "evidence": evidence,
        "audit": audit or {},
        "pictures": pictures or {},
        "evaluations": evaluations,
        "script": Markup(script),
        "script_hash": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    }
    page = HTML.get_template("page.html").render(content, checks=check_templates(HTML, content))
    return printable(_INVISIBLE.sub(lambda match: ascii(match[0])[1:-1], page))
