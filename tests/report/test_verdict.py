from types import SimpleNamespace

import pytest
from ula_jax.shortcuts.findings import Findings

from ula_jax.shortcuts.verdict import verdict_of_finding


@pytest.mark.parametrize(
    ("examples", "contradictions", "small_classes", "lacking"),
    [
        (10_000, 512, True, "about 100 of each"),
        (2500, 3, False, "about 60 on which"),
        (100_000, 300, False, "about 500 on which"),
    ],
)
def test_thin_evidence_asks_for_what_is_lacking(examples, contradictions, small_classes, lacking):
    findings = Findings(
        "too_thin", examples, contradictions, (0, 0), (1, 1), "plain", small_classes
    )
    assert (
        lacking
        in verdict_of_finding(
            SimpleNamespace(figures={"findings": findings}), "images", trained=True
        ).details[1]
    )
