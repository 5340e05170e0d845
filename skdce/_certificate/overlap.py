"""Whether rows are new to a fitted map, though they may have been cast, rounded or renumbered."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from .._table.blocks import split_rows
from .._table.schema import Table
from .._transport.kernels import multiply_serially

_AXES = 4  # random ones, along which space is cut into cells
_WIDTHS = (2.0**-36, 2.0**-13, 2.0**-9, 2.0**-5, 2.0**-2)  # of cells, in standard deviations: equal to near
_KEPT_ROWS = 50_000  # of a larger table, only some cells are kept
_CHANCE = 1e-4  # at each width, of taking new rows for old
_TILTS = 2.0 ** np.arange(-6, 4)[:, None]  # to try in Chernoff's bound
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2**64 divided by the golden ratio


@dataclass(frozen=True, eq=False)
class SeenRows:
    """The hashes of the cells that the fitted rows lie in. It holds no rows."""

    n: int
    weights: np.ndarray  # (_AXES, d)
    cells: list[np.ndarray]  # for each width
    distinct: bool  # whether one column alone tells the rows apart, so that none repeats by chance

    @classmethod
    def of(cls, table: Table) -> Self:
        """A column of whole numbers that seldom repeat may be a serial number, and does not count."""
        schema, some = table.schema, table.matrix[:, :_KEPT_ROWS]
        serial = schema.mask("number", "identifier") & (2 * (np.ptp(some, axis=1) + 1) > some.shape[1])
        for index in np.flatnonzero(serial):
            serial[index] = (some[index] == np.rint(some[index])).all()
        # Distinct values matter only in a possible serial number, or if `some` is the whole table.
        needs_count, values = serial | (len(table) <= _KEPT_ROWS), np.zeros(len(some), dtype=int)
        values[needs_count] = np.count_nonzero(np.diff(np.sort(some[needs_count])) > 0, axis=1) + 1
        serial &= 2 * values > some.shape[1]
        counts = ~serial | serial.all()
        weights = np.random.default_rng(0).normal(size=(_AXES, len(some))) * counts / np.sqrt(counts.sum())
        weights /= schema.ranges.spread.T
        cells = _cells(table, weights, len(table))
        return cls(len(table), weights, cells, bool((values[counts] == len(table)).any()))

    def are_new(self, table: Table) -> bool:
        """False for a part of the fitted rows, and for more rows in their cells than chance explains."""
        counts = list(map(_counts, self.cells, _cells(table, self.weights, self.n)))
        old, new = counts[0]
        if (new.any() and (new <= old).all()) or (self.distinct and (old * new).any()):
            return False
        return all(_chance(old, new, len(table) / (len(table) + self.n)) > _CHANCE for old, new in counts)


def _cells(table: Table, weights: np.ndarray, fitted: int) -> list[np.ndarray]:
    points = np.empty((_AXES, len(table)))
    for block in split_rows(len(table), len(table.matrix)):
        centred = table.matrix[:, block] - table.schema.ranges.centre
        centred[np.isnan(centred)] = 0.0
        points[:, block] = multiply_serially(weights, centred)
    kept = min(2**64 * _KEPT_ROWS // fitted, 2**64 - 1)
    return [np.sort(cells[cells <= kept]) for cells in (_hash_cells(points, width) for width in _WIDTHS)]


def _hash_cells(points: np.ndarray, width: float) -> np.ndarray:
    """Return a 64-bit hash of the grid cell of each of the (_AXES, n) `points`."""
    hashes = np.full(points.shape[1], _HASH_MULTIPLIER)
    for block in split_rows(len(hashes), _AXES):
        state = hashes[block]
        for corners in np.floor(points[:, block] / width) + 0.0:  # adding 0.0 turns -0.0 into 0.0
            state ^= corners.view(np.uint64)
            for _ in range(2):  # the shift brings the exponent's bits down, and the product spreads them
                state ^= state >> np.uint64(32)
                state *= _HASH_MULTIPLIER
    return hashes


def _counts(old: np.ndarray, new: np.ndarray) -> list[np.ndarray]:
    """Of fitted and of other rows, in each cell that has any."""
    cells, places = np.unique(np.concatenate([old, new]), return_inverse=True)
    return [np.bincount(part, minlength=len(cells)) for part in np.split(places, [len(old)])]


def _chance(old: np.ndarray, new: np.ndarray, share: float) -> float:
    """A bound on the chance of so many pairs of an old and a new row, if each is new with this `share`."""
    if not (pairs := np.minimum(old, new).sum()):
        return 1.0
    sizes, cells = np.unique(old + new, return_counts=True)
    starts, size = np.cumsum(sizes + 1) - sizes - 1, np.repeat(sizes, sizes + 1)
    drawn = np.arange(len(size)) - np.repeat(starts, sizes + 1)
    ways = special.gammaln(size + 1) - special.gammaln(drawn + 1) - special.gammaln(size - drawn + 1)
    logs = ways + drawn * np.log(share) + (size - drawn) * np.log1p(-share)
    moments = np.logaddexp.reduceat(logs + _TILTS * np.minimum(drawn, size - drawn), starts, axis=1)
    return float(np.exp(min((moments @ cells - _TILTS[:, 0] * pairs).min(), 0.0)))
