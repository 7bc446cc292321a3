"""Matplotlib, set up alike for every figure."""

import contextlib
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ula_jax.errors import UserError


@contextlib.contextmanager
def panels(path: Path, count: int, width: float = 4.2) -> Iterator[Any]:
    """A row of axes, which is saved at the end."""
    figure = figure_class()(figsize=(width * count, 3.6), layout="constrained")
    yield figure.subplots(1, count, squeeze=False)[0]
    figure.savefig(path, dpi=100)


def figure_class() -> Any:
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise UserError("The figures need Matplotlib. Run `pip install matplotlib`.") from None
    return Figure


def mean_and_spread(samples: Sequence[Sequence[float]]) -> tuple[list[float], list[float]]:
    """In %, for each sample of fractions. An empty one leaves a gap."""
    means = [100 * statistics.mean(each) if each else float("nan") for each in samples]
    return means, [100 * statistics.stdev(each) if len(each) > 1 else 0.0 for each in samples]
