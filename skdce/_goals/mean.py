"""The goal for a mean. Every row is paid about the same price, λ, for each unit of output."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from jax.tree_util import register_dataclass

from .._table.weights import Weights
from .._transport.quantiles import Grid
from .goal import RowOutputs, Rule
from .losses import LinearLoss, Loss, Precision, by_row, rounded

_DITHER = 0.2  # of λ, between rows: on a grid, they would otherwise all take their next step at once
_ROUNDING = 1e-14  # of a mean: the order of adding up changes it by less
_LEAST_NEED = 1e-9  # of the outputs' spread: it keeps λ and its signal finite
_SURPLUS = 0.005  # of the gain that is needed, so that the cut has a few rows to undo
_SURPLUS_SHARE = 0.15  # of the room that W² leaves for other rows: a mean varies far less among samples


@register_dataclass
@dataclass(frozen=True)
class MeanGoal(Rule):
    """The mean is on one side of `value`."""

    value: float
    side: int

    def gap(self, quantiles: np.ndarray, grid: Grid) -> np.ndarray:
        deficit = self.counted(self.value - quantiles @ grid.weights)
        return np.broadcast_to(deficit[..., None], quantiles.shape)

    @property
    def bound(self) -> float:
        return self.value

    @property
    def landing(self) -> float:
        return self.value

    def statistic(self, outputs: np.ndarray, weights: Weights = None) -> float:
        return float(np.average(outputs, weights=weights))

    def distance(self, outputs: np.ndarray, weights: Weights = None) -> float:
        return max(self.side * (self.value - self.statistic(outputs, weights)), 0.0) ** 2

    def rebased(self, by: float) -> Self:
        return replace(self, value=self.value + by)

    def accepts(self, statistic: float) -> bool:
        return bool(self.side * (statistic - self.value) >= -_ROUNDING * abs(self.value))

    def aim(self, ordered: np.ndarray) -> np.ndarray:
        return np.array([self.value])

    def loss(self, plan: None, outputs: RowOutputs, multiplier: float, precision: Precision) -> Loss:
        factual = rounded(outputs.factual, precision.resolution)
        value = self.side * multiplier * outputs.weight * (1 + _DITHER * (outputs.key - 0.5))
        return LinearLoss(*by_row(factual, value, factual, precision.resolution))

    def first_multiplier(self, factual: np.ndarray, weights: Weights, gain: float, left: float) -> float:
        return 2 * (1 - left) * self._needed(factual, self.statistic(factual, weights)) / gain

    def shortfall(
        self, factual: np.ndarray, start: float, statistic: float, margin: float, spare: float
    ) -> float:
        gained = self.side * (statistic - start)
        if gained <= 0:
            return math.inf
        return math.log(self._needed(factual, start, margin) / gained) + _SURPLUS + _SURPLUS_SHARE * spare

    def gain(self, before: np.ndarray, after: np.ndarray, resolution: float) -> np.ndarray:
        return self.side * (rounded(after, resolution) - rounded(before, resolution))

    def _needed(self, factual: np.ndarray, start: float, margin: float = 0.0) -> float:
        """The gain that the mean lacks. A budget on W² may ask for more of one that lacks nothing."""
        return max(self.side * (self.value - start) + margin, _LEAST_NEED * self.scale(factual))
