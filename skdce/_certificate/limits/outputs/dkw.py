"""A limit on W² from a DKW band around the outputs' quantile function."""

import math
from functools import cached_property

import numpy as np

from ...._transport.bands import band, band_steps, half_width
from ...._transport.quantiles import Grid, mean_square, merge
from .base import OutputLimit, Outputs


class OutputBands(OutputLimit):
    method = "dkw"
    tighter = "confidence='bootstrap', which is tighter but asymptotic"

    def may_hold(self, outputs: Outputs, allowed: float, fitted: int) -> bool:
        if self._trim >= 0.5:
            return True
        most, least = self._gaps(outputs.ordered)
        return bool(mean_square(np.clip(0.0, least, most), self._grid) <= allowed * (not self.goal.strict))

    def _limit(self, outputs: Outputs) -> tuple[float, float]:
        if self._trim >= 0.5:
            return math.inf, self._trim
        return float(mean_square(np.maximum(*map(abs, self._gaps(outputs.ordered))), self._grid)), self._trim

    def _gaps(self, ordered: np.ndarray) -> list[np.ndarray]:
        """Of the band's lower and upper edge."""
        edges = band(ordered, self._grid.levels, half_width(self.n, self.failure), self.terms.support)
        return [self.goal.gap(edge, self._grid) for edge in edges]

    @cached_property
    def _trim(self) -> float:
        """A rate or a quantile may well be about a tail."""
        return 0.0 if self.goal.all_or_nothing else super()._trim

    @cached_property
    def _grid(self) -> Grid:
        return merge(
            band_steps(self.m, half_width(self.n, self.failure)), self.goal.breaks(), trim=self._trim
        )
