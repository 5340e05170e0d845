"""Wild values: a few so far from the rest that they would set a column's scale and range alone."""

import numpy as np

from .tally import Tally

_TAIL = 0.05  # at most this share of the cells at each end can be wild
_FENCE = 5  # widths of the middle 90%; for a normal column that is 18 standard deviations
_JUMP = 4  # a heavy tail thins out by smaller factors than this,
_INFLATION = 2  # and seldom multiplies the standard deviation by this
_FEWEST_CELLS = 10


def tame_part(tally: Tally) -> Tally:
    """The tally without its wild values."""
    values = tally.values
    # A spike counts once, or every amount in a column of mostly zeros would be wild. It is never wild itself.
    spikes = tally.spikes()
    ranks = np.cumsum(np.where(spikes, 1, tally.counts))
    if ranks[-1] < _FEWEST_CELLS:
        return tally
    tail = max(1, int(_TAIL * ranks[-1]))
    low, middle, high = values[np.searchsorted(ranks, [tail + 1, (ranks[-1] + 1) // 2, ranks[-1] - tail])]
    low, high = values[spikes].min(initial=low), values[spikes].max(initial=high)
    first, end = np.searchsorted(values, [low - _FENCE * (high - low), high + _FENCE * (high - low)])
    if low == high or (first == 0 and end == len(values)):
        return tally
    fenced = tally.part(slice(first, end))
    if tally.moments()[1] >= _INFLATION * fenced.moments()[1]:
        return fenced
    below, above = _before_jump(middle - values[first::-1]), _before_jump(values[end - 1 :] - middle)
    return tally.part(slice(first - below, end + above))


def _before_jump(distances: np.ndarray) -> int:
    """How many of the rising distances after the first come before a jump."""
    return int(np.append(distances[1:] >= _JUMP * distances[:-1], True).argmax())


def wild_mask(values: np.ndarray) -> np.ndarray:
    """Which of the (n,) values, not all missing, are wild."""
    tame = tame_part(Tally.of(values)).values
    return (values < tame[0]) | (values > tame[-1])
