"""How far apart two tables are, with DKW limits from both sides."""

import math
from collections.abc import Iterable

import numpy as np

from ..._table.geometry import Geometry
from ..._table.schema import Schema
from ..._transport.bands import half_width, lower_limit, two_bands, upper_limit
from ..._transport.directions import default_count, frames
from ..._transport.quantiles import wasserstein
from .coordinates import level_codes

_MOST_ROWS = 100_000  # of each table, for SW²


def data_distance(
    geometry: Geometry, before: np.ndarray, after: np.ndarray, alpha: float, rng: np.random.Generator
) -> dict[str, float]:
    directions = frames(rng, default_count(geometry.dimension), geometry.dimension)
    tables = [
        m if m.shape[1] <= _MOST_ROWS else m[:, rng.permutation(m.shape[1])[:_MOST_ROWS]]
        for m in (before, after)
    ]
    points = np.hstack(tables)
    projections = (
        np.split(part, [tables[0].shape[1]], axis=1) for part in geometry.slices(directions, points)
    )
    return _distance(projections, len(directions), alpha)


def output_distance(before: np.ndarray, after: np.ndarray, alpha: float) -> dict[str, float]:
    return _distance([[before[None], after[None]]], 1, alpha)


def _distance(projections: Iterable[list[np.ndarray]], count: int, alpha: float) -> dict[str, float]:
    """The mean over `count` directions. Its two limits hold together with probability 1 - alpha / 2."""
    failure, totals, trim = alpha / (4 * count), np.zeros(4), 0.5
    for a, b in (map(np.sort, pair) for pair in projections):
        trim = min(0.5, half_width(min(a.shape[1], b.shape[1]), failure))
        bands = two_bands(a, b, failure, None)
        limits = [math.nan, 0.0, math.inf]
        if bands is not None:
            limits = [wasserstein(a, b, trim).sum(), lower_limit(*bands).sum(), upper_limit(*bands).sum()]
        totals += [wasserstein(a, b).sum(), *limits]
    return dict(zip(("estimate", "trimmed", "lower", "upper"), totals / count)) | {"trim": trim}


def variable_distances(
    schema: Schema, geometry: Geometry, before: np.ndarray, after: np.ndarray
) -> np.ndarray:
    """The 2-Wasserstein distance between each variable's two distributions, in the geometry's units."""
    squares = []
    for variable, scale, *sides in zip(schema.variables, geometry.scale[:, 0], before, after):
        if variable.unordered:
            was, now = (
                np.bincount(level_codes(s), minlength=len(variable.levels) + 1) / len(s) for s in sides
            )
            squares.append(abs(now - was).sum() / scale**2)
            continue
        a, b = (np.sort(side[~np.isnan(side)]) / scale for side in sides)
        lost = abs(len(a) / len(sides[0]) - len(b) / len(sides[1]))
        squares.append(lost + (wasserstein(a, b) if len(a) and len(b) else 0.0))
    return np.sqrt(squares)
