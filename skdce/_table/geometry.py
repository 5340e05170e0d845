"""Rows as points in space, for distances: numbers on one axis each, levels on one axis a level."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from .._transport.arrays import Array, namespace
from .._transport.directions import in_runs
from .._transport.sliced import Points, project_points
from .blocks import split_rows
from .schema import Schema

_MAX_DENSE_LEVELS = 32  # up to this many, a matrix product with one-hot columns is faster than a gather
_MAX_ONE_HOT_CELLS = 2**25


@dataclass(frozen=True)
class Geometry:
    centre: np.ndarray  # (d, 1)
    scale: np.ndarray  # (d, 1): what a value, or the one-hot coding of a level, is divided by
    ordered: np.ndarray  # (d,) marks the variables that lie on one axis
    levels: np.ndarray  # (d,) counts the axes of each other variable
    variance: float  # of the factual rows, for an average variable

    @classmethod
    def of(cls, schema: Schema, standardise: bool) -> "Geometry":
        levels = np.array([len(variable.levels) * variable.unordered for variable in schema.variables])
        spread, ordered = schema.ranges.spread, schema.mask("number", "ordered")
        scale = np.asarray(spread if standardise else np.where(levels > 0, np.sqrt(2), 1.0)[:, None])
        variance = float(np.mean((spread / scale)[ordered | (levels > 0)] ** 2))
        return cls(np.asarray(schema.ranges.centre), scale, ordered, levels, variance)

    @property
    def dimension(self) -> int:
        return int(self.ordered.sum() + self.levels.sum())

    def embed_rows(self, matrix: np.ndarray, dtype: type) -> Points:
        """Return the rows of a (d, n) `matrix` as points, centred and scaled before the cast to `dtype`.

        A missing number lies at the centre. A missing level has the axis `dimension`, which is 0 in the
        result of `scale_directions`.
        """
        row_count, ordered = matrix.shape[1], self.ordered.nonzero()[0]
        dense_levels = self.levels * (self.levels <= _MAX_DENSE_LEVELS)
        dense_levels *= dense_levels.cumsum() * row_count <= _MAX_ONE_HOT_CELLS
        coordinates: np.ndarray = np.empty((len(ordered) + dense_levels.sum(), row_count), dtype)
        centre, scale = self.centre[ordered], self.scale[ordered]
        for block in split_rows(row_count, len(ordered)):
            values = matrix[ordered, block]
            values -= centre
            values /= scale
            values[np.isnan(values)] = 0.0
            coordinates[: len(ordered), block] = values
        axes, first_axes = list(range(len(ordered))), len(ordered) + self.levels.cumsum() - self.levels
        for index in dense_levels.nonzero()[0]:
            codes = np.arange(self.levels[index])
            coordinates[len(axes) : len(axes) + len(codes)] = matrix[index] == codes[:, None]
            axes.extend(first_axes[index] + codes)
        gathered = (self.levels > dense_levels).nonzero()[0]
        active_axes = np.empty((len(gathered), row_count), dtype=np.int32)
        for row, index in zip(active_axes, gathered):
            row[:] = np.where(np.isnan(matrix[index]), self.dimension, first_axes[index] + matrix[index])
        return Points(coordinates, np.array(axes, dtype=np.intp), active_axes)

    def scale_directions(self, directions: np.ndarray, dtype: type) -> np.ndarray:
        """Return (k, dimension + 1) directions for `embed_rows`, whose one-hot axes are not scaled."""
        scaled: np.ndarray = np.zeros((len(directions), directions.shape[1] + 1), dtype)
        scale = np.concatenate([np.ones(self.ordered.sum()), self.scale[:, 0].repeat(self.levels)])
        scaled[:, :-1] = directions / scale
        return scaled

    def slices(self, directions: np.ndarray, matrix: np.ndarray) -> Iterator[np.ndarray]:
        """The projections on (k, dimension) directions, a few directions at a time."""
        points = self.embed_rows(matrix, np.float64)
        for batch in in_runs(self.scale_directions(directions, np.float64), matrix.shape[1]):
            yield project_points(batch, points)

    def squared_moves(self, before: Array, after: Array) -> Array:
        """The (d, n) squared length of each cell's move."""
        xp = namespace(before, after)
        moves = xp.where(xp.isnan(before), 0.0, after - before)
        if self.levels.any():
            moves = xp.where(self.levels[:, None] > 0, np.sqrt(2) * (moves != 0), moves)
        return (moves / self.scale) ** 2

    def row_costs(self, before: Array, after: Array) -> Array:
        return self.squared_moves(before, after).sum(axis=0)
