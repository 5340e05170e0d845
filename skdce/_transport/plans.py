"""One-dimensional optimal transport plans as polynomials, which a row evaluates without a gather."""

from typing import NamedTuple

import numpy as np

from .arrays import Array
from .directions import frames
from .kernels import multiply_rows, multiply_serially

_COEFFICIENT_COUNT = 4  # a cubic
_MAX_DIRECTION_COUNT = 256
_RIDGE = 1e-3  # keeps the least-squares fit defined for fewer distinct projections than coefficients


class SlicedPlan(NamedTuple):
    """The displacement along each of k directions, as a function of the projection. Arrays are float32."""

    directions: Array  # (k, n_features), orthonormal
    center: Array  # (k, 1), of the projections
    width: Array  # (k, 1)
    coefficients: Array  # (_COEFFICIENT_COUNT, k, 1), in ascending order of degree

    def compute_displacement(self, rows: Array) -> Array:
        """Return the sum over the directions of the displacements of (n_features, n_rows) `rows`."""
        argument = _compress_projections(multiply_rows(self.directions, rows), self.center, self.width)
        displacement = self.coefficients[-1]
        for degree in reversed(range(_COEFFICIENT_COUNT - 1)):
            displacement = displacement * argument + self.coefficients[degree]
        return multiply_rows(self.directions.T, displacement)


def draw_frame(rng: np.random.Generator, feature_mask: np.ndarray) -> np.ndarray:
    """Return random orthonormal directions in the features of the (n_features,) `feature_mask`."""
    dimension = int(feature_mask.sum())
    directions = np.zeros((max(1, min(dimension, _MAX_DIRECTION_COUNT)), len(feature_mask)), np.float32)
    if dimension:
        directions[:, feature_mask] = frames(rng, len(directions), dimension)
    return directions


def compute_plan(directions: np.ndarray, source: np.ndarray, target: np.ndarray) -> SlicedPlan:
    """Match the sorted projections of two (n_features, n_rows) float32 samples, and fit the displacements."""
    projections = np.sort(multiply_serially(directions, source))
    displacements = np.sort(multiply_serially(directions, target)) - projections
    center = projections.mean(axis=1, keepdims=True)
    width = 2 * projections.std(axis=1, keepdims=True) + np.float32(1e-9)
    argument = _compress_projections(projections, center, width)
    basis = np.ones((len(directions), _COEFFICIENT_COUNT, source.shape[1]), np.float32)
    for degree in range(1, _COEFFICIENT_COUNT):
        basis[:, degree] = basis[:, degree - 1] * argument
    gram = basis @ basis.transpose(0, 2, 1) + _RIDGE * np.eye(_COEFFICIENT_COUNT)
    coefficients = np.linalg.solve(gram, basis @ displacements[:, :, None])
    return SlicedPlan(directions, center, width, coefficients.transpose(1, 0, 2).astype(np.float32))


def _compress_projections(projections: Array, center: Array, width: Array) -> Array:
    """Map projections into (-1, 1), so that the polynomials stay bounded on outliers."""
    offsets = projections - center
    return offsets / (abs(offsets) + width)
