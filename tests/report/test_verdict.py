import pytest

from ula_jax.report.verdict import verdict_of_survey
from ula_jax.shortcuts.findings import Findings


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
    assert lacking in verdict_of_survey(findings, "images", trained=True).details[1]
