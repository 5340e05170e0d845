"""Split a change of output among the variables, by sampled Shapley orders on the real model."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .changes import CUT, RAISE, WAYS, ways
from .pairs import Pairs, some

_FEWEST_ROWS = 64
_MOST_ORDERS = 16
_SMALL_STEPS = 2**12  # a small table gets more orders a row, up to about this many steps
_TABLE_ORDERS = 16


@dataclass(frozen=True, eq=False)
class Walks:
    """Rows taken to their counterparts a cell at a time, in random orders. Arrays have an entry a step."""

    pairs: Pairs
    row: np.ndarray
    variable: np.ndarray
    start: np.ndarray  # the output before the step
    end: np.ndarray
    orders: int  # for each row that walks
    weight: float  # of one step in a mean over all rows

    def parts(self, gains: np.ndarray) -> np.ndarray:
        """(d, WAYS): the mean over all rows of what the steps gain, by their variable and way."""
        sums = np.bincount(WAYS * self.variable + self.way, gains, minlength=WAYS * len(self.pairs.before))
        return self.weight * sums.reshape(-1, WAYS)

    def mean_parts(self, true_moves: np.ndarray, factors: np.ndarray | None = None) -> np.ndarray:
        """The parts of the change in the mean output, with each output times its row's factor.

        `true_moves` has the exact (d, WAYS) parts of the change in that mean of each variable, or NaN. What
        the sampled steps miss of it is priced at their own slope, so a linear model's parts have no
        sampling error.
        """
        factor, gains = 1.0 if factors is None else factors[self.row], self.end - self.start
        missed = np.nan_to_num(true_moves - self.parts(factor * self.moves))
        return self.parts(factor * gains) + self.slopes(gains, factor) * missed

    def slopes(self, gains: np.ndarray, factor: np.ndarray | float = 1.0) -> np.ndarray:
        """Of the gains on the steps' moves, by variable and way."""
        squares = self.parts(abs(factor) * self.moves**2)
        return self.parts(abs(factor) * gains * self.moves) / np.where(squares > 0, squares, 1.0)

    def crossings(self, threshold: float) -> np.ndarray:
        """What each step adds to the count of outputs above `threshold`."""
        return 1.0 * (self.end > threshold) - (self.start > threshold)

    @cached_property
    def moves(self) -> np.ndarray:
        return np.nan_to_num(
            self.pairs.after[self.variable, self.row] - self.pairs.before[self.variable, self.row]
        )

    @cached_property
    def way(self) -> np.ndarray:
        return ways(self.pairs)[self.variable, self.row]

    def statistic_parts(self, statistic: Callable[[np.ndarray], float]) -> np.ndarray:
        """For a statistic that is no mean: add all rows' parts to their outputs, a variable at a time."""
        d, rng = len(self.pairs.before), self.pairs.rng()
        walked, place = np.unique(self.row, return_inverse=True)
        still = np.flatnonzero(~self.pairs.changed.any(axis=0))
        share = len(walked) / max(1, len(self.pairs) - len(still))
        rows = np.concatenate([walked, some(rng, still, round(share * len(still)) if len(walked) else 1)])
        gains = np.zeros((d, len(rows)))
        np.add.at(gains, (self.variable, place), (self.end - self.start) / self.orders)
        parts = np.zeros(d)
        for _ in range(_TABLE_ORDERS // 2):
            order = rng.permutation(d)
            for way in (order, order[::-1]):
                path = self.pairs.outputs_before[rows] + np.cumsum(gains[way], axis=0)
                parts[way] += np.diff([statistic(self.pairs.outputs_before[rows]), *map(statistic, path)])
        return parts / _TABLE_ORDERS


def walk(pairs: Pairs, cells: int) -> Walks:
    """Walk every changed row, or as many as the model can read in about `cells` cells.

    Each order is also walked backwards, which is exact for interactions between two variables.
    """
    rng, counts = pairs.rng(), pairs.changed.sum(axis=0)
    moved, total = np.flatnonzero(counts), max(1, int(counts.sum()))
    affordable = len(moved) * cells // (2 * total * pairs.width)
    chosen = some(rng, moved, max(_FEWEST_ROWS, affordable))
    repeats = int(np.clip(_SMALL_STEPS // (2 * total), 1, _MOST_ORDERS // 2))
    rows = np.tile(chosen, 2 * repeats)
    keys = rng.random((len(rows) // 2, len(pairs.before)))
    order = np.where(pairs.changed.T[rows], np.vstack([keys, -keys]), np.inf).argsort(axis=1)
    turn = np.ascontiguousarray(order.argsort(axis=1).T, dtype=np.int16)
    walker, step = np.nonzero(np.arange(len(pairs.before)) < counts[rows, None])
    row = rows[walker]

    inner = np.flatnonzero(step < counts[row] - 1)  # the last step ends at a known output
    end = pairs.outputs_after[row]
    end[inner] = pairs.response.on_each(
        len(inner),
        pairs.width,
        lambda part: pairs.blend(
            turn.take(walker[inner[part]], axis=1) <= step[inner[part]], row[inner[part]]
        ),
    )
    end = _carried(np.where(np.isnan(end) & (step == 0), pairs.outputs_before[row], end))
    start = np.where(step == 0, pairs.outputs_before[row], np.roll(end, 1))
    weight = len(moved) / max(1, len(rows)) / len(pairs)
    return Walks(pairs, row, order[walker, step], start, end, 2 * repeats, weight)


def mean_moves(pairs: Pairs, factors: np.ndarray | float = 1.0) -> np.ndarray:
    """(d, WAYS): the raises and the cuts of each number, as means over all rows times their factors."""
    moves, found = np.nan_to_num(pairs.after - pairs.before), np.full((len(pairs.before), WAYS), np.nan)
    for way, part in ((RAISE, np.maximum), (CUT, np.minimum)):
        found[:, way] = (part(moves, 0.0) * factors).mean(axis=1)
    return np.where([[own.ranked and not own.labels] for own in pairs.wordings], found, np.nan)


def _carried(outputs: np.ndarray) -> np.ndarray:
    """Where the model has no answer for a half-changed row, the previous answer stands."""
    known = np.where(np.isnan(outputs), 0, np.arange(len(outputs)))
    return outputs[np.maximum.accumulate(known)]
