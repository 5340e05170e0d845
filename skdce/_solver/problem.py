"""What the solver is asked to do."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._certificate.assessment import Baseline
from .._goals.losses import Precision
from .._models.evaluator import Evaluator
from .._optimization.objective import Objective
from .._optimization.transport_map import Backend
from .._row_solvers.evaluators import HostEvaluator
from .._row_solvers.factory import SolverConfig, SolverOptions, build_solver
from .._row_solvers.gauss_newton.solver import GaussNewtonSolver
from .._row_solvers.link import Link
from .._row_solvers.sensitivity import estimate_sensitivity
from .._support.settings import on_accelerator
from .._table.cost import Cost
from .._table.rows import Rows, hash_weights

_COMPILED_ROWS = 50_000  # compiling takes seconds, which a smaller table does not repay
_PLAN_ROWS = 5_000  # more would not make a cubic any better
_SAMPLE_TOLERANCE = 0.1  # many more rows will replay each step, so the last few percent cost too much time


@dataclass(frozen=True, eq=False)
class Problem:
    objective: Objective
    row_evaluator: HostEvaluator
    rows: Rows  # to fit on
    baseline: Baseline  # of those rows
    config: SolverConfig
    spare: float  # the share of each allowance to leave unused, where the rows are a sample

    @property
    def evaluator(self) -> Evaluator:
        return self.row_evaluator.model

    @property
    def options(self) -> SolverOptions:
        return self.config.options

    @property
    def tolerance(self) -> float:
        return _SAMPLE_TOLERANCE if self.spare else self.options.tolerance

    @cached_property
    def plan_rows(self) -> tuple[np.ndarray, np.ndarray]:
        """The indices of the rows that the sliced plans are fitted to, and their factual positions.

        They are evenly spaced, and have no wild cells, which would dominate a least-squares fit.
        """
        origin = self.rows.box.origin
        is_inlier = ~self.evaluator.table.schema.wild(origin).any(axis=0)
        row_indices = np.flatnonzero(is_inlier | ~is_inlier.any())[:: -(-origin.shape[1] // _PLAN_ROWS)]
        return row_indices, self.rows.positions.take(row_indices, axis=1)

    def choose_backend(self) -> Backend:
        """Compile where JAX can trace the whole iteration, and the table is large enough to repay it."""
        evaluator, row_count = self.evaluator, len(self.evaluator.table)
        is_traceable = evaluator.build_function is not None and isinstance(
            self.config.solver, GaussNewtonSolver
        )
        if not is_traceable or evaluator.table.schema.relations.calls_user or row_count < _COMPILED_ROWS:
            return "eager"
        return "accelerator" if on_accelerator() else "cpu"

    def multiplier_leaving(self, left: float) -> float:
        """The λ at which a linear model leaves this share of the way to the goal."""
        weights = self.baseline.weights
        gain = self.objective.squared_slope * float(np.average(self.rows.weight, weights=weights))
        return self.objective.goal.first_multiplier(self.rows.outputs, weights, gain, left)

    @classmethod
    def of(
        cls,
        rng: np.random.Generator,
        evaluator: Evaluator,
        whole: Baseline,
        index: np.ndarray,
        baseline: Baseline,
        *,
        row_weight: float,
        distill: bool,
        spare: float = 0.0,
        ties: bool = True,
    ) -> "Problem":
        """For the rows at `index` of the evaluator's table, which has the baseline `whole`."""
        evaluator, table, goal = evaluator.for_rows(index), evaluator.table, baseline.goal
        cost, hashing = Cost.of(table, baseline.terms.geometry), hash_weights(rng, table)
        rows = Rows.from_table(table, whole.outputs, whole.weights, index, cost, hashing)
        precision = Precision.of(goal.scale(rows.outputs), goal.room, ties)
        precision = precision._replace(offset_ratio=abs(float(rows.outputs.mean())) / precision.scale)
        targets = goal.aim(np.sort(rows.outputs))
        links = [Link(), Link(precision.resolution)][: 1 + (targets.min() >= 0 and targets.max() <= 1)]
        distance = max(baseline.start**0.5, precision.error)
        sensitivity = estimate_sensitivity(rng, evaluator, cost, rows, distance, links)
        config = build_solver(
            evaluator,
            cost,
            rows,
            sensitivity,
            precision,
            goal,
            row_weight=row_weight,
            distill=distill,
            is_large=len(table) >= _COMPILED_ROWS,
        )
        # Except in the paper's objective, a feature that the model ignores is left alone.
        is_transported = (cost.stiffness > 0) & (sensitivity.is_relevant | (row_weight == 0))
        objective = Objective(
            goal,
            cost,
            float(row_weight),
            is_transported,
            config.options.center_momentum,
            sensitivity.squared_slope,
            precision,
            hashing,
        )
        row_evaluator = HostEvaluator.from_model(evaluator, cost, precision, config.difference_steps)
        return cls(objective, row_evaluator, rows, baseline, config, spare)
