"""Goals that enough rows cross a threshold. Every row finds its cheapest crossing, and a sort picks them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from jax.tree_util import register_dataclass

from .._table.weights import Weights
from .._transport.arrays import namespace
from .._transport.quantiles import Grid
from .goal import RowOutputs, Rule, room_beyond
from .losses import Loss, Precision

_ROUNDING = 1e-14  # of a rate that is a sum, such as the factual one plus 0.15, or that is one of weights


@register_dataclass
@dataclass(frozen=True)
class QuantileGoal(Rule):
    """The quantile at `level` is on one side of `value`."""

    level: float
    value: float
    side: int
    margin: float  # how far past the threshold a row that moves must land
    all_or_nothing = True

    @property
    def ties(self) -> bool:
        """Whether an output exactly on the threshold has crossed it."""
        return True

    def crossed(self, outputs: np.ndarray) -> np.ndarray:
        return (self.side * (outputs - self.value) > 0) | (self.ties & (outputs == self.value))

    @property
    def landing(self) -> float:
        return self.value + self.side * self.margin

    @property
    def passed(self) -> float:
        """The share of rows that may fall short."""
        return self.level if self.side > 0 else 1 - self.level

    def breaks(self) -> np.ndarray:
        return np.array([self.level])

    def gap(self, quantiles: np.ndarray, grid: Grid) -> np.ndarray:
        return np.where(self.side * (grid.levels - self.level) > 0, self.counted(self.value - quantiles), 0.0)

    @property
    def bound(self) -> float:
        return self.value

    def statistic(self, outputs: np.ndarray, weights: Weights = None) -> float:
        return self.of(outputs, self.level, weights)

    @staticmethod
    def of(outputs: np.ndarray, level: float, weights: Weights) -> float:
        """The quantile. With weights, NumPy has only the least output that has this share up to it."""
        if weights is None:
            return float(np.quantile(outputs, level))
        counts = weights > 0
        return float(np.quantile(outputs[counts], level, weights=weights[counts], method="inverted_cdf"))

    def distance(self, outputs: np.ndarray, weights: Weights = None) -> float:
        short = np.flatnonzero(self.side * (self.value - outputs) > 0)
        short = short[np.argsort(self.side * outputs[short])]
        shares = (
            np.arange(1, len(short) + 1) / len(outputs)
            if weights is None
            else weights[short].cumsum() / weights.sum()
        )
        beyond = shares - self.passed
        return float(np.diff(beyond * (beyond > _ROUNDING), prepend=0) @ (self.value - outputs[short]) ** 2)

    def aim(self, ordered: np.ndarray) -> np.ndarray:
        return np.array([self.value])

    @property
    def room(self) -> float:
        return room_beyond(self.landing)

    def loss(self, plan: None, outputs: RowOutputs, multiplier: float, precision: Precision) -> Loss:
        wanted = namespace(outputs.factual).where(self.crossed(outputs.factual), self.value, self.landing)
        return self._squared_loss(wanted, outputs.factual, multiplier, precision, ties=self.ties)

    def first_multiplier(self, factual: np.ndarray, weights: Weights, gain: float, left: float) -> float:
        return super().first_multiplier(factual, weights, gain, 0.0)  # part of the way is worth nothing

    def gain(self, before: np.ndarray, after: np.ndarray, resolution: float) -> np.ndarray:
        return 1.0 * (self.crossed(after - self.side * self.margin) & ~self.crossed(before))


@register_dataclass
@dataclass(frozen=True)
class RateGoal(QuantileGoal):
    """The share of outputs above `value` is on one side of `rate`."""

    rate: float

    @property
    def ties(self) -> bool:
        return self.side < 0

    @property
    def bound(self) -> float:
        return self.rate

    def accepts(self, statistic: float) -> bool:
        return bool(self.side * (statistic - self.rate) >= -_ROUNDING)

    def statistic(self, outputs: np.ndarray, weights: Weights = None) -> float:
        return float(np.average(outputs > self.value, weights=weights))

    def rebased(self, by: float) -> Self:
        rate = min(max(self.rate + by, 0.0), 1.0) if 0 < self.rate < 1 else self.rate
        return replace(self, level=1 - rate, rate=rate)
