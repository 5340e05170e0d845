"""Effect against distance, from one run of the loop in which λ starts low and rises slowly."""

from collections.abc import Iterator

import numpy as np

from .._certificate.assessment import Assessment
from .budgets import Budgets
from .exchange import final_cut
from .loop import Iterate, advance, start
from .multiplier import Multiplier
from .problem import Problem
from .selection import Cut, Moves, cuts_between
from .solve import solve
from .stopping import Progress

_FIRST_LEFT = 0.95  # of the way to the goal, at the first point
_MOST_STEPS = 200
_CUTS = 40  # points, where the cut alone sets the effect
_PRICED_STEPS = 24  # from the first λ to that of the answer,
_PRICED_RANGE = 1e5  # but to no more times the first


def sweep(rng: np.random.Generator, problem: Problem) -> Iterator[Assessment]:
    """Assessments from no change to the most effect that can be had."""
    budgets, options = Budgets.of(problem.baseline), problem.options
    last = start(problem, Multiplier(problem.multiplier_leaving(_FIRST_LEFT), options.frontier_log_step))
    yield (point := last.result.kept)
    if point.reached:
        return
    if problem.objective.goal.all_or_nothing:
        flow, moves, *_ = solve(rng, problem, _MOST_STEPS, verbose=False)
        for cut in np.union1d(cuts_between(moves.price, _CUTS), flow.cut)[1:]:
            yield (point := moves.assessed(problem.baseline, cut))
            if point.reached and point.ucl_y == 0:
                return
        return
    if problem.objective.cost.prices is not None:
        yield from _by_spend(rng, problem, budgets, last)
        return
    progress = Progress(
        budgets.rank(point, 0.0),
        options.n_iter_no_change,
        problem.tolerance * options.frontier_log_step / options.max_log_step,
    )
    while len(last.steps) < _MOST_STEPS and not progress.settled and point.w2 > problem.baseline.tolerated:
        last = advance(rng, problem, budgets, last)
        yield (point := last.result.kept)
        progress.keeps(budgets.rank(point, 0.0), last.multiplier.signal)


def _by_spend(
    rng: np.random.Generator, problem: Problem, budgets: Budgets, last: Iterate
) -> Iterator[Assessment]:
    """Under prices, the effect rises in jumps with λ. Cuts fill in the jumps, and the cheapest stay."""
    end = solve(rng, problem, _MOST_STEPS, verbose=False)
    first = last.multiplier.value
    baseline = problem.baseline
    if not end.flow.iterations:
        return
    runs = [(end.moves, float(end.flow.cut))]
    for value in np.geomspace(
        first, np.clip(end.flow.iterations[-1].multiplier, first, first * _PRICED_RANGE), _PRICED_STEPS
    ):
        last = advance(rng, problem, budgets, last._replace(multiplier=Multiplier(value, 0.0)))
        runs.append((last.result.moves, last.result.cut))
    points: list[tuple[Moves, Cut]] = [
        (moves, cut)
        for moves, most in runs
        for cut in [*(own for own in cuts_between(moves.price, _CUTS // 4) if own < most), most]
    ]
    points.append((end.moves, final_cut(baseline, end.moves, end.flow.cut)))
    measured = (moves.assessed(baseline, cut) for moves, cut in points)
    spend, progress = np.array([(own.spend, max(own.progress, own.reached)) for own in measured]).T
    levels = np.linspace(0, min(progress.max(), 1), _CUTS + 1)[1:, None]
    for at in np.unique(np.where(progress >= levels, spend, np.inf).argmin(axis=1)):
        yield points[at][0].assessed(baseline, points[at][1])
