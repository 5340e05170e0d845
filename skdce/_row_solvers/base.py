"""The problem of one row in one iteration, and the interface of the solvers for it.

With the transport plans fixed, each row minimises `cost(displacement) + loss(model(row))` on its own.
Arrays are NumPy's or JAX's, and have the rows on their last axis.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from .._goals.losses import Loss
from .._table.displacement_cost import DisplacementCost
from .._table.feasible_set import FeasibleSet
from .._table.relations.kernels.propagation import RelationKernels
from .._table.rows import Rows
from .._transport.arrays import Array, namespace
from .._transport.kernels import materialize_rows, select_rows


class Scored(Protocol):
    @property
    def cost(self) -> Array: ...

    @property
    def loss(self) -> Array: ...


def compute_objective_change(before: Scored, after: Scored) -> Array:
    """Return each row's change in cost plus loss from `before` to `after`."""
    # Subtract first: added to the loss of a violated inequality, the cost would be lost in rounding.
    return (after.cost - before.cost) + (after.loss - before.loss)


class Point(NamedTuple):
    """A valid candidate for each row."""

    displacement: Array  # (n_features, n_rows) float32
    values: np.ndarray | None  # the exact cells in the user's units; None in compiled code
    outputs: Array  # NaN where the model rejects the candidate or was not called
    cost: Array
    loss: Array

    @classmethod
    def from_rows(cls, rows: Rows) -> Self:
        """Return the factual rows, with a cost and a loss of 0."""
        xp, values = namespace(rows.positions), None if rows.box is None else rows.box.origin
        costs = xp.zeros(len(rows.outputs), np.float32)
        return cls(xp.zeros_like(rows.positions), values, rows.outputs, costs, xp.zeros_like(rows.outputs))

    def is_better_than(self, other: "Point") -> Array:
        return compute_objective_change(other, self) < 0

    def keep_better(self, other: "Point") -> "Point":
        return select_rows(other.is_better_than(self), other, self)


class RowProblem(NamedTuple):
    rows: Rows
    center: Array  # (n_features, n_rows): the displacement from which the squared cost is measured
    l0_penalty: Array  # for each changed cell
    max_cost: Array  # a move that costs more is not selected
    loss: Loss

    def score_point(
        self, cost: DisplacementCost, displacement: Array, values: np.ndarray | None, outputs: Array
    ) -> Point:
        costs = cost.compute_row_costs(self.rows, displacement, self.center, self.l0_penalty)
        return Point(displacement, values, outputs, costs, materialize_rows(self.loss(outputs)))


class RowEvaluator(Protocol):
    """The model, the cost and the constraints as functions of displacements: on the host, or traced."""

    @property
    def cost(self) -> DisplacementCost: ...

    @property
    def feasible_set(self) -> FeasibleSet: ...

    @property
    def relations(self) -> RelationKernels: ...

    def evaluate_point(self, problem: RowProblem, base: Point, displacement: Array) -> Point:
        """Apply the relations to `displacement`, which was derived from `base`, and call the model."""

    def evaluate_start(self, problem: RowProblem, base: Point, displacement: Array) -> Point:
        """As `evaluate_point`, but a row that breaks a relation may get an infinite loss and no repair."""

    def compute_gradient(self, rows: Rows, point: Point) -> Array:
        """Return the float32 gradient with respect to the displacement, over the outputs' scale."""

    def pull_back(self, rows: Rows, point: Point, cotangent: Array) -> Array:
        """Add the `cotangent` of each dependent feature to its sources, by the chain rule."""


class Population(NamedTuple):
    """The fitted rows before an iteration."""

    iteration_index: int
    rows: Rows
    point: Point
    move_costs: np.ndarray  # of each row's displacement from its factual row
    max_ratio: float  # as in `Iteration`


class RowSolver:
    """It is immutable, and treats each row alone. The map keeps one for each iteration."""

    def init_state(self, rows: Rows) -> Any:
        """Return the record that the solver carries from one iteration to the next."""
        return ()

    def prepare_iteration(
        self, rng: np.random.Generator, evaluator: Any, population: Population, state: Any
    ) -> "RowSolver":
        """Return the solver with its parameters for the next iteration. They hold no fitted row."""
        return self

    def solve_rows(self, evaluator: Any, problem: RowProblem, point: Point, state: Any) -> tuple[Point, Any]:
        """Return a point that is no worse than `point` in any row, and the new state."""
        raise NotImplementedError

    def restart_rows(
        self, evaluator: Any, problem: RowProblem, point: Point, state: Any, start: Array
    ) -> tuple[Point, Any]:
        """Solve from the displacement `start`. The result may be worse than `point`."""
        raise NotImplementedError

    def solve_or_restart(
        self, evaluator: Any, problem: RowProblem, point: Point, state: Any, start: Array, is_restart: Array
    ) -> tuple[Point, Any]:
        """A traceable solver overrides this, so that the work that both share is compiled once."""
        if is_restart:
            return self.restart_rows(evaluator, problem, point, state, start)
        return self.solve_rows(evaluator, problem, point, state)

    def rank_cells(self, point: Point, state: Any) -> Array:
        """Return a key for each cell that is lower the more likely the cell is to be unnecessary."""
        return -abs(point.displacement)


@dataclass(frozen=True, eq=False)
class SolverSequence(RowSolver):
    """Each solver continues from the result of the one before it."""

    solvers: tuple[RowSolver, ...]

    def init_state(self, rows: Rows) -> tuple[Any, ...]:
        return tuple(solver.init_state(rows) for solver in self.solvers)

    def prepare_iteration(
        self, rng: np.random.Generator, evaluator: Any, population: Population, state: Any
    ) -> RowSolver:
        pairs = zip(self.solvers, state)
        return SolverSequence(
            tuple(solver.prepare_iteration(rng, evaluator, population, part) for solver, part in pairs)
        )

    def solve_rows(self, evaluator: Any, problem: RowProblem, point: Point, state: Any) -> tuple[Point, Any]:
        states = list(state)
        for index, solver in enumerate(self.solvers):
            point, states[index] = solver.solve_rows(evaluator, problem, point, states[index])
        return point, tuple(states)

    def restart_rows(
        self, evaluator: Any, problem: RowProblem, point: Point, state: Any, start: Array
    ) -> tuple[Point, Any]:
        """The last solver restarts. The others continue from its result in the next iteration."""
        point, last_state = self.solvers[-1].restart_rows(evaluator, problem, point, state[-1], start)
        return point, (*state[:-1], last_state)
