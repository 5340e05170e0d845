"""Random directions to slice along."""

import numpy as np

from .arrays import Array

_FEWEST, _MOST = 64, 256
_MOST_CELLS = 2**24  # of all directions together
_RUN_CELLS = 2**18


def frames(rng: np.random.Generator, count: int, dimension: int) -> np.ndarray:
    """(count, dimension) unit directions, each run of `dimension` of them orthonormal.

    A whole frame measures a shift of the mean exactly, which independent directions do not.
    """
    if count * dimension > _MOST_CELLS:
        raise ValueError(
            f"`n_projections` may be at most {_MOST_CELLS // dimension:,} for {dimension:,} columns and "
            f"levels, got {count:,}."
        )
    size = min(count, dimension)
    q, r = np.linalg.qr(rng.standard_normal((-(-count // size), dimension, size)))
    uniform = q * np.sign(np.diagonal(r, axis1=1, axis2=2))[:, None, :]
    return uniform.transpose(0, 2, 1).reshape(-1, dimension)[:count]


def default_count(dimension: int) -> int:
    """Whole frames that give at least 64 directions, and at most 256."""
    return 1 if dimension == 1 else min(-(-_FEWEST // dimension) * dimension, _MOST)


def in_runs(directions: Array, n: int, cells: int = _RUN_CELLS, min_size: int = 4) -> list[Array]:
    """The directions a few at a time, so that projections of n rows have about so many `cells`."""
    size = max(min_size, cells // n)
    return [directions[start : start + size] for start in range(0, len(directions), size)]
