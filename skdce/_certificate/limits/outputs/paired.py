"""For `Shift` and `Scale`: W² is at most the mean squared gap between each row and its own target."""

from functools import cached_property

import numpy as np

from ...._goals.distribution import PairedGoal
from ..limit import capped_mean
from .base import Outputs, RowwiseLimit

_ROUNDING = 1 + 1e-6  # a row that stays where it is has a gap of just the cap


class PairedOutputs(RowwiseLimit):
    """The cap on a gap is the longest way that a row within the fitted outputs' range is asked to go."""

    method = "bounded mean"
    goal: PairedGoal

    @cached_property
    def floor(self) -> float:
        return capped_mean(np.zeros(1), self._cap, self.failure, self.n, sure=True)[0]

    def _limit(self, outputs: Outputs) -> tuple[float, float]:
        return capped_mean(self._squared_gaps(outputs), self._cap, self.failure, self.n, sure=False)

    def _squared_gaps(self, outputs: Outputs) -> np.ndarray:
        return self.goal.counted(self.goal.own(outputs.factual) - outputs.moved) ** 2

    @cached_property
    def _cap(self) -> float:
        ends = np.array(self.terms.extent)
        return _ROUNDING * float((((self.goal.slope - 1) * ends + self.goal.offset) ** 2).max())
