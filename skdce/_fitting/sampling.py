"""The rows that the solver sees."""

from typing import Any, NamedTuple

import numpy as np

from .._goals.goal import Goal, Rule
from .._optimization.replay import find_unconfirmed_rows, replay_map
from .._solver.problem import Problem
from .._solver.selection import Moves
from .._solver.solve import Solution, solve
from .._table.weights import Weights, weights_at
from .posing import Posed

_ALL_ROWS = 5_000  # up to this many rows are all fitted on
_FIRST = 2_560, 0.2  # of a larger table: so many rows, with this share of each allowance left for the others
_LARGER = 30_000, 0.4  # the same, if the table misses what that sample met
_SHORT_ROWS = 320  # added to the larger sample from those that fell short


class Sample(NamedTuple):
    rows: np.ndarray  # ascending positions in the table
    spare: float  # as in Problem
    ties: bool = True  # as in Precision
    counts: np.ndarray | None = None  # how many of the table's rows each stands for, where that differs

    def problem(self, posed: Posed, row_weight: float, n: int | None = None) -> Problem:
        """The solver's problem, with limits as wide as the certificate's, or as those of n rows."""
        baseline = posed.baseline
        if n or len(self.rows) < len(posed.table):
            baseline = baseline.part(self.rows, self._goal(posed), n or baseline.n, self.counts)
        distill = posed.question.source.kind == "distill"
        return Problem.of(
            posed.rng,
            posed.evaluator,
            posed.baseline,
            self.rows,
            baseline,
            row_weight=row_weight if baseline.terms.prices is None else 1.0,
            distill=distill,
            spare=self.spare,
            ties=self.ties,
        )

    def _goal(self, posed: Posed) -> Goal:
        """A rule asks these rows for the gain that it asks of the table."""
        whole, outputs = posed.baseline, posed.outputs[self.rows]
        if not isinstance(whole.goal, Rule):
            return posed.question.goal(outputs)
        weights = weights_at(whole.weights, self.rows)
        start = whole.goal.statistic(outputs, weights if self.counts is None else weights * self.counts)
        return whole.goal.rebased(start - whole.statistic)

    def enlarged(self, posed: Posed, outputs: np.ndarray, *, with_wild: bool) -> "Sample":
        """For a table whose `outputs` miss what this sample met."""
        goal, (size, spare) = posed.baseline.goal, _LARGER
        pool = np.arange(len(posed.table)) if with_wild else _ordinary(posed)
        rows = _spread(posed, pool, size)
        if goal.strict and not goal.selective:  # a few rare rows may be all that fall short
            order = np.argsort(outputs)
            short = order[goal.counted(goal.aim(outputs[order]) - outputs[order]) != 0]
            rows = np.union1d(rows, _spread(posed, np.intersect1d(short, pool), _SHORT_ROWS))
        return Sample(rows, spare * (len(rows) < len(pool)), self.ties)


def first_sample(posed: Posed, *, evenly: bool = False) -> Sample:
    """Rows that a wild cell gives a wild output stay out, so that they do not change the others' answers.

    Heavy rows move most, so they are drawn more often. Distances and limits need rows drawn `evenly`.
    """
    pool, (size, spare), terms = _ordinary(posed), _FIRST, posed.baseline.terms
    if len(posed.table) <= _ALL_ROWS:
        return Sample(pool, 0.0)
    weights = None if evenly or terms.U_x is not None or terms.U_y is not None else posed.baseline.weights
    if weights is None:
        return Sample(_spread(posed, pool, size), spare)
    rows, draws = np.unique(_spread(posed, pool, size, weights), return_counts=True)
    return Sample(rows, spare, counts=draws / weights[rows] * weights[pool].sum() / draws.sum())


def solved(posed: Posed, sample: Sample, settings: dict[str, Any]) -> tuple[Solution, Moves]:
    """For the sample, and the moves of the whole table before any cut."""
    verbose, geometry = bool(settings["verbose"]), posed.baseline.terms.geometry
    problem = sample.problem(posed, settings["row_weight"])
    solution = solve(posed.rng, problem, settings["max_iter"], verbose)
    if len(sample.rows) == len(posed.table) and _is_final(problem, solution):
        return solution, solution.moves
    return solution, replay_map(
        solution.flow,
        posed.evaluator,
        posed.outputs,
        posed.baseline.weights,
        geometry,
        settings["n_jobs"],
        verbose,
    )


def _is_final(problem: Problem, solution: Solution) -> bool:
    """Whether replaying the map on the fitted rows would give the solver's own moves."""
    transport_map, evaluator = solution.flow, problem.evaluator
    if not transport_map.iterations or not evaluator.has_twin:
        return transport_map.backend == "eager" or not transport_map.iterations
    return (
        transport_map.backend == "eager"
        and not find_unconfirmed_rows(transport_map, evaluator, problem.rows, solution.moves)[1].any()
    )


def _ordinary(posed: Posed) -> np.ndarray:
    ordinary = posed.baseline.ordinary
    return np.arange(len(posed.table)) if ordinary is None else np.flatnonzero(ordinary[0])


def _spread(posed: Posed, pool: np.ndarray, size: int, weights: Weights = None) -> np.ndarray:
    """Rows evenly spaced in the order of their outputs, so that the sample has the pool's quantiles.

    With weights, a row may be drawn more than once.
    """
    if len(pool) > size:
        order = pool[np.argsort(posed.outputs[pool], kind="stable")]
        reached = np.arange(1, len(pool) + 1) if weights is None else weights[order].cumsum()
        pool = order[np.searchsorted(reached, (np.arange(size) + 0.5) * reached[-1] / size, side="right")]
    return np.sort(pool)
