import pytest

from ula_jax.report.intervals import wilson


@pytest.mark.parametrize(
    ("correct", "total", "ends", "shown"),
    [
        (0, 1, (0, 0.7935), (0, 80)),
        (7, 10, (0.3968, 0.8922), (39, 90)),
        (10, 10, (0.7225, 1), (72, 100)),
    ],
)
def test_wilsons_interval_is_shown_rounded_outwards(correct, total, ends, shown):
    interval = wilson(correct, total)
    assert interval == pytest.approx(ends, abs=1e-4)
    assert interval.in_percent() == shown
