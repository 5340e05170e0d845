"""Choose the row solver for a model, and the settings of the outer loop that suit it."""

from typing import NamedTuple

import numpy as np

from .._goals.goal import Goal
from .._goals.losses import Precision
from .._models.evaluator import Evaluator
from .._table.cost import Cost
from .._table.rows import Rows
from .base import RowSolver, SolverSequence
from .coordinate_search.partial_dependence import scan_partial_dependence
from .coordinate_search.solver import CoordinateSolver
from .distillation import DistilledSolver
from .gauss_newton.builder import build_gauss_newton
from .sensitivity import Sensitivity, compute_difference_steps, estimate_level_effects

_NEGLIGIBLE_SHARE = 0.05  # of the stepped features' effect: smooth ones with less are taken for fine steps
_MAX_INTERACTION = 0.05, 0.5  # of levels that Gauss-Newton handles alone: in a small job, and in a large one
_MAX_FAILURES = 32  # in `restore_cells`, for a nonlinear model whose gradient ranks the cells
_NODE_VISITS = 2e6  # in one walk of all rows, that an iteration affords for each further round in the trees
_MAX_EFFORT_ROWS = 20_000  # a larger table gets the effort of so many rows
_LOW_EFFORT = 0.5  # with fewer further rounds, iterations take longer steps and must gain more


class SolverOptions(NamedTuple):
    initial_residual: float  # the first λ aims to leave at least this share of the distance to the target
    max_log_step: float  # of λ in one iteration
    frontier_log_step: float  # the same along a frontier, where each iterate should have nearly converged
    n_iter_no_change: int
    center_momentum: float  # the weight of a row's last proximal center, against the row, in the next one
    max_step_size: float  # of the proximal centers
    tolerance: float  # a smaller relative gain is not worth more iterations
    pruning_factor: float  # a row whose cost exceeds so many times the ratio threshold is skipped


# The optimum under a linear model responds to λ at once. So λ starts near its final value, and moves fast.
GRADIENT_OPTIONS = SolverOptions(
    initial_residual=0.03,
    max_log_step=1.7,
    frontier_log_step=0.2,
    n_iter_no_change=3,
    center_momentum=0.8,
    max_step_size=1.0,
    tolerance=0.025,
    pruning_factor=4.0,
)
# Coordinate search is greedy, and is slow to undo early changes. So λ rises slowly.
COORDINATE_OPTIONS = SolverOptions(
    initial_residual=0.5,
    max_log_step=0.3,
    frontier_log_step=0.09,
    n_iter_no_change=8,
    center_momentum=1.0,
    max_step_size=1.0,
    tolerance=0.025,
    pruning_factor=15.0,
)
# The tree search finds a row's best move at once. Later iterations only try other starts.
TREE_OPTIONS = GRADIENT_OPTIONS._replace(
    initial_residual=0.1, center_momentum=1.0, n_iter_no_change=2, pruning_factor=1.7
)
# Spend is held closer to its minimum than a distance is.
PRICE_OPTIONS = GRADIENT_OPTIONS._replace(tolerance=0.005)


class SolverConfig(NamedTuple):
    solver: RowSolver
    options: SolverOptions
    restart_mask: np.ndarray | None  # (n_features, 1): the features that restarts move; None for no restarts
    max_failures: int  # as in `restore_cells`
    difference_steps: np.ndarray  # as in `HostEvaluator`


