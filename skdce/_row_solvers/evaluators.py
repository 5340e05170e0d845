"""The two implementations of `RowEvaluator`: exact on the host, and traced in float32."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from .._goals.losses import Precision, rounded
from .._models.evaluator import Evaluator
from .._table.cost import Cost
from .._table.displacement_cost import DisplacementCost
from .._table.feasible_set import FeasibleSet, repair_rows
from .._table.relations.kernels.propagation import RelationKernels
from .._table.rows import UNBOUNDED, Rows
from .._table.space import snap
from .._transport.arrays import Array
from .._transport.kernels import materialize_rows
from .base import Point, RowProblem


@dataclass(frozen=True, eq=False)
class HostEvaluator:
    """Every candidate is repaired exactly before the model sees it, so any model and any constraint work."""

    model: Evaluator
    value_cost: Cost  # as a function of values
    cost: DisplacementCost
    feasible_set: FeasibleSet
    relations: RelationKernels
    precision: Precision
    difference_steps: np.ndarray  # (n_features, 1) in the user's units; 0 where no gradient is needed

    @classmethod
    def from_model(
        cls, model: Evaluator, cost: Cost, precision: Precision, difference_steps: np.ndarray
    ) -> Self:
        table = model.table
        constraints = FeasibleSet.from_table(table, cost), RelationKernels.from_table(table, cost)
        return cls(model, cost, DisplacementCost.from_cost(cost), *constraints, precision, difference_steps)

    def score_values(self, problem: RowProblem, values: np.ndarray, outputs: np.ndarray) -> Point:
        return problem.score_point(self.cost, self.encode_values(problem.rows, values), values, outputs)

    def encode_values(self, rows: Rows, values: np.ndarray) -> np.ndarray:
        return ((values - rows.box.origin) / self.value_cost.unit).astype(np.float32)

    def decode_displacement(self, rows: Rows, displacement: np.ndarray) -> np.ndarray:
        return rows.box.origin + displacement * self.value_cost.unit

    def evaluate_point(self, problem: RowProblem, base: Point, displacement: np.ndarray) -> Point:
        assert base.values is not None and displacement.dtype == np.float32
        rows, values = problem.rows, self.decode_displacement(problem.rows, displacement)
        # A cell that stays keeps its exact value, which may lie just past a split.
        np.copyto(values, base.values, where=displacement == base.displacement)
        values = repair_rows(self.model.table, rows, values)
        is_new = (values != base.values).any(axis=0)
        outputs = np.where(is_new, self.model.outputs(rows, values, is_new), base.outputs)
        return self.score_values(problem, values, outputs)

    evaluate_start = evaluate_point

    def compute_gradient(self, rows: Rows, point: Point) -> np.ndarray:
        assert point.values is not None
        if self.model.has_slopes:
            gradient = self.model.slopes(rows, point.values)
        else:
            gradient = self._compute_differences(rows, point.values, point.outputs)
        gradient = gradient * (self.value_cost.unit / self.precision.scale)
        gradient[~(abs(gradient) < UNBOUNDED)] = 0
        return gradient.astype(np.float32)

    def pull_back(self, rows: Rows, point: Point, cotangent: np.ndarray) -> np.ndarray:
        assert point.values is not None
        unit = self.value_cost.unit
        return (unit * self.model.table.pulled_back(cotangent / unit, point.values, rows.index)).astype(
            np.float32
        )

    def _compute_differences(self, rows: Rows, values: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """Step towards the factual row: a row that has just entered a flat region then still has a slope."""
        space, origin = self.model.table.space, rows.box.origin
        steps = np.copysign(
            self.difference_steps, np.where(values == origin, rows.key - 0.5, origin - values)
        )
        nearby = snap(space, rows.box, values + steps)
        nearby = np.where(nearby == values, snap(space, rows.box, values - steps), nearby)
        mask = (nearby != values) & (steps != 0) & ~np.isnan(outputs)
        varied = self.model.vary(rows, values, np.arange(len(values)), nearby, mask, valid=False)
        changes = rounded(varied.outputs, self.precision.resolution) - rounded(
            outputs, self.precision.resolution
        )
        return np.divide(changes, nearby - values, out=np.zeros_like(nearby), where=mask)


class TracedEvaluator(NamedTuple):
    """For one block of rows in compiled code."""

    model: Partial  # from (n_features, block_size) values to outputs
    cost: DisplacementCost
    feasible_set: FeasibleSet
    relations: RelationKernels
    output_scale: Array
    is_integer: Array | None  # (n_features, 1): the model gets whole numbers, such as level codes
    factual: Array = None  # (n_features, block_size) as the model gets them, in its dtype

    def evaluate_point(self, problem: RowProblem, base: Point, displacement: Array) -> Point:
        displacement, is_valid = self.relations.propagate_changes(
            self.feasible_set, problem.rows, displacement
        )
        return self._score_displacement(problem, displacement, is_valid)

    def evaluate_start(self, problem: RowProblem, base: Point, displacement: Array) -> Point:
        """Leaving out the repair keeps the program small."""
        return self._score_displacement(
            problem, *self.relations.check_rows(self.feasible_set, problem.rows, displacement)
        )

    def compute_gradient(self, rows: Rows, point: Point) -> Array:
        gradient = jax.grad(lambda values: self.model(values).sum())(
            self._decode_displacement(point.displacement)
        )
        gradient *= (self.relations.unit / self.output_scale).astype(gradient.dtype)
        gradient = jnp.where((abs(gradient) < UNBOUNDED) & ~rows.missing, gradient, 0)
        return self.pull_back(rows, point, gradient.astype(np.float32))

    def pull_back(self, rows: Rows, point: Point, cotangent: Array) -> Array:
        if not self.relations.equations:
            return cotangent
        pullback = jax.vjp(partial(self.relations.compute_dependents, rows), point.displacement)[1]
        return jnp.nan_to_num(pullback(cotangent)[0], posinf=0, neginf=0)

    def _score_displacement(self, problem: RowProblem, displacement: Array, is_valid: Array) -> Point:
        if self.feasible_set.max_changes is not None:
            is_valid &= self.feasible_set.count_changes(displacement) <= self.feasible_set.max_changes
        outputs = self.model(self._decode_displacement(displacement)).astype(float)
        outputs = materialize_rows(jnp.where(jnp.isfinite(outputs), outputs, np.nan))
        point = problem.score_point(self.cost, displacement, None, outputs)
        return point._replace(loss=jnp.where(is_valid, point.loss, np.inf))

    def _decode_displacement(self, displacement: Array) -> Array:
        values = self.factual + displacement * self.relations.unit.astype(self.factual.dtype)
        if self.is_integer is None:
            return values
        return jnp.where(self.is_integer & (displacement != 0), jnp.rint(values), values)
