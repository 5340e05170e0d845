"""Run the loop until the rows settle, and record its best step as a flow."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from .._certificate.assessment import Assessment
from .._optimization.transport_map import TransportMap, compute_distances, finish_rows
from .budgets import MET, Budgets, Rank
from .loop import Iterate, Result, advance, assess, ceiling, start
from .multiplier import Multiplier
from .problem import Problem
from .selection import Moves
from .stopping import Progress

_HALFWAY = 0.5  # of the way: the first λ of an inequality that U_x or a budget may not allow
_MOST_LEFT = 0.9  # of the way: a budget that the estimate already meets still needs some move
_NEAR = 0.01  # in log λ: a shorter flow leaves about as much room for the other rows
_REPLAY_TOLERANCE = 0.05  # in the logarithm of the distance
HISTORY = ["sw2", "w2", "ucl_x", "ucl_y", "eta", "changed", "kept"]


class Solution(NamedTuple):
    flow: TransportMap
    moves: Moves  # of the fitted rows, before the cut
    history: list[dict[str, float]]  # a row for each step
    met: bool
    settled: bool


def solve(rng: np.random.Generator, problem: Problem, max_iter: int, verbose: bool) -> Solution:
    asked = Budgets.of(problem.baseline, problem.spare)
    # Where λ has no say in how far a row goes, U_x only says how many rows do, and can wait until the end.
    budgets = asked.on_effect() if problem.objective.goal.all_or_nothing else asked
    best = last = start(
        problem, Multiplier(problem.multiplier_leaving(_left(problem, budgets)), problem.options.max_log_step)
    )
    if not asked.wants_more(unmoved := best.result.kept):
        history = [_figures(unmoved, budgets) | {"eta": 0.0, "kept": True}]
        flow = TransportMap(problem.objective, (), problem.config.difference_steps, 0, best.result.cut)
        return Solution(flow, best.result.moves, history, asked.is_met(unmoved), True)

    progress, history = (
        Progress(budgets.rank(unmoved, 0.0), problem.options.n_iter_no_change, problem.tolerance),
        [],
    )
    near_best: list[tuple[Rank, Iterate]] = []
    with tqdm(total=max_iter, desc="fit", unit="step", disable=not verbose) as bar:
        while len(history) < max_iter and not progress.settled:
            eta, last = last.multiplier.eta, advance(rng, problem, budgets, last)
            kept = last.result.kept
            history.append(_figures(kept, budgets) | {"eta": eta, "kept": False})
            rank = budgets.rank(kept, _distance(problem, last.result))
            if progress.keeps(rank, last.multiplier.signal):
                best = last
                # The whole table replays each iteration, so the first iterate that is nearly as good wins.
                limit = Rank(rank.status, rank.value + _REPLAY_TOLERANCE)
                near_best = (
                    [pair for pair in (*near_best, (rank, last)) if pair[0] <= limit] if problem.spare else []
                )
            bar.set_postfix(w2=kept.w2, sw2=kept.sw2, refresh=False)
            bar.update()
        bar.total = bar.n

    if near_best and near_best[0][0].status == MET and not (budgets.limited or problem.objective.cost.prices):
        best = near_best[0][1]
    step = len(best.steps) - 1
    if problem.spare and problem.objective.goal.selective and not problem.objective.goal.all_or_nothing:
        best = _shortened(rng, problem, budgets, best)
    result, max_failures = best.result, 0
    if best.steps:
        result, max_failures = _finished(problem, asked, best)
        history[step] |= _figures(result.kept, budgets) | {"kept": True}
    flow = TransportMap(
        problem.objective,
        best.steps,
        problem.config.difference_steps,
        max_failures,
        result.cut,
        backend=problem.choose_backend(),
    )
    if problem.spare and best.steps:
        flow = _add_screening(problem, flow, result)
    return Solution(flow, result.moves, history, asked.is_met(result.kept), progress.settled)


def _left(problem: Problem, budgets: Budgets) -> float:
    """The share of the way to the goal that the first step aims to leave."""
    baseline = problem.baseline
    if baseline.goal.strict:
        return _HALFWAY if budgets.limited else 0.0
    left = math.sqrt((budgets.U_y or baseline.tolerated) / (baseline.start or 1.0))
    return min(max(left, problem.options.initial_residual), _MOST_LEFT)


def _shortened(rng: np.random.Generator, problem: Problem, budgets: Budgets, best: Iterate) -> Iterate:
    """Most steps for a mean only look for λ, which a large table need not replay. So start again from it."""

    def rank(iterate: Iterate) -> Rank:
        return budgets.rank(iterate.result.kept, _distance(problem, iterate.result))

    if len(best.steps) < 2:
        return best
    status, value = rank(best)
    last = start(problem, Multiplier(best.steps[-1].multiplier, 0.0))
    while len(last.steps) < len(best.steps) - 1:
        last = advance(rng, problem, budgets, last)
        surplus = (
            budgets.signal(last.result.kept, last.result.every) <= max(best.multiplier.signal, 0) + _NEAR
        )
        if surplus and rank(last) <= Rank(status, value + problem.options.tolerance):
            return last
    return best


def _finished(problem: Problem, budgets: Budgets, best: Iterate) -> tuple[Result, int]:
    """The final result and the map's `max_failures`. Cells are restored unless that breaks a budget."""
    objective, max_failures = problem.objective, problem.config.max_failures
    if objective.row_weight > 0:
        point = finish_rows(
            objective, problem.row_evaluator, best.steps[-1], problem.rows, best.state, max_failures
        )
        restored = assess(problem, budgets, point)
        if budgets.rank(restored.kept, 0.0).status <= budgets.rank(best.result.kept, 0.0).status:
            return restored, max_failures
    return assess(problem, budgets, best.state.point) if objective.goal.selective else best.result, 0


def _add_screening(problem: Problem, transport_map: TransportMap, result: Result) -> TransportMap:
    """Let the map skip the rows of a table that, judging by its sample, are too costly to be selected."""
    (first, *others), max_ratio, rows = transport_map.iterations, ceiling(problem, result), problem.rows
    if max_ratio == np.inf:
        return transport_map
    loss = problem.objective.build_loss(first.output_plan, first.multiplier, rows, rows.outputs)
    max_distance = compute_distances(rows, loss)[
        result.moves.price <= result.moves.price_beyond(result.cut)
    ].max()
    iterations = (first._replace(max_ratio=max_ratio), *others)
    return replace(transport_map, iterations=iterations, max_distance=float(max_distance))


def _distance(problem: Problem, result: Result) -> float:
    """The distance part of the objective, in squared units a row."""
    weight, geometry, moves = problem.objective.row_weight, problem.baseline.terms.geometry, result.moves
    own = float((moves.spent * (moves.price <= result.cut)).mean())
    if (problem.evaluator.table.schema.ranges.cost != 1).any():  # SW² knows nothing of costs
        return own
    return weight * own + (1 - weight) * result.kept.sw2 * geometry.dimension / geometry.variance


def _figures(result: Assessment, budgets: Budgets) -> dict[str, float]:
    """For the history. A costly limit is left out unless a budget steers by it."""
    costly = budgets.baseline.limits.x.costly
    return {
        "sw2": result.sw2,
        "w2": result.w2,
        "ucl_x": math.nan if costly and budgets.U_x is None else result.ucl_x,
        "ucl_y": math.nan if costly and budgets.U_y is None else result.ucl_y,
        "changed": result.changed,
    }
