"""DKW bands around quantile functions, and the limits on W² that follow from them."""

import math
from typing import NamedTuple

import numpy as np

from .arrays import Array, namespace
from .quantiles import Grid, mean_square, merge, quantile, steps

UNBOUNDED = (-math.inf, math.inf)


class Band(NamedTuple):
    low: Array
    high: Array


def half_width(n: int, failure: float) -> float:
    """The ε of the DKW inequality, with Massart's constant."""
    return math.sqrt(math.log(2 / failure) / (2 * n))


def band_steps(n: int, epsilon: float) -> np.ndarray:
    """The levels at which either edge of a band jumps."""
    return np.concatenate([steps(n) - epsilon, steps(n) + epsilon])


def band(
    ordered: Array, levels: np.ndarray, epsilon: float, support: tuple[float, float] = UNBOUNDED
) -> Band:
    """Where the population's quantiles lie. Past the sample's ends only the support bounds them."""

    def edge(shifted: np.ndarray, end: float) -> Array:
        values, beyond = quantile(ordered, shifted), (shifted < 0) | (shifted > 1)
        return namespace(values).where(beyond, end, values) if beyond.any() else values

    return Band(edge(levels - epsilon, support[0]), edge(levels + epsilon, support[1]))


def upper_limit(a: Band, b: Band, grid: Grid) -> Array:
    """The largest W² between quantile functions inside the two bands."""
    return mean_square(namespace(a.low, b.low).maximum(a.high - b.low, b.high - a.low), grid)


def lower_limit(a: Band, b: Band, grid: Grid) -> Array:
    """The least W² between quantile functions inside the two bands."""
    xp = namespace(a.low, b.low)
    return mean_square(xp.maximum(xp.maximum(a.low - b.high, b.low - a.high), 0.0), grid)


def two_bands(a: Array, b: Array, failure: float, trim: float | None) -> tuple[Band, Band, Grid] | None:
    """Bands for two sorted samples, each failing with probability `failure`, on their merged grid.

    `trim=None` trims by the wider band's ε. The result is None where that leaves nothing.
    """
    n, m = a.shape[-1], b.shape[-1]
    epsilon_a, epsilon_b = half_width(n, failure), half_width(m, failure)
    trim = max(epsilon_a, epsilon_b) if trim is None else trim
    if trim >= 0.5:
        return None
    grid = merge(band_steps(n, epsilon_a), band_steps(m, epsilon_b), trim=trim)
    return band(a, grid.levels, epsilon_a), band(b, grid.levels, epsilon_b), grid
