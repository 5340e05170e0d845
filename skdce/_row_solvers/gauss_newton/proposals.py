"""Solve a linearised problem in two stages: fix the discrete choices, then solve for the other cells."""

import numpy as np

from ..._table.feasible_set import FeasibleSet
from ..._transport.arrays import Array, either, namespace
from ..._transport.kernels import clip_values, materialize_rows, run_loop
from ..base import RowProblem
from .config import Config, Options, Parameters
from .gain_loss import GainLoss
from .linearization import Linearization
from .linearized import LinearizedProblem, Ray

_MIN_STEP_COUNT = 2.5  # a cell that moves by fewer steps of its grid is a discrete choice
_NEWTON_STEP_COUNT = 2  # each step takes in the cells that the last one stopped at their bounds


def choose_cells(
    options: Options,
    parameters: Parameters,
    feasible_set: FeasibleSet,
    problem: RowProblem,
    model: Linearization,
    loss: GainLoss,
    previous_dual: Array,
) -> tuple[LinearizedProblem, Ray]:
    """Decide which cells change, and fix the levels and the cells on coarse grids.

    Return the problem with the bounds for the other cells, and the ray along which those are optimal.
    """
    xp, linearized = namespace(previous_dual), model.problem
    if not options.is_discrete:
        ray = linearized.build_ray(np.float32(0), linearized.lower < linearized.upper, previous_dual)
        if not options.has_l0_penalty:
            return linearized, ray
        # The estimate allows adverse moves: it must overcome a center that holds every cell at 0. Dropping
        # cells raises the dual, so the last one counts if it is higher.
        relaxed = linearized._replace(lower=model.full_bounds[0], upper=model.full_bounds[1])
        dual = previous_dual + xp.maximum(relaxed.search_ray(loss, ray, 0 * previous_dual, 1, -np.inf), 0)
        return linearized, linearized.build_ray(
            np.float32(0), linearized.minimize_cells(feasible_set, dual, False) != 0, dual
        )

    perturbed = linearized._replace(gradient=linearized.gradient * parameters.gain_factors)
    below, above = linearized.bisect_dual(
        perturbed, feasible_set, loss, previous_dual, options.octave_count, options.bisection_count
    )
    dual = xp.where(parameters.rounds_up, above, below)
    cells = perturbed.minimize_cells(feasible_set, dual, True)
    is_free = abs(cells) > _MIN_STEP_COUNT * linearized.grain
    # Where the discrete choices alone overshoot a two-sided target, the other cells have to move back.
    is_reversed = materialize_rows(
        (problem.loss.side == 0) & (linearized.compute_gain(cells * ~is_free) > loss.target)
    )
    lower, upper = (
        either(is_reversed, *pair) for pair in zip(model.full_bounds, (linearized.lower, linearized.upper))
    )
    linearized = linearized._replace(lower=lower, upper=upper)
    return linearized, linearized.build_ray(cells, is_free, dual)


def complete_cells(
    config: Config,
    feasible_set: FeasibleSet,
    problem: RowProblem,
    linearized: LinearizedProblem,
    loss: GainLoss,
    ray: Ray,
    offset: Array,
) -> tuple[Array, Array]:
    """Improve the `offset` along `ray`, round the cells, and make up for the rounding with single cells."""
    xp, options = namespace(offset), config.options

    def project_cells(cells: Array, direction: Array = None) -> Array:
        projected = feasible_set.round_cells(problem.rows, cells, direction)
        if config.levels is not None:
            projected = config.levels.round_cells(cells, projected, 0.0 if direction is None else direction)
        return clip_values(projected, linearized.lower, linearized.upper)

    def change_one_cell(_: Array, cells: Array) -> Array:
        proposals = materialize_rows(project_cells(*linearized.propose_cell_changes(loss, cells)))
        return linearized.apply_best_change(feasible_set, loss, cells, proposals)

    # Only in the paper's objective may a center draw a row past its target.
    min_dual = np.float32(-1e12) * ~(options.allows_adverse_moves & (problem.loss.side != 0))
    capped_loss = (
        loss
        if options.allows_adverse_moves
        else loss._replace(upper=xp.maximum(loss.required_gain, loss.lower))
    )
    offset = linearized.search_ray(capped_loss, ray, offset, _NEWTON_STEP_COUNT, min_dual)
    cells = linearized.compute_cells(ray, offset)
    if feasible_set.is_discrete:
        cells = project_cells(cells)
    if options.cell_change_count:
        cells = run_loop(xp, options.cell_change_count, change_one_cell, cells)
    return offset, cells
