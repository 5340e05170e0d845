"""A limit on W² from resampled outputs."""

import math

import numpy as np

from ..resampling import percentile_limit, replicates
from .base import OutputLimit, Outputs


class ResampledOutputs(OutputLimit):
    """Resampling cannot see rare rows far from the target, so the claim is for the trimmed distance.

    The limit is the larger of the trimmed and the untrimmed one.
    """

    method = "bootstrap"
    costly = True

    def _limit(self, outputs: Outputs) -> tuple[float, float]:
        if self._trim >= 0.5:
            return math.inf, self._trim
        ordered, grids = outputs.ordered, [self.goal.grid(self.m, trim) for trim in (0.0, self._trim)]

        def larger(drawn: np.ndarray) -> np.ndarray:
            return np.maximum(*(self.goal.w2(drawn, grid) for grid in grids))

        found = replicates(lambda picks: larger(ordered[np.sort(picks)]), self.terms, self.m, 8)
        return percentile_limit(float(larger(ordered)), found, self.failure, self.m / self.n), self._trim
