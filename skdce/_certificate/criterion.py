"""When outputs count as having reached their goal."""

import numpy as np

from .._goals.goal import Goal
from .._table.weights import Weights
from .terms import Terms


class Criterion:
    """For rows with these factual `outputs` and `weights`."""

    def __init__(self, terms: Terms, goal: Goal, outputs: np.ndarray, weights: Weights) -> None:
        self.terms, self.outputs, self.weights = terms, outputs, weights
        self.goal = goal if terms.U_y is None else goal.loosened()
        self.start = goal.distance(outputs, weights)
        ideal = goal.ideal(len(outputs))
        self.least = 0.0 if ideal is None else float(goal.w2(ideal))  # n equal weights get no nearer

    @property
    def tolerated(self) -> float:
        """The W² that `tol` allows."""
        return max(self.terms.tol * self.start, self.least + self.terms.tol * self.start / 2)

    @property
    def allowed(self) -> float:
        """The W² that meets a goal which is no inequality."""
        return self.terms.U_y or self.tolerated

    @property
    def goes_by_tol(self) -> bool:
        return not self.goal.strict and self.terms.U_y is None

    def is_met(self, outputs: np.ndarray, w2: float | None = None) -> bool:
        """For outputs of these rows, whose W² may be known."""
        if self.goal.strict:
            return self.goal.holds(outputs, self.weights)
        return bool((self.goal.distance(outputs) if w2 is None else w2) <= self.allowed)
