"""SW² between the factual and the counterfactual rows: its precision, its device and what is cached."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np

from ...._support.settings import on_accelerator
from ...._table.blocks import find_changed_rows
from ...._transport.directions import in_runs
from ...._transport.sliced import (
    NO_BANDS,
    BandWeights,
    Points,
    project_points,
    sum_distances,
    sum_distances_on_device,
)
from ...terms import Terms

_KEPT_CELLS = 2**22  # up to this many, the sorted factual projections are cached
_PROJECTED_CELLS = 2**21  # in one matrix product
_CACHED_CELLS = 2**15  # in one call of `sum_distances`, whose temporary arrays then fit in the CPU cache
_DEVICE_CELLS = 2**26  # NumPy needs about a second for this many projections, as XLA does to compile
_MAX_FLOAT64_ROWS = 2_000
_MAX_ROUNDING_ERROR = 1e-3  # of the root of SW²
_MIN_FLOAT32_ESTIMATE = 1e-25  # smaller squares may have underflowed


class SlicedDistance(NamedTuple):
    """Means over the directions."""

    estimate: float
    bound: float
    floor: float


class _Reference(NamedTuple):
    """The factual side of the distance, in one dtype."""

    directions: np.ndarray
    points: Points
    projections: np.ndarray | None  # (k, m) and sorted, for a small table


class Slices:
    """The (d, m) `factual` rows along the certificate's directions."""

    def __init__(self, terms: Terms, factual: np.ndarray) -> None:
        self.terms, self.factual, self.m, self.count = terms, factual, factual.shape[1], len(terms.directions)
        self._references: dict[type, _Reference] = {}

    @property
    def uses_device(self) -> bool:
        return self.m * self.count >= _DEVICE_CELLS and on_accelerator()

    def sw2(self, rows: np.ndarray) -> float:
        return self.compute_distance(rows).estimate

    def compute_distance(
        self, rows: np.ndarray, bands: BandWeights = NO_BANDS, max_bound: float = math.inf
    ) -> SlicedDistance:
        """Return SW² of the (d, m) `rows`, and the DKW bound with `bands`.

        A returned `bound` of at least `max_bound` may be a partial sum, as may its `floor`.

        Large samples are computed in float32. By the triangle inequality, rounding changes the root of SW²
        by at most the root mean square error of the projections. Where that is not negligible, as for tiny
        moves or extreme outliers, the computation is repeated in float64.
        """
        if self.m > _MAX_FLOAT64_ROWS:
            with np.errstate(all="ignore"):
                reference = self._get_reference(np.float32)
                distance = self._compute_means(reference, rows, bands, max_bound)
                if math.isfinite(sum(distance)) and distance.estimate > _compute_resolution(reference):
                    return distance
        return self._compute_means(self._get_reference(np.float64), rows, bands, max_bound)

    def _get_reference(self, dtype: type) -> _Reference:
        if dtype in self._references:
            return self._references[dtype]
        directions = self.terms.geometry.scale_directions(self.terms.directions, dtype)
        points = self.terms.geometry.embed_rows(self.factual, dtype)
        if self.m * self.count > _KEPT_CELLS:
            return _Reference(directions, points, None)
        projections = _sort_in_place(project_points(directions, points))
        return self._references.setdefault(dtype, _Reference(directions, points, projections))

    def _compute_means(
        self, reference: _Reference, rows: np.ndarray, bands: BandWeights, max_bound: float
    ) -> SlicedDistance:
        dtype = reference.directions.dtype.type
        bands = bands.astype(dtype)
        if self.uses_device:
            moved = self.terms.geometry.embed_rows(rows, dtype)
            arguments = jax.device_put((reference.directions, reference.points, moved, bands))
            sums = jax.device_get(sum_distances_on_device(*arguments))
        else:
            sums = np.zeros(3)
            for pair in self._sort_projections(reference, rows):
                for before, after in zip(
                    *(in_runs(part, self.m, _CACHED_CELLS, min_size=1) for part in pair)
                ):
                    needs_bands = sums[1] / self.count < max_bound
                    sums += sum_distances(before, after, bands if needs_bands else NO_BANDS)
        return SlicedDistance(*(sums / self.count).tolist())

    def _sort_projections(
        self, reference: _Reference, rows: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the sorted projections of the factual rows and of `rows`, in batches of directions."""
        geometry, dtype = self.terms.geometry, reference.directions.dtype.type
        if reference.projections is not None:
            after = project_points(reference.directions, geometry.embed_rows(rows, dtype))
            yield reference.projections, _sort_in_place(after)
            return
        # Where most rows are unchanged, those reuse their factual projections.
        changed_indices = np.flatnonzero(find_changed_rows(self.factual, rows))
        is_sparse = 2 * len(changed_indices) < self.m
        moved = geometry.embed_rows(rows.take(changed_indices, axis=1) if is_sparse else rows, dtype)
        for batch in in_runs(reference.directions, self.m, _PROJECTED_CELLS, min_size=8):
            before, after = project_points(batch, reference.points), project_points(batch, moved)
            if is_sparse:
                changed, after = after, before.copy()
                for projections, values in zip(after, changed):
                    projections[changed_indices] = values
            yield _sort_in_place(before), _sort_in_place(after)


def _compute_resolution(reference: _Reference) -> float:
    """Return the least SW² for which the rounding of float32 projections is negligible."""
    coordinates, _, active_axes = reference.points
    squared_norm = float(np.vecdot(coordinates, coordinates).sum()) / coordinates.shape[1] + len(active_axes)
    mean_square = squared_norm / (reference.directions.shape[1] - 1)
    return mean_square * (float(np.finfo(np.float32).eps) / _MAX_ROUNDING_ERROR) ** 2 + _MIN_FLOAT32_ESTIMATE


def _sort_in_place(projections: np.ndarray) -> np.ndarray:
    projections.sort()
    return projections
