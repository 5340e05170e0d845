"""One damped Gauss-Newton step with a second-order correction, for NumPy arrays and for JAX tracers."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from jax.tree_util import register_dataclass

from ..._goals.losses import LinearLoss, rounded
from ..._table.rows import Rows
from ..._transport.arrays import Array, either, namespace
from ..._transport.kernels import (
    compute_norms,
    materialize_rows,
    run_if,
    run_while,
    select_rows,
    sum_features,
    update_rows,
)
from ..base import Point, Population, RowEvaluator, RowProblem, RowSolver
from .config import Config, Parameters, State
from .gain_loss import GainLoss, linearize_loss
from .linearization import linearize_problem
from .linearized import TINY
from .proposals import choose_cells, complete_cells

_TRUST_RADIUS = 4.0  # beyond the length of the displacement so far: a faint gradient asks for an endless step
_SHRINK_FACTOR, _GROWTH_FACTOR = 0.5, 1.5  # of the damping, after a failed and after a successful step
_MIN_DAMPING = 0.02  # below it the row has converged, and tries a long step again
_MARGIN = 1e-3  # of the displacement's length: the gain by which an inequality is cleared
_MIN_LENGTH = 0.01  # a shorter displacement gets the margin of this one
_DIRECTION_INERTIA = 2.0  # the weight of the earlier gradients against a new one
_MAX_LOG_PERTURBATION = 0.7  # of `Parameters.gain_factors`


class _Progress(NamedTuple):
    """Between the prediction and the correction of a step."""

    trial_count: Array
    is_pending: Array  # whether the row needs another trial
    best: Point
    trial: Point  # the last one
    loss: GainLoss  # for the next trial
    offset: Array  # along the ray
    is_promising: Array  # whether the linear model predicted an improvement,
    is_mispredicted: Array  # and whether the output differed from its prediction


@register_dataclass
@dataclass(frozen=True, eq=False)
class GaussNewtonSolver(RowSolver):
    config: Config
    parameters: Parameters

    def init_state(self, rows: Rows) -> State:
        point = Point.from_rows(rows)
        no_rows = point.cost > 0
        return State(
            point.displacement, point.loss, point.cost + 1, point.cost, no_rows, point, ~no_rows, no_rows
        )

    def prepare_iteration(
        self, rng: np.random.Generator, evaluator: Any, population: Population, state: Any
    ) -> Self:
        index = population.iteration_index
        amplitude = _MAX_LOG_PERTURBATION * rng.random() * (index > 1)
        parameters = Parameters(
            rounds_up=np.bool_(index % 2 == 0),
            extrapolation=np.float64((1.0, 0.0, 0.5)[index % 3]),
            allows_dependents=np.bool_(index % 3 == 2),
            gain_factors=np.exp(
                amplitude * rng.uniform(-1, 1, self.config.is_smooth.shape), dtype=np.float32
            ),
            is_blocked=rng.random(self.config.is_smooth.shape) < 0.5,
        )
        return replace(self, parameters=parameters)

    def solve_rows(
        self, evaluator: RowEvaluator, problem: RowProblem, point: Point, state: State
    ) -> tuple[Point, State]:
        """Step to the linear model's optimum, then shift that model through the result and step again."""
        config, xp = self.config, namespace(point.displacement)
        update_gradient = partial(self._update_gradient, evaluator)
        if config.options.is_linear:
            state = update_rows(state.is_stale, update_gradient, state, problem.rows, point)
        else:
            state = update_gradient(state, problem.rows, point)
        model = linearize_problem(config, self.parameters, evaluator, problem, point, state)
        length = compute_norms(point.displacement)
        margin, radius = _MARGIN * (length + _MIN_LENGTH), state.damping * (_TRUST_RADIUS + length)
        if config.levels is not None:
            radius += sum_features(model.problem.gradient * config.levels.features.mask)
        # On the convex side of a link, the local slope hides how much a long step would gain.
        is_convex = config.link.is_logit & (model.tangent.side * (point.outputs - 0.5) < 0)
        is_far = is_convex & (isinstance(problem.loss, LinearLoss) | (self.parameters.extrapolation == 1))
        extrapolation = self.parameters.extrapolation * (is_far | (length == 0))
        # The prediction may end exactly on a bound, as whole scores can. The correction clears it.
        loss = linearize_loss(problem.loss, config.link, model.tangent, extrapolation, -margin, radius)
        linearized, ray = choose_cells(
            config.options, self.parameters, evaluator.feasible_set, problem, model, loss, state.dual
        )

        def run_trial(progress: _Progress) -> _Progress:
            count, is_pending = progress.trial_count, progress.is_pending
            offset, cells = complete_cells(
                config, evaluator.feasible_set, problem, linearized, progress.loss, ray, progress.offset
            )
            displacement = model.decode_cells(config, point, cells)
            offset, displacement = select_rows(
                is_pending, (offset, displacement), (progress.offset, progress.trial.displacement)
            )
            trial = select_rows(
                is_pending, evaluator.evaluate_point(problem, progress.trial, displacement), progress.trial
            )
            progress = progress._replace(
                trial_count=count + 1, best=progress.best.keep_better(trial), trial=trial, offset=offset
            )
            return run_if(count == 0, lambda: prepare_correction(progress, cells), lambda: progress)

        def prepare_correction(progress: _Progress, cells: Array) -> _Progress:
            gain, start, trial = linearized.compute_gain(cells), model.tangent, progress.trial
            loss_change = loss.compute_loss(gain + 2 * margin) - loss.compute_loss(start.gain + 2 * margin)
            is_known = trial.outputs == trial.outputs
            outputs = xp.where(is_known, rounded(trial.outputs, problem.loss.resolution), start.outputs)
            is_mispredicted = (
                abs(start.convert_scores(config.link, config.link.compute_scores(outputs)) - gain)
                > margin / 2
            )
            # Going back at most half the step bisects a step that was too long.
            radius = xp.maximum(compute_norms(cells - model.cells), abs(gain - start.gain)) / 2 + 3 * margin
            return progress._replace(
                is_pending=is_known & (is_mispredicted | ((problem.loss.side != 0) & (trial.loss > 0))),
                loss=linearize_loss(
                    problem.loss, config.link, start._replace(outputs=outputs, gain=gain), 0.0, margin, radius
                ),
                is_promising=(trial.cost - point.cost) + loss_change < 0,
                is_mispredicted=is_mispredicted,
            )

        all_rows = xp.ones_like(state.has_failed)
        progress = run_while(
            xp,
            lambda progress: (progress.trial_count < 2) & progress.is_pending.any(),
            run_trial,
            _Progress(0, all_rows, point, point, loss, 0 * ray.dual, all_rows, all_rows),
        )
        is_known = progress.trial.outputs == progress.trial.outputs
        has_failed = (
            progress.is_promising
            & (extrapolation * config.link.is_logit == 0)
            & ~progress.best.is_better_than(point)
        )
        damping = state.damping * either(has_failed, np.float32(_SHRINK_FACTOR), np.float32(_GROWTH_FACTOR))
        return progress.best, state._replace(
            damping=xp.where(damping < _MIN_DAMPING, np.float32(_SHRINK_FACTOR), xp.minimum(damping, 1)),
            dual=xp.maximum(ray.dual + progress.offset, 0),
            has_failed=has_failed & is_known,
            is_obstructed=state.is_obstructed | ~is_known,
            trial=progress.trial,
            is_stale=progress.is_mispredicted,
        )

    def restart_rows(
        self, evaluator: RowEvaluator, problem: RowProblem, point: Point, state: State, start: Array
    ) -> tuple[Point, State]:
        return self.solve_or_restart(evaluator, problem, point, state, start, True)

    def solve_or_restart(
        self,
        evaluator: RowEvaluator,
        problem: RowProblem,
        point: Point,
        state: State,
        start: Array,
        is_restart: Array,
    ) -> tuple[Point, State]:
        def move_to_start() -> tuple[Point, State]:
            displacement = evaluator.feasible_set.project_rows(problem.rows, start)
            return evaluator.evaluate_start(problem, point, displacement), self.init_state(problem.rows)

        return self.solve_rows(evaluator, problem, *run_if(is_restart, move_to_start, lambda: (point, state)))

    def rank_cells(self, point: Point, state: State) -> Array:
        """Rank smooth cells by their first-order effect on the output, after all other cells."""
        effects = state.direction * point.displacement
        return effects * namespace(effects).sign(sum_features(effects)) - ~self.config.is_smooth * np.float32(
            1e3
        )

    def _update_gradient(self, evaluator: RowEvaluator, state: State, rows: Rows, point: Point) -> State:
        """Turn the direction towards the gradient at `point`, or at the end of a step that failed.

        The optimum often lies on a kink of the model, where the gradient of either side alone misleads.
        """
        xp, point = namespace(point.displacement), select_rows(state.has_failed, state.trial, point)
        gradient = evaluator.compute_gradient(rows, point) * self.config.is_smooth
        norms = compute_norms(gradient)
        direction = _DIRECTION_INERTIA * state.direction + gradient * materialize_rows(1 / (norms + TINY))
        direction *= materialize_rows(1 / xp.maximum(compute_norms(direction), np.finfo(np.float32).eps))
        steepness = norms * (self.config.output_scale / self.config.link.compute_slopes(point.outputs))
        is_replaced = (steepness > 0) & ~state.has_failed
        return state._replace(
            direction=direction, steepness=xp.where(is_replaced, steepness, state.steepness)
        )
