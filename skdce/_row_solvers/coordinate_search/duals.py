"""Estimate each row's dual variable: the cost that a unit of score is worth to it."""

from typing import NamedTuple

import numpy as np

from ..._transport.kernels import clip_values
from ..host import Candidate, HostProblem, RowRandom
from ..link import Link

_DUAL_RANGE = (0.2, 3.0)  # times the row's dual variable, drawn for each cell so that cells can be exchanged


class Duals(NamedTuple):
    """Arrays are (n_rows,)."""

    dual_variable: np.ndarray  # with the sign of the change of score that the row needs
    factor: np.ndarray  # at least 1: the multiple of `dual_variable` that the loss justifies
    move_cost: np.ndarray  # of the row's move, or of the predicted one if the score has not changed

    def draw_cell_duals(self, is_unordered: np.ndarray, random: RowRandom) -> np.ndarray:
        """Return (n_features, n_rows) log-uniform multiples of `dual_variable`."""
        draws, (low, high) = random.draw_uniform(len(is_unordered)), _DUAL_RANGE
        draws[is_unordered] = 1  # a level has no shorter step to try
        return self.dual_variable * low * np.exp(np.log(self.factor * high / low).astype(np.float32) * draws)


def estimate_duals(
    problem: HostProblem, best: Candidate, link: Link, squared_slope: float, max_factor: np.ndarray
) -> Duals:
    """Use the marginal cost of the row's move, or that of a linear model if the score has not changed."""

    def compute_secant(outputs: np.ndarray) -> np.ndarray | float:
        """Return the output per unit of score up to the linear optimum. A tangent vanishes near 0 and 1."""
        if not link.is_logit:
            return 1.0
        ends = clip_values(outputs + problem.loss.price(outputs, squared_slope) * squared_slope, 0, 1)
        changes = link.compute_scores(ends) - link.compute_scores(outputs)
        return np.divide(ends - outputs, changes, out=link.compute_slopes(outputs), where=changes != 0)

    factual, outputs = problem.round_outputs(problem.rows.outputs), problem.round_outputs(best.outputs)
    move_cost = problem.cost.of_rows(best.values, problem.box.origin)
    score_change = abs(link.compute_scores(outputs) - link.compute_scores(factual))
    observed = np.divide(2 * move_cost, score_change, out=np.zeros_like(move_cost), where=score_change > 0)
    price = problem.loss.price(factual, squared_slope)
    dual_variable = np.where(observed > 0, np.sign(price) * observed, 2 * price * compute_secant(factual))
    marginal_loss = 2 * problem.loss.price(outputs, 0.0) * (best.loss != 0) * compute_secant(outputs)
    factor = np.divide(marginal_loss, dual_variable, out=np.ones_like(price), where=dual_variable != 0)
    move_cost = np.maximum(move_cost, (observed == 0) * price**2 * squared_slope)
    return Duals(dual_variable, clip_values(factor, 1.0, max_factor), move_cost)
