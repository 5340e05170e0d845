"""A counterfactual measured against the factual rows and the goal."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from .._goals.goal import Goal, Rule
from .._table.blocks import find_changed_rows
from .._table.weights import Weights, weights_at
from .._transport.arrays import Array
from .._transport.quantiles import Grid
from .criterion import Criterion
from .limits import Limits
from .limits.data.base import Cap
from .limits.limit import Limit
from .limits.outputs.base import Outputs, RuleLimit
from .terms import Terms


class Baseline(Criterion):
    """The (d, m) `factual` rows with these `outputs`, which counterfactuals are measured against.

    SW² and the limits come from the rows in `sample` (all by default), and the limits are as wide as `n`
    rows warrant. Where some rows have wild cells, `ordinary` marks the others and has their own
    criterion, so that the few cannot loosen `tol`. Each row's spend `counts` so many times.
    """

    def __init__(
        self,
        terms: Terms,
        goal: Goal,
        factual: np.ndarray,
        outputs: np.ndarray,
        weights: Weights = None,
        *,
        sample: np.ndarray | None = None,
        n: int | None = None,
        counts: Array = 1.0,
        ordinary: tuple[np.ndarray, Criterion] | None = None,
    ) -> None:
        super().__init__(terms, goal, outputs, weights)
        self.factual, self.sample, self.ordinary, self.counts = factual, sample, ordinary, counts
        self.n = n or len(self.sampled(outputs))
        self.limits = Limits(terms, self.goal, self.sampled(factual), self.n)

    @cached_property
    def grid(self) -> Grid:
        return self.goal.grid(len(self.outputs))

    def sampled(self, values: Array) -> Array:
        return values if self.sample is None or values is None else values.take(self.sample, axis=-1)

    @cached_property
    def statistic(self) -> float:
        return self.goal.statistic(self.outputs, self.weights)

    def part(self, rows: np.ndarray, goal: Goal, n: int, counts: np.ndarray | None = None) -> "Baseline":
        """For some of the rows, with limits as wide as n warrant. Each stands for so many `counts` of all."""
        factual, weights = self.factual.take(rows, axis=1), weights_at(self.weights, rows)
        if counts is None:
            counts = np.full(len(rows), len(self.outputs) / len(rows))
        elif weights is not None:
            weights = weights * counts / counts.mean()
        return Baseline(self.terms, goal, factual, self.outputs[rows], weights, n=n, counts=counts)


class Assessment:
    """The measurements of one counterfactual, each made when first asked for.

    `cap` is that of its map. Without one, the rows set it.
    """

    def __init__(
        self, baseline: Baseline, rows: Callable[[], Array], outputs: np.ndarray, cap: Cap | None = None
    ) -> None:
        self.baseline, self._rows, self.outputs, self._cap = baseline, rows, outputs, cap

    @cached_property
    def ordered(self) -> np.ndarray:
        return np.sort(self.outputs)

    @cached_property
    def rows(self) -> Array:
        return self._rows()

    @cached_property
    def changed(self) -> float:
        """The share of rows that moved."""
        return float(find_changed_rows(self.baseline.factual, self.rows).mean())

    @cached_property
    def spend(self) -> float | None:
        baseline, prices = self.baseline, self.baseline.terms.prices
        return (
            None
            if prices is None
            else float((baseline.counts * prices.spend(baseline.factual, self.rows)).sum())
        )

    @cached_property
    def sampled_outputs(self) -> Outputs:
        baseline = self.baseline
        factual, moved, weights = map(baseline.sampled, (baseline.outputs, self.outputs, baseline.weights))
        return Outputs(factual, moved, self.ordered if baseline.sample is None else np.sort(moved), weights)

    @cached_property
    def w2(self) -> float:
        baseline = self.baseline
        if baseline.goal.selective:
            return baseline.goal.distance(self.outputs, baseline.weights)
        return float(baseline.goal.w2(self.ordered, baseline.grid))  # both are at hand

    @cached_property
    def on_outputs(self) -> Limit:
        """It is never below the estimate, which sees a shortfall in the tails that it leaves out."""
        limit = self.baseline.limits.y(self.sampled_outputs)
        return limit._replace(value=max(limit.value, self.w2))

    @property
    def ucl_y(self) -> float:
        return self.on_outputs.value

    @cached_property
    def statistic(self) -> float:
        return self.baseline.goal.statistic(self.outputs, self.baseline.weights)

    @cached_property
    def statistic_limit(self) -> float:
        """For a rule: on the side that falls short."""
        limit = self.baseline.limits.own
        assert isinstance(limit, RuleLimit)
        return limit.statistic_limit(self.sampled_outputs, limit.goal.side)

    @property
    def assured(self) -> bool:
        """False if a rule is to hold with confidence, and does not."""
        goal, asked = self.baseline.goal, self.baseline.terms.assured
        return goal.accepts(self.statistic_limit) if asked and isinstance(goal, Rule) else True

    @property
    def progress(self) -> float:
        """The share of the way to the goal that is gone, in a rule's statistic or in the root of W²."""
        baseline, goal = self.baseline, self.baseline.goal
        if not isinstance(goal, Rule):
            return 1 - (self.w2 / baseline.start) ** 0.5 if baseline.start else float(self.reached)
        if goal.accepts(start := baseline.statistic):
            return np.inf if self.reached else -np.inf
        return (self.statistic - start) / (goal.bound - start)

    def shortfall(self, spare: float) -> float:
        """For an inequality, by about how much log λ must rise."""
        baseline, goal = self.baseline, self.baseline.goal
        if not isinstance(goal, Rule):
            return 0.0 if goal.holds(self.ordered) else np.inf
        margin = abs(self.statistic - self.statistic_limit) if baseline.terms.assured else 0.0
        return goal.shortfall(baseline.outputs, baseline.statistic, self.statistic, margin, spare)

    @cached_property
    def sw2(self) -> float:
        limit = self.baseline.limits.x
        return limit.slices.sw2(self._sampled_rows) if limit.costly else self._on_data[0]

    @property
    def on_data(self) -> Limit:
        return self._on_data[1]

    @property
    def ucl_x(self) -> float:
        return self.on_data.value

    @cached_property
    def reached(self) -> bool:
        baseline = self.baseline
        met = baseline.is_met(self.outputs, None if baseline.goal.strict else self.w2)
        return met and not (baseline.goes_by_tol and self.ordinary_reached is False)

    @cached_property
    def ordinary_reached(self) -> bool | None:
        """Whether the rows without wild cells meet the goal on their own. None if that is all rows."""
        if self.baseline.ordinary is None:
            return None
        rows, criterion = self.baseline.ordinary
        return criterion.is_met(self.outputs[rows])

    @property
    def _sampled_rows(self) -> Array:
        return self.baseline.sampled(self.rows)

    @cached_property
    def _on_data(self) -> tuple[float, Limit]:
        limit = self.baseline.limits.x
        return limit(self._sampled_rows, self._cap or limit.cap(self.baseline.factual, self.rows))
