"""What a move costs: its square, in units of an average column's spread, or else its price."""

from typing import NamedTuple

import numpy as np

from .._transport.arrays import Array
from .geometry import Geometry
from .prices import Prices
from .schema import Table

_TIE_BREAK = 1e-6  # of the cheapest lever's price: what its squared move still counts, so that none is free


class Cost(NamedTuple):
    """Arrays are (d, 1)."""

    centre: Array
    unit: Array  # in the variable's own terms
    stiffness: Array  # the price of a squared change, in those terms; 0 for unordered levels
    switch: Array  # the price of another unordered level
    tolls: Array  # how many tolls a change pays
    prices: Prices | None = None  # in what a unit of a typical lever costs

    @classmethod
    def of(cls, table: Table, geometry: Geometry) -> "Cost":
        factor, ordered = table.schema.ranges.cost, geometry.ordered[:, None]
        unit = np.where(ordered, geometry.scale * np.sqrt(geometry.variance), 1.0)
        switch = (geometry.levels[:, None] > 0) * 2 / geometry.scale**2 / geometry.variance
        if (prices := table.schema.prices) is not None:
            paid = prices.typical(unit)
            paid = paid[paid > 0] if paid.any() else np.ones(1)
            factor, prices = _TIE_BREAK * paid.min() / np.median(paid), prices.scaled(1 / np.median(paid))
        return cls(
            geometry.centre,
            unit,
            factor * ordered / unit**2,
            factor * switch,
            factor * table.space.cells,
            prices,
        )

    def only(self, which: Array) -> "Cost":
        """The same for some of the variables, or for one variable a cell."""
        return Cost._make([*(field[which] for field in self[:-1]), self.prices and self.prices.only(which)])

    def in_units(self, values: Array) -> Array:
        return (values - self.centre) / self.unit

    def of_cells(self, values: Array, origin: Array, anchor: Array, toll: Array) -> Array:
        """The squared distance of each (..., d, n) value from its anchor, plus the fees for any change."""
        costs = cell_costs(values, origin, anchor, self.stiffness, self.fees(toll))
        return costs if self.prices is None else costs + self.prices.of_cells(values, origin)

    def fees(self, toll: Array) -> Array:
        return self.switch + self.tolls * toll

    def of_rows(self, values: Array, origin: Array, anchor: Array = None, toll: Array = None) -> Array:
        """The (..., n) sums of `of_cells`, in half the time. By default, for the own move without tolls."""
        costs = squares(values, origin if anchor is None else anchor, self.stiffness).sum(axis=-2)
        if self.prices is not None:
            costs += self.prices.spend(origin, values)
        fees = [(self.switch, 1.0)] * bool(self.switch.any()) + [(self.tolls, toll)] * (toll is not None)
        changed = values != origin if fees else None
        return costs + sum(factor * (changed * fee.astype(np.float32)).sum(axis=-2) for fee, factor in fees)


def cell_costs(values: Array, origin: Array, anchor: Array, stiffness: Array, fees: Array) -> Array:
    """For arrays, and for single numbers in compiled code."""
    costs = squares(values, anchor, stiffness)
    costs += fees * (values != origin)
    return costs


def squares(values: Array, anchor: Array, stiffness: Array) -> Array:
    moves = values - anchor
    moves *= moves  # in place, since NumPy is bound by memory here
    moves *= stiffness
    return moves
