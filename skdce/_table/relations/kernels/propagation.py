"""Compute the targets of equations, and repair rows until all relations hold."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from ...._transport.arrays import Array
from ...._transport.kernels import (
    clip_values,
    materialize_rows,
    run_if,
    sum_features,
)
from ...cost import Cost
from ...feasible_set import POSITION_TOLERANCE, FeasibleSet
from ...rows import Rows
from ...schema import Table
from ..formulas import Fitted, Product
from .implications import ImplicationKernel
from .orders import OrderKernel

_MAX_PROPAGATION_COUNT = 4  # a candidate with a longer chain of dependent changes is infeasible


@jax.tree_util.register_static
@dataclass(frozen=True)
class EquationKernel:
    """A sum or a product that gives the feature `target`. It is part of the compiled program."""

    target: int
    sources: tuple[int, ...]
    weights: tuple[float, ...]
    constant: float
    is_product: bool

    def compute_target(self, values: Sequence[Array]) -> Array:
        """Return the formula's value for the `values` of its sources."""
        result = self.constant
        for weight, cells in zip(self.weights, values):
            power = int(weight) if weight.is_integer() else weight
            result = result * cells**power if self.is_product else result + weight * cells
        return result


class RelationKernels(NamedTuple):
    orders: OrderKernel | None
    implications: ImplicationKernel | None
    equations: tuple[EquationKernel, ...]  # each target comes before its use as a source
    rounding: Array  # (n_features, 1): the error in a factual target that is not kept
    center: Array  # (n_features, 1) float64
    unit: Array

    @classmethod
    def from_table(cls, table: Table, cost: Cost) -> Self:
        """`derived` columns are left out: only the host can call the user's functions."""
        relations, equations, rounding = table.schema.relations, [], np.zeros_like(cost.unit)
        for equation in relations.equations.equations:
            if equation.follows and isinstance(formula := equation.formula, Fitted):
                terms = tuple(formula.sources.tolist()), tuple(map(float, formula.weights))
                is_product = isinstance(formula, Product)
                equations.append(
                    EquationKernel(int(formula.target), *terms, float(formula.constant), is_product)
                )
                is_stated = formula is equation.stated
                rounding[formula.target] = (
                    equation.rounding if is_stated else table.space.step(formula.target) / 2
                )
        orders, implications = relations.orders, relations.implications
        return cls(
            OrderKernel.from_orders(orders, cost) if orders else None,
            ImplicationKernel.from_implications(implications, cost) if implications else None,
            tuple(equations),
            rounding,
            cost.centre,
            cost.unit,
        )

    def compute_dependents(self, rows: Rows, displacement: Array) -> Array:
        """Return `displacement` with the unrounded target of each equation. It is differentiable."""

        def get_values(feature: int, offset: Array = 0.0) -> Array:
            return (rows.positions[feature].astype(float) + offset) * self.unit[feature] + self.center[
                feature
            ]

        for equation in self.equations:
            target, moves = equation.target, [displacement[j] for j in equation.sources]
            old = equation.compute_target(list(map(get_values, equation.sources)))
            new = equation.compute_target(list(map(get_values, equation.sources, moves)))
            error = clip_values(get_values(target) - old, -self.rounding[target], self.rounding[target])
            change = (new - old - error * jnp.any(jnp.array(moves) != 0, axis=0)) / self.unit[target]
            is_defined = jnp.isfinite(old) & ~rows.missing[target]
            displacement = displacement.at[target].set(jnp.where(is_defined, change, 0).astype(np.float32))
        return displacement

    def check_rows(self, feasible_set: FeasibleSet, rows: Rows, displacement: Array) -> tuple[Array, Array]:
        """Return `displacement` with the targets of the equations, and the mask of the valid rows."""
        violations = []
        if self.equations:
            displacement = self.compute_dependents(rows, displacement)
            is_target = np.isin(
                np.arange(len(displacement)), [equation.target for equation in self.equations]
            )
            displacement = jnp.where(
                is_target[:, None], feasible_set.round_cells(rows, displacement), displacement
            )
            displacement = materialize_rows(displacement)
            excess = displacement - clip_values(displacement, rows.lower, rows.upper)
            violations.append(~(abs(excess) <= POSITION_TOLERANCE))
        if self.orders is not None:
            violations.append(self.orders.compute_violation(rows, displacement) > 0)
        if self.implications is not None:
            violations.append(self.implications.find_violations(rows, displacement, displacement))
        counts = sum(sum_features(mask.astype(np.float32)) for mask in violations)
        return displacement, counts == jnp.zeros(displacement.shape[1], np.float32)

    def propagate_changes(
        self, feasible_set: FeasibleSet, rows: Rows, displacement: Array
    ) -> tuple[Array, Array]:
        """As `check_rows`, after making the changes that the relations require."""
        if self.orders is None and self.implications is None and not self.equations:
            return self.check_rows(feasible_set, rows, displacement)

        def repair_rows(displacement: Array) -> Array:
            displacement = self._shrink_sources(feasible_set, rows, displacement)
            if self.orders is not None:
                displacement = self.orders.propagate_changes(feasible_set, rows, displacement)
            if self.implications is not None:
                displacement = self.implications.propagate_changes(rows, displacement)
            return displacement

        def repair_and_check(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            count, displacement, is_valid = carry
            repaired = run_if(count > 0, lambda: repair_rows(displacement), lambda: displacement)
            repaired, is_repaired = self.check_rows(feasible_set, rows, repaired)
            return count + 1, jnp.where(is_valid, displacement, repaired), is_valid | is_repaired

        return jax.lax.while_loop(
            lambda carry: (carry[0] <= _MAX_PROPAGATION_COUNT) & ~carry[2].all(),
            repair_and_check,
            (0, displacement, rows.weight <= 0),  # padding rows need no check
        )[1:]

    def _shrink_sources(self, feasible_set: FeasibleSet, rows: Rows, displacement: Array) -> Array:
        """Where the target of an equation is out of bounds, scale the moves of its sources to fit."""
        if not self.equations:
            return displacement
        clipped = clip_values(displacement, rows.lower, rows.upper)
        is_outside = abs(displacement - clipped) > POSITION_TOLERANCE
        shares = jnp.nan_to_num(jnp.where(is_outside | jnp.isnan(displacement), clipped / displacement, 1))
        for equation in reversed(self.equations):
            shares = shares.at[np.array(equation.sources)].min(shares[equation.target])
        shrunk = feasible_set.round_cells(rows, shares * displacement, -jnp.sign(displacement))
        return jnp.where(shares < 1, shrunk, displacement)
