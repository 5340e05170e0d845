"""What every limit on the data offers."""

import math
from typing import NamedTuple

from ...._transport.arrays import Array
from ..limit import Limit
from .slices import Slices


class Cap(NamedTuple):
    """On the squared move of a row."""

    size: float
    enforced: bool  # whether the map holds new rows to it


NO_CAP = Cap(math.inf, enforced=False)


class DataLimit:
    """As wide as `n` rows warrant, and failing with this probability."""

    costly = False  # whether it takes much longer than its estimate
    tighter = ""  # what to suggest for a budget below its floor
    floor = 0.0

    def __init__(self, slices: Slices, n: int, failure: float) -> None:
        self.slices, self.terms, self.n, self.failure = slices, slices.terms, n, failure

    def __call__(self, rows: Array, cap: Cap) -> tuple[float, Limit]:
        """SW² of the (d, m) rows, and its limit."""
        raise NotImplementedError

    def cap(self, factual: Array, rows: Array, *, selected: bool = False) -> Cap:
        """For the map that gave these fitted rows. It has `selected` them if it undoes the dearest moves."""
        return NO_CAP
