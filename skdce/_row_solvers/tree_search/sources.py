"""Move the sources of dependent features. The trees alone do not show the gain or the cost of that."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ..._models.evaluator import Evaluator
from ..._table.rows import Rows
from ..._transport.kernels import repeat_single_index, replace_rows, take_rows
from ..base import Population
from ..host import Candidate, HostProblem, HostSolver, RowRandom
from .solver import SearchRequest, TreeSolver, TreeState

_PROBE_COUNT = 6  # of each source in one iteration, half of them on each side
_MAX_DISPLACEMENT = 3.0  # in the units of `Cost`


@dataclass(frozen=True, eq=False)
class SourceSolver(HostSolver):
    """After the tree search, probe each source from the factual row, and search again from the best probe."""

    tree_solver: TreeSolver
    feature_indices: np.ndarray  # of the sources

    def adapt_parameters(
        self, rng: np.random.Generator, evaluator: Evaluator, population: Population, state: Any
    ) -> Self:
        return replace(self, tree_solver=self.tree_solver.adapt_parameters(rng, evaluator, population, state))

    def init_state(self, rows: Rows) -> TreeState:
        return self.tree_solver.init_state(rows)

    def propose_rows(
        self, evaluator: Evaluator, problem: HostProblem, best: Candidate, state: TreeState, random: RowRandom
    ) -> tuple[Candidate, TreeState]:
        best, state = self.tree_solver.propose_rows(evaluator, problem, best, state, random)
        origin, feature_indices = problem.box.origin, np.tile(self.feature_indices, _PROBE_COUNT)
        values, objective_changes = self._evaluate_probes(evaluator, problem, best, feature_indices, random)
        if not len(row_indices := repeat_single_index(np.flatnonzero(objective_changes.min(axis=0) < 0))):
            return best, state
        start, chosen = origin.copy(), objective_changes.argmin(axis=0)
        start[feature_indices[chosen], np.arange(len(chosen))] = np.take_along_axis(
            values, chosen[None], axis=0
        )
        is_free = self.tree_solver.find_free_cells(problem)
        is_free[self.feature_indices] = False
        request = SearchRequest(
            state, start, is_free, np.ones(len(chosen), dtype=np.int64), np.zeros(len(chosen))
        )
        subproblem = problem.select_rows(row_indices)
        subset_best, request = take_rows((best, request), row_indices)
        request = request._replace(
            start=evaluator.follow(
                subproblem.rows, subproblem.box.origin, subproblem.limit_changes(request.start)
            )
        )
        return replace_rows(
            best, row_indices, self.tree_solver.refine_rows(evaluator, subproblem, subset_best, request)
        ), state

    def _evaluate_probes(
        self,
        evaluator: Evaluator,
        problem: HostProblem,
        best: Candidate,
        feature_indices: np.ndarray,
        random: RowRandom,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return (n_probes, n_rows) probe values, and their predicted objectives minus that of `best`.

        The output change that remains after a probe is predicted to cost what `best` does, times the
        square of its share.
        """
        box, factual_cost = problem.box, problem.compute_row_costs(problem.box.origin)
        subproblem = problem.select_features(self.feature_indices)
        move_cost = problem.cost.of_rows(best.values, box.origin)
        radius = np.sqrt(np.minimum(np.where(move_cost > 0, move_cost, np.inf), _MAX_DISPLACEMENT**2))
        draws = random.draw_uniform(len(feature_indices)).reshape(_PROBE_COUNT, len(self.feature_indices), -1)
        shares = 2 * (np.arange(_PROBE_COUNT)[:, None, None] + draws) / _PROBE_COUNT - 1
        values = np.array(
            [
                subproblem.project_values(subproblem.box.origin + subproblem.cost.unit * radius * share)
                for share in shares
            ]
        )
        extra_cost = (
            subproblem.compute_cell_costs(values) - subproblem.compute_cell_costs(subproblem.box.origin)
        ).reshape(len(feature_indices), -1)
        values = values.reshape(len(feature_indices), -1)
        varied = evaluator.vary(
            problem.rows,
            box.origin,
            feature_indices,
            values,
            values != box.origin[feature_indices],
            valid=True,
        )
        extra_cost += problem.compute_dependent_costs(box.origin, feature_indices, values, varied)

        factual, outputs = problem.round_outputs(problem.rows.outputs), problem.round_outputs(varied.outputs)
        best_change = problem.round_outputs(best.outputs) - factual
        remaining_share = np.clip(
            1 - np.divide(outputs - factual, best_change, out=np.zeros_like(outputs), where=best_change != 0),
            0,
            1,
        )
        probe_change = (factual_cost + extra_cost - best.cost) + (problem.loss(varied.outputs) - best.loss)
        return values, np.nan_to_num(
            np.minimum(probe_change, extra_cost - (1 - remaining_share**2) * (best.cost - factual_cost)),
            nan=np.inf,
        )
