"""A finite-sample upper limit on a weighted mean, E[w·v] / E[w], of values in [0, 1]."""

import math

import numpy as np

_BETS = 2.0 ** np.arange(-2, 3)[:, None]  # times the one that suits a share of a half
_BOLDEST = 0.9  # beyond this, the bound on a bet's logarithm is too loose
_HALVINGS = 24


class RatioLimit:
    """For samples of m draws, but as wide as n warrant. Weights count up to `cap`, and have about this
    mean `square`.

    If the mean is μ or more, X = w·(μ − v) / (cap·(1 − μ)) has a mean of at most 0, and is at least −1.
    So the capital Π(1 + b·X) of a bet b rules μ out when it reaches 1 / failure, as in `betting_limit`.
    Fan's inequality, log(1 + b·X) ≥ b·X + (b + log(1 − b))·X², brings that down to five sums.
    """

    def __init__(self, cap: float, square: float, m: int, n: int, failure: float) -> None:
        self._cap, self._rows, self._capital = cap, n / m, len(_BETS) / failure
        self._bets = np.minimum(_BETS * cap * math.sqrt(-2 * math.log(failure) / (n * square)), _BOLDEST)

    def mean(self, values: np.ndarray, weights: np.ndarray) -> float:
        counted = np.minimum(weights / self._cap, 1.0)
        low, high = counted * (1 - values), counted * values
        sums = np.array([low.sum(), high.sum(), low @ low, low @ high, high @ high])
        return float(self._limits(sums[:, None], np.average(values, weights=weights))[0])

    def shares(self, weights: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """For values that are 1 in the first so many rows, and 0 in the others."""
        counted = np.minimum(weights / self._cap, 1.0)
        full, first, second = (np.append(0.0, part.cumsum()) for part in (weights, counted, counted**2))
        high, squares = first[counts], second[counts]
        sums = np.array([first[-1] - high, high, second[-1] - squares, 0 * high, squares])
        return self._limits(sums, full[counts] / full[-1])

    def _limits(self, sums: np.ndarray, estimates: np.ndarray) -> np.ndarray:
        """Where the heavier weights at hand raise the `estimates`, they raise the limits as much."""
        (low, high, lows, both, highs), bets = sums * self._rows, self._bets
        curve = -bets - np.log1p(-bets)
        # With t = μ / (1 − μ), the logarithm of the capital is above a parabola. It grows on past the top.
        constant, slope, bend = -bets * high - curve * highs, bets * low + 2 * curve * both, curve * lows
        top = np.divide(slope, 2 * bend, out=np.zeros_like(slope), where=bend > 0)
        limits = np.ones(len(low))
        for halving in range(1, _HALVINGS + 1):
            tried = limits - 0.5**halving
            t = np.minimum(tried / (1 - tried), top)
            capital = np.exp(np.minimum(constant + t * (slope - t * bend), 50.0)).sum(axis=0)
            limits = np.where(capital >= self._capital, tried, limits)
        return np.minimum(limits + np.maximum(estimates - high / (low + high), 0.0), 1.0)
