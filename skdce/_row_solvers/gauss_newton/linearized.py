"""The row problem under a linear model.

The cost is separable, so for a given dual variable each cell has a closed form. Bounds, grids, prices,
levels and the L0 penalty change only that closed form. Cell arrays are (n_features, n_rows) float32.
"""

from typing import NamedTuple, Self

import numpy as np

from ..._table.feasible_set import FeasibleSet
from ..._transport.arrays import Array, either, namespace
from ..._transport.kernels import clip_values, mark_minimum, materialize_rows, run_loop, sum_features
from .gain_loss import GainLoss

TINY = np.float32(1e-20)
_OCTAVES_BELOW = 5  # the search for the dual starts so far below its estimate


class Ray(NamedTuple):
    """The cells `clip(start + t * direction)` are optimal for the dual variable `dual + t`."""

    start: Array
    direction: Array
    dual: Array


class LinearizedProblem(NamedTuple):
    """A cell u costs `quadratic * u² - 2 * linear * u + fixed * (u != 0)`, and gains `gradient * u`."""

    quadratic: Array
    linear: Array
    fixed: Array
    gradient: Array
    lower: Array
    upper: Array
    grain: Array  # (n_features, 1)
    change_limit: Array | None  # (n_rows,)

    def compute_gain(self, cells: Array) -> Array:
        return sum_features(self.gradient * cells)

    def minimize_cells(self, feasible_set: FeasibleSet, dual: Array, is_discrete: bool) -> Array:
        """Return the cells that minimise `cost - 2 * dual * gain`.

        If `is_discrete`, they are rounded to multiples of `grain`. Otherwise at least one cell moves.
        """
        xp, force = namespace(dual), self.linear + materialize_rows(dual) * self.gradient
        cells, fixed = force / self.quadratic, self.fixed
        if is_discrete:
            is_continuous = self.grain == 0
            cells = xp.rint(cells / (self.grain + is_continuous)) * self.grain + cells * is_continuous
        cells = clip_values(cells, self.lower, self.upper)
        savings = cells * (2 * force - self.quadratic * cells)
        if not is_discrete:
            fixed = xp.minimum(fixed, savings.max(axis=0) / 2)
        if self.change_limit is None:
            return cells * (savings > fixed)
        return cells * feasible_set.select_changes(savings - fixed, self.change_limit)

    def bisect_dual(
        self,
        perturbed: Self,
        feasible_set: FeasibleSet,
        loss: GainLoss,
        previous_dual: Array,
        octave_count: int,
        step_count: int,
    ) -> tuple[Array, Array]:
        """Return duals at which the cells of `perturbed` gain just less and just more than the optimum."""
        xp = namespace(previous_dual)

        def halve_bracket(_: Array, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
            below, above = bracket
            dual = xp.sqrt(below * above)
            is_below = loss.is_below_optimum(
                self.compute_gain(perturbed.minimize_cells(feasible_set, dual, True)), dual
            )
            return xp.where(is_below, dual, below), xp.where(is_below, above, dual)

        max_dual = xp.maximum(loss.compute_dual(xp.minimum(loss.lower, 0)), 0)
        estimate = xp.minimum(xp.maximum(self._estimate_dual(loss), previous_dual), max_dual)
        below = xp.maximum(estimate, np.float32(1e-12)) * np.float32(2.0**-_OCTAVES_BELOW)
        return run_loop(xp, step_count, halve_bracket, (below, below * np.float32(2.0**octave_count)))

    def build_ray(self, cells: Array, is_free: Array, dual: Array) -> Ray:
        """Let the cells in `is_free` follow the dual variable, and fix the others as in `cells`."""
        ideal = (self.linear + materialize_rows(dual) * self.gradient) / self.quadratic
        return Ray(either(is_free, ideal, cells), is_free * self.gradient / self.quadratic, dual)

    def search_ray(self, loss: GainLoss, ray: Ray, offset: Array, step_count: int, min_dual: Array) -> Array:
        """Improve the `offset` t along `ray` by Newton steps."""
        xp, slopes = namespace(offset), ray.direction * self.gradient
        total_slope = sum_features(slopes) + TINY

        def take_newton_step(_: Array, offset: Array) -> Array:
            ideal = ray.start + offset * ray.direction
            cells = clip_values(ideal, self.lower, self.upper)
            slope = sum_features(slopes * (cells == ideal))
            step = loss.compute_dual_step(
                self.compute_gain(cells), ray.dual + offset, xp.where(slope > TINY, slope, total_slope)
            )
            return xp.maximum(offset + step * (total_slope > TINY), min_dual - ray.dual)

        return materialize_rows(run_loop(xp, step_count, take_newton_step, offset))

    def compute_cells(self, ray: Ray, offset: Array) -> Array:
        return clip_values(ray.start + offset * ray.direction, self.lower, self.upper)

    def propose_cell_changes(self, loss: GainLoss, cells: Array) -> tuple[Array, Array]:
        """Return the best unrounded value of each cell with all others fixed, and the way to round it."""
        xp, gain = namespace(cells), self.compute_gain(cells)
        stiffness = self.quadratic + loss.weight * self.gradient * self.gradient
        force = (
            self.linear - self.quadratic * cells + self.gradient * materialize_rows(loss.compute_dual(gain))
        )
        extra_gain = self.gradient * force / stiffness
        limited_gain = clip_values(extra_gain, loss.lower - gain, loss.upper - gain)
        changes = limited_gain / (self.gradient + (self.gradient == 0))
        proposals = clip_values(cells + changes, self.lower, self.upper)
        return proposals, xp.sign(self.gradient) * (limited_gain < extra_gain)

    def apply_best_change(
        self, feasible_set: FeasibleSet, loss: GainLoss, cells: Array, proposals: Array
    ) -> Array:
        """In each row, take the one cell of `proposals` that lowers the objective most, if any does."""
        gain, changes = self.compute_gain(cells), proposals - cells
        added_counts = (proposals != 0).astype(np.float32) - (cells != 0)
        objectives = (
            changes * (self.quadratic * (proposals + cells) - 2 * self.linear) + self.fixed * added_counts
        )
        # The current loss is not subtracted: that of a violated inequality would swamp the costs in float32.
        objectives += loss.compute_loss(gain + self.gradient * changes)
        is_allowed = objectives < materialize_rows(loss.compute_loss(gain))
        if self.change_limit is not None:
            remaining_count = self.change_limit - feasible_set.count_changes(cells)
            is_allowed &= added_counts * feasible_set.change_counts <= remaining_count
        objectives = namespace(cells).where(is_allowed, objectives, np.float32(np.inf))
        return either(mark_minimum(objectives) & is_allowed, proposals, cells)

    def _estimate_dual(self, loss: GainLoss) -> Array:
        """Return the least dual at which one cell pays for the gain that it can supply."""
        xp, slopes = namespace(self.gradient), abs(self.gradient) + TINY
        capacity = either(self.gradient > 0, self.upper, -self.lower)
        lengths = xp.minimum(xp.maximum(materialize_rows(loss.required_gain) / slopes, self.grain), capacity)
        unit_costs = self.quadratic * lengths + xp.maximum(-2 * xp.sign(self.gradient) * self.linear, 0)
        unit_costs += self.fixed / (lengths + TINY)
        is_useful = (lengths > 0) & (slopes > 1e-10)
        return xp.where(is_useful, unit_costs / (2 * xp.maximum(slopes, 1e-10)), np.float32(1e10)).min(axis=0)
