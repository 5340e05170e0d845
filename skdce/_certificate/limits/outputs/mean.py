"""For `Mean`: a limit on the mean itself, which gives that on W², its squared shortfall."""

from functools import cached_property

import numpy as np

from ...._goals.mean import MeanGoal
from ..limit import capped_mean
from .base import Outputs, RuleLimit


class MeanLimit(RuleLimit):
    """It needs a worst possible output: the end of the support, or else that of the fitted outputs."""

    method = "bounded mean"
    goal: MeanGoal

    def statistic_limit(self, outputs: Outputs, side: int, n: int | None = None) -> float:
        return self._mean(outputs, side, n or self.n)[0]

    @cached_property
    def floor(self) -> float:
        """Outputs can overshoot by as much as the limit needs."""
        return 0.0

    def _limit(self, outputs: Outputs) -> tuple[float, float]:
        mean, beyond = self._mean(outputs, self.goal.side, self.n)
        return float(self.goal.counted(np.array(self.goal.value - mean))) ** 2, beyond

    def _mean(self, outputs: Outputs, side: int, n: int) -> tuple[float, float]:
        """The limit, and the share of outputs that may be worse than it allows for."""
        end = self.terms.support[side < 0]
        worst = end if np.isfinite(end) else self.terms.extent[side < 0]
        best = side * max(side * outputs.ordered[::side][-1], side * worst)  # bets do not depend on this end
        gap, beyond = self._capped(
            side * (best - outputs.moved), abs(best - worst), outputs, n, sure=worst == end
        )
        return best - side * gap, beyond

    def _capped(
        self, gaps: np.ndarray, cap: float, outputs: Outputs, n: int, *, sure: bool
    ) -> tuple[float, float]:
        return capped_mean(gaps, cap, self.failure, n, sure=sure)
