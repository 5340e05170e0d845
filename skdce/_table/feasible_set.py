"""The constraints on displacements, as arrays for eager and for compiled code.

A position is `(value - cost.centre) / cost.unit`, and a displacement is a difference of positions. Both are
(n_features, n_rows) float32 arrays. `repair_rows` turns displacements into exactly valid float64 values.
"""

from typing import NamedTuple, Self

import numpy as np

from .._transport.arrays import Array, either, namespace
from .._transport.kernels import clip_values, mark_minimum, run_loop, sum_features, take_features
from .cost import Cost
from .listing import Listing
from .relations.draft import Cells
from .rows import Rows
from .schema import Table
from .space import snap

POSITION_TOLERANCE = 4e-6  # bounds the float32 rounding of a position within 16 standard deviations


class FeatureSubset(NamedTuple):
    indices: Array  # (k,)
    slots: Array  # (n_features,) the index of each member in `indices`
    mask: Array  # (n_features, 1)

    @classmethod
    def from_mask(cls, mask: np.ndarray) -> Self:
        mask = mask.ravel()
        return cls(np.flatnonzero(mask), np.maximum(np.cumsum(mask) - 1, 0), mask[:, None])

    def take_cells(self, cells: Array) -> Array:
        return take_features(cells, self.indices)

    def expand_cells(self, cells: Array) -> Array:
        """Spread (k, n_rows) `cells` over all features. Those outside the subset get arbitrary cells."""
        return take_features(cells, self.slots)

    def replace_cells(self, cells: Array, replacement: Array) -> Array:
        """Return `cells` with the (k, n_rows) `replacement` in the subset's features."""
        return namespace(replacement).where(self.mask, self.expand_cells(replacement), cells)


class FeasibleSet(NamedTuple):
    """Arrays are (n_features, 1). A constraint that no feature has is None, and is not traced."""

    grain: Array  # the typical distance between allowed positions; 0 for a continuous feature
    grid: tuple[Array, Array] | None  # the step, which may be 0, and one position on the grid
    listing: tuple[FeatureSubset, Listing] | None  # of features that take only listed positions
    gap: tuple[Array, Array] | None  # no position lies strictly between these
    change_counts: Array  # the cells that a change rewrites, its dependent features included
    max_changes: Array | None

    @classmethod
    def from_table(cls, table: Table, cost: Cost) -> Self:
        space, grid, listing, gap = table.space, None, None, None
        if space.grid is not None:
            step = space.grid.step / cost.unit
            grid = np.float32(step), np.float32(cost.in_units(space.grid.nearest(cost.centre)))
        if space.listing is not None:
            subset = FeatureSubset.from_mask(space.listing.listed)
            lists = [(space.listing.get_values(j) - cost.centre[j]) / cost.unit[j] for j in subset.indices]
            listing = subset, Listing.of(lists, np.float32)
        if space.gap is not None:
            gap = np.float32(cost.in_units(0.0)), np.float32(cost.in_units(space.gap))
        max_changes = None if space.max_changes is None else np.int32(space.max_changes)
        grain, change_counts = np.float32(space.grain / cost.unit), np.float32(space.counted)
        return cls(grain, grid, listing, gap, change_counts, max_changes)

    @property
    def is_discrete(self) -> bool:
        return not (self.grid is None and self.listing is None and self.gap is None)

    def round_cells(self, rows: Rows, displacement: Array, direction: Array = None) -> Array:
        """Round to the nearest allowed positions, or up where `direction` is 1 and down where it is -1.

        The factual position is always allowed. Bounds are not applied.
        """
        if not self.is_discrete:
            return displacement
        xp, is_nearest = namespace(displacement), direction is None
        direction = xp.zeros_like(displacement) if is_nearest else direction
        positions = rounded = rows.positions + displacement
        if not is_nearest:  # an allowed position stays where it is, despite float32 rounding
            positions = rounded = positions - POSITION_TOLERANCE * direction
        if self.gap is not None:
            start, end = self.gap
            is_above = 2 * positions + direction * (end - start) > start + end
            rounded = xp.where((positions > start) & (positions < end), either(is_above, end, start), rounded)
        if self.grid is not None:
            step, origin = self.grid
            is_gap_end = False if self.gap is None else rounded != positions
            counts = (rounded - origin) * (1 / (step + (step == 0)))
            counts = xp.rint(counts if is_nearest else counts + 0.5 * direction * ~xp.asarray(is_gap_end))
            rounded = either(step > 0, counts * step + origin, rounded)
        if self.listing is not None:
            subset, listing = self.listing
            listed = listing.round_values(*map(subset.take_cells, (positions, direction)))
            rounded = subset.replace_cells(rounded, listed)
        moved = rounded - rows.positions
        is_factual = (abs(moved) <= POSITION_TOLERANCE) | (displacement == 0)
        is_factual |= (abs(displacement) < abs(moved - displacement)) & (direction * displacement <= 0)
        return either(rounded == positions, displacement, moved * ~is_factual)

    def project_cells(self, rows: Rows, displacement: Array, direction: Array = None) -> Array:
        """Round `displacement` as `round_cells` does, and clip it to the bounds of `rows`."""
        return clip_values(self.round_cells(rows, displacement, direction), rows.lower, rows.upper)

    def project_rows(self, rows: Rows, displacement: Array) -> Array:
        """Apply `project_cells`, and revert the shortest moves of a row that exceeds `max_changes`."""
        displacement = self.project_cells(rows, clip_values(displacement, rows.lower, rows.upper))
        if self.max_changes is None:
            return displacement
        return displacement * self.select_changes(abs(displacement), self.max_changes)

    def count_changes(self, displacement: Array) -> Array:
        return sum_features(self.change_counts * (displacement != 0))

    def select_changes(self, priorities: Array, change_limit: Array) -> Array:
        """Mark the cells of highest positive priority that fit in the (n_rows,) `change_limit`."""
        xp = namespace(priorities)

        def add_change(_: Array, selected: Array) -> Array:
            fits = self.change_counts <= change_limit - self.count_changes(selected)
            remaining = priorities * (fits & ~selected)
            return selected | (mark_minimum(-remaining) & (remaining > 0))

        count = xp.minimum(self.max_changes, len(priorities))
        return run_loop(xp, count, add_change, xp.zeros(priorities.shape, bool))


def repair_rows(table: Table, rows: Rows, values: np.ndarray) -> np.ndarray:
    """Return the valid rows nearest to the (n_features, n_rows) `values`, with every relation kept."""
    origin = rows.box.origin
    values = snap(table.space, rows.box, values)
    if table.schema.relations:
        changed = Cells(*np.divmod(np.flatnonzero(values != origin), values.shape[1]))
        table.follow(rows.box, rows.index, origin, values, np.arange(values.shape[1]), changed)
    return values
