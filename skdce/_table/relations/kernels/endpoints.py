"""Gather cells to the relations that they take part in, and reduce the results back to the features."""

from typing import NamedTuple, Self

import numpy as np

from ...._transport.arrays import Array, namespace
from ...._transport.kernels import run_loop, take_features
from ...rows import UNBOUNDED


class Endpoint(NamedTuple):
    """One feature of each of k relations."""

    feature_indices: Array  # (k,)
    relation_indices: Array  # (max_degree, n_features): the relations of each feature, padded with k

    @classmethod
    def from_indices(cls, feature_indices: np.ndarray, feature_count: int) -> Self:
        table = np.full((np.bincount(feature_indices).max(), feature_count), len(feature_indices))
        for feature in np.unique(feature_indices):
            members = np.flatnonzero(feature_indices == feature)
            table[: len(members), feature] = members
        return cls(feature_indices, table)

    def take_cells(self, cells: Array) -> Array:
        return take_features(cells, self.feature_indices)

    def reduce_minimum(self, mask: Array, values: Array) -> Array:
        """Return each feature's minimum of the (k, n_rows) `values` in `mask`, or `UNBOUNDED`."""
        xp = namespace(mask)
        padding = xp.full((1, mask.shape[1]), UNBOUNDED, np.float32)
        padded = xp.concatenate([xp.where(mask, values, np.float32(UNBOUNDED)), padding])

        def include_relation(index: Array, minimum: Array) -> Array:
            return xp.minimum(minimum, take_features(padded, self.relation_indices[index + 1]))

        first = take_features(padded, self.relation_indices[0])
        return run_loop(xp, len(self.relation_indices) - 1, include_relation, first)

    def reduce_any(self, mask: Array) -> Array:
        return self.reduce_minimum(mask, np.float32(0)) == 0
