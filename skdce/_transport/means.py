"""Finite-sample limits on the means of values of 0 or more."""

import numpy as np
from scipy.optimize import brentq

from .binomial import rows_below, share_limit

_BETS = np.concatenate([0.7 ** np.arange(1, 12), [0.85, 0.98]])[:, None]
_KNOTS = 256
_COUNTS = 512  # at which a tail's binomial limit is computed; others are rounded up to them


def betting_limit(values: np.ndarray, cap: float, failure: float, n: int) -> float:
    """An upper limit on the mean of a population in [0, cap], from n draws distributed as `values`.

    A gambler bets a fixed share of their capital that each draw falls below m. If the mean is m or
    more, the expected capital is at most 1, and so is its average over several shares. By Markov's
    inequality, a capital of 1 / failure rules m out.
    """
    if cap == 0:
        return 0.0
    # Each draw is shared between its two knots. That keeps the mean, and can only lower the capital.
    upper, below = np.modf(np.minimum(values / cap, 1) * _KNOTS)
    below = below.astype(np.intp)
    weights = np.bincount(below, 1 - upper, _KNOTS + 2) + np.bincount(below + 1, upper, _KNOTS + 2)
    shares, counts = np.flatnonzero(weights) / _KNOTS, weights[weights > 0] * (n / len(values))
    offset = np.log(failure / len(_BETS))

    def evidence(mean: float) -> float:
        return np.logaddexp.reduce(np.log1p(_BETS * ((mean - shares) / (1 - mean))) @ counts) + offset

    top = 1 - 1e-9
    if evidence(top) <= 0:
        return cap
    return cap * float(brentq(evidence, shares @ counts / n, top, rtol=1e-7))


def betting_floor(values: np.ndarray, failure: float, n: int) -> float:
    """The lower limit, which needs no cap."""
    top = float(values.max())
    return max(top - betting_limit(top - values, top, failure, n), 0.0)


class TailLimit:
    """An upper limit on the mean of g ≥ 0 with its largest values, a `share` of all, taken as 0.

    That mean is E min(g, c) − c·share at one c, and no more at any other. With a uniform u for each
    draw, E min(g, c) / c is the chance that g > c·u, which has an exact binomial limit. So the largest
    of c·(that limit − share) fails only if the limit fails at the one c.

    It is for samples of m draws, but as wide as n warrant.
    """

    def __init__(self, share: float, m: int, n: int, failure: float, seed: int) -> None:
        self._uniform = 1 - np.random.default_rng(seed).random(m)
        # The count at which the limit passes the share is exact, and those beyond it grow geometrically.
        first = min(np.ceil(rows_below(share, n, failure) * m / n), m)
        self._counts = np.unique(np.ceil(first - 1 + np.geomspace(1, m - first + 1, _COUNTS)).clip(0, m))
        self._first, self._counts = int(first), self._counts.astype(np.intp)
        self._excess = np.maximum(share_limit(self._counts * (n / m), n, failure) - share, 0.0)

    def __call__(self, gaps: np.ndarray, most: float) -> float:
        """For (m,) values, from a population in which none is above `most`."""
        # For c up to the k-th of these, k draws or more have g > c·u.
        reach = np.minimum(np.append(np.inf, np.sort(gaps / self._uniform)[::-1]), most)
        return float(np.max(reach[np.append(self._first, self._counts[:-1] + 1)] * self._excess))
