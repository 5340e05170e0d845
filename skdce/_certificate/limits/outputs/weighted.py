"""For a rule with a `weight`: the limits of plain rules, with a weighted share for each count of rows."""

from functools import cached_property

import numpy as np

from ...._goals.mean import MeanGoal
from ...._goals.threshold import QuantileGoal, RateGoal
from ...._transport.binomial import share_limit
from ...._transport.ratios import RatioLimit
from .base import Outputs, RuleLimit
from .mean import MeanLimit

_COUNTS = 256  # of rows, at which a share's limit is computed; others are rounded up to them


class WeightedLimit(RuleLimit):
    """In the population, no weight counts for more than the heaviest fitted one."""

    method = "weighted mean"

    def _ratio(self, n: int | None = None) -> RatioLimit:
        weighing = self.terms.weighing
        assert weighing is not None
        return RatioLimit(weighing.heaviest, weighing.square, self.m, n or self.n, self.failure)

    def _weights(self, outputs: Outputs) -> np.ndarray:
        return np.ones(self.m) if outputs.weights is None else outputs.weights


class WeightedQuantileLimit(WeightedLimit):
    goal: QuantileGoal

    def statistic_limit(self, outputs: Outputs, side: int, n: int | None = None) -> float:
        order, level = np.argsort(side * outputs.moved), self.goal.level if side > 0 else 1 - self.goal.level
        too_few = self._counts[self._ratio(n).shares(self._weights(outputs)[order], self._counts) < level]
        return float(outputs.moved[order[too_few[-1]]]) if len(too_few) else self.terms.support[side < 0]

    def _limit(self, outputs: Outputs) -> tuple[float, float]:
        """As in `TailLimit`."""
        goal, uniform = self.goal, 1 - np.random.default_rng(self.terms.seed).random(self.m)
        reach = goal.counted(goal.value - outputs.moved) ** 2 / uniform
        order, most = np.argsort(-reach), (goal.value - self.terms.support[goal.side < 0]) ** 2
        excess = self._ratio().shares(self._weights(outputs)[order], self._counts) - goal.passed
        reach = np.minimum(np.append(np.inf, reach[order[self._counts[:-1]]]), most)
        return float(np.max(reach[excess > 0] * excess[excess > 0], initial=0.0)), 0.0

    @cached_property
    def _counts(self) -> np.ndarray:
        return np.unique(np.linspace(0, self.m, _COUNTS + 1).astype(np.intp))


class WeightedRateLimit(WeightedQuantileLimit):
    goal: RateGoal

    def statistic_limit(self, outputs: Outputs, side: int, n: int | None = None) -> float:
        against = (outputs.moved > self.goal.value) == (side < 0)
        limit = self._ratio(n).mean(1.0 * against, self._weights(outputs))
        return limit if side < 0 else 1 - limit


class WeightedMeanLimit(WeightedLimit, MeanLimit):
    goal: MeanGoal

    def _capped(
        self, gaps: np.ndarray, cap: float, outputs: Outputs, n: int, *, sure: bool
    ) -> tuple[float, float]:
        weights, excess = self._weights(outputs), np.maximum(gaps - cap, 0.0)
        limit = cap * self._ratio(n).mean((gaps - excess) / cap, weights) if cap else 0.0
        beyond = 0.0 if sure else float(share_limit(np.mean(excess > 0) * n, n, self.failure))
        return limit + float(np.average(excess, weights=weights)), beyond
