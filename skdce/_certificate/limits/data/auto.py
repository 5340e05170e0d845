"""The lesser of the paired and the DKW limit. They share the chance to fail, so both hold at once."""

from ...._transport.arrays import Array
from ..limit import Limit
from .base import Cap
from .dkw import SlicedBands
from .paired import PairedMoves
from .slices import Slices

_BANDS_SHARE = 0.2  # they divide it among a hundred bands anyway, so a small share hardly widens them


class LesserLimit(PairedMoves):
    def __init__(self, slices: Slices, n: int, failure: float) -> None:
        super().__init__(slices, n, (1 - _BANDS_SHARE) * failure)
        self._bands = SlicedBands(slices, n, _BANDS_SHARE * failure)

    def __call__(self, rows: Array, cap: Cap) -> tuple[float, Limit]:
        paired = self.limit(rows, cap)
        estimate, banded = self._bands.compute_limit(rows, max_value=paired.value)
        return estimate, banded if banded.value < paired.value else paired
