"""The last part of a step: the rule for λ, the weight of the outputs against the distance."""

import math
from typing import NamedTuple

_GAIN = 0.5  # under a linear model, W² falls as 1 / λ²
_GAINS = (0.25, 30.0)  # a limit that is mostly floor hardly answers to λ, and needs a high gain
_GROW, _SHRINK = 1.5, 0.6  # their product is below 1, so that a swing dies out
_SMALL_CHANGE = 0.7  # in log λ; after a larger one the rows lag, which says nothing about the gain
_RANGE = 25.0  # how far log λ may go from its start: beyond, an unreachable goal would overflow it


class Multiplier(NamedTuple):
    """Moves log λ by a signal, at a gain that grows while its sign lasts and shrinks when it turns."""

    first: float
    most: float  # by which log λ changes in a step
    change: float = 0.0  # of log λ so far
    gain: float = _GAIN
    signal: float = 0.0  # the last one
    rises: int = 0  # steps before the signal first turned
    turned: bool = False
    steady: int = 0  # steps in which it changed by less than the most

    @property
    def value(self) -> float:
        return self.first * math.exp(self.change)

    @property
    def eta(self) -> float:
        """λ as the paper's weight in (0, 1)."""
        return 1 / (1 + math.exp(-self.change))

    def balanced(self, signal: float) -> "Multiplier":
        gain, turned = self.gain, self.turned or signal <= 0
        if signal * self.signal < 0:
            gain = max(gain * _SHRINK, _GAINS[0])
        elif signal * self.signal > 0 and abs(gain * signal) < _SMALL_CHANGE:
            gain = min(gain * _GROW, _GAINS[1])
        change = self.change + max(-self.most, min(gain * signal, self.most))
        return self._replace(
            change=max(-_RANGE, min(change, _RANGE)),
            gain=gain,
            signal=signal,
            rises=self.rises + (not turned),
            turned=turned,
            steady=self.steady + (abs(gain * signal) < self.most),
        )
