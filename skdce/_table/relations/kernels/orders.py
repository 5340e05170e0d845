"""Orders between features, as bounds on a step and as a repair."""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np

from ...._transport.arrays import Array, namespace
from ...._transport.kernels import clip_values
from ...cost import Cost
from ...feasible_set import POSITION_TOLERANCE, FeasibleSet
from ...rows import UNBOUNDED, Rows
from ..orders import Orders
from .endpoints import Endpoint


class OrderKernel(NamedTuple):
    """`small + gap <= large`. Arrays are (k, 1), in units of the large feature."""

    small: Endpoint
    large: Endpoint
    ratio: Array  # the unit of the small feature
    offset: Array  # the slack where both positions are 0
    is_pushable: Array  # (n_features, 1): an order may change this feature

    @classmethod
    def from_orders(cls, orders: Orders, cost: Cost) -> Self:
        unit, center = cost.unit[orders.upper], cost.centre
        gap = 2 * orders.gap[:, None]  # the fitted gap is half a grid step
        return cls(
            Endpoint.from_indices(orders.lower, orders.dimension),
            Endpoint.from_indices(orders.upper, orders.dimension),
            np.float32(cost.unit[orders.lower] / unit),
            np.float32((center[orders.upper] - center[orders.lower] - gap) / unit),
            np.isfinite(orders.stiffness)[:, None],
        )

    def compute_slack(self, rows: Rows) -> Array:
        """Return the factual slack: 0 in a row that breaks the order, and unbounded at a missing cell."""
        slack = self._subtract_cells(rows.positions) + self.offset
        is_missing = self.small.take_cells(rows.missing) | self.large.take_cells(rows.missing)
        return namespace(slack).maximum(slack, is_missing * np.float32(UNBOUNDED))

    def compute_bounds(
        self, rows: Rows, displacement: Array, gradient: Array, max_resistance: Array
    ) -> tuple[Array, Array]:
        """Return the bounds that the orders put on a step along `gradient`.

        A feature may push the other one unless that one's gradient opposes by more than `max_resistance`
        times its own. If both close the slack, the steeper one gets all of it.
        """
        xp, slack = namespace(gradient), self.compute_slack(rows)
        rise, fall = self.small.take_cells(gradient) / self.ratio, -self.large.take_cells(gradient)
        highest, lowest = xp.maximum(displacement, 0), xp.minimum(displacement, 0)
        large_rise = xp.where(
            (fall <= max_resistance * rise) & self.large.take_cells(self.is_pushable),
            *map(self.large.take_cells, (rows.upper, highest)),
        )
        small_fall = xp.where(
            (rise <= max_resistance * fall) & self.small.take_cells(self.is_pushable),
            *map(self.small.take_cells, (rows.lower, lowest)),
        )
        is_ordered = slack < UNBOUNDED
        lower = -self.large.reduce_minimum(is_ordered, slack * (fall > rise) - small_fall * self.ratio)
        upper = self.small.reduce_minimum(is_ordered, (slack * (rise >= fall) + large_rise) / self.ratio)
        return lower, upper

    def compute_violation(self, rows: Rows, displacement: Array) -> Array:
        violation = -self._subtract_cells(displacement) - self.compute_slack(rows)
        return violation * (violation > POSITION_TOLERANCE * (1 + self.ratio))

    def propagate_changes(self, feasible_set: FeasibleSet, rows: Rows, displacement: Array) -> Array:
        """Let the feature that moved push the other one, or take it back where that one cannot move."""
        violation = self.compute_violation(rows, displacement)
        small, large = self.small.take_cells(displacement), self.large.take_cells(displacement)
        can_rise = self.large.take_cells(self.is_pushable & (displacement < rows.upper))
        can_fall = self.small.take_cells(self.is_pushable & (displacement > rows.lower))
        raises_large = jnp.where(small > 0, can_rise, ~can_fall) & (violation > 0)
        lower = -self.large.reduce_minimum(raises_large, -large - violation)
        upper = self.small.reduce_minimum(~raises_large & (violation > 0), small - violation / self.ratio)
        pushed = clip_values(displacement, lower, upper)
        direction = jnp.sign(pushed - displacement)
        return jnp.where(direction == 0, displacement, feasible_set.project_cells(rows, pushed, direction))

    def _subtract_cells(self, cells: Array) -> Array:
        return self.large.take_cells(cells) - self.ratio * self.small.take_cells(cells)
