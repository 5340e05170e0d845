"""For a target that is one number: a limit on the mean squared gap, without the widest gaps."""

import math
from functools import cached_property

import numpy as np

from ...._transport.means import TailLimit
from .base import Outputs, RowwiseLimit


class NumberLimit(RowwiseLimit):
    """The widest gaps lie in the two tails, so this bounds the W² that is trimmed by their share."""

    method = "bounded mean"

    def _limit(self, outputs: Outputs) -> tuple[float, float]:
        if self._trim >= 0.5:
            return math.inf, self._trim
        most = float(self._squares(np.array(self.terms.support)).max())
        return self._tail(self._squared_gaps(outputs), most) / (1 - 2 * self._trim), self._trim

    def _squared_gaps(self, outputs: Outputs) -> np.ndarray:
        return self._squares(outputs.ordered)

    def _squares(self, outputs: np.ndarray) -> np.ndarray:
        return self.goal.counted(self.goal.aim(outputs) - outputs) ** 2

    @cached_property
    def _tail(self) -> TailLimit:
        return TailLimit(self._trim, self.m, self.n, self.failure, self.terms.seed)
