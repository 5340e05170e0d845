"""How relations between features shape one step: as bounds, masks, and the cost of dependent features."""

import numpy as np

from ..._table.rows import Rows
from ..._transport.arrays import Array, either, namespace
from ..._transport.kernels import clip_values, compute_norms, sum_features
from ..base import Point, RowEvaluator
from .linearized import TINY

# An order may push a feature whose gradient opposes by at most this share of the pushing one's. A step that
# avoids dependent changes pushes only features that move the same way of their own accord.
_MAX_RESISTANCE = 0.3
_INWARD_TILT = 1.01  # of a step along a bound, so that rounding does not take the dependent feature past it
_BOUND_DISTANCE = 0.02  # sources are rounded to their grids, so a dependent feature stops short of its bound


def find_implied_cells(evaluator: RowEvaluator, rows: Rows, displacement: Array) -> Array | None:
    """Mark the cells that an implication fixes at `displacement`. Return None if there is no implication."""
    implications = evaluator.relations.implications
    return None if implications is None else implications.find_fixed_cells(rows, displacement)


def restrict_bounds(
    evaluator: RowEvaluator,
    rows: Rows,
    displacement: Array,
    gradient: Array,
    is_implied: Array,
    allows_dependents: Array,
) -> tuple[Array, Array]:
    """Return the bounds of `rows`, narrowed by the orders and implications at `displacement`.

    The linear model does not know what a change costs that an order or an implication forces. So such
    changes are proposed only in the rows of the (n_rows,) mask `allows_dependents`.
    """
    xp, relations, feasible_set = namespace(gradient), evaluator.relations, evaluator.feasible_set
    lower, upper = rows.lower, rows.upper
    if relations.orders is None and relations.implications is None:
        return lower, upper
    direction = xp.sign(gradient)
    if relations.orders is not None:
        resistance = either(allows_dependents, np.float32(_MAX_RESISTANCE), np.float32(-_MAX_RESISTANCE))
        order_lower, order_upper = relations.orders.compute_bounds(rows, displacement, gradient, resistance)
        lower, upper = xp.maximum(lower, order_lower), xp.minimum(upper, order_upper)
    ends = xp.where(gradient > 0, upper, lower)
    if (implications := relations.implications) is not None:
        is_blocked = implications.cause.reduce_any(implications.find_violations(rows, ends, displacement))
        ends -= direction * feasible_set.grain * (is_blocked & ~allows_dependents)
        is_free = allows_dependents | ~is_implied
        lower, upper = lower * is_free, upper * is_free
    ends = clip_values(feasible_set.round_cells(rows, ends, -direction), lower, upper)
    return xp.where(gradient < 0, ends, lower), xp.where(gradient > 0, ends, upper)


def restrict_levels(
    evaluator: RowEvaluator, rows: Rows, displacement: Array, proposal: Array, is_implied: Array
) -> Array:
    """Mark the cells that can take their value in `proposal` without forcing a change in another cell."""
    implications = evaluator.relations.implications
    assert implications is not None
    return ~(
        is_implied | implications.cause.reduce_any(implications.find_violations(rows, proposal, displacement))
    )


def include_dependents(
    evaluator: RowEvaluator, rows: Rows, point: Point, is_dependent: Array, force: Array, gradient: Array
) -> tuple[Array, Array]:
    """Pass the cost's `force` on dependent features to their sources, and keep those features in bounds.

    Where `gradient` would take one past its bound, both vectors are projected onto that bound.
    """
    force, distance = evaluator.pull_back(rows, point, force), _BOUND_DISTANCE + evaluator.feasible_set.grain
    is_high, is_low = point.displacement > rows.upper - distance, point.displacement < rows.lower + distance
    outward = (is_dependent & (rows.lower < rows.upper)) * (is_high.astype(np.float32) - is_low)
    normal = evaluator.pull_back(rows, point, outward) * (gradient != 0)
    normal *= (sum_features(gradient * normal) > 0) / (compute_norms(normal) + TINY)
    gradient = gradient - _INWARD_TILT * normal * sum_features(gradient * normal)
    return force - normal * sum_features(force * normal), gradient
