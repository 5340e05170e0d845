"""For `Rate` and `Quantile`: exact limits from the count of rows that fall short."""

from functools import cached_property

from ...._goals.threshold import QuantileGoal, RateGoal
from ...._transport.binomial import rows_below, share_limit
from ...._transport.means import TailLimit
from .base import Outputs, RuleLimit


class QuantileLimit(RuleLimit):
    """W² is the mean squared shortfall without the widest ones, which the rule lets pass."""

    method = "binomial"
    goal: QuantileGoal

    def statistic_limit(self, outputs: Outputs, side: int, n: int | None = None) -> float:
        n, level = n or self.n, self.goal.level if side > 0 else 1 - self.goal.level
        rank = -(-rows_below(level, n, self.failure) * self.m // n)
        return float(outputs.ordered[::side][rank - 1]) if rank else self.terms.support[side < 0]

    def _limit(self, outputs: Outputs) -> tuple[float, float]:
        goal = self.goal
        most = (goal.value - self.terms.support[goal.side < 0]) ** 2
        return self._tail(goal.counted(goal.value - outputs.ordered) ** 2, most), 0.0

    @cached_property
    def _tail(self) -> TailLimit:
        return TailLimit(self.goal.passed, self.m, self.n, self.failure, self.terms.seed)


class RateLimit(QuantileLimit):
    goal: RateGoal

    def statistic_limit(self, outputs: Outputs, side: int, n: int | None = None) -> float:
        n, rate = n or self.n, self.goal.statistic(outputs.moved)
        limit = float(share_limit(n * (rate if side < 0 else 1 - rate), n, self.failure))
        return limit if side < 0 else 1 - limit
