"""The fitted map is a sequence of iterations, which each row can run alone, eagerly or compiled."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from .._certificate.limits.data.base import NO_CAP, Cap
from .._goals.losses import Loss, rounded
from .._row_solvers.base import Point, RowEvaluator, RowProblem, RowSolver
from .._row_solvers.restarts import Restart
from .._row_solvers.restoration import restore_cells
from .._table.rows import Rows
from .._transport.arrays import Array, namespace
from .._transport.kernels import materialize_rows, run_loop, select_rows, update_rows
from .._transport.plans import SlicedPlan
from .objective import Objective

_MIN_DECAY = 0.2  # a proximal center loses at least this share in an iteration, or it would drift for ever

Backend = Literal["eager", "cpu", "accelerator"]


class Iteration(NamedTuple):
    """All that a row needs for one iteration. It holds no fitted row."""

    sliced_plan: SlicedPlan | None  # None if the objective has no sliced term
    output_plan: Any  # as the goal gives it
    multiplier: float  # λ
    step_size: float  # of the proximal centers
    max_ratio: float  # a row whose cost over its weight is higher is skipped, as it would not be selected
    solver: RowSolver
    restart: Restart | None


@dataclass(frozen=True, eq=False)
class TransportMap:
    """Held in NumPy, so that it pickles and does not depend on JAX's settings.

    Backends round differently, so `fit` fixes one: a row's result then does not depend on its batch.
    """

    objective: Objective
    iterations: tuple[Iteration, ...]
    difference_steps: np.ndarray  # as in `HostEvaluator`
    max_failures: int  # as in `restore_cells`; 0 restores no cell
    cut: float | np.ndarray
    max_distance: float = np.inf  # as `compute_distances` gives it: a row that is further is skipped
    backend: Backend = "eager"
    cap: Cap = NO_CAP


class RowState(NamedTuple):
    point: Point
    move_costs: Array  # (n_rows,) of each displacement, measured from the factual row
    center: Array  # (n_features, n_rows): the proximal center
    solver_state: Any


def init_state(solver: RowSolver, rows: Rows) -> RowState:
    point = Point.from_rows(rows)
    return RowState(point, point.cost, point.displacement, solver.init_state(rows))


def run_iteration(
    objective: Objective, evaluator: RowEvaluator, iteration: Iteration, rows: Rows, state: RowState
) -> RowState:
    """Move each row's proximal center along the sliced plan, then lower the row's cost plus loss."""

    def solve_rows(state: RowState, rows: Rows, loss: Loss) -> RowState:
        problem = build_problem(objective, iteration, rows, state, loss)
        factual, point = score_points(evaluator, problem, state)
        point, solver_state = _solve_problem(
            evaluator, iteration, problem, factual.keep_better(point), state.solver_state
        )
        # A move that only lowers the sliced distance is reverted.
        move_costs = evaluator.cost.compute_row_costs(rows, point.displacement)
        is_useful = objective.row_weight * move_costs <= factual.loss - point.loss
        return RowState(
            select_rows(is_useful, point, factual), move_costs * is_useful, problem.center, solver_state
        )

    loss = objective.build_loss(iteration.output_plan, iteration.multiplier, rows, state.point.outputs)
    return update_rows(
        find_active_rows(iteration, rows, state.move_costs, loss), solve_rows, state, rows, loss
    )


def finish_rows(
    objective: Objective,
    evaluator: RowEvaluator,
    iteration: Iteration,
    rows: Rows,
    state: RowState,
    max_failures: Array,
) -> Point:
    """Restore the cells that do not lower their row's loss in the last `iteration`."""
    loss = objective.build_loss(iteration.output_plan, iteration.multiplier, rows, state.point.outputs)
    problem = RowProblem(rows, state.center, 0 * state.move_costs, state.move_costs, loss)
    ranks = iteration.solver.rank_cells(state.point, state.solver_state)
    return restore_cells(evaluator, problem, state.point, ranks, max_failures)


def find_active_rows(iteration: Iteration, rows: Rows, move_costs: Array, loss: Loss) -> Array:
    """A row moves only for its own output, so one that is unmoved and has no loss is skipped."""
    can_gain = (loss(rows.outputs) > loss.least) | (move_costs > 0)
    return can_gain & (move_costs <= rows.affordable(iteration.max_ratio))


def compute_distances(rows: Rows, loss: Loss) -> np.ndarray:
    """Return the squared distance of each factual output from its target, for each unit of weight."""
    squares = (loss.aim - rounded(rows.outputs, loss.resolution)) ** 2
    return np.divide(squares, rows.weight, out=np.full_like(squares, np.inf), where=rows.weight > 0)


def build_problem(
    objective: Objective, iteration: Iteration, rows: Rows, state: RowState, loss: Loss
) -> RowProblem:
    """An unmoved row gets the L0 penalty of the move that a linear model would need."""
    dual = loss.price(rounded(rows.outputs, loss.resolution), objective.squared_slope)
    move_costs = namespace(dual).where(
        state.move_costs > 0, state.move_costs, objective.squared_slope * dual**2
    )
    l0_penalty = materialize_rows(objective.compute_l0_penalty(move_costs).astype(np.float32))
    center = _update_center(objective, iteration, rows, state)
    return RowProblem(rows, center, l0_penalty, rows.affordable(iteration.max_ratio), loss)


def score_points(evaluator: RowEvaluator, problem: RowProblem, state: RowState) -> tuple[Point, Point]:
    """Return the factual and the current point, with their costs and losses in `problem`."""
    factual, current = (
        problem.score_point(evaluator.cost, *point[:3])
        for point in (Point.from_rows(problem.rows), state.point)
    )
    return factual, current


def _solve_problem(
    evaluator: RowEvaluator, iteration: Iteration, problem: RowProblem, point: Point, solver_state: Any
) -> tuple[Point, Any]:
    """Continue from `point`. Then restart the eligible rows, and keep the better result."""
    solver, restart = iteration.solver, iteration.restart
    if restart is None:
        return solver.solve_rows(evaluator, problem, point, solver_state)

    def run_attempt(index: Array, result: tuple[Point, Any]) -> tuple[Point, Any]:
        def solve_rows(result: tuple[Point, Any], problem: RowProblem) -> tuple[Point, Any]:
            start = restart.compute_displacement(problem.rows)
            attempt = solver.solve_or_restart(evaluator, problem, *result, start, index > 0)
            return select_rows((index == 0) | attempt[0].is_better_than(result[0]), attempt, result)

        is_eligible = result[0].cost + result[0].loss >= restart.min_objective
        return update_rows((index == 0) | is_eligible, solve_rows, result, problem)

    return run_loop(namespace(point.cost), 1 + restart.is_enabled, run_attempt, (point, solver_state))


def _update_center(objective: Objective, iteration: Iteration, rows: Rows, state: RowState) -> Array:
    """Displace a blend of the row and its last center by the sliced plan.

    Every blend has the same fixed point, but a center that only trails its row would never undo a
    needless restart.
    """
    if iteration.sliced_plan is None:
        return state.center
    xp, displacement, weight = namespace(state.center), state.point.displacement, 1 - objective.row_weight
    momentum = xp.minimum(objective.center_momentum, (1 - _MIN_DECAY) / weight)
    momentum, weight, step_size = map(xp.float32, (momentum, weight, iteration.step_size))
    target = iteration.sliced_plan.compute_displacement(rows.positions + displacement)
    target += displacement + momentum * (state.center - displacement)
    return state.center + step_size * (weight * objective.is_transported * target - state.center)
