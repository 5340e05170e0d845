"""The transport kernels for users' own samples.

Each works under `jax.jit` and `jax.grad`, with all but the samples static. Outside a trace it
computes in float64 and returns a float.
"""

import math
from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any

import jax
import numpy as np

from .._support.parameters import check_parameters
from .._support.random import generator
from .._support.settings import own_settings
from .._transport.arrays import Array, namespace, sort, sortable
from .._transport.bands import UNBOUNDED, Band, band, band_steps, half_width, two_bands, upper_limit
from .._transport.directions import default_count, frames, in_runs
from .._transport.quantiles import merge, quantile, steps, wasserstein


def _in_float64(function: Callable[..., Array]) -> Callable[..., Array]:
    @wraps(function)
    def wrapped(*samples: Any, **options: Any) -> Array:
        if any(isinstance(value, jax.core.Tracer) for value in (*samples, *options.values())):
            return function(*samples, **options)
        with own_settings():
            return float(function(*samples, **options))

    return wrapped


@_in_float64
def wasserstein_squared(a: Any, b: Any, *, trim: float = 0.0) -> Array:
    """The exact squared 2-Wasserstein distance between two samples of numbers, of any sizes.

    `trim` is the share to leave out of each tail.

    >>> wasserstein_squared([0.0, 1.0], [2.0, 3.0])
    4.0
    """
    check_parameters({"trim": trim})
    return wasserstein(_ordered(a, "a"), _ordered(b, "b"), trim)


@_in_float64
def sliced_wasserstein_squared(
    X: Any, Z: Any, *, n_projections: int | None = None, trim: float = 0.0, random_state: Any = None
) -> Array:
    """The mean of W² between two (rows, columns) samples over random orthonormal frames of directions.

    By default there are whole frames, with at least 64 directions and at most 256.

    >>> X = np.random.default_rng(0).normal(size=(100, 4))
    >>> round(sliced_wasserstein_squared(X, X + 1, random_state=0), 9)
    1.0
    """
    check_parameters({"trim": trim})
    count, slices = _slices(X, Z, n_projections, random_state)
    return sum(wasserstein(a, b, trim).sum() for a, b in slices) / count


def dkw_band(
    sample: Any, levels: Any, *, alpha: float = 0.05, support: tuple[float, float] = UNBOUNDED
) -> Band:
    """(low, high) that hold the population's quantiles at all `levels` with probability 1 - alpha."""
    check_parameters({"alpha": alpha})
    ordered = sort(checked(sample, "sample", 1))
    return band(ordered, np.asarray(levels, dtype=float), half_width(len(ordered), alpha), support)


@_in_float64
def wasserstein_ucl(
    sample: Any,
    target: Any,
    *,
    alpha: float = 0.05,
    trim: float | None = None,
    support: tuple[float, float] = UNBOUNDED,
) -> Array:
    """A limit, at confidence 1 - alpha / 2, on the trimmed W² from a sample's population to an exact target.

    `trim` is the band's ε by default. A smaller one needs a finite `support`, or the limit is `inf`.
    """
    check_parameters({"alpha": alpha, "trim": trim or 0})
    ordered, exact = _ordered(sample, "sample"), _ordered(target, "target")
    epsilon = half_width(len(ordered), alpha / 2)
    trim = epsilon if trim is None else trim
    if trim >= 0.5:
        return math.inf
    grid = merge(band_steps(len(ordered), epsilon), steps(len(exact)), trim=trim)
    wanted = quantile(exact, grid.levels)
    return upper_limit(band(ordered, grid.levels, epsilon, support), Band(wanted, wanted), grid)


@_in_float64
def sliced_wasserstein_ucl(
    X: Any,
    Z: Any,
    *,
    alpha: float = 0.05,
    trim: float | None = None,
    n_projections: int | None = None,
    random_state: Any = None,
) -> Array:
    """A limit, at confidence 1 - alpha / 2, on the trimmed SW² between the populations of two samples.

    `trim` is the wider band's ε by default. With a smaller one the limit is `inf`.
    """
    check_parameters({"alpha": alpha, "trim": trim or 0})
    count, slices = _slices(X, Z, n_projections, random_state)
    bands = (two_bands(a, b, alpha / (4 * count), trim) for a, b in slices)
    return sum(math.inf if pair is None else upper_limit(*pair).sum() for pair in bands) / count


def checked(values: Any, name: str, ndim: int) -> Array:
    """Finite numbers with `ndim` dimensions. Under a trace only the shape can be checked."""
    if not isinstance(values, jax.core.Tracer):
        values = np.asarray(values, dtype=float)
        if not np.isfinite(values).all():
            raise ValueError(f"`{name}` contains NaN or infinity.")
    elif values.dtype not in (np.float32, np.float64):  # integers and half floats overflow when squared
        values = values.astype(float)
    if ndim == 1 and values.shape[1:] in ((), (1,)):
        values = values.reshape(-1)
    if values.ndim != ndim or values.size == 0:
        raise ValueError(f"`{name}` must be {ndim}-dimensional and not empty, got shape {values.shape}.")
    return values


def _ordered(values: Any, name: str) -> Array:
    return sort(sortable(checked(values, name, 1)))


def _slices(
    X: Any, Z: Any, count: int | None, random_state: Any
) -> tuple[int, Iterator[tuple[Array, Array]]]:
    """The number of directions, and both samples' sorted projections, a few directions at a time."""
    check_parameters({"n_projections": count, "random_state": random_state})
    names = [list(table.columns) for table in (X, Z) if hasattr(table, "columns")]
    if len(names) == 2 and names[0] != names[1]:
        raise ValueError(
            f"`X` and `Z` must have the same columns in the same order, got {names[0]} and {names[1]}."
        )
    X, Z = sortable(checked(X, "X", 2)), sortable(checked(Z, "Z", 2))
    if X.shape[1] != Z.shape[1]:
        raise ValueError(f"`X` has {X.shape[1]} columns, and `Z` has {Z.shape[1]}.")
    directions = frames(generator(random_state), count or default_count(X.shape[1]), X.shape[1])
    if namespace(X, Z) is not np:
        return len(directions), iter([(sort(directions @ X.T), sort(directions @ Z.T))])
    runs = in_runs(directions, max(len(X), len(Z)))
    return len(directions), zip(_sorted_runs(runs, X), _sorted_runs(runs, Z))


def _sorted_runs(runs: list[np.ndarray], rows: np.ndarray) -> Iterator[np.ndarray]:
    """Each result overwrites the last: fresh memory costs nearly as much as the sort."""
    buffer = np.empty((len(runs[0]), len(rows)))
    for some in runs:
        yield sort(np.matmul(some, rows.T, out=buffer[: len(some)]), overwrite=True)
