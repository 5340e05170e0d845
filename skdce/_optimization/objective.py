"""What is minimised: (1 − w)·d·SW² + w·E‖z − x‖² + an L0 penalty on changed cells + the goal's loss."""

from typing import Any, NamedTuple

import numpy as np

from .._goals.goal import Goal, RowOutputs
from .._goals.losses import Loss, Precision, rounded
from .._table.cost import Cost
from .._table.rows import Rows
from .._transport.arrays import Array, namespace
from .._transport.kernels import materialize_rows

_L0_PENALTY = 0.1  # in squared units, times the lesser of w and 1 − w: at either end there is none
_L0_SHARE = 5.0  # times that too: the most that the penalties on all features may be of a row's own cost


class Objective(NamedTuple):
    """All iterations share it, and the fitted map keeps it."""

    goal: Goal
    cost: Cost
    row_weight: float  # w
    is_transported: np.ndarray  # (n_features, 1): the features that the sliced plans displace
    center_momentum: float  # as in `SolverOptions`
    squared_slope: float  # as in `Sensitivity`
    precision: Precision
    hash_weights: np.ndarray  # for the rows' keys

    def compute_l0_penalty(self, move_costs: Array) -> Array:
        """Return the penalty for each changed cell, in rows whose moves have these (n_rows,) costs."""
        xp = namespace(move_costs)
        weight, feature_count = xp.minimum(self.row_weight, 1 - self.row_weight), self.is_transported.sum()
        # The second term keeps sparsity from more than doubling the cost of a move.
        share = xp.minimum(weight * _L0_SHARE, 1.0) / xp.maximum(feature_count, 1)
        return xp.minimum(weight * _L0_PENALTY, share * move_costs)

    def compute_move_costs(self, rows: Rows, values: np.ndarray) -> np.ndarray:
        """Return the cost of each row's move to the (n_features, n_rows) `values`, with its L0 penalties."""
        origin = rows.box.origin
        costs = self.cost.of_rows(values, origin)
        if 0 < self.row_weight < 1:
            costs += self.compute_l0_penalty(costs) * (self.cost.tolls * (values != origin)).sum(axis=0)
        return costs

    def build_row_outputs(self, rows: Rows, outputs: Array) -> RowOutputs:
        resolution = self.precision.resolution
        current = rounded(outputs, resolution) + resolution / 2 * rows.key
        return RowOutputs(rows.outputs, current, rows.key, rows.weight)

    def build_loss(self, output_plan: Any, multiplier: float, rows: Rows, outputs: Array) -> Loss:
        row_outputs = self.build_row_outputs(rows, outputs)
        return materialize_rows(self.goal.loss(output_plan, row_outputs, multiplier, self.precision))
