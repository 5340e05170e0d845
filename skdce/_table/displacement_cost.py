"""`Cost` as a function of float32 displacements, for eager and for compiled code."""

from typing import NamedTuple, Self

import jax
import numpy as np

from .._transport.arrays import Array, namespace
from .._transport.kernels import sum_features
from .cost import Cost
from .feasible_set import FeatureSubset
from .prices import Changes
from .rows import UNBOUNDED, Rows


class ListedPrices(NamedTuple):
    """The prices of listed changes of level. Arrays are (n_features, 1)."""

    features: FeatureSubset  # that have such a list
    changes: Changes
    center: Array  # float64
    unit: Array

    def compute_prices(self, features: FeatureSubset, positions: Array, moves: Array) -> Array:
        """Price the (..., k, n_rows) `moves` of the k `features`. An unlisted change costs `UNBOUNDED`."""
        xp = namespace(moves)
        index, center, unit = map(features.take_cells, (self.changes.variable, self.center, self.unit))
        start, end = (xp.rint(cells * unit + center) for cells in (positions, positions + moves))
        prices = self.changes.look_up_prices(index, start, end) * ((start != end) & (index >= 0))
        return xp.minimum(prices, UNBOUNDED).astype(np.float32)


class SeparableCost(NamedTuple):
    """Arrays are (n_features, 1). A term that no feature has is None."""

    quadratic_weight: Array
    l0_weight: Array  # multiplies the row's L0 penalty
    change_cost: Array | None  # of any change of level
    unit_prices: tuple[Array, Array] | None  # of a displacement of -1 and of 1

    def compute_cell_costs(self, displacement: Array, center: Array, l0_penalty: Array) -> Array:
        """Return the squared distance from `center`, plus the prices and penalties of `displacement`."""
        offsets, fixed_costs = displacement - center, self.l0_weight * l0_penalty
        if self.change_cost is not None:
            fixed_costs = fixed_costs + self.change_cost
        costs = self.quadratic_weight * offsets * offsets + fixed_costs * (displacement != 0)
        if self.unit_prices is not None:
            down, up = self.unit_prices
            costs += namespace(costs).maximum(up * displacement, -down * displacement)
        return costs


class DisplacementCost(NamedTuple):
    terms: SeparableCost
    listed_prices: ListedPrices | None

    @classmethod
    def from_cost(cls, cost: Cost) -> Self:
        change_cost, unit_prices, listed_prices = cost.switch, None, None
        if (prices := cost.prices) is not None:
            change_cost = change_cost + prices.switch
            unit_prices = np.float32(prices.down * cost.unit), np.float32(prices.up * cost.unit)
            if prices.changes is not None:
                features = FeatureSubset.from_mask(prices.changes.variable >= 0)
                listed_prices = ListedPrices(features, prices.changes, cost.centre, cost.unit)
        weights = np.float32(cost.stiffness * cost.unit**2), np.float32(cost.tolls)
        change_costs = np.float32(change_cost) if change_cost.any() else None
        return cls(SeparableCost(*weights, change_costs, unit_prices), listed_prices)

    def compute_row_costs(
        self, rows: Rows, displacement: Array, center: Array = 0.0, l0_penalty: Array = 0.0
    ) -> Array:
        costs = sum_features(self.terms.compute_cell_costs(displacement, center, l0_penalty))
        if (listed := self.listed_prices) is None:
            return costs
        cells = map(listed.features.take_cells, (rows.positions, displacement))
        return costs + sum_features(listed.compute_prices(listed.features, *cells))

    def compute_level_costs(
        self, features: FeatureSubset, positions: Array, moves: Array, center: Array, l0_penalty: Array
    ) -> Array:
        """Return what the (..., k, n_rows) `moves` of the k `features` cost over not moving."""
        terms = jax.tree.map(features.take_cells, self.terms)
        costs = terms.compute_cell_costs(moves, center, l0_penalty) - terms.quadratic_weight * center * center
        if self.listed_prices is not None:
            costs += self.listed_prices.compute_prices(features, positions, moves)
        return costs
