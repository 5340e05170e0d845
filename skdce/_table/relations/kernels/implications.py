"""Implications between features, as masks on a step and as a repair."""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np

from ...._transport.arrays import Array, namespace
from ...._transport.kernels import clip_values, take_features
from ...cost import Cost
from ...feasible_set import POSITION_TOLERANCE
from ...listing import Listing
from ...rows import UNBOUNDED, Rows
from ..implications import Implications, Lookup
from .endpoints import Endpoint


class PositionMap(NamedTuple):
    """For each of k relations, a map from some positions of one feature to positions of another."""

    keys: Listing
    values: Array  # aligned with `keys.values`

    @classmethod
    def from_lookup(cls, lookup: Lookup, sources: np.ndarray, targets: np.ndarray, cost: Cost) -> Self:
        """An index past the last feature stands for a missing-cell indicator, which is not scaled."""
        center, unit = (
            np.append(field, np.full(len(field), filler))
            for field, filler in ((cost.centre, 0), (cost.unit, 1))
        )
        counts = np.diff(lookup.starts)
        keys, values = (
            (cells - np.repeat(center[features], counts)) / np.repeat(unit[features], counts)
            for cells, features in ((lookup.keys.imag, sources), (lookup.values, targets))
        )
        listing = Listing.of(np.split(keys, lookup.starts[1:-1]), np.float32)
        return cls(listing, listing.align_values(values))

    def look_up_positions(self, positions: Array) -> tuple[Array, Array]:
        """Return the values at the nearest keys, and the mask of the `positions` that are keys."""
        indices = self.keys.place(positions, *self.keys.fields)
        keys, values = (take_features(table, indices) for table in (self.keys.values, self.values))
        return values, abs(keys - positions) <= POSITION_TOLERANCE


class ImplicationKernel(NamedTuple):
    """Some positions of a cause each fix an effect. Masks are (k, 1)."""

    cause: Endpoint
    effect: Endpoint
    is_cause_indicator: Array  # the cause is whether the feature is missing
    is_effect_indicator: Array
    rules: PositionMap  # from the cause to the effect
    exits: PositionMap  # from the effect to a cause that allows it
    is_pinned: Array  # (n_features, 1): no implication may change this feature

    @classmethod
    def from_implications(cls, implications: Implications, cost: Cost) -> Self:
        count, cause, effect = implications.dimension, implications.cause, implications.effect
        return cls(
            Endpoint.from_indices(cause % count, count),
            Endpoint.from_indices(effect % count, count),
            cause[:, None] >= count,
            effect[:, None] >= count,
            PositionMap.from_lookup(implications.rules, cause, effect, cost),
            PositionMap.from_lookup(implications.exits, effect, cause, cost),
            implications.pinned[:count, None],
        )

    def find_fixed_cells(self, rows: Rows, displacement: Array) -> Array:
        """Mark the cells that a rule fixes at this `displacement`."""
        _, is_active = self._apply_rules(rows, displacement)
        return self.effect.reduce_any(is_active & ~self.is_effect_indicator)

    def find_violations(self, rows: Rows, cause_displacement: Array, effect_displacement: Array) -> Array:
        """Mark the (k, n_rows) rules that the displacements break."""
        implied, is_active = self._apply_rules(rows, cause_displacement)
        effects = _read_positions(self.effect, self.is_effect_indicator, rows, effect_displacement)
        is_changed = self._is_cause_changed(cause_displacement) | (
            self.effect.take_cells(effect_displacement != 0) & ~self.is_effect_indicator
        )
        return is_active & is_changed & (abs(effects - implied) > POSITION_TOLERANCE)

    def propagate_changes(self, rows: Rows, displacement: Array) -> Array:
        """A changed cause sets its effect, and a changed effect moves its cause, or else is reverted."""
        is_violated = self.find_violations(rows, displacement, displacement)
        is_led_by_cause = self._is_cause_changed(displacement)
        effects = _read_positions(self.effect, self.is_effect_indicator, rows, displacement)
        implied, exits = self._apply_rules(rows, displacement)[0], self.exits.look_up_positions(effects)[0]
        for mask, leader, dependent, is_indicator, positions in (
            (is_led_by_cause, self.cause, self.effect, self.is_effect_indicator, implied),
            (~is_led_by_cause, self.effect, self.cause, self.is_cause_indicator, exits),
        ):
            required = positions - dependent.take_cells(rows.positions)
            required *= abs(required) > POSITION_TOLERANCE
            clipped = clip_values(required, *map(dependent.take_cells, (rows.lower, rows.upper)))
            is_allowed = abs(clipped - required) <= POSITION_TOLERANCE
            is_allowed &= ~is_indicator & ~dependent.take_cells(self.is_pinned)
            updated = dependent.reduce_minimum(is_violated & mask & is_allowed, required)
            displacement = jnp.where(updated < UNBOUNDED, updated, displacement)
            displacement *= ~leader.reduce_any(is_violated & mask & ~is_allowed)
        return displacement

    def _apply_rules(self, rows: Rows, displacement: Array) -> tuple[Array, Array]:
        causes = _read_positions(self.cause, self.is_cause_indicator, rows, displacement)
        return self.rules.look_up_positions(causes)

    def _is_cause_changed(self, displacement: Array) -> Array:
        return self.cause.take_cells(displacement != 0) & ~self.is_cause_indicator


def _read_positions(endpoint: Endpoint, is_indicator: Array, rows: Rows, displacement: Array) -> Array:
    """Return (k, n_rows) positions or missing-cell indicators. A missing cell is NaN, and matches no rule."""
    xp, is_missing = namespace(displacement), endpoint.take_cells(rows.missing)
    positions = xp.where(is_missing, np.float32(np.nan), endpoint.take_cells(rows.positions + displacement))
    return xp.where(is_indicator, is_missing.astype(np.float32), positions)
