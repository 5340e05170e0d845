"""The paper's loop: plan, move, assess, balance."""

from functools import partial
from typing import NamedTuple

import numpy as np

from .._certificate.assessment import Assessment
from .._optimization.transport_map import Iteration, RowState, init_state, run_iteration
from .._row_solvers.base import Point
from .budgets import Budgets
from .multiplier import Multiplier
from .plan import plan_iteration
from .problem import Problem
from .selection import KEEP_ALL, KEEP_NONE, Moves, choose_cut


class Result(NamedTuple):
    """The fitted rows as they would be returned."""

    moves: Moves
    cut: float  # dearer moves are undone
    kept: Assessment  # of the moves up to the cut
    every: Assessment  # of all of them


class Iterate(NamedTuple):
    """Where the loop stands."""

    steps: tuple[Iteration, ...]
    state: RowState
    result: Result
    multiplier: Multiplier  # for the next step


def start(problem: Problem, multiplier: Multiplier) -> Iterate:
    moves = Moves.none(problem.rows.box.origin, problem.rows.outputs)
    unmoved = moves.assessed(problem.baseline, KEEP_NONE)
    return Iterate(
        (),
        init_state(problem.config.solver, problem.rows),
        Result(moves, KEEP_NONE, unmoved, unmoved),
        multiplier,
    )


def advance(rng: np.random.Generator, problem: Problem, budgets: Budgets, last: Iterate) -> Iterate:
    """One turn of the loop."""
    # 1. Solve the one-dimensional transport problems.
    selection = last.result.moves.keeps(last.result.cut), ceiling(problem, last.result)
    step = plan_iteration(rng, problem, last.steps, last.state, *selection, last.multiplier)
    # 2. With those plans fixed, lower each row's distance + λ · loss.
    state = run_iteration(problem.objective, problem.row_evaluator, step, problem.rows, last.state)
    # 3. Compute both upper limits.
    result = assess(problem, None if budgets.both else budgets.on_effect(), state.point)
    # 4. Balance: shift the weight to the side that is further from its budget.
    multiplier = last.multiplier.balanced(budgets.signal(result.kept, result.every))
    return Iterate((*last.steps, step), state, result, multiplier)


def assess(problem: Problem, budgets: Budgets | None, point: Point) -> Result:
    """Under a selective goal, only the cheapest moves that meet the `budgets` are kept, if any are given."""
    assert point.values is not None
    costs = problem.objective.compute_move_costs(problem.rows, point.values)
    moves = Moves.from_costs(problem.objective, problem.rows, point.values, point.outputs, costs)
    assessed = partial(moves.assessed, problem.baseline)
    every = assessed(KEEP_ALL)
    if budgets is None or not problem.objective.goal.selective:
        return Result(moves, KEEP_ALL, every, every)
    cut = choose_cut(budgets, moves.price, assessed)
    return Result(moves, cut, assessed(cut), every)


def ceiling(problem: Problem, result: Result) -> float:
    """The cost above which a row has no hope of being among the cheapest crossings."""
    chosen = problem.objective.goal.all_or_nothing
    return problem.options.pruning_factor * result.moves.price_beyond(result.cut) if chosen else np.inf
