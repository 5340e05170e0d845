"""Kernels for SW² and its DKW bound between two samples of equal size, in NumPy or compiled by XLA."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import jax
import numpy as np

from .arrays import Array, namespace
from .kernels import multiply_serially

_DEVICE_BATCH_CELLS = 2**25  # projections that an accelerator sorts at a time, for each sample


class Points(NamedTuple):
    """m points: dense coordinates, plus one-hot blocks that are stored as the index of their active axis."""

    coordinates: Array  # (p, m)
    coordinate_axes: Array  # (p,) the axis of each row of `coordinates`
    active_axes: Array  # (blocks, m)


@partial(jax.tree_util.register_dataclass, data_fields=["weights"], meta_fields=["lags"])
@dataclass(frozen=True, eq=False)
class BandWeights:
    """Quadrature weights for the DKW bands of m sorted values.

    The edges of a band at level u are the order statistics floor(m(u - epsilon)) and floor(m(u + epsilon)).
    Their indices differ by one of two `lags`, so an integral over u is two weighted sums over slices.
    """

    lags: tuple[int, ...] = ()
    weights: tuple[Array, ...] = ()  # (m - lag,) for each lag, indexed by the lower edge; they sum to 1

    @classmethod
    def from_epsilon(cls, sample_size: int, epsilon: float, trim: float) -> Self:
        """Build the weights of the levels in (trim, 1 - trim). Requires epsilon <= trim < 0.5."""
        lag, fraction = divmod(2 * epsilon * sample_size, 1)
        start, stop = (trim - epsilon) * sample_size, (1 - trim - epsilon) * sample_size
        lags = int(lag), int(lag) + 1
        weights = []
        for sample_lag, interval in zip(lags, ((0, 1 - fraction), (1 - fraction, 1))):
            low, high = (np.clip(np.arange(sample_size - sample_lag) + end, start, stop) for end in interval)
            weights.append((high - low) / (stop - start))
        return cls(lags, tuple(weights))

    def astype(self, dtype: type) -> Self:
        return type(self)(self.lags, tuple(weights.astype(dtype, copy=False) for weights in self.weights))


NO_BANDS = BandWeights()


def project_points(directions: Array, points: Points) -> Array:
    """Return the (k, m) projections of `points` on (k, axes) `directions`."""
    projections = multiply_serially(directions[:, points.coordinate_axes], points.coordinates)
    for axes in points.active_axes:
        projections += directions.take(axes, axis=1, mode="clip")
    return projections


def sum_distances(factual: Array, moved: Array, bands: BandWeights) -> tuple[Array, Array, Array]:
    """Return W², its DKW bound and the bound's floor, each summed over (k, m) sorted projections."""
    xp, sample_size = namespace(factual, moved), factual.shape[1]
    gaps = moved - factual
    estimate, bound, floor = xp.vdot(gaps, gaps) / sample_size, 0.0, 0.0
    for lag, weights in zip(bands.lags, bands.weights):
        low, high = slice(sample_size - lag), slice(lag, None)
        gaps = xp.maximum(moved[:, high] - factual[:, low], factual[:, high] - moved[:, low])
        gaps *= gaps
        bound += (gaps @ weights).sum()
        gaps = factual[:, high] - factual[:, low]
        gaps *= gaps
        floor += (gaps @ weights).sum()
    return estimate, bound, floor


@jax.jit
def sum_distances_on_device(directions: Array, factual: Points, moved: Points, bands: BandWeights) -> Array:
    """Project, sort and apply `sum_distances` in one XLA program. Return the (3,) sums."""
    jnp = jax.numpy
    batch_count = min(
        -(-len(directions) * factual.coordinates.shape[1] // _DEVICE_BATCH_CELLS), len(directions)
    )
    # A zero direction adds 0 to each sum, so padding gives all batches one shape.
    padded = jnp.pad(directions, ((0, -len(directions) % batch_count), (0, 0)))

    def sum_batch(batch: Array) -> Array:
        pair = (jnp.sort(project_points(batch, points), axis=1, stable=False) for points in (factual, moved))
        return jnp.array(sum_distances(next(pair), next(pair), bands))

    with jax.default_matmul_precision("highest"):  # TF32 has 10 bits of mantissa
        return jax.lax.map(sum_batch, padded.reshape(batch_count, -1, padded.shape[1])).sum(axis=0)
