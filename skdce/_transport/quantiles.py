"""Exact integrals of quantile functions, which are step functions of the level u in (0, 1)."""

from typing import NamedTuple

import numpy as np

from .arrays import Array, namespace

_SLIVER = 1e-13  # pieces narrower than this are rounding, such as between 1 - 0.9 and 20 / 200


class Grid(NamedTuple):
    """Pieces of (trim, 1 - trim) on which every integrand is constant."""

    levels: np.ndarray  # the middle of each piece
    weights: np.ndarray  # its share of the whole


def steps(n: int) -> np.ndarray:
    """The levels at which the quantile function of n values jumps."""
    return np.arange(n + 1) / n


def merge(*breaks: np.ndarray, trim: float = 0.0) -> Grid:
    edges = np.sort(np.clip(np.concatenate([[0.0, 1.0], *breaks]), trim, 1 - trim))
    widths = np.diff(edges)
    wide = widths > _SLIVER
    return Grid((edges[:-1] + widths / 2)[wide], widths[wide] / (1 - 2 * trim))


def quantile(ordered: Array, levels: np.ndarray) -> Array:
    """The quantiles of values sorted along the last axis."""
    n = ordered.shape[-1]
    return ordered.take((levels * n).astype(np.intp).clip(0), axis=-1, mode="clip")


def mean_square(gaps: Array, grid: Grid) -> Array:
    return namespace(gaps).einsum("...u,...u,u->...", gaps, gaps, grid.weights)


def wasserstein(a: Array, b: Array, trim: float = 0.0) -> Array:
    """Squared 2-Wasserstein distances between (..., n) and (..., m) sorted values."""
    n, m = a.shape[-1], b.shape[-1]
    if n == m and trim == 0:
        gaps = a - b
        return namespace(gaps).einsum("...u,...u->...", gaps, gaps) / n
    grid = merge(steps(n), steps(m), trim=trim)
    return mean_square(quantile(a, grid.levels) - quantile(b, grid.levels), grid)
