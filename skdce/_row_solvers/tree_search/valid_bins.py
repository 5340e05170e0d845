"""The range of valid values in each bin of a tree model."""

import numpy as np

from ..._models.trees.forest import Forest
from ..._table.cost import Cost
from ..._table.space import Space, next_allowed
from .inputs import ValidBins

_RELATIVE_MARGIN = (
    2.0**-21
)  # of a value's magnitude: its distance from a split, four times float32's rounding


def find_valid_bins(forest: Forest, space: Space, cost: Cost) -> ValidBins:
    """Return the bins that contain a valid value which stays in the bin when it is cast to float32."""
    feature = np.repeat(np.arange(len(forest.places)), np.diff(forest.first))
    is_level = np.array([levels is not None for levels in forest.places])[feature, None]
    edges, bin_space = forest.edges[:, None], space.of(feature)
    begin, end = (
        np.clip(part, -1e30, 1e30) for part in (edges, np.where(is_level, edges + 0.5, np.roll(edges, -1)))
    )
    magnitude = (abs(cost.centre) + cost.unit)[feature]

    def is_inside(values: np.ndarray) -> np.ndarray:
        float32_values = values.astype(np.float32)
        return (np.minimum(values, float32_values) >= begin) & (np.maximum(values, float32_values) < end)

    ends = []
    for side, edge in ((1, begin), (-1, end)):
        first = next_allowed(bin_space, edge, side)
        # A value on a coarse grid may equal the split. Any other value keeps the margin.
        margin = _RELATIVE_MARGIN * np.maximum(abs(edge), magnitude)
        is_coarse = is_level | (bin_space.grain > margin)
        values = np.where(
            is_coarse & is_inside(first), first, next_allowed(bin_space, edge + side * margin, side)
        )
        for code in bin_space.codes:
            values = np.where(values == code, next_allowed(bin_space, values + side * margin, side), values)
        ends.append(np.where(is_inside(values), values, np.nan))
    is_valid = (ends[0] <= ends[1]).ravel()
    changes = cost.prices and cost.prices.changes
    return ValidBins(
        np.flatnonzero(is_valid).astype(np.int32),
        (np.cumsum(is_valid) - is_valid).astype(np.int32),
        np.hstack(ends),
        np.column_stack([changes.ends, changes.prices]) if changes else np.empty((0, 2)),
    )
