"""What changes cost in money."""

from typing import NamedTuple

import numpy as np

from .._transport.arrays import Array, namespace, only_where
from .variables import MAX_LEVELS

UNLISTED = 1e100  # stands for the price of a change that is not allowed, and can be subtracted


class Changes(NamedTuple):
    """The listed changes of level, of all variables that have any."""

    variable: Array  # (d, 1) its position; -1 for one that lists none
    keys: np.ndarray  # ascending, from `key`
    prices: np.ndarray

    @staticmethod
    def key(variable: Array, start: Array, end: Array) -> Array:
        return (variable * MAX_LEVELS + start) * MAX_LEVELS + end

    @property
    def ends(self) -> np.ndarray:
        return self.keys % MAX_LEVELS

    def look_up_prices(self, variable: Array, start: Array, end: Array) -> Array:
        """Return the price of each change between float64 level codes, or `UNLISTED`."""
        keys = self.key(variable, start, end)
        xp = namespace(keys)
        indices = xp.searchsorted(self.keys, keys)
        is_listed = self.keys.take(indices, mode="clip") == keys
        return xp.where(is_listed, self.prices.take(indices, mode="clip"), UNLISTED)

    def fees(self, values: Array, origin: Array) -> Array:
        """For (..., d, n) cells."""
        changed = (self.variable >= 0) & (abs(values - origin) > 0)
        parts = tuple(np.broadcast_arrays(self.variable, origin, values))
        return only_where(changed, self.look_up_prices, parts, np.zeros(changed.shape))

    def open_to(self, origin: np.ndarray) -> tuple[Array, Array]:
        """Where the changes of (d, n) cells begin and end. They end at -1 for a variable that lists none."""
        first, end = (
            np.searchsorted(self.keys, self.key(self.variable, origin + step, 0)) for step in (0, 1)
        )
        return first, np.where(self.variable >= 0, end, -1)


class Prices(NamedTuple):
    """Arrays are (d, 1), with 0 for a variable that has no price."""

    priced: Array
    down: Array  # for a unit of a number
    up: Array
    switch: Array  # for any change of level
    changes: Changes | None

    def only(self, which: Array) -> "Prices":
        """The same for some of the variables, or for one variable a cell."""
        changes = self.changes and self.changes._replace(variable=self.changes.variable[which])
        return Prices(self.priced[which], self.down[which], self.up[which], self.switch[which], changes)

    def scaled(self, factor: float) -> "Prices":
        changes = self.changes and self.changes._replace(prices=factor * self.changes.prices)
        return Prices(self.priced, factor * self.down, factor * self.up, factor * self.switch, changes)

    def typical(self, unit: np.ndarray) -> np.ndarray:
        """The price of moving each number by its (d, 1) `unit`, and of changing each level."""
        paid = np.maximum(self.down, self.up) * unit + self.switch
        if changes := self.changes:
            np.maximum.at(paid[:, 0], (changes.keys // MAX_LEVELS**2).astype(np.intp), changes.prices)
        return paid

    def of_cells(self, values: Array, origin: Array) -> Array:
        """For (..., d, n) values, none of which is missing."""
        spend = unit_costs(values, origin, self.down, self.up)
        if self.switch.any():
            spend += self.switch * (values != origin)
        return spend if self.changes is None else spend + self.changes.fees(values, origin)

    def spend(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        """What each of the (..., d, n) rows spends. A missing cell never changes."""
        which = np.flatnonzero(self.priced)
        before, after = (np.nan_to_num(cells.take(which, axis=-2), copy=False) for cells in (before, after))
        return self.only(which).of_cells(after, before).sum(axis=-2)


def unit_costs(values: Array, origin: Array, down: Array, up: Array) -> Array:
    """For arrays, and for single numbers in compiled code."""
    moves = values - origin
    return np.maximum(moves * up, moves * -down)
