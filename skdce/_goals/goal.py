"""What the solver and the certificate ask of every goal."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from .._table.weights import Weights
from .._transport.arrays import Array, namespace
from .._transport.quantiles import Grid, mean_square, merge, quantile, steps
from .losses import Loss, Precision, SquaredLoss, by_row

_PENALTY = 0.01  # of a row's way to an inequality: small, so that W² still decides which rows move first
_NOTHING_LEFT = 1e-30  # of the way to the goal: it gives a λ under which any gain outweighs any distance


def room_beyond(bound: float) -> float:
    """How far a probability can go past a bound. A rule on one of 1e-9 needs outputs that fine."""
    return min(bound, 1 - bound) if 0 < bound < 1 else np.inf


class RowOutputs(NamedTuple):
    """The (n,) outputs of the rows in a step."""

    factual: np.ndarray
    current: np.ndarray  # rounded, with ties broken by the rows' content
    key: np.ndarray  # as in Rows
    weight: Array = 1.0


class Goal:
    """Outputs are sorted along their last axis wherever they are called `ordered`."""

    side: int  # 1: higher outputs cost nothing; -1: lower ones; 0: both count
    strict = True  # whether an inequality decides if it is reached, and not W²
    selective = False  # whether it is a Rule
    all_or_nothing = False  # whether a row that goes only part of the way adds nothing

    @property
    def has_fixed_targets(self) -> bool:
        """Whether a row's target is the same in every step, and does not depend on its rank."""
        return True

    def breaks(self) -> np.ndarray:
        """The levels at which the acceptable quantiles jump."""
        return np.empty(0)

    def gap(self, quantiles: np.ndarray, grid: Grid) -> np.ndarray:
        """The nearest acceptable quantiles less the given ones, on the grid."""
        raise NotImplementedError

    def grid(self, n: int, trim: float = 0.0) -> Grid:
        """The pieces on which the gap of n outputs is constant."""
        return merge(steps(n), self.breaks(), trim=trim)

    def w2(self, ordered: np.ndarray, grid: Grid | None = None) -> Array:
        """For (..., n) outputs. By default it is untrimmed."""
        grid = grid or self.grid(ordered.shape[-1])
        return mean_square(self.gap(quantile(ordered, grid.levels), grid), grid)

    def distance(self, outputs: np.ndarray, weights: Weights = None) -> float:
        """W², for outputs in any order. Only a `Rule` takes weights."""
        return float(self.w2(np.sort(outputs)))

    def statistic(self, outputs: np.ndarray, weights: Weights = None) -> float:
        """What the goal is about, in its own units. By default the gap, which is the root of W²."""
        return self.distance(outputs, weights) ** 0.5

    def counted(self, gap: np.ndarray) -> np.ndarray:
        """The gap, or 0 where a one-sided goal is overshot."""
        return self.side * np.maximum(self.side * gap, 0) if self.side else gap

    def holds(self, outputs: np.ndarray, weights: Weights = None) -> bool:
        """Whether a strict goal's inequality holds."""
        raise NotImplementedError

    def ideal(self, n: int) -> np.ndarray | None:
        """The n outputs nearest to the goal; None where overshooting leaves no gap at all."""
        return None

    def aim(self, ordered: np.ndarray) -> np.ndarray:
        """The output that the goal asks of each rank, or one output for all ranks."""
        raise NotImplementedError

    def loosened(self) -> Self:
        """The goal under a budget on W²."""
        return self

    @property
    def room(self) -> float:
        """How far outputs can go beyond an inequality's bound."""
        return np.inf

    def scale(self, factual: np.ndarray) -> float:
        """The size of the differences between outputs that matter."""
        return max(float(factual.std()), self.distance(factual) ** 0.5) or 1.0

    def plan(self, outputs: RowOutputs, spare: float, stalled: bool) -> Any:
        """What `loss` needs to know of all the rows together.

        They leave the share `spare` of room for other rows, and have `stalled` if the goal is long unmet.
        """
        return None

    def loss(self, plan: Any, outputs: RowOutputs, multiplier: float, precision: Precision) -> Loss:
        """The loss of each row in a step. JAX can trace it."""
        raise NotImplementedError

    def first_multiplier(self, factual: np.ndarray, weights: Weights, gain: float, left: float) -> float:
        """The λ at which a linear model leaves the share `left` of the way. `gain` is its squared slope."""
        return (1 / max(left, _NOTHING_LEFT) - 1) / gain

    def _squared_loss(
        self, wanted: Any, factual: np.ndarray, multiplier: float, precision: Precision, *, ties: bool = True
    ) -> SquaredLoss:
        """For rows that aim at the `wanted` outputs. An output exactly there counts if `ties` do."""
        clearance = self.strict * precision.error
        return SquaredLoss(
            *by_row(
                factual,
                wanted + self.side * clearance,
                multiplier,
                self.side,
                clearance + self.strict * _PENALTY * abs(wanted - factual),
                namespace(factual).where(ties & precision.ties, wanted, np.nan),
                precision.resolution,
            )
        )


@dataclass(frozen=True)
class Rule(Goal):
    """An inequality on one statistic of the outputs. Any rows can meet it, so the cheapest are chosen."""

    # The column that weighs the rows. It is no leaf of the pytree.
    weight: Hashable = field(default=None, kw_only=True, metadata={"static": True})
    selective = True

    @property
    def bound(self) -> float:
        raise NotImplementedError

    def rebased(self, by: float) -> Self:
        """For a sample whose factual statistic is higher `by` so much than its table's."""
        return self

    def accepts(self, statistic: float) -> bool:
        return bool(self.side * (statistic - self.bound) >= 0)

    def holds(self, outputs: np.ndarray, weights: Weights = None) -> bool:
        return self.accepts(self.statistic(outputs, weights))

    def gain(self, before: np.ndarray, after: np.ndarray, resolution: float) -> np.ndarray:
        """What each row's move adds, for each unit of its weight."""
        raise NotImplementedError

    def shortfall(
        self, factual: np.ndarray, start: float, statistic: float, margin: float, spare: float
    ) -> float:
        """By about how much log λ must rise, from this statistic to one `margin` inside the bound.

        The `factual` outputs have the statistic `start`.
        """
        return 0.0 if self.accepts(statistic - self.side * margin) else np.inf
