"""The cut for the whole table.

Where rows differ in their gains, the cheapest overshoot a rule by part of the last one, or leave part of a
budget unspent. So rows on both sides of the cut are exchanged, as in the core of a knapsack problem.
"""

from functools import partial

import numpy as np

from .._certificate.assessment import Baseline
from .budgets import Budgets
from .selection import KEEP_ALL, Cut, Moves, best_cut, choose_cut, cuts_between

_NEAR = 32  # rows on each side of the cut, of which
_CORE = 14  # so many are tried in every combination
_MOST_KEPT = 2_000  # with more rows, the last one counts for too little


def final_cut(baseline: Baseline, moves: Moves, known: Cut | None) -> Cut:
    """For the moves of all rows. The loop has made the cut `known` if it saw them all."""
    budgets, assess, goal = Budgets.of(baseline), partial(moves.assessed, baseline), baseline.goal
    if not goal.selective:
        if budgets.load_spend(assess(KEEP_ALL)) <= 1:
            return KEEP_ALL
        cuts = cuts_between(moves.price)
        return float(cuts[best_cut(budgets.on_effect(), cuts, assess)])
    cut = choose_cut(budgets, moves.price, assess) if known is None else known
    uneven = baseline.weights is not None or (baseline.terms.prices is not None and not goal.all_or_nothing)
    if not (uneven and 0 < np.count_nonzero(moves.keeps(cut)) <= _MOST_KEPT):
        return cut
    exchanges = _exchanges(moves, float(cut))
    return min(
        (cut, exchanges[best_cut(budgets, exchanges, assess)]),
        key=lambda own: budgets.rank(assess(own), float(moves.spent @ moves.keeps(own))),
    )


def _exchanges(moves: Moves, cut: float) -> list[Cut]:
    """Cuts that differ from this one in its core: the cheapest for each gain, by rising gain."""
    useful = np.isfinite(moves.price)
    prices, group = np.unique(moves.price[useful], return_inverse=True)  # identical rows go together
    spent = np.bincount(group, moves.spent[useful])
    gains, last = spent / prices, int(np.searchsorted(prices, cut)) - 1
    near = np.arange(max(last - _NEAR, 0), min(last + _NEAR, len(prices)))
    core = near[np.argsort(abs(spent - prices[last] * gains)[near], kind="stable")[:_CORE]]

    totals = np.zeros((2, 1))
    for row in core:
        totals = np.hstack([totals, totals + np.array([[gains[row]], [spent[row]]])])
    order = np.lexsort((totals[1], -totals[0]))
    costs = totals[1, order]
    subsets = order[costs < np.minimum.accumulate(np.append(np.inf, costs[:-1]))][::-1]

    kept = np.repeat([np.concatenate([[True], near <= last, [False]])], len(subsets), axis=0)
    kept[:, 1 + core - near[0]] = subsets[:, None] >> np.arange(len(core)) & 1
    edges = cuts_between(prices)[near[0] : near[-1] + 2]
    return [edges[flips] for flips in np.diff(kept, axis=1)]
