"""Coordinate search: probe single cells, cache their effects, and combine the best known moves."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from ..._models.evaluator import Evaluator
from ..._table.rows import Rows
from ..._transport.arrays import either
from ..host import Candidate, HostProblem, HostSolver, RowRandom
from ..sensitivity import Sensitivity
from .combination import Moves, Probes, combine_moves
from .duals import Duals, estimate_duals
from .neighborhood import Neighborhood
from .partial_dependence import PartialDependence
from .random_steps import draw_random_values
from .score_cache import ScoreCache

_DUAL_GROWTH = 1.5  # the maximum factor by which `Duals.factor` grows in an iteration
_MIN_RELATIVE_GAIN = 0.003  # of the row's cost: a smaller predicted gain does not repay a model call
_REFRESH_PROBABILITY = 0.1  # that a cell ignores the cache, whose entries become stale
_RANDOM_PROBABILITY = 0.3  # that a changed cell gets a random probe instead of a guided one
_RANDOM_PROBE_COUNTS = 0.3, 8.0  # of unchanged cells per row and iteration: beside Gauss-Newton, and alone
_UNIFORM_SHARE = 0.2  # of the random probes: `Sensitivity` may have missed a relevant feature


class CoordinateState(NamedTuple):
    max_dual_factor: np.ndarray  # (n_rows,)
    cache: ScoreCache


@dataclass(frozen=True, eq=False)
class CoordinateSolver(HostSolver):
    feature_indices: np.ndarray  # ascending
    dependence: PartialDependence
    exploration_rate: np.ndarray  # (n_features, 1) the probability of a random probe in an unchanged cell
    squared_slope: float  # as in `Sensitivity`

    @classmethod
    def from_sensitivity(
        cls,
        feature_indices: np.ndarray,
        dependence: PartialDependence,
        sensitivity: Sensitivity,
        is_primary: bool,
    ) -> Self:
        """Distribute the random probes mostly by the features' strength, and partly uniformly.

        An unchanged cell is never probed more often than a changed one.
        """
        strength = sensitivity.strength[feature_indices]
        share = strength / (strength.sum() or 1.0) + _UNIFORM_SHARE / len(feature_indices)
        exploration_rate = np.minimum(_RANDOM_PROBE_COUNTS[bool(is_primary)] * share, _RANDOM_PROBABILITY)
        return cls(feature_indices, dependence, exploration_rate, sensitivity.squared_slope)

    def init_state(self, rows: Rows) -> CoordinateState:
        cache = ScoreCache.from_shape(len(self.dependence.low), len(self.feature_indices), len(rows.key))
        return CoordinateState(np.ones_like(rows.key), cache)

    def propose_rows(
        self,
        evaluator: Evaluator,
        problem: HostProblem,
        best: Candidate,
        state: CoordinateState,
        random: RowRandom,
    ) -> tuple[Candidate, CoordinateState]:
        dependence, feature_indices = self.dependence, self.feature_indices
        subproblem = problem.select_features(feature_indices)
        neighborhood = Neighborhood.from_cells(subproblem, dependence, best.values[feature_indices], random)
        cache = state.cache.set_cells(dependence, neighborhood.current, neighborhood.intervals)
        duals = estimate_duals(problem, best, dependence.link, self.squared_slope, state.max_dual_factor)
        cell_duals = duals.draw_cell_duals(subproblem.cost.stiffness[:, 0] == 0, random)
        # A row that is stalled far from its target has a high factor, and relies less on the cache.
        is_refreshed = random.draw_uniform(len(feature_indices)) < _REFRESH_PROBABILITY * duals.factor

        values, gains = neighborhood.select_probes(dependence, cache, cell_duals, is_refreshed)
        planned = self._add_random_probes(
            neighborhood, values, gains > _MIN_RELATIVE_GAIN * best.cost, duals, random
        )
        probes = self._evaluate_probes(evaluator, problem, best, cache, *planned, is_refreshed)
        moves = neighborhood.select_moves(cache, cell_duals, probes.moves)
        best = combine_moves(evaluator, problem, best, probes, moves, dependence.link, duals.dual_variable)
        for proposed in (moves, probes.moves):
            cache = cache.apply_moves(best.values[feature_indices], proposed)
        return best, CoordinateState(duals.factor * _DUAL_GROWTH, cache)

    def _add_random_probes(
        self,
        neighborhood: Neighborhood,
        guided_values: np.ndarray,
        is_guided: np.ndarray,
        duals: Duals,
        random: RowRandom,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return a valid value for each cell, and its extra cost, which is NaN if the cell is not probed."""
        problem, current = neighborhood.problem, neighborhood.current
        draws = random.draw_uniform(len(current))
        is_random = np.where(
            current != problem.box.origin,
            (draws < _RANDOM_PROBABILITY) | ~is_guided,
            (draws < self.exploration_rate) & ~is_guided,
        )
        random_values = draw_random_values(problem, current, np.sqrt(duals.move_cost * duals.factor), random)
        values = problem.project_values(either(is_random, random_values, guided_values))
        is_probed = (is_random | is_guided) & (values != current)
        return values, np.where(is_probed, neighborhood.compute_extra_cost(values), np.nan)

    def _evaluate_probes(
        self,
        evaluator: Evaluator,
        problem: HostProblem,
        best: Candidate,
        cache: ScoreCache,
        values: np.ndarray,
        extra_cost: np.ndarray,
        is_refreshed: np.ndarray,
    ) -> Probes:
        """Call the model for the probes that may lower the objective and are not in `cache`, and add them."""
        dependence, feature_indices = self.dependence, self.feature_indices
        is_probed = extra_cost < best.cost + best.loss - problem.loss.least
        intervals = dependence.find_intervals(problem.cost.only(feature_indices).in_units(values))
        is_inside = dependence.contains_values(intervals, values)
        cached_effects = np.where(is_probed & is_inside & ~is_refreshed, cache.get_effects(intervals), np.nan)
        evaluation_mask = is_probed & np.isnan(cached_effects)
        varied = evaluator.vary(
            problem.rows, best.values, feature_indices, values, evaluation_mask, valid=True
        )
        dependent_costs = problem.compute_dependent_costs(best.values, feature_indices, values, varied)
        effects = dependence.link.compute_scores(problem.round_outputs(varied.outputs))
        effects -= dependence.link.compute_scores(problem.round_outputs(best.outputs))
        # An effect that includes the cells that the relations changed is not a property of the interval.
        cache.store_effects(intervals, np.where(is_inside & (dependent_costs == 0), effects, np.nan))
        effects = np.where(evaluation_mask, effects, cached_effects)
        moves = Moves(values, effects, np.where(is_probed, extra_cost + dependent_costs, 0.0))
        return Probes(feature_indices, moves, varied.outputs)
