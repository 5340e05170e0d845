"""The base of the row solvers that run only on the host, on exact values in the user's units."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from .._goals.losses import Loss, rounded
from .._models.evaluator import Evaluator, Varied
from .._table.cost import Cost
from .._table.rows import KEYS, Rows
from .._table.space import Box, Space, snap, within_changes
from .._transport.kernels import select_rows, take_rows
from .base import Point, Population, RowProblem, RowSolver, compute_objective_change
from .evaluators import HostEvaluator

_BISECTION_COUNT = 5  # of a restart's displacement; the next iteration refines the result


class Candidate(NamedTuple):
    """Valid values for each row, with their cost and loss."""

    values: np.ndarray  # (n_features, n_rows)
    outputs: np.ndarray  # (n_rows,); NaN where the model was not called
    cost: np.ndarray
    loss: np.ndarray

    def is_better_than(self, other: "Candidate") -> np.ndarray:
        return compute_objective_change(other, self) < 0

    def keep_better(self, other: "Candidate") -> "Candidate":
        return select_rows(other.is_better_than(self), other, self)


class HostProblem(NamedTuple):
    """A `RowProblem` in the user's units. Rows are on the last axis, except in `space` and `cost`."""

    space: Space
    cost: Cost
    rows: Rows
    max_cost: np.ndarray  # (n_rows,): a move that costs more is not selected
    prox_center: np.ndarray  # (n_features, n_rows): the squared cost is measured from these values
    l0_penalty: np.ndarray  # (n_rows,) for each changed cell
    loss: Loss

    @property
    def box(self) -> Box:
        return self.rows.box

    def select_rows(self, row_indices: np.ndarray) -> "HostProblem":
        return HostProblem(
            self.space,
            self.cost,
            *take_rows((self.rows, self.max_cost, self.prox_center, self.l0_penalty, self.loss), row_indices),
        )

    def select_features(self, feature_indices: np.ndarray) -> "HostProblem":
        """Restrict the problem to the features at the ascending `feature_indices`."""
        if len(feature_indices) == len(self.prox_center):
            return self
        rows = self.rows._replace(box=Box(*(array[feature_indices] for array in self.box)))
        return self._replace(
            space=self.space.of(feature_indices),
            cost=self.cost.only(feature_indices),
            rows=rows,
            prox_center=self.prox_center[feature_indices],
        )

    def round_outputs(self, outputs: np.ndarray) -> np.ndarray:
        return rounded(outputs, self.loss.resolution)

    def compute_cell_costs(self, values: np.ndarray) -> np.ndarray:
        return self.cost.of_cells(values, self.box.origin, self.prox_center, self.l0_penalty)

    def compute_row_costs(self, values: np.ndarray) -> np.ndarray:
        return self.cost.of_rows(values, self.box.origin, self.prox_center, self.l0_penalty)

    def score_candidate(self, values: np.ndarray, outputs: np.ndarray) -> Candidate:
        return Candidate(values, outputs, self.compute_row_costs(values), self.loss(outputs))

    def project_values(self, values: np.ndarray) -> np.ndarray:
        return snap(self.space, self.box, values)

    def limit_changes(self, values: np.ndarray, priority: np.ndarray | None = None) -> np.ndarray:
        """Revert the changes beyond `max_changes`, by ascending `priority` or else by ascending cost."""
        if self.space.max_changes is None:
            return values
        if priority is None:
            priority = self.cost.of_cells(values, self.box.origin, self.box.origin, self.l0_penalty)
        return within_changes(self.space, self.box, values, priority)

    def compute_dependent_costs(
        self, base: np.ndarray, feature_indices: np.ndarray, values: np.ndarray, varied: Varied
    ) -> np.ndarray:
        """Return for the (n_probes, n_rows) `values` the cost of the cells that the relations changed."""
        costs = np.zeros_like(values)
        for probe, row, feature, value in varied.followers:
            probed = np.where(feature == feature_indices[probe], values[probe, row], base[feature, row])
            cost = self.cost.only((feature, 0))
            terms = self.box.origin[feature, row], self.prox_center[feature, row], self.l0_penalty[row]
            np.add.at(costs, (probe, row), cost.of_cells(value, *terms) - cost.of_cells(probed, *terms))
        return costs

    def evaluate_candidates(
        self, evaluator: Evaluator, best: Candidate, values: np.ndarray, *, evaluate_all: bool = False
    ) -> Candidate:
        """Score (..., n_features, n_rows) `values` that satisfy the relations.

        Unless `evaluate_all`, the model is not called for a row whose cost alone exceeds the objective of
        `best`.
        """
        cost, is_new = self.compute_row_costs(values), (values != best.values).any(axis=-2)
        evaluation_mask = (
            is_new if evaluate_all else is_new & (cost + self.loss.least < best.cost + best.loss)
        )
        outputs = np.where(is_new, evaluator.outputs(self.rows, values, evaluation_mask), best.outputs)
        return Candidate(values, outputs, cost, self.loss(outputs))


