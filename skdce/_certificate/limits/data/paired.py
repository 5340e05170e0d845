"""A limit on the data from each row's own move: SW² ≤ E‖z − x‖² / d, over all directions."""

import numpy as np

from ...._table.blocks import find_changed_cells, split_rows
from ...._transport.arrays import Array
from ..limit import Limit, capped_mean
from .base import Cap, DataLimit

_CAP_ROOM = 1.25  # over the longest fitted move, so that few new rows exceed it


class PairedMoves(DataLimit):
    def __call__(self, rows: Array, cap: Cap) -> tuple[float, Limit]:
        return self.slices.sw2(rows), self.limit(rows, cap)

    def limit(self, rows: Array, cap: Cap) -> Limit:
        costs = self._compute_costs(self.slices.factual, rows)
        mean, beyond = capped_mean(costs, cap.size, self.failure, self.n, sure=cap.enforced)
        return Limit(mean / self.terms.geometry.dimension, 0.0, beyond, "paired")

    def cap(self, factual: Array, rows: Array, *, selected: bool = False) -> Cap:
        """By default a row is held back only where the user has put a bound on distance or on price."""
        enforced = selected or self.terms.U_x is not None or self.terms.confidence == "paired"
        return Cap(_CAP_ROOM * float(self._compute_costs(factual, rows).max()), enforced)

    def _compute_costs(self, factual: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return the (n,) squared moves. Only those of changed rows are computed."""
        costs = np.zeros(factual.shape[1])
        for block in split_rows(len(costs), len(factual)):
            before, after = factual[:, block], rows[:, block]
            is_changed = find_changed_cells(before, after).any(axis=0)
            if not is_changed.all():
                before, after = before.compress(is_changed, axis=1), after.compress(is_changed, axis=1)
            costs[block][is_changed] = self.terms.geometry.row_costs(before, after)
        return costs
