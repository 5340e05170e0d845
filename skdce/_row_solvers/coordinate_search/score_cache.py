"""The scores that each row has measured along each feature, so that it need not probe them again."""

from typing import NamedTuple

import numpy as np

from .combination import Moves
from .partial_dependence import PartialDependence


class ScoreCache(NamedTuple):
    """A row's own version of `PartialDependence.effect`. Only differences within a feature have a meaning.

    An entry is exact for an additive model. Otherwise it becomes stale as the row's other cells change.
    """

    interval_scores: np.ndarray  # (n_intervals, n_rows); NaN until measured
    values: np.ndarray  # (n_features, n_rows): the current cells, which may lie between two intervals
    scores: np.ndarray  # of those

    @classmethod
    def from_shape(cls, interval_count: int, feature_count: int, row_count: int) -> "ScoreCache":
        """Return an empty cache."""
        cells = np.full((feature_count, row_count), np.nan)
        return cls(np.full((interval_count, row_count), np.nan), cells, cells)

    def set_cells(
        self, dependence: PartialDependence, values: np.ndarray, intervals: np.ndarray
    ) -> "ScoreCache":
        """Return a copy whose current cells are `values`. A restart or another solver may have moved them."""
        cached = self._get_scores(intervals)
        estimates = np.where(np.isnan(cached), dependence.effect.take(intervals), cached)
        scores = np.where(values == self.values, self.scores, estimates)
        cache = ScoreCache(self.interval_scores.copy(), values, scores)
        cache.store_effects(intervals, np.where(dependence.contains_values(intervals, values), 0.0, np.nan))
        return cache

    def get_effects(self, intervals: np.ndarray) -> np.ndarray:
        """Return the score change from the current cells to (..., n_features, n_rows) `intervals`, or NaN."""
        return self._get_scores(intervals) - self.scores

    def store_effects(self, intervals: np.ndarray, effects: np.ndarray) -> None:
        """Store in place the (n_features, n_rows) `effects` that are not NaN."""
        is_measured = ~np.isnan(effects)
        self.interval_scores.put(
            self._flatten_indices(intervals)[is_measured], (self.scores + effects)[is_measured]
        )

    def apply_moves(self, values: np.ndarray, moves: Moves) -> "ScoreCache":
        """Add the effects of those `moves` that lead to the new `values` to the current scores."""
        is_applied = (values == moves.values) & (values != self.values) & ~np.isnan(moves.effects)
        scores = np.where(is_applied, self.scores + moves.effects, self.scores)
        return ScoreCache(self.interval_scores, np.where(is_applied, values, self.values), scores)

    def _get_scores(self, intervals: np.ndarray) -> np.ndarray:
        return self.interval_scores.take(self._flatten_indices(intervals))

    def _flatten_indices(self, intervals: np.ndarray) -> np.ndarray:
        row_count = intervals.shape[-1]
        return intervals * row_count + np.arange(row_count)