class RowRandom:
    """Random numbers that depend on a seed and on each row's content, and not on the other rows."""

    def __init__(self, seed: int, rows: Rows) -> None:
        self._seed, self._keys = seed, (rows.key * KEYS).astype(np.uint32)

    @cached_property
    def _rng(self) -> np.random.Generator:
        return np.random.default_rng(self._seed)

    def draw_uniform(self, count: int) -> np.ndarray:
        """Return (count, n_rows) float32 numbers in [0, 1), by multiply-and-add hashing."""
        factor, offset = self._rng.bit_generator.random_raw(count).view(np.uint32).reshape(2, count, 1)
        return ((factor * self._keys + offset) >> 8).view(np.int32).astype(np.float32) * np.float32(2**-24)

    def draw_shared(self, shape: tuple[int, ...]) -> np.ndarray:
        """Return numbers in [0, 1) that are the same for all rows."""
        return self._rng.random(shape)


@dataclass(frozen=True, eq=False)
class HostSolver(RowSolver):
    """A `RowSolver` whose subclasses work on a `Candidate` instead of a `Point`."""

    seed: int = field(default=0, kw_only=True)

    def adapt_parameters(
        self, rng: np.random.Generator, evaluator: Evaluator, population: Population, state: Any
    ) -> Self:
        return self

    def propose_rows(
        self, evaluator: Evaluator, problem: HostProblem, best: Candidate, state: Any, random: RowRandom
    ) -> tuple[Candidate, Any]:
        """Return a candidate that is no worse than `best` in any row, and the new state."""
        raise NotImplementedError

    def prepare_iteration(
        self, rng: np.random.Generator, evaluator: HostEvaluator, population: Population, state: Any
    ) -> Self:
        return replace(
            self.adapt_parameters(rng, evaluator.model, population, state), seed=int(rng.integers(2**32))
        )

    def solve_rows(
        self, evaluator: HostEvaluator, problem: RowProblem, point: Point, state: Any
    ) -> tuple[Point, Any]:
        assert point.values is not None
        rows, center = problem.rows, evaluator.decode_displacement(problem.rows, problem.center)
        space, l0_penalty = evaluator.model.table.space, problem.l0_penalty.astype(float)
        subproblem = HostProblem(
            space, evaluator.value_cost, rows, problem.max_cost, center, l0_penalty, problem.loss
        )
        start = subproblem.score_candidate(point.values, point.outputs)
        best, state = self.propose_rows(evaluator.model, subproblem, start, state, RowRandom(self.seed, rows))
        return evaluator.score_values(problem, best.values, best.outputs), state

    def restart_rows(
        self, evaluator: HostEvaluator, problem: RowProblem, point: Point, state: Any, start: np.ndarray
    ) -> tuple[Point, Any]:
        """Where `start` lowers the loss, bisect it for the shortest displacement with no higher loss."""
        start = evaluator.feasible_set.project_rows(problem.rows, start)
        end = best = evaluator.evaluate_point(problem, point, start)
        is_promising, share = end.loss < point.loss, np.full(len(end.loss), 0.5, np.float32)
        for exponent in range(2, 2 + _BISECTION_COUNT * is_promising.any()):
            shortened = np.where(
                is_promising & (evaluator.value_cost.stiffness > 0), share * start, end.displacement
            )
            middle = evaluator.evaluate_point(problem, end, shortened)
            best = best.keep_better(middle)
            share += np.where(middle.loss <= end.loss, -1, 1) * np.float32(0.5**exponent)
        return best, state
