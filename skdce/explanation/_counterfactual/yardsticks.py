"""What each row's change of output adds to the target's own statistic."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..._certificate.sentences import subject
from ..._fitting.mapping import Counterfactual
from ..._fitting.question import Question
from ..._goals.goal import Goal, Rule
from ..._goals.mean import MeanGoal
from ..._goals.threshold import QuantileGoal, RateGoal
from ..._table.weights import Weights, weights_at
from .._core.measure import Measure
from .success import Success, success_for

_NEARLY = 0.95  # of the counterfactual's gain, for a target that is no rule: the last of it costs most


@dataclass(frozen=True, eq=False)
class Yardstick:
    """One rule under one model, for n rows. A credit is what a row adds, as a multiple of 1 / n."""

    question: Question
    before: np.ndarray
    after: np.ndarray  # under the counterfactual
    weights: Weights  # with a mean of 1

    @classmethod
    def all_of(cls, result: Counterfactual) -> list[list["Yardstick"]]:
        """By rule, under each model."""
        found = []
        for rule, before, after in zip(result.question.rules, result.before, result.after):
            weights = rule.weights(result.table)
            weights = None if weights is None else weights / (weights.mean() or 1.0)
            found.append([cls(own, was, now, weights) for own, was, now in zip(rule.members, before, after)])
        return found

    @cached_property
    def goal(self) -> Goal:
        return self.question.goal(self.before, self.weights)

    @cached_property
    def success(self) -> Success:
        return success_for(self.question, self.before, weights=self.weights)

    @property
    def measure(self) -> Measure:
        """A target that is no rule has no statistic with a sign, so its effects are on the mean output."""
        if not isinstance(self.goal, Rule):
            return Measure()
        return Measure(subject(self.goal).removesuffix(","), isinstance(self.goal, RateGoal))

    def statistic(self, outputs: np.ndarray, rows: np.ndarray) -> float:
        """That of the `measure`, for the outputs of some rows."""
        if not isinstance(self.goal, Rule):
            return float(outputs.mean())
        return self.goal.statistic(outputs, weights_at(self.weights, rows))

    def credits(self, outputs: np.ndarray, rows: np.ndarray) -> np.ndarray:
        goal, before = self.goal, self.before[rows]
        if isinstance(goal, QuantileGoal):
            credits = goal.gain(before, outputs, 0.0) - (goal.crossed(before) & ~goal.crossed(outputs))
        else:
            credits = (
                goal.side * (outputs - before)
                if isinstance(goal, MeanGoal)
                else self.success.gain(outputs, rows)
            )
        return credits if self.weights is None else credits * self.weights[rows]

    @cached_property
    def need(self) -> float:
        """The mean credit that meets the target."""
        goal, rows = self.goal, np.arange(len(self.before))
        if isinstance(goal, QuantileGoal):
            need = 1 - goal.passed - float(np.average(goal.crossed(self.before), weights=self.weights))
        elif isinstance(goal, MeanGoal):
            need = goal.side * (goal.value - self.statistic(self.before, rows))
        else:
            return _NEARLY * float(self.credits(self.after, rows).mean())
        return 0.0 if goal.holds(self.before, self.weights) else need

    @property
    def surplus(self) -> float:
        """What the counterfactual gains over what is needed; infinite if nothing is."""
        gained = float(self.credits(self.after, np.arange(len(self.before))).mean())
        return gained / self.need if self.need > 0 else np.inf

    def factors(self) -> np.ndarray:
        """(n,): the statistic's change is the mean of these times the rows' changes of output.

        So a row's part of a rate is shared among its cells as its change of output is. Shapley values of the
        rate itself would give each cell the same, since a row stops just past the threshold.
        """
        goal, moves, rows = self.goal, self.after - self.before, np.arange(len(self.before))
        weights = np.ones(len(moves)) if self.weights is None else self.weights
        if isinstance(goal, RateGoal):
            crossed = 1.0 * (self.after > goal.value) - (self.before > goal.value)
            return weights * np.divide(crossed, moves, out=crossed, where=crossed != 0)
        if isinstance(goal, QuantileGoal) and (mean := float((weights * moves).mean())):
            return weights * (self.statistic(self.after, rows) - self.statistic(self.before, rows)) / mean
        return weights
