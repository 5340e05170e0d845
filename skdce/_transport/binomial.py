"""Exact limits from the binomial distribution."""

import numpy as np
from scipy import special, stats

from .arrays import Array


def share_limit(count: Array, n: float, failure: float) -> Array:
    """The Clopper-Pearson upper limit on a share, from `count` rows of n."""
    return np.where(count < n, special.betainccinv(count + 1, np.maximum(n - count, 1e-9), failure), 1.0)


def rows_below(level: float, n: int, failure: float) -> int:
    """The most k for which k of n rows lie at or below the quantile at `level`, but for this chance."""
    return int(stats.binom.ppf(failure, n, level)) if level else 0
