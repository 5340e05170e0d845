"""Build the linear model of one step: the separable cost of each cell, its bounds, and its gain."""

from typing import NamedTuple

import numpy as np

from ..._goals.losses import LinearLoss, rounded
from ..._transport.arrays import Array, either, namespace
from ..._transport.kernels import materialize_rows, sum_features
from ..base import Point, RowEvaluator, RowProblem
from .config import Config, Parameters, State
from .gain_loss import Tangent, linearize_loss
from .levels import LevelChoice
from .linearized import LinearizedProblem
from .relations import find_implied_cells, include_dependents, restrict_bounds, restrict_levels

_FLAT_STEEPNESS = 1e-150  # stands for none, and can be divided by
_L0_HYSTERESIS = 0.25  # of the L0 penalty, for a changed cell: the sliced plan shrinks a widely shared change
_PRICE_PROX_LENGTH = 0.1  # damping makes a step of this length from an unchanged cell cost its price again
_LEVEL_CURVATURE = 1e-4  # of a level's cost: any small value turns its closed form into a threshold
_STUCK_DUAL = 1e3  # a row with a higher dual variable is stopped by its bounds


class Linearization(NamedTuple):
    problem: LinearizedProblem  # its bounds allow only moves that raise the gain
    full_bounds: tuple[Array, Array]  # these allow both directions
    tangent: Tangent
    cells: Array  # the current displacement, with levels as binary cells
    levels: LevelChoice | None

    def decode_cells(self, config: Config, point: Point, cells: Array) -> Array:
        """Return the displacement for `cells`. Features that another solver moves stay as in `point`."""
        if config.levels is not None and self.levels is not None:
            cells = config.levels.decode_cells(self.levels, cells)
        return cells if config.is_retained is None else either(config.is_retained, point.displacement, cells)


def linearize_problem(
    config: Config,
    parameters: Parameters,
    evaluator: RowEvaluator,
    problem: RowProblem,
    point: Point,
    state: State,
) -> Linearization:
    rows, loss, cells, terms = problem.rows, problem.loss, point.displacement, evaluator.cost.terms
    xp, feasible_set = namespace(cells), evaluator.feasible_set
    side = (
        loss.side
        if isinstance(loss, LinearLoss)
        else loss.side + (loss.side == 0) * (loss.target - rows.outputs)
    )
    side, steepness = xp.where(side < 0, -1.0, 1.0), state.steepness + _FLAT_STEEPNESS
    if config.levels is not None:
        steepness = xp.hypot(steepness, config.levels.scale)
    gradient = state.direction * materialize_rows((side * state.steepness / steepness).astype(np.float32))
    force = terms.quadratic_weight * (problem.center - cells)
    if config.is_dependent is not None:
        force, gradient = include_dependents(evaluator, rows, point, config.is_dependent, force, gradient)

    allows_dependents = materialize_rows(parameters.allows_dependents | (state.dual > _STUCK_DUAL))
    is_implied = find_implied_cells(evaluator, rows, cells)
    lower, upper = restrict_bounds(evaluator, rows, cells, gradient, is_implied, allows_dependents)
    # The linear model does not see an obstacle, so the row tries other features each time.
    is_blocked = materialize_rows(state.is_obstructed) & parameters.is_blocked
    lower, upper = lower * ~is_blocked, upper * ~is_blocked
    full_bounds = lower * config.is_smooth, upper * config.is_smooth
    bounds = lower * (config.may_reverse | (gradient < 0)), upper * (config.may_reverse | (gradient > 0))

    # Damping adds a cost for leaving `cells`.
    prox_weight, prices = config.quadratic_weight, np.float32(0)
    if config.unit_prices is not None:
        prices = either(gradient > 0, config.unit_prices[1], -config.unit_prices[0]) / 2
        prox_weight = prox_weight + abs(prices) / (abs(cells) + _PRICE_PROX_LENGTH)
    quadratic = config.quadratic_weight + materialize_rows(1 / state.damping - 1) * prox_weight
    fixed = terms.l0_weight * problem.l0_penalty * (1 - np.float32(1 - _L0_HYSTERESIS) * (cells != 0))
    change_limit = feasible_set.max_changes
    if change_limit is not None:
        retained = 0 * cells if config.is_retained is None else cells * config.is_retained
        change_limit = change_limit - feasible_set.count_changes(retained)
    linear = quadratic * cells + force - prices
    linearized = LinearizedProblem(
        quadratic, linear, fixed, gradient, *bounds, feasible_set.grain, change_limit
    )
    # The gain of an implied change is part of the effect of the level that implies it.
    gain = linearized.compute_gain(cells if is_implied is None else cells * ~is_implied)
    tangent = Tangent(rounded(point.outputs, loss.resolution), gain, side, steepness)
    if config.levels is None:
        return Linearization(linearized, full_bounds, tangent, cells, None)

    levels, choice = (
        config.levels,
        _choose_levels(config, parameters, evaluator, problem, point, state, tangent),
    )
    take_cells, replace_cells = levels.features.take_cells, levels.features.replace_cells
    is_allowed = choice.gain > 0
    if is_implied is not None:
        proposal = replace_cells(cells, choice.displacement)
        is_allowed &= (
            take_cells(restrict_levels(evaluator, rows, cells, proposal, is_implied)) | allows_dependents
        )
    cells = levels.encode_cells(choice, cells)
    costs = xp.maximum(choice.cost, 1e-9) * either(take_cells(cells) > 0, state.damping, 1 / state.damping)
    costs, gradient, upper = (
        levels.features.expand_cells(field) for field in (costs, choice.gain, is_allowed.astype(np.float32))
    )
    binary = _LEVEL_CURVATURE * costs, 0, costs, gradient, 0, upper, 1
    fields = (xp.where(levels.features.mask, *pair) for pair in zip(binary, linearized))
    full_bounds = full_bounds[0], xp.where(levels.features.mask, upper, full_bounds[1])
    tangent = tangent._replace(gain=gain + sum_features(choice.current_gain))
    return Linearization(
        LinearizedProblem._make([*fields, change_limit]), full_bounds, tangent, cells, choice
    )


def _choose_levels(
    config: Config,
    parameters: Parameters,
    evaluator: RowEvaluator,
    problem: RowProblem,
    point: Point,
    state: State,
    tangent: Tangent,
) -> LevelChoice:
    assert config.levels is not None
    levels, xp = config.levels, namespace(point.displacement)
    factual = tangent._replace(outputs=rounded(problem.rows.outputs, problem.loss.resolution), gain=0.0)
    loss = linearize_loss(problem.loss, config.link, factual, 1.0, 0.0, np.inf)
    # Overshooting a two-sided target is a loss, unless numbers move back. Iterations assume either in turn.
    is_overshoot_lost = (problem.loss.side == 0) & (parameters.rounds_up | ~config.is_smooth.any())
    gain_factor = (tangent.side * levels.scale / tangent.steepness).astype(np.float32)
    fields = (
        gain_factor,
        loss.required_gain,
        is_overshoot_lost.astype(np.float32),
        xp.maximum(state.dual, loss.reward),
    )
    gain_factor, required_gain, overshoot_penalty, dual = materialize_rows(fields)
    dual = dual * levels.features.take_cells(parameters.gain_factors)
    return levels.choose_levels(
        evaluator.cost, problem, point.displacement, gain_factor, required_gain, overshoot_penalty, dual
    )
