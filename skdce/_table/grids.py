"""The precision of a column of numbers: cents, halves, multiples of 25."""

import math
from typing import NamedTuple

import numpy as np

from .._transport.arrays import Array
from .tally import Tally

_SAMPLED_VALUES = 256
_POWERS = 10.0 ** np.arange(16)
_MOST_UNITS = 1e13  # beyond this many units, rounding hides whether a float64 is a whole number of them
_NOISE = 1e-6  # of a unit: what adding and subtracting decimals leaves behind
_STRAY_CELLS = 0.05  # the share of cells that may be finer than their column, such as a baby's age
_ROUND_ODDS = math.log(1e2)  # against chance, for a common divisor to be the column's spacing
_OFFSET_ODDS = math.log(1e3)


class Grid(NamedTuple):
    """The values (offset + k · spacing) / per, for whole k. Numbers for one column, or (d, 1) arrays.

    Counting in whole units of 1 / per gives the very float that the decimal would be parsed to.
    A spacing of 0 stands for no grid.
    """

    spacing: Array = 0.0
    offset: Array = 0.0
    per: Array = 1.0

    @property
    def step(self) -> Array:
        return self.spacing / self.per

    def nearest(self, values: Array) -> Array:
        free = self.spacing == 0
        if np.all((self.spacing == 1) & (self.per == 1) & (self.offset == 0)):  # NumPy pays for each pass
            return np.rint(values) + 0.0  # never -0
        count = np.rint((values * self.per - self.offset) / (self.spacing + free))
        return np.where(free, values, (count * self.spacing + self.offset) / self.per)

    def whole(self) -> "Grid":
        """The whole numbers on this grid."""
        if self.per == 1 and self.spacing >= 1 and self.spacing % 1 == 0:
            return self
        if self.offset or self.spacing % 1 or not self.spacing:
            return Grid(1.0)
        return Grid(math.lcm(int(self.spacing), int(self.per)) / self.per)


def find_grid(tally: Tally) -> Grid:
    # Every second one of consecutive whole numbers would pass for a grid of 2, so the gaps differ.
    stride = -(-len(tally.values) // _SAMPLED_VALUES)
    starts = np.arange(0, len(tally.values), stride)
    picks = np.minimum(starts + np.arange(len(starts)) // 2 % stride, len(tally.values) - 1)
    values, counts = tally.values[picks], tally.counts[picks]
    size = float(max(-values[0], values[-1]))
    if size >= _MOST_UNITS:
        return Grid(float((values % 1 == 0).all()))
    on_grid = _on_decimal_grids(values, size)
    strays = counts * ~on_grid
    # A far finer value may be as common as it likes: it is the mean that filled the missing cells.
    filler = (counts * ~np.vstack([np.logical_or.accumulate(on_grid)[2:], on_grid[-2:]])).max(axis=1)
    few = strays.sum(axis=1) - filler <= _STRAY_CELLS * counts.sum()
    fits = few & (on_grid.sum(axis=1) >= min(len(values), max(7, 2 * len(values) / 3)))
    if not fits.any():
        return Grid()
    decimals = int(fits.argmax())
    units = np.rint(values[on_grid[decimals]] * _POWERS[decimals]).astype(np.int64)
    spacing, offset = _common_spacing(units)
    return Grid(float(spacing), float(offset), float(_POWERS[decimals]))


def grid_of_step(step: float, tally: Tally) -> Grid:
    """Multiples of the user's `step`, or the values that far apart if the column is off them throughout."""
    exact = _on_decimal_grids(np.array([step]), step)[:, 0]
    if not exact.any():
        return Grid(step)
    found = find_grid(tally) if len(tally.values) > 1 else Grid()
    per = max(float(_POWERS[exact.argmax()]), found.per)
    spacing = float(round(step * per))
    units = np.rint(tally.values * per) % spacing
    return Grid(spacing, float(units[0]) if found.spacing and np.ptp(units) == 0 else 0.0, per)


def _on_decimal_grids(values: np.ndarray, size: float) -> np.ndarray:
    """For 0, 1, 2 and more decimals, which values have no more. They may have been through float32."""
    scaled = values * _POWERS[:, None]
    errors, units = abs(scaled - np.rint(scaled)), size * _POWERS[:, None]
    on_grid = (errors <= np.maximum(_NOISE, 1e-15 * units)) & (units < _MOST_UNITS)
    if (abs(values.astype(np.float32) - values) <= 1e-13 * abs(values)).all():
        rounding = np.finfo(np.float32).eps / 2
        on_grid |= (errors <= rounding * abs(scaled)) & (units * rounding < 0.25)
    return on_grid & ((units >= 0.5) | (size == 0))


def _common_spacing(units: np.ndarray) -> tuple[int, int]:
    """The spacing and offset of distinct whole numbers. Any m share a divisor g with a chance of g^-m."""
    apart = max(int(np.gcd.reduce(units - units[0])), 1)
    if (len(units) - 2) * math.log(apart) >= _OFFSET_ODDS:
        return apart, int(units[0] % apart)
    divisor = math.gcd(apart, int(units[0]))
    return divisor if np.count_nonzero(units) * math.log(divisor) >= _ROUND_ODDS else 1, 0
