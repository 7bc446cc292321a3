"""Shares as the page words them, and how far an accuracy on a few examples can be trusted."""

import math
from typing import NamedTuple

THIN = 10  # Fewer examples are too few to judge.


class Interval(NamedTuple):
    low: float
    high: float

    def in_percent(self) -> tuple[int, int]:
        """Rounded outwards, so that it never looks narrower than it is."""
        return math.floor(round(100 * self.low, 6)), math.ceil(round(100 * self.high, 6))


def wilson(correct: int, total: int) -> Interval:
    """Wilson's 95% interval, which stays honest for few examples, and at 0% and 100%."""
    from scipy.stats import binomtest  # Slow to import, and most commands make no page.

    return Interval(*binomtest(correct, total).proportion_ci(method="wilson"))


def percent(share: float) -> str:
    """Rounds, but never to "none" or "all".

    >>> [percent(share) for share in (0, 0.001, 0.5, 0.999, 1)]
    ['0%', '<1%', '50%', '>99%', '100%']
    """
    if 0 < share <= 0.005:
        return "<1%"
    return ">99%" if 0.995 <= share < 1 else f"{share:.0%}"
