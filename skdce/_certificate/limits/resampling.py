"""Asymptotic upper limits by resampling rows."""

import math
from collections.abc import Callable

import numpy as np

from ..._transport.arrays import Array
from ..terms import Terms

_FEWEST = 200
_BEYOND = 5  # replicates above the limit, at the least
_CELLS = 2**21  # gathered at a time


def replicates(statistic: Callable[[np.ndarray], Array], terms: Terms, m: int, width: int) -> np.ndarray:
    """The statistic takes (some, m) row numbers, and gathers `width` values for each."""
    rng, size = np.random.default_rng(terms.seed), max(1, _CELLS // (m * width))
    total = max(_FEWEST, math.ceil(_BEYOND / terms.failure))
    counts = (min(size, total - start) for start in range(0, total, size))
    draws = (np.stack([rng.integers(m, size=m) for _ in range(count)]) for count in counts)
    return np.concatenate([np.asarray(statistic(picks)) for picks in draws])


def percentile_limit(estimate: float, replicates: np.ndarray, failure: float, share: float) -> float:
    """Their upper quantile, never below the estimate, from this `share` of the rows that it is meant for."""
    upper = float(np.sort(replicates)[math.ceil((len(replicates) + 1) * (1 - failure)) - 1])
    return estimate + math.sqrt(share) * max(upper - estimate, 0.0)
