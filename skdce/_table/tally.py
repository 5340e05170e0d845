"""A column as its distinct values and how often each occurs."""

from typing import NamedTuple

import numpy as np

_NEW_VALUES = 0.05  # the chance of a new value, up to which a column counts as a list of values
_SPIKE = 0.2  # the share of the cells that makes one value of a quantity a level of its own


class Tally(NamedTuple):
    values: np.ndarray  # ascending
    counts: np.ndarray

    @classmethod
    def of(cls, cells: np.ndarray) -> "Tally":
        """Missing cells are left out."""
        ordered = np.sort(cells)
        ordered = ordered[: np.searchsorted(ordered, np.nan)]
        edges = np.ones(len(ordered) + 1, dtype=bool)
        edges[1:-1] = ordered[1:] != ordered[:-1]
        if edges.all():  # all values are distinct, so the counts need no memory
            return cls(ordered, np.broadcast_to(np.intp(1), len(ordered)))
        starts = np.flatnonzero(edges)
        return cls(ordered[starts[:-1]], starts[1:] - starts[:-1])

    def part(self, which: np.ndarray | slice) -> "Tally":
        return Tally(self.values[which], self.counts[which])

    def moments(self) -> tuple[float, float]:
        """The mean and the standard deviation."""
        size = float(max(-self.values[0], self.values[-1])) or 1.0  # so that no square overflows
        values, shares = self.values / size, self.counts / self.counts.sum()
        mean = float((values * shares).sum())
        values -= mean
        values *= values
        values *= shares
        return size * mean, size * float(np.sqrt(values.sum()))

    def spikes(self) -> np.ndarray:
        return (self.counts >= _SPIKE * self.counts.sum()) & (self.counts > 2)

    def is_complete(self) -> bool:
        """Whether a new row would hardly bring a new value.

        Good and Turing put that chance at the share of cells whose value occurs once. The commonest
        value is left out, or a column of zeros and a few amounts would pass.
        """
        once, others = np.count_nonzero(self.counts == 1), self.counts.sum() - self.counts.max()
        repeats = 2 * len(self.values) <= others
        return len(self.values) == 2 or bool(repeats and once <= 1 + _NEW_VALUES * others)
