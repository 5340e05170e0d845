"""A limit on SW² from resampled pairs of rows."""

import jax
import numpy as np

from ...._transport.arrays import Array, sort
from ...._transport.quantiles import wasserstein
from ..limit import Limit
from ..resampling import percentile_limit, replicates
from .base import Cap, DataLimit


class ResampledRows(DataLimit):
    costly = True

    def __call__(self, rows: Array, cap: Cap) -> tuple[float, Limit]:
        terms, slices = self.terms, self.slices
        xp = jax.numpy if slices.uses_device else np

        def summed(*pair: Array) -> np.ndarray:
            moved, factual = (xp.asarray(part.astype(np.float32)) for part in pair)

            def distances(picks: np.ndarray) -> Array:
                return wasserstein(*(sort(xp.take(part, picks, axis=1)) for part in (moved, factual))).sum(
                    axis=0
                )

            return replicates(distances, terms, slices.m, len(moved))

        projected = (terms.geometry.slices(terms.directions, matrix) for matrix in (rows, slices.factual))
        estimate, found = slices.sw2(rows), np.sum(list(map(summed, *projected)), axis=0) / slices.count
        limit = percentile_limit(estimate, found, self.failure, slices.m / self.n)
        return estimate, Limit(limit, 0.0, 0.0, "bootstrap")
