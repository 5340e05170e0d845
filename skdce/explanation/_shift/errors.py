"""How far sampling alone could move each column's part of a shift."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import stats

from ..._table.stacking import take_cells
from .._core.effects import Walks
from .._core.pairs import some
from .pairs import BorrowedPairs

_ROWS = (64, 1_000)  # of each table, in which every variable is swapped
_CELLS = 2**22  # that the model reads for that, within those bounds
_SPAN = 0.05  # of levels, on each side of a quantile: its slope is read there


@dataclass(frozen=True, eq=False)
class SamplingErrors:
    """A part is about a difference of two means, each of what one variable adds to a row's output.

    Give a row another's cell from the same table: half the mean square of the change is at least the variance
    of what that variable adds (Jansen's estimator of a total effect).
    """

    walks: Walks
    outputs: tuple[np.ndarray, np.ndarray]  # of both tables
    swaps: list[np.ndarray]  # for each, (1 + d, m): some rows' outputs, and those with each variable swapped
    alpha: float

    @classmethod
    def of(cls, pairs: BorrowedPairs, walks: Walks, later: np.ndarray, alpha: float) -> Self:
        rng, count, outputs, swaps = pairs.rng(), len(pairs.before), (pairs.outputs_before, later), []
        for start, own in zip((0, len(pairs)), outputs):
            picks = some(rng, np.arange(len(own)), int(np.clip(_CELLS // (count * pairs.width), *_ROWS)))
            rows, variable = np.tile(start + picks, count), np.repeat(np.arange(count), len(picks))
            swaps.append(
                np.vstack(
                    [
                        own[picks],
                        _swapped(
                            pairs, rows, variable, start + rng.integers(len(own), size=len(rows))
                        ).reshape(count, -1),
                    ]
                )
            )
        return cls(walks, outputs, swaps, alpha)

    def half_widths(self, threshold: float | None, quantile: float | None) -> np.ndarray:
        """Of the (d,) intervals for the parts of a rate, of a quantile, or else of the mean."""
        walks, factor = self.walks, 1.0
        # A quantile's error is that of the rate there, times the slope of the quantile function.
        if quantile is not None:
            levels = np.clip([quantile - _SPAN, quantile, quantile + _SPAN], 0, 1)
            low, threshold, high = np.mean([np.quantile(own, levels) for own in self.outputs], axis=0)
            factor = (high - low) / np.ptp(levels)
        values = (
            self.swaps
            if threshold is None
            else [np.where(np.isnan(own), np.nan, own > threshold) for own in self.swaps]
        )
        variance = sum(
            (np.nan_to_num(own[1:] - own[0]) ** 2).mean(axis=1) / 2 / len(outputs)
            for own, outputs in zip(values, self.outputs)
        )
        # The steps vary beyond what their slopes explain. That counts where only some rows are walked, and
        # where swaps show nothing, as for a column that has one value in each table.
        gains = walks.end - walks.start if threshold is None else walks.crossings(threshold)
        if threshold is None:
            gains = gains - walks.slopes(gains)[walks.variable, walks.way] * walks.moves
        spread, n = walks.parts(gains**2).sum(axis=1) - walks.parts(gains).sum(axis=1) ** 2, len(walks.pairs)
        variance = np.maximum(variance, spread / n) + spread * max(walks.weight * walks.orders - 1 / n, 0.0)
        return stats.norm.isf(self.alpha / 2) * factor * np.sqrt(np.maximum(variance, 0.0))


def _swapped(pairs: BorrowedPairs, rows: np.ndarray, variable: np.ndarray, donors: np.ndarray) -> np.ndarray:
    """The outputs of these rows of both tables, each with one variable from its donor."""

    def built(part: np.ndarray) -> object:
        sources = np.where(pairs.owner[:, None] == variable[part], donors[part], rows[part])
        return take_cells(pairs.both.frame, sources, rows[part])

    return pairs.response.on_each(len(rows), pairs.width, built)
