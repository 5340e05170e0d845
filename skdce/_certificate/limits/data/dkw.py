"""A limit on the trimmed SW², from DKW bands around both quantile functions of each direction."""

import math
from functools import cached_property

from ...._transport.arrays import Array
from ...._transport.bands import half_width
from ...._transport.sliced import BandWeights
from ..limit import Limit
from .base import Cap, DataLimit


class SlicedBands(DataLimit):
    tighter = "confidence='auto', which has no floor"
    _partial_floor = 0.0  # at most `floor`, from the last rows that were measured

    def __call__(self, rows: Array, cap: Cap) -> tuple[float, Limit]:
        return self.compute_limit(rows)

    def compute_limit(self, rows: Array, max_value: float = math.inf) -> tuple[float, Limit]:
        """Return SW² and its limit. A limit of `max_value` or more may be an underestimate."""
        if not self._is_finite:
            return self.slices.sw2(rows), Limit(math.inf, math.inf, self._trim, "dkw")
        # The larger of the two gaps between bands is at least half the factual band's width.
        if (min_value := self._partial_floor / 4) >= max_value:
            return self.slices.sw2(rows), Limit(min_value, self._partial_floor, self._trim, "dkw")
        estimate, bound, floor = self.slices.compute_distance(rows, self._band_weights, max_value)
        self._partial_floor = floor
        return estimate, Limit(bound, floor, self._trim, "dkw")

    @cached_property
    def floor(self) -> float:  # type: ignore[override]
        return self.compute_limit(self.slices.factual)[1].floor if self._is_finite else math.inf

    @cached_property
    def _epsilon(self) -> float:
        """Each direction has two bands."""
        return half_width(self.n, self.failure / (2 * self.slices.count))

    @property
    def _trim(self) -> float:
        return min(self._epsilon, 0.5) if self.terms.trim_x is None else self.terms.trim_x

    @property
    def _is_finite(self) -> bool:
        return self._epsilon <= self._trim < 0.5

    @cached_property
    def _band_weights(self) -> BandWeights:
        return BandWeights.from_epsilon(self.slices.m, self._epsilon, self._trim)
