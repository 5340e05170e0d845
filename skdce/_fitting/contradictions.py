"""Refuse a list of rules that no outputs at all could meet.

Each rule but a mean is a floor or a ceiling on the outputs' quantile function. A mean needs room
between those.
"""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np

from .._certificate.assessment import Baseline
from .._goals.distribution import DistributionGoal
from .._goals.mean import MeanGoal
from .._goals.threshold import QuantileGoal
from .._transport.quantiles import Grid, merge, quantile


def check_compatible(targets: Sequence[Any], baselines: Sequence[Baseline]) -> None:
    """It names two rules where it can."""
    places = range(len(targets))
    for group in (*combinations(places, 2), *[tuple(places)] * (len(places) > 2)):
        if _contradict([baselines[k] for k in group]):
            *first, last = (repr(targets[k]) for k in group)
            raise ValueError(f"No outputs can meet {', '.join(first)} and {last} together.")


def _contradict(baselines: list[Baseline]) -> bool:
    """Only rules on the same outputs and weights are compared. A bound on every output suits any weights."""
    for own in baselines:
        alike = [
            other.goal
            for other in baselines
            if np.array_equal(other.outputs, own.outputs)
            and (other.terms.weighing == own.terms.weighing or _bounds_all(other.goal))
        ]
        if _no_room(alike, own.terms.support):
            return True
    return False


def _bounds_all(goal: Any) -> bool:
    return isinstance(goal, DistributionGoal) and len(goal.values) == 1


def _no_room(goals: list[Any], support: tuple[float, float]) -> bool:
    grid = merge(*(goal.breaks() for goal in goals))
    means, others = ([g for g in goals if isinstance(g, MeanGoal) == kind] for kind in (True, False))
    low, high = (
        side
        * np.max(
            [np.full(len(grid.levels), side * end), *(_floor(g, grid) for g in others if g.side == side)],
            axis=0,
        )
        for side, end in zip((1, -1), support)
    )
    if (low > high).any():
        return True
    least = max([low @ grid.weights, *(goal.value for goal in means if goal.side > 0)])
    most = min([high @ grid.weights, *(goal.value for goal in means if goal.side < 0)])
    return bool(least > most and not np.isclose(least, most, 1e-12, 0))


def _floor(goal: Any, grid: Grid) -> np.ndarray:
    """On the quantiles, times the goal's side."""
    if not isinstance(goal, QuantileGoal):
        return goal.side * quantile(goal.values, grid.levels)
    bound = goal.side * goal.value if goal.ties else np.nextafter(goal.side * goal.value, np.inf)
    return np.where(goal.side * (grid.levels - goal.level) > 0, bound, -np.inf)
