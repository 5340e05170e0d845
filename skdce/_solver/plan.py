"""The first part of an iteration: solve the transport problems by sorting, and record what the rows need."""

import numpy as np

from .._optimization.transport_map import Iteration, RowState, build_problem, find_active_rows, score_points
from .._row_solvers.base import Population
from .._row_solvers.restarts import Restart, choose_restart, draw_test_rows
from .._transport.kernels import repeat_single_index, take_rows
from .._transport.plans import SlicedPlan, compute_plan, draw_frame
from .multiplier import Multiplier
from .problem import Problem

_FULL_STEP_COUNT = (
    6  # after so many iterations with a steady λ, centers average over more of the random frames
)
_STALLED_FACTOR = 3  # times `n_iter_no_change`: by then a goal is usually met


def plan_iteration(
    rng: np.random.Generator,
    problem: Problem,
    previous: tuple[Iteration, ...],
    state: RowState,
    is_selected: np.ndarray,
    max_ratio: float,
    multiplier: Multiplier,
) -> Iteration:
    """Return the iteration after the `previous` ones. The sliced plan sees the moves that are selected."""
    objective, rows, config = problem.objective, problem.rows, problem.config
    population = Population(len(previous), rows, state.point, state.move_costs, max_ratio)
    is_stalled = multiplier.rises >= _STALLED_FACTOR * config.options.n_iter_no_change
    outputs = objective.build_row_outputs(rows, state.point.outputs)
    iteration = Iteration(
        sliced_plan=_compute_sliced_plan(rng, problem, state.point.displacement * is_selected),
        output_plan=objective.goal.plan(outputs, problem.spare, is_stalled),
        multiplier=multiplier.value,
        step_size=min(config.options.max_step_size, _FULL_STEP_COUNT / (multiplier.steady + 1)),
        max_ratio=max_ratio,
        solver=config.solver.prepare_iteration(rng, problem.row_evaluator, population, state.solver_state),
        restart=None if config.restart_mask is None else Restart.from_feature_count(len(rows.positions)),
    )
    if iteration.restart is not None and _should_search_restart(previous):
        return _add_restart(rng, problem, population, state, iteration)
    return iteration


def _should_search_restart(previous: tuple[Iteration, ...]) -> bool:
    """Search again after a restart that helped, and otherwise at doubling intervals."""
    enabled = [
        index
        for index, iteration in enumerate(previous)
        if iteration.restart and iteration.restart.is_enabled
    ]
    distance = len(previous) - max(enabled, default=0)
    return distance.bit_count() == 1 and distance != 2


def _compute_sliced_plan(
    rng: np.random.Generator, problem: Problem, displacement: np.ndarray
) -> SlicedPlan | None:
    if problem.objective.row_weight == 1:
        return None
    row_indices, factual = problem.plan_rows
    directions = draw_frame(rng, problem.objective.cost.stiffness[:, 0] > 0)
    return compute_plan(directions, factual + displacement.take(row_indices, axis=1), factual)


def _add_restart(
    rng: np.random.Generator, problem: Problem, population: Population, state: RowState, iteration: Iteration
) -> Iteration:
    objective, rows, evaluator = problem.objective, problem.rows, problem.row_evaluator
    assert problem.config.restart_mask is not None
    loss = objective.build_loss(iteration.output_plan, iteration.multiplier, rows, state.point.outputs)
    active = np.flatnonzero(find_active_rows(iteration, rows, state.move_costs, loss))
    if not len(active):
        return iteration
    row_indices, row_counts = draw_test_rows(
        rng, state.move_costs + loss(state.point.outputs), repeat_single_index(active)
    )
    rows, state, loss = take_rows((rows, state, loss), row_indices)
    row_problem = build_problem(objective, iteration, rows, state, loss)
    tests = row_problem, score_points(evaluator, row_problem, state)[1], state.solver_state
    restart = choose_restart(
        rng, iteration.solver, evaluator, population, problem.config.restart_mask, tests, row_counts
    )
    return iteration._replace(restart=restart)