def build_solver(
    evaluator: Evaluator,
    cost: Cost,
    rows: Rows,
    sensitivity: Sensitivity,
    precision: Precision,
    goal: Goal,
    *,
    row_weight: float,
    distill: bool,
    is_large: bool,
) -> SolverConfig:
    """Trees are searched, gradients are followed, and coordinate search takes the remaining features."""
    schema, space, is_filtered = evaluator.table.schema, evaluator.table.space, evaluator.valid is not None
    movable, feature_count = schema.movable, len(schema.variables)

    def build_coordinate_search(mask: np.ndarray, is_primary: bool) -> RowSolver:
        indices = np.flatnonzero(mask)
        dependence = scan_partial_dependence(evaluator, cost, rows, indices, precision.resolution)
        return CoordinateSolver.from_sensitivity(indices, dependence, sensitivity, is_primary)

    solvers: list[RowSolver] = []
    if evaluator.trees is not None:
        tree_search, options = _build_tree_search(evaluator, cost)
        solvers.append(tree_search)
        if not is_filtered:  # otherwise the trees do not show which rows `valid` rejects
            # With few priced features, one that acts through other columns may be the only one that helps.
            if cost.prices is not None and (sources := _find_sources(evaluator)).any():
                solvers.append(build_coordinate_search(sources, True))
            return SolverConfig(
                _join_solvers(solvers), options, None, feature_count, np.zeros_like(cost.unit)
            )

    numbers = movable & schema.mask("number")[:, None]
    is_user_gradient = distill or (evaluator.has_slopes and not evaluator.has_twin)
    smooth = numbers if is_user_gradient else _find_smooth_features(numbers, sensitivity)
    levels = estimate_level_effects(evaluator, rows, movable & ~smooth, sensitivity.link, precision)
    tabulated = np.zeros_like(movable) if levels is None else levels.mask
    is_additive = levels is None or levels.interaction < _MAX_INTERACTION[is_large]
    has_steps = (movable & ~smooth & ~tabulated & sensitivity.is_relevant).any()
    uses_gradient = smooth.any() or (tabulated.any() and is_additive and not has_steps)
    # A Gauss-Newton step may always end in a row that `valid`, or a frozen `derived` column, rejects.
    is_filtered |= any(
        equation.is_derived and not equation.follows for equation in schema.relations.equations.equations
    )
    searched = movable & (is_filtered | ~(smooth | (tabulated & (is_additive and uses_gradient))))
    if not has_steps and not is_filtered and evaluator.has_slopes and uses_gradient:
        searched &= tabulated  # the gradient shows that the others have no effect
    is_search_primary = has_steps or not uses_gradient
    if searched.any():
        solvers.append(build_coordinate_search(searched, is_search_primary))
    if uses_gradient:
        gauss_newton = build_gauss_newton(
            evaluator, cost, rows, sensitivity, smooth, levels, goal, precision, row_weight
        )
        solvers.append(DistilledSolver.from_solver(gauss_newton, cost) if distill else gauss_newton)

    # A linear model has one optimum in each row, so it needs no restart.
    is_linear = not searched.any() and sensitivity.is_linear and not distill
    options = GRADIENT_OPTIONS if cost.prices is None else PRICE_OPTIONS
    return SolverConfig(
        _join_solvers(solvers),
        COORDINATE_OPTIONS if is_search_primary else options,
        None
        if is_linear or not solvers
        else movable & (sensitivity.is_relevant | is_filtered | ~sensitivity.is_relevant.any()),
        feature_count if searched.any() else 2 if is_linear else _MAX_FAILURES,
        smooth * compute_difference_steps(space, cost),
    )


def _join_solvers(solvers: list[RowSolver]) -> RowSolver:
    return solvers[0] if len(solvers) == 1 else SolverSequence(tuple(solvers))


def _build_tree_search(evaluator: Evaluator, cost: Cost) -> tuple[RowSolver, SolverOptions]:
    # Importing numba takes a while.
    from .tree_search.solver import TreeSolver
    from .tree_search.sources import SourceSolver

    assert evaluator.trees is not None
    model, schema, tree_count = evaluator.trees, evaluator.table.schema, len(evaluator.trees.trees.roots)
    depth = np.log2(1 + len(model.trees.nodes) / tree_count)
    effort = _NODE_VISITS / (min(len(evaluator.table), _MAX_EFFORT_ROWS) * tree_count * depth**2)
    search = TreeSolver.from_model(model, evaluator.table.space, cost, schema.movable, effort)
    dependents = 1.0 * (schema.followers[:, None] & model.forest.tested)
    sources = np.flatnonzero(schema.movable & (schema.relations.equations.passed_to_sources(dependents) > 0))
    options = (
        TREE_OPTIONS if effort > _LOW_EFFORT else TREE_OPTIONS._replace(max_step_size=2.0, tolerance=0.2)
    )
    return SourceSolver(search, sources) if len(sources) else search, options


def _find_sources(evaluator: Evaluator) -> np.ndarray:
    """Mark the movable features whose change may force a change in another."""
    schema = evaluator.table.schema
    counts = [schema.relations.moved_by(mask).sum() for mask in np.eye(len(schema.variables), dtype=bool)]
    return schema.movable & (np.array(counts)[:, None] > 1)


def _find_smooth_features(numbers: np.ndarray, sensitivity: Sensitivity) -> np.ndarray:
    """A number that showed no effect goes with the others."""
    is_stepped = sensitivity.is_stepped
    smooth, stepped = (
        (sensitivity.strength[numbers & mask] ** 2).sum() for mask in (~is_stepped, is_stepped)
    )
    return numbers & ~is_stepped & (smooth > _NEGLIGIBLE_SHARE * stepped)
