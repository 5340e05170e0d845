"""The moves of each cell to a few nearby intervals of the partial dependence."""

from typing import NamedTuple, Self

import numpy as np

from ..._transport.kernels import clip_values
from ..host import HostProblem, RowRandom
from .combination import Moves
from .partial_dependence import PartialDependence
from .score_cache import ScoreCache

_NEIGHBOR_COUNT = 2  # intervals on each side of a cell; more take time and gain little


class Neighborhood(NamedTuple):
    """The last three arrays are (n_neighbors, n_features, n_rows), and the others (n_features, n_rows)."""

    problem: HostProblem  # of the searched features
    current: np.ndarray
    current_costs: np.ndarray
    intervals: np.ndarray  # of the current cells
    neighbors: np.ndarray  # intervals, including the current one
    values: np.ndarray  # the cheapest in each, regardless of the row's bounds and grids
    extra_cost: np.ndarray

    @classmethod
    def from_cells(
        cls, problem: HostProblem, dependence: PartialDependence, current: np.ndarray, random: RowRandom
    ) -> Self:
        intervals = dependence.find_intervals(problem.cost.in_units(current))
        neighbors = dependence.draw_neighbors(
            intervals, random.draw_shared((2, _NEIGHBOR_COUNT, len(current)))
        )
        values = clip_values(
            problem.prox_center, dependence.low.take(neighbors), dependence.high.take(neighbors)
        )
        costs = problem.compute_cell_costs(current)
        return cls(
            problem, current, costs, intervals, neighbors, values, problem.compute_cell_costs(values) - costs
        )

    def compute_extra_cost(self, values: np.ndarray) -> np.ndarray:
        return self.problem.compute_cell_costs(values) - self.current_costs

    def select_probes(
        self,
        dependence: PartialDependence,
        cache: ScoreCache,
        cell_duals: np.ndarray,
        is_refreshed: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each cell's most promising value that the cache does not rule out, and its gain."""
        effects = cache.get_effects(self.neighbors)
        # A cached effect of 0 may belong to a conjunction, so it stays a candidate for a joint move.
        is_open = np.isnan(effects) | (effects == 0) | is_refreshed
        # A row's effects differ from the mean, so they are overestimated by one standard deviation.
        optimistic = dependence.predict_effects(self.intervals, self.neighbors, np.sign(cell_duals))
        gains = (cell_duals * optimistic - self.extra_cost) * (is_open & self._mark_allowed(optimistic))
        indices = _find_maxima(gains)
        return self.values.take(indices), gains.take(indices)

    def select_moves(self, cache: ScoreCache, cell_duals: np.ndarray, probed: Moves) -> Moves:
        """Return for each cell the move with the highest gain: the `probed` one, or a cached one."""

        def compute_gains(moves: Moves) -> np.ndarray:
            return np.fmax(cell_duals * moves.effects - moves.extra_cost, -np.inf)

        effects = cache.get_effects(self.neighbors)
        effects = np.where(self._mark_allowed(effects), effects, np.nan)
        indices = _find_maxima(compute_gains(Moves(self.values, effects, self.extra_cost)))
        values = self.problem.project_values(self.values.take(indices))
        effects = np.where(values != self.current, effects.take(indices), np.nan)
        cached = Moves(values, effects, self.compute_extra_cost(values))
        is_probe_better = compute_gains(probed) >= compute_gains(cached)
        return Moves(*(np.where(is_probe_better, *pair) for pair in zip(probed, cached)))

    def _mark_allowed(self, effects: np.ndarray) -> np.ndarray:
        """An unchanged cell moves only to change the output, never only to lower the sliced distance."""
        return (self.values != self.current) & ((effects != 0) | (self.current != self.problem.box.origin))


def _find_maxima(gains: np.ndarray) -> np.ndarray:
    """Return the flat index of each cell's maximum in (n_neighbors, n_features, n_rows) `gains`."""
    return gains.argmax(axis=0) * gains[0].size + np.arange(gains[0].size).reshape(gains[0].shape)
