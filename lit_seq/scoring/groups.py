"""Whether groups of runs that differ in their seeds differ by more than those do."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

import mpmath


class Spread(NamedTuple):
    """A group's scores, their mean and standard deviation, and the p-value of its difference from the first group.

    A group of one has no deviation, and no p-value.
    """

    scores: list[float]
    mean: float
    deviation: float | None
    p_value: float | None


def spreads(groups: Sequence[Sequence[float]]) -> list[Spread]:
    """Sum up each group, and test it against the first."""
    return [
        Spread(
            list(group),
            statistics.fmean(group),
            statistics.stdev(group) if len(group) > 1 else None,
            welch(groups[0], group) if number and min(len(group), len(groups[0])) > 1 else None,
        )
        for number, group in enumerate(groups)
    ]


def welch(first: Sequence[float], second: Sequence[float]) -> float:
    """Return the two-sided p-value of Welch's t-test. SciPy has it, but would be a large install for one formula."""
    gap = statistics.fmean(first) - statistics.fmean(second)
    errors = [statistics.variance(group) / len(group) for group in (first, second)]
    if not sum(errors):
        return float(gap == 0)
    freedom = sum(errors) ** 2 / (errors[0] ** 2 / (len(first) - 1) + errors[1] ** 2 / (len(second) - 1))
    t = gap / math.sqrt(sum(errors))
    return float(mpmath.betainc(freedom / 2, 0.5, 0, freedom / (freedom + t**2), regularized=True))
