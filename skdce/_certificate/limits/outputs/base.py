"""What every limit on the outputs offers."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...._goals.goal import Goal, Rule
from ...._table.weights import Weights
from ...._transport.bands import half_width
from ...._transport.means import betting_floor
from ...terms import Terms
from ..limit import Limit


class Outputs(NamedTuple):
    """Of m rows."""

    factual: np.ndarray
    moved: np.ndarray  # in the same order
    ordered: np.ndarray  # those, sorted
    weights: Weights = None  # in the order of the rows


class OutputLimit:
    """On W², for samples of m rows, but as wide as `n` rows warrant."""

    method: str
    costly = False  # whether it takes much longer than its estimate
    tighter = ""  # what to suggest for a budget below its floor

    def __init__(self, terms: Terms, goal: Goal, m: int, n: int) -> None:
        self.terms, self.goal, self.m, self.n, self.failure = terms, goal, m, n, terms.failure / terms.rules

    def __call__(self, outputs: Outputs) -> Limit:
        value, trim = self._limit(outputs)
        return Limit(value, self.floor, trim, self.method)

    @cached_property
    def floor(self) -> float:
        ideal = self._ideal()
        return self._limit(Outputs(ideal, ideal, ideal))[0]

    def may_hold(self, outputs: Outputs, allowed: float, fitted: int) -> bool:
        """Whether chance explains that new rows miss the goal, which so many `fitted` rows met.

        A goal that is no inequality is met by a W² up to `allowed`.
        """
        raise NotImplementedError

    def _limit(self, outputs: Outputs) -> tuple[float, float]:
        """Its value and its trim."""
        raise NotImplementedError

    def _both(self, fitted: int) -> int:
        """The rows whose sampling error is that of the difference between these and the fitted ones."""
        return max(self.m * fitted // (self.m + fitted), 1)

    def _ideal(self) -> np.ndarray:
        ideal = self.goal.ideal(self.m)
        return np.repeat(self.goal.aim(np.zeros(self.m)), self.m) if ideal is None else ideal

    @cached_property
    def _trim(self) -> float:
        """Of each tail, for a limit that leaves them out."""
        return min(half_width(self.n, self.failure), 0.5) if self.terms.trim_y is None else self.terms.trim_y


class RowwiseLimit(OutputLimit):
    """For a goal that gives each row a gap of its own."""

    def may_hold(self, outputs: Outputs, allowed: float, fitted: int) -> bool:
        gaps = self._squared_gaps(outputs)
        if self.goal.strict:  # the chance that all who fall short are among the new rows
            return (self.m / (self.m + fitted)) ** int(np.count_nonzero(gaps)) >= self.failure
        error = betting_floor(gaps, self.failure, self._both(fitted)) / gaps.mean()
        return bool(error * self.goal.w2(outputs.ordered) <= allowed)

    def _squared_gaps(self, outputs: Outputs) -> np.ndarray:
        raise NotImplementedError


class RuleLimit(OutputLimit):
    """For a rule, whose statistic has limits too."""

    goal: Rule

    def statistic_limit(self, outputs: Outputs, side: int, n: int | None = None) -> float:
        """The lower limit for a side of 1, and the upper for -1."""
        raise NotImplementedError

    def may_hold(self, outputs: Outputs, allowed: float, fitted: int) -> bool:
        """A budget on W² accepts a population that the fitted rows' own luck leaves a little short."""
        n = self._both(fitted) if self.terms.U_y else self.m
        return self.goal.accepts(self.statistic_limit(outputs, -self.goal.side, n))
