"""For a goal that any rows can meet, keep the cheapest moves that do and undo the rest."""

import bisect
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from .._certificate.assessment import Assessment, Baseline
from .._goals.goal import Rule
from .._goals.losses import rounded
from .._optimization.objective import Objective
from .._table.rows import Rows
from .budgets import Budgets, Rank

KEEP_NONE = -1.0
KEEP_ALL = float(np.finfo(float).max)
TIE_BREAK = 1e-6  # of a price, by the row's content: a cut can then fall between any two rows
_SPARE = 1.15, 10  # times the kept moves, and so many more
_COSTLY_CUTS = 512  # to choose among where each needs a sliced distance

Cut = float | np.ndarray  # dearer moves are undone. Of several, ascending, every other one keeps them again


class Moves(NamedTuple):
    values: np.ndarray  # (d, n)
    outputs: np.ndarray  # (n,)
    spent: np.ndarray  # (n,) the cost of each row's own move, with its tolls
    price: np.ndarray  # (n,) that for each unit of gain: infinite for none, 0 if the goal needs all rows

    @classmethod
    def from_costs(
        cls, objective: Objective, rows: Rows, values: np.ndarray, outputs: np.ndarray, spent: np.ndarray
    ) -> "Moves":
        goal, cost = objective.goal, objective.cost
        resolution = objective.precision.resolution
        if isinstance(goal, Rule):
            gain = rows.weight * goal.gain(rows.outputs, outputs, resolution)
        elif cost.prices is None:
            return cls(values, outputs, spent, np.zeros_like(spent))
        else:  # a budget may have to undo some
            gain = abs(rounded(outputs, resolution) - rounded(rows.outputs, resolution))
        untied = spent * (1 + TIE_BREAK * rows.key)
        return cls(
            values, outputs, spent, np.divide(untied, gain, out=np.full_like(spent, np.inf), where=gain > 0)
        )

    @classmethod
    def none(cls, factual: np.ndarray, outputs: np.ndarray) -> "Moves":
        return cls(factual, outputs, np.zeros(len(outputs)), np.full(len(outputs), np.inf))

    def keeps(self, cut: Cut) -> np.ndarray:
        return np.searchsorted(cut, self.price) % 2 == 0 if isinstance(cut, np.ndarray) else self.price <= cut

    def kept(self, factual: np.ndarray, cut: Cut) -> np.ndarray:
        """The (d, n) rows with the moves up to the cut. A cell that is NaN in `factual` stays so."""
        return np.where(self.keeps(cut) & ~np.isnan(factual), self.values, factual)

    def price_beyond(self, cut: float) -> float:
        """That of a move somewhat dearer than all up to the cut, even in another sample of such rows."""
        rank = int(_SPARE[0] * np.count_nonzero(self.price <= cut)) + _SPARE[1]
        return float(np.partition(self.price, rank)[rank]) if rank < len(self.price) else np.inf

    def assessed(self, baseline: Baseline, cut: Cut) -> Assessment:
        outputs = np.where(self.keeps(cut), self.outputs, baseline.outputs)
        return Assessment(baseline, lambda: self.kept(baseline.factual, cut), outputs)


def cuts_between(price: np.ndarray, most: int | None = None) -> np.ndarray:
    """Ascending prices to cut at, from no move kept to all, and at `most` about so many."""
    distinct = np.unique(price[np.isfinite(price)])
    middles = (distinct[1:] + distinct[:-1]) / 2
    return np.concatenate([[KEEP_NONE], middles[:: 1 + len(middles) // most if most else 1], [KEEP_ALL]])


def choose_cut(budgets: Budgets, price: np.ndarray, assess: Callable[[Cut], Assessment]) -> float:
    cuts = cuts_between(price)
    cut = float(cuts[best_cut(budgets.on_effect(), cuts, assess)])
    if budgets.both or (budgets.U_x is not None and budgets.load_x(assess(cut)) > 1):
        cuts = np.union1d(cuts_between(price, _COSTLY_CUTS), [cut])
        return float(cuts[best_cut(budgets, cuts, assess)])
    return cut


def best_cut(budgets: Budgets, cuts: Sequence[Cut] | np.ndarray, assess: Callable[[Cut], Assessment]) -> int:
    """Of cuts with rising effect: the first that wants no more, or the one before it if that ranks better."""

    @cache
    def ranked(at: int) -> tuple[bool, Rank]:
        result = assess(cuts[at])
        return budgets.wants_more(result), budgets.rank(result, 1.0)

    enough = bisect.bisect_left(range(len(cuts) - 1), True, key=lambda at: not ranked(at)[0])
    return min(enough, max(enough - 1, 0), key=lambda at: ranked(at)[1])
