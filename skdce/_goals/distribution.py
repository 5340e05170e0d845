"""Goals for the whole distribution of the outputs."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from jax.tree_util import register_dataclass

from .._table.weights import Weights
from .._transport.arrays import namespace
from .._transport.kernels import clip_values
from .._transport.quantiles import Grid, quantile, steps
from .goal import Goal, RowOutputs, room_beyond
from .losses import Loss, Precision

_INSIDE = 1e-12  # of a band of levels, so that its ends are read in the band itself
_LEEWAY = 0.5  # of its own shift: how far a row's target may be from it, to make up for others


class OutputPlan(NamedTuple):
    """The one-dimensional optimal plan: sorted outputs, and where each should go."""

    sources: np.ndarray
    targets: np.ndarray
    met: np.ndarray  # marks the ranks at which the factual outputs already meet an inequality
    leeway: float = 0.0  # under a PairedGoal, as `_LEEWAY`

    def at(self, outputs: np.ndarray, side: int, precision: Precision) -> np.ndarray:
        """The targets. Where ranks are met, rows that tie but for rounding may take them in any order."""
        targets = self.targets - side * 2 * precision.error * self.met
        return targets if len(targets) == 1 else namespace(outputs).interp(outputs, self.sources, targets)


@register_dataclass
@dataclass(frozen=True, eq=False)
class DistributionGoal(Goal):
    """The outputs are distributed as the sorted `values`. Each row aims at the quantile of its rank."""

    values: np.ndarray
    side: int = 0
    strict: bool = False

    @property
    def has_fixed_targets(self) -> bool:
        return len(self.values) == 1

    def breaks(self) -> np.ndarray:
        return steps(len(self.values))

    def gap(self, quantiles: np.ndarray, grid: Grid) -> np.ndarray:
        return self.counted(quantile(self.values, grid.levels) - quantiles)

    def holds(self, outputs: np.ndarray, weights: Weights = None) -> bool:
        ordered = np.sort(outputs)
        return not self.counted(self.aim(ordered) - ordered).any()

    def ideal(self, n: int) -> np.ndarray:
        """The mean of the values in each of n equal bands of levels."""
        if n % len(self.values) == 0:
            return np.repeat(self.values, n // len(self.values))
        integral = np.concatenate([[0.0], np.cumsum(self.values - self.values[0])]) / len(self.values)
        means = self.values[0] + n * np.diff(np.interp(steps(n), self.breaks(), integral))
        edges = steps(n)  # clipping removes the rounding inside a run of equal values
        return np.clip(
            means, quantile(self.values, edges[:-1] + _INSIDE), quantile(self.values, edges[1:] - _INSIDE)
        )

    def aim(self, ordered: np.ndarray) -> np.ndarray:
        return self.values if len(self.values) == 1 else self.ideal(len(ordered))

    def loosened(self) -> Self:
        return replace(self, strict=False)

    @property
    def room(self) -> float:
        return room_beyond(self.values[0]) if self.strict and len(self.values) == 1 else np.inf

    def plan(self, outputs: RowOutputs, spare: float, stalled: bool) -> OutputPlan:
        if len(self.values) == 1:
            return OutputPlan(self.values, self.values, np.zeros(1, dtype=bool))
        sources = np.sort(outputs.current)
        # A sample's ranks stand for the table's only up to about the root of their number.
        ranks = np.arange(len(sources)) + self.strict * self.side * round(spare * len(sources) ** 0.5)
        targets = self.ideal(len(sources)).take(ranks, mode="clip")
        if self.strict and spare:  # other rows may lie beyond the last of these
            last = -1 if self.side > 0 else 0
            targets[targets == targets[last]] = self.values[last]
        return OutputPlan(
            sources, targets, self.strict & (self.counted(targets - np.sort(outputs.factual)) == 0)
        )

    def loss(self, plan: OutputPlan, outputs: RowOutputs, multiplier: float, precision: Precision) -> Loss:
        return self._squared_loss(
            plan.at(outputs.current, self.side, precision), outputs.factual, multiplier, precision
        )


@register_dataclass
@dataclass(frozen=True, eq=False, kw_only=True)
class PairedGoal(DistributionGoal):
    """Each row aims at slope · its own factual output + offset, within the support."""

    slope: float
    offset: float
    support: tuple[float, float]

    @classmethod
    def of(cls, factual: np.ndarray, slope: float, offset: float, support: tuple[float, float]) -> Self:
        values = np.clip(slope * np.sort(factual) + offset, *support)
        return cls(values, slope=slope, offset=offset, support=support)

    def own(self, factual: np.ndarray) -> np.ndarray:
        """The targets of rows with these factual outputs."""
        return clip_values(self.slope * factual + self.offset, *self.support)

    def plan(self, outputs: RowOutputs, spare: float, stalled: bool) -> OutputPlan:
        """Only if that has `stalled` do rows make up for each other, by taking the targets of their ranks."""
        if stalled:
            return super().plan(outputs, spare, stalled)._replace(leeway=_LEEWAY)
        return OutputPlan(self.values[:1], self.values[:1], np.zeros(1, dtype=bool))

    def loss(self, plan: OutputPlan, outputs: RowOutputs, multiplier: float, precision: Precision) -> Loss:
        own = self.own(outputs.factual)
        # The plan says nothing of outputs beyond those that it was made for.
        leeway = (
            plan.leeway * abs(own - outputs.factual) * ((self.values[0] <= own) & (own <= self.values[-1]))
        )
        own = clip_values(plan.at(outputs.current, self.side, precision), own - leeway, own + leeway)
        return self._squared_loss(own, outputs.factual, multiplier, precision)
