"""Configure the Gauss-Newton solver for a table, so that it traces only the terms that the table needs."""

import numpy as np

from ..._goals.goal import Goal
from ..._goals.losses import Precision
from ..._models.evaluator import Evaluator
from ..._table.cost import Cost
from ..._table.rows import Rows
from ..sensitivity import LevelEffects, Sensitivity
from .config import Config, Options, Parameters
from .levels import LevelTable
from .solver import GaussNewtonSolver

_COARSE_GRAIN = 0.02  # in units: rounding to a finer grid hardly changes the cost of a move
_PRICE_CURVATURE = 1e3  # times the cost's own tie-break, which is too small for float32 to resolve


def build_gauss_newton(
    evaluator: Evaluator,
    cost: Cost,
    rows: Rows,
    sensitivity: Sensitivity,
    smooth: np.ndarray,
    levels: LevelEffects | None,
    goal: Goal,
    precision: Precision,
    row_weight: float,
) -> GaussNewtonSolver:
    """For the (n_features, 1) `smooth` features and the tabulated `levels`."""
    table, space, has_prices = evaluator.table, evaluator.table.space, cost.prices is not None
    dependent, equations = table.schema.followers[:, None], table.schema.relations.equations.equations

    def add_dependents(squared_weights: np.ndarray) -> np.ndarray:
        """Add each dependent feature's weight to its sources, by their squared slopes in a typical row."""
        if not dependent.any():
            return squared_weights
        weights = np.broadcast_to(squared_weights, rows.box.origin.shape)
        return np.median(
            table.pulled_back(weights, rows.box.origin, rows.index, power=2), axis=1, keepdims=True
        )

    quadratic_weight, unit_prices = add_dependents(cost.stiffness) * cost.unit**2, None
    if cost.prices is not None:
        inherited = np.sqrt(add_dependents((np.maximum(cost.prices.down, cost.prices.up) * dependent) ** 2))
        unit_prices = (
            np.float32((cost.prices.down + inherited) * cost.unit),
            np.float32((cost.prices.up + inherited) * cost.unit),
        )
        quadratic_weight = _PRICE_CURVATURE * quadratic_weight
    # An inferred equation that no feature is free to follow rules out nearly every move of its members.
    fixed = [
        j
        for equation in equations
        if not (equation.follows or equation.is_derived)
        for j in equation.stated.members
    ]
    smooth = smooth & ~np.isin(np.arange(len(smooth)), fixed)[:, None]
    # One source may offset another in their equation, which saves the cost of moving its target.
    sources = [
        j
        for equation in equations
        if equation.follows and len(equation.formula.sources) > 1
        for j in equation.formula.sources
    ]
    is_shared_source = np.isin(np.arange(len(smooth)), sources)[:, None] & (not has_prices)
    retained = table.schema.movable & ~smooth & (True if levels is None else ~levels.mask)

    is_coarse = (smooth & sensitivity.is_relevant & (space.grain > _COARSE_GRAIN * cost.unit)).any()
    is_discrete = bool(is_coarse or has_prices or levels is not None or space.max_changes is not None)
    options = Options(
        is_discrete=is_discrete,
        octave_count=20 if has_prices else 12,
        bisection_count=12 if has_prices else 7,
        cell_change_count=2 if is_discrete else int(goal.strict and (smooth & space.discrete).any()),
        has_l0_penalty=0 < row_weight < 1,
        allows_adverse_moves=row_weight == 0,
        is_linear=sensitivity.is_linear,
    )
    config = Config(
        options,
        sensitivity.link,
        np.float64(precision.scale),
        smooth,
        retained if retained.any() else None,
        dependent if dependent.any() else None,
        smooth & (is_shared_source | (row_weight == 0)),
        np.float32(np.where(smooth, quadratic_weight, 1.0)),
        unit_prices,
        None if levels is None else LevelTable.from_effects(levels, cost),
    )
    return GaussNewtonSolver(config, Parameters())
