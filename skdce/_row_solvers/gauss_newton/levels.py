"""Features that have a few levels and no gradient.

Each step preselects one new level for each such cell. The linearised problem then sees a binary cell,
whose gain is the level's mean effect on the score.
"""

from typing import NamedTuple, Self

import numpy as np

from ..._table.cost import Cost
from ..._table.displacement_cost import DisplacementCost
from ..._table.feasible_set import POSITION_TOLERANCE, FeatureSubset
from ..._table.listing import Listing
from ..._table.relations.kernels.implications import PositionMap
from ..._table.rows import UNBOUNDED
from ..._transport.arrays import Array, either, namespace
from ..._transport.kernels import mark_minimum
from ..base import RowProblem
from ..sensitivity import LevelEffects

_SHORTLIST_SIZE = 12  # of a feature with more levels: evenly spaced in rank of effect, both extremes included


class LevelChoice(NamedTuple):
    """Arrays are (k, n_rows), for the k tabulated features."""

    displacement: Array  # to the preselected level
    gain: Array  # of that level over the factual one; 0 where no level helps
    cost: Array
    current_gain: Array  # of the level that the row has


class LevelTable(NamedTuple):
    features: FeatureSubset
    effects: PositionMap  # from the position of every level to its effect, over `scale`
    shortlist_positions: Array  # (shortlist size, k, 1)
    shortlist_effects: Array
    scale: Array  # the largest range of effects

    @classmethod
    def from_effects(cls, levels: LevelEffects, cost: Cost) -> Self:
        features, scale = FeatureSubset.from_mask(levels.mask), max(map(np.ptp, levels.effects)) or 1.0
        positions = [
            (values - cost.centre[j]) / cost.unit[j] for j, values in zip(features.indices, levels.values)
        ]
        effects = [(values - values.mean()) / scale for values in levels.effects]
        listing = Listing.of(positions, np.float32)
        sizes = np.array(list(map(len, effects)))
        # Listed prices differ by level, so no level of such a feature can be left out by its effect.
        changes = cost.prices and cost.prices.changes
        is_listed = features.take_cells(changes.variable)[:, 0] >= 0 if changes else False
        size = np.where(is_listed, sizes, np.minimum(sizes, _SHORTLIST_SIZE)).max()
        shortlists = [
            np.argsort(values)[np.linspace(0, len(values) - 1, size).round().astype(int)]
            for values in effects
        ]
        shortlist_positions, shortlist_effects = (
            np.array(list(map(np.take, lists, shortlists)), np.float32).T[:, :, None]
            for lists in (positions, effects)
        )
        position_map = PositionMap(listing, listing.align_values(np.concatenate(effects)))
        return cls(features, position_map, shortlist_positions, shortlist_effects, np.float64(scale))

    def choose_levels(
        self,
        cost: DisplacementCost,
        problem: RowProblem,
        displacement: Array,
        gain_factor: Array,
        required_gain: Array,
        overshoot_penalty: Array,
        dual: Array,
    ) -> LevelChoice:
        """Preselect the level with the least `cost - 2 * dual * gain`, or else the least cost for its gain.

        `gain_factor` converts effects to gains. Gain beyond `required_gain` is worth `-overshoot_penalty`.
        """
        rows, take_cells, xp = problem.rows, self.features.take_cells, namespace(displacement)
        positions, center, lower, upper = map(
            take_cells, (rows.positions, problem.center, rows.lower, rows.upper)
        )
        factual_effects = self.effects.look_up_positions(positions)[0]
        current_effects = self.effects.look_up_positions(positions + take_cells(displacement))[0]
        moves = self.shortlist_positions - positions
        gains = gain_factor * (self.shortlist_effects - factual_effects)
        costs = cost.compute_level_costs(self.features, positions, moves, center, problem.l0_penalty)
        useful_gains = gains - (1 + overshoot_penalty) * xp.maximum(gains - required_gain, 0)
        is_allowed = (moves >= lower - POSITION_TOLERANCE) & (moves <= upper + POSITION_TOLERANCE)
        is_allowed &= (useful_gains > 1e-9) & (costs < UNBOUNDED)
        scores = costs - 2 * dual * useful_gains
        scores = xp.where(scores < 0, scores, costs / xp.maximum(useful_gains, 1e-9))
        scores = xp.where(is_allowed, scores, np.float32(np.inf))
        is_chosen = mark_minimum(scores.reshape(len(scores), -1)).reshape(scores.shape) & is_allowed
        move, gain, level_cost = ((field * is_chosen).sum(axis=0) for field in (moves, gains, costs))
        return LevelChoice(move, gain, level_cost, gain_factor * (current_effects - factual_effects))

    def encode_cells(self, choice: LevelChoice, displacement: Array) -> Array:
        """Return `displacement` with 1 where a cell has its preselected level, and 0 at any other level."""
        is_chosen = abs(self.features.take_cells(displacement) - choice.displacement) <= POSITION_TOLERANCE
        return self.features.replace_cells(displacement, (is_chosen & (choice.gain > 0)).astype(np.float32))

    def decode_cells(self, choice: LevelChoice, cells: Array) -> Array:
        return self.features.replace_cells(cells, self.features.take_cells(cells) * choice.displacement)

    def round_cells(self, cells: Array, rounded: Array, direction: Array = 0.0) -> Array:
        """Return `rounded` with the binary `cells` rounded to 0 or 1."""
        return either(self.features.mask, namespace(cells).rint(cells + 0.4999 * direction), rounded)
