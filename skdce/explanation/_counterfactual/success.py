"""What a target, which speaks of all the outputs together, asks of one row."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq

from ..._fitting.question import Question
from ..._goals.distribution import DistributionGoal
from ..._goals.goal import Goal
from ..._goals.mean import MeanGoal
from ..._goals.threshold import QuantileGoal
from ..._table.weights import Weights
from ..._table.words import cutoff_text
from .._core.comparison import check_threshold


@dataclass(frozen=True, eq=False)
class Success:
    """Each of n rows should get its output from `start` to `aim`, or past it on `side` if that is not 0."""

    start: np.ndarray
    aim: np.ndarray
    side: int
    threshold: float | None  # where all rows must cross one value; otherwise half the way counts
    text: str

    @property
    def needed(self) -> np.ndarray:
        """Which rows fall short as they are."""
        return self.gap(self.start, slice(None)) != 0

    def gap(self, outputs: np.ndarray, rows: np.ndarray | slice) -> np.ndarray:
        gap = self.aim[rows] - outputs
        return np.where(self.side * gap < 0, 0.0, gap)

    def met(self, outputs: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Whether rows that fell short succeed with these outputs."""
        was = abs(self.gap(self.start[rows], rows))
        return (was > 0) & (abs(self.gap(outputs, rows)) <= (was / 2 if self.threshold is None else 0.0))

    def gain(self, outputs: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """What a search makes large: crossing the threshold, or else closing the squared gap."""
        if self.threshold is not None:
            return 1.0 * self.met(outputs, rows)
        start = self.start[rows]
        aim = start + self.gap(start, rows)  # overshooting is waste, even where the target allows it
        return (aim - start) ** 2 - (aim - outputs) ** 2


def success_for(
    question: Question, outputs: np.ndarray, threshold: float | None = None, weights: Weights = None
) -> Success:
    """The success of rows with these factual outputs. `threshold` replaces the target's own."""
    goal = question.goal(outputs, weights)
    if threshold is not None:
        check_threshold(threshold)
        side = goal.side or (1 if goal.aim(np.sort(outputs)).mean() >= outputs.mean() else -1)
        return _crossing(outputs, float(threshold), side, strict=True)
    if isinstance(goal, QuantileGoal):
        return _crossing(outputs, goal.value, goal.side, strict=not goal.ties)
    if type(goal) is DistributionGoal and len(goal.values) == 1:
        value = float(goal.values[0])
        if _is_class(question, outputs, value) and goal.side in (0, 1 if value else -1):
            return _crossing(outputs, question.response.cutoff, 1 if value else -1, strict=True)
        if goal.side:
            return _crossing(outputs, value, goal.side, strict=False)
    text = "the output gets at least half the way to what the target asks of that row"
    return Success(outputs, _aims(goal, outputs, question.terms.support, weights), goal.side, None, text)


def _crossing(outputs: np.ndarray, value: float, side: int, *, strict: bool) -> Success:
    beyond = strict and side > 0
    aim = math.nextafter(value, math.inf) if beyond else value
    words = "above" if beyond else "at least" if side > 0 else "at most"
    return Success(
        outputs, np.full(len(outputs), aim), side, value, f"the output is {words} {cutoff_text(value)}"
    )


def _is_class(question: Question, outputs: np.ndarray, value: float) -> bool:
    """Whether a target of 0 or 1 names a class: the outputs are probabilities, or look like them."""
    scores = question.response.method == "decision_function"
    return value in (0.0, 1.0) and not scores and bool(0 <= np.median(outputs) <= 1)


def _aims(goal: Goal, outputs: np.ndarray, support: tuple[float, float], weights: Weights) -> np.ndarray:
    """The target's quantile at each row's rank; for a mean, the one shift of all rows that attains it."""
    if not isinstance(goal, MeanGoal):
        order, aims = np.argsort(outputs, kind="stable"), np.empty(len(outputs))
        aims[order] = goal.aim(outputs[order])
        return aims
    if goal.holds(outputs, weights):
        return outputs
    far = goal.side * 2 * abs(outputs - goal.value).max()
    shift = brentq(
        lambda s: np.average(np.clip(outputs + s, *support) - goal.value, weights=weights),
        0,
        far,
        xtol=abs(far) * 1e-12,
    )
    return np.clip(outputs + shift, *support)
