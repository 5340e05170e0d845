"""The row solver for a model whose trees are read. One traversal evaluates every one-cell move exactly."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from ..._models.evaluator import Evaluator
from ..._models.trees.forest import TreeModel
from ..._table.cost import Cost
from ..._table.rows import Rows
from ..._table.space import Space
from ..._transport.kernels import repeat_single_index, replace_rows, take_rows
from ..base import Population
from ..host import Candidate, HostProblem, HostSolver, RowRandom
from . import descent
from .inputs import CELL, SearchInputs, ValidBins
from .progress import KNOTS, compute_ascent_direction, tabulate_losses
from .valid_bins import find_valid_bins

_MAX_EXTRA_ROUNDS = 4  # for a row in one iteration
_FULL_EFFORT_ITERATIONS = 4  # after so many iterations, extra rounds rarely improve a row
_STALLED_FACTOR = 8.0  # times `typical_cost`: a row with a higher loss is stalled, if no row is pruned
_MAX_REPAIRS = 3  # searches after relations have changed a row; each one fixes more of its cells
_MAX_COST_FACTOR = 1.5  # times `max_cost`: a row without a solution below this ends above `max_cost`
_INTERPOLATION_ERROR = 1.1  # the tabulated loss exceeds the exact one by up to this factor


class TreeState(NamedTuple):
    """The bins and the raw scores of the factual rows, and the last losses."""

    bins: np.ndarray  # (n_slots, n_rows)
    scores: np.ndarray  # (n_scores, n_rows); NaN until they are computed
    loss: np.ndarray  # (n_rows,) after the last iteration


class SearchRequest(NamedTuple):
    """The arguments of one run of the kernel."""

    state: TreeState
    start: np.ndarray  # (n_features, n_rows)
    is_free: np.ndarray  # (n_features, n_rows) marks the cells that may change
    round_counts: np.ndarray
    seeds: np.ndarray  # in [0, 1)


@dataclass(frozen=True, eq=False)
class TreeSolver(HostSolver):
    is_free: np.ndarray  # (n_features, 1) marks the features that it moves
    valid_bins: ValidBins
    ascent_direction: np.ndarray  # from `compute_ascent_direction`
    slot_count: int
    effort: float  # the extra rounds of a row whose objective is `typical_cost`
    typical_cost: float | None = None  # None in the first iteration, which runs no extra round
    stalled_effort: float = 0.0  # the extra rounds of a stalled row; inverse to the share of such rows

    @classmethod
    def from_model(
        cls, model: TreeModel, space: Space, cost: Cost, movable: np.ndarray, effort: float
    ) -> Self:
        forest = model.forest
        valid_bins = find_valid_bins(forest, space, cost)
        return cls(
            movable & forest.tested, valid_bins, compute_ascent_direction(model), len(forest.slots), effort
        )

    def adapt_parameters(
        self, rng: np.random.Generator, evaluator: Evaluator, population: Population, state: Any
    ) -> Self:
        if not population.iteration_index:
            return self
        costs, max_costs = population.move_costs, population.rows.affordable(population.max_ratio)
        costs = costs[(costs > 0) & (costs <= max_costs)]
        decay = min(_FULL_EFFORT_ITERATIONS / population.iteration_index, 1.0)
        effort = min(self.effort, _MAX_EXTRA_ROUNDS) * decay
        typical_cost = float(costs.mean()) if len(costs) else 1.0
        stalled_share = float(np.mean(state.loss > _STALLED_FACTOR * typical_cost))
        stalled_effort = _MAX_EXTRA_ROUNDS * self.effort / max(stalled_share, self.effort)
        return replace(self, effort=effort, typical_cost=typical_cost, stalled_effort=stalled_effort)

    def init_state(self, rows: Rows) -> TreeState:
        row_count = len(rows.index)
        bins = np.zeros((self.slot_count, row_count), dtype=np.int32)
        scores = np.full((len(self.ascent_direction), row_count), np.nan)
        return TreeState(bins, scores, np.zeros(row_count))

    def propose_rows(
        self, evaluator: Evaluator, problem: HostProblem, best: Candidate, state: TreeState, random: RowRandom
    ) -> tuple[Candidate, TreeState]:
        box, (seeds, rounding_draws) = problem.box, random.draw_uniform(2)
        assert evaluator.trees is not None
        if np.isnan(state.scores).any():
            factual_bins = evaluator.trees.bins(box.origin, problem.rows.index)
            state = state._replace(bins=factual_bins.T, scores=evaluator.trees.scores(factual_bins).T)
        extra_rounds = np.zeros_like(rounding_draws)
        if self.typical_cost:  # a row with a high objective has more to gain
            loss = np.minimum(best.loss, problem.max_cost)
            share = np.maximum((best.cost + loss) / self.typical_cost, 1 / 4)
            is_stalled = (loss > _STALLED_FACTOR * self.typical_cost) & (problem.max_cost == np.inf)
            extra_rounds = np.minimum(
                np.where(is_stalled, self.stalled_effort, self.effort * share) + rounding_draws,
                _MAX_EXTRA_ROUNDS,
            )
        is_free = self.find_free_cells(problem)
        # One round is exact for a single free cell, and one extra round for a single tree.
        extra_rounds = np.minimum(extra_rounds, len(evaluator.trees.trees.roots)) * (is_free.sum(axis=0) > 1)
        request = SearchRequest(state, best.values, is_free, 1 + extra_rounds.astype(np.int64), seeds)
        best = self.refine_rows(evaluator, problem, best, request)
        return best, state._replace(loss=best.loss)

    def find_free_cells(self, problem: HostProblem) -> np.ndarray:
        box = problem.box
        return self.is_free & ((box.low != box.origin) | (box.high != box.origin))

    def refine_rows(
        self,
        evaluator: Evaluator,
        problem: HostProblem,
        best: Candidate,
        request: SearchRequest,
        repair_count: int = _MAX_REPAIRS,
    ) -> Candidate:
        """Search the trees, and search again where the relations changed the result, with those cells fixed.

        The search is also repeated where the linearization of several raw scores mispredicted the output.
        """
        assert evaluator.trees is not None
        proposed = self._run_kernel(evaluator.trees, problem, best, request)
        repaired = evaluator.follow(problem.rows, request.start, proposed)
        found = problem.evaluate_candidates(
            evaluator, best, repaired, evaluate_all=len(self.ascent_direction) > 1
        )
        is_repaired = repaired != proposed
        is_mispredicted = (len(self.ascent_direction) > 1) & (found.loss > found.cost)
        best = best.keep_better(found)
        needs_retry = is_repaired.any(axis=0) | (is_mispredicted & (repaired != request.start).any(axis=0))
        if not repair_count or not len(row_indices := repeat_single_index(np.flatnonzero(needs_retry))):
            return best
        retry = request._replace(
            start=repaired,
            is_free=request.is_free & ~is_repaired,
            round_counts=np.ones_like(request.round_counts),
        )
        subset = take_rows((best, retry), row_indices)
        refined = self.refine_rows(evaluator, problem.select_rows(row_indices), *subset, repair_count - 1)
        return replace_rows(best, row_indices, refined)

    def _run_kernel(
        self, model: TreeModel, problem: HostProblem, best: Candidate, request: SearchRequest
    ) -> np.ndarray:
        """Return the (n_features, n_rows) values that the kernel finds."""
        (factual_bins, factual_scores, _), start, is_free, round_counts, seeds = request
        box = problem.box
        cost = problem.cost
        space = problem.space
        index = problem.rows.index
        feature_count = len(start)
        bins, first = model.bins(start, index), model.forest.first
        # With one raw score, the table of losses does not depend on the current scores.
        scores = factual_scores.T if len(factual_scores) == 1 else model.scores(bins)
        weights, offset, losses, min_loss = tabulate_losses(
            model, self.ascent_direction, problem.loss.wary(best.outputs), scores, factual_scores.T, index
        )
        cells = np.empty(start.shape[::-1], CELL)
        fields = {
            "origin": box.origin,
            "prox_center": problem.prox_center,
            "low": box.low,
            "high": box.high,
            "quadratic_weight": cost.stiffness,
            "change_cost": cost.fees(problem.l0_penalty),
            "counted": space.counted,
            "value": start,
            "factual_bin": factual_bins[:feature_count],
            "first": first[:-1, None],
            "end": np.where(is_free, first[1:, None] - 1, 0),
        }
        for name, field in (fields | _build_price_fields(problem, fields["change_cost"])).items():
            cells[name] = np.transpose(field)
        fixed_cost = (~is_free * problem.compute_cell_costs(start)).sum(axis=0)
        fixed_changes = (~is_free * (start != box.origin) * space.counted).sum(axis=0)
        change_slack = (space.max_changes or np.inf) - fixed_changes
        inputs = SearchInputs(
            cells,
            bins,
            weights,
            offset,
            losses,
            (1 + 1e-9) * (best.cost - fixed_cost) + _INTERPOLATION_ERROR * abs(best.loss - min_loss),
            _MAX_COST_FACTOR * problem.max_cost + problem.compute_row_costs(box.origin) - fixed_cost,
            change_slack,
            round_counts,
            (seeds * 2**24).astype(np.int64) * 127 + 1,
            KNOTS,
            self.valid_bins,
        )
        workspace = descent.Workspace.from_trees(
            model.trees, self.slot_count, len(self.valid_bins.value_ranges)
        )
        descent.search_rows(model.trees, inputs, workspace)
        return np.where(is_free, problem.project_values(np.ascontiguousarray(cells["value"].T)), start)


def _build_price_fields(problem: HostProblem, fees: np.ndarray) -> dict[str, Any]:
    """Return the fields of CELL that `prices` define."""
    if (prices := problem.cost.prices) is None:
        return {"down": 0, "up": 0, "transition_end": -1}
    transition_start, transition_end = (
        prices.changes.open_to(problem.box.origin) if prices.changes else (0, -1)
    )
    return {
        "down": prices.down,
        "up": prices.up,
        "change_cost": fees + prices.switch,
        "transition_start": transition_start,
        "transition_end": transition_end,
    }
