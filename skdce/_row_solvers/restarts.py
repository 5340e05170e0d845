"""Restarts, which take rows off a flat region of the model or out of a poor local optimum.

All rows of an iteration share one restart. `fit` chooses it by trying several on a few rows.
"""

from typing import Any, NamedTuple

import numpy as np

from .._table.rows import Rows
from .._transport.arrays import Array
from .._transport.kernels import take_rows
from .base import Population, RowProblem, RowSolver, compute_objective_change
from .evaluators import HostEvaluator

_CANDIDATE_COUNT = 12
_WORST_ROW_COUNT, _RANDOM_ROW_COUNT = 4, 12  # a few rows in poor optima dominate a squared loss
_TOURNAMENT_SIZE = 4  # a candidate derives from the best of so many random rows
_MAX_NOISE_LENGTH = 5.0  # about the width of a table
_MIN_GAIN = 0.01  # of the objective: a restart costs as much as an iteration


class Restart(NamedTuple):
    """A row at `positions` restarts from the displacement `offset - contraction * positions`."""

    offset: Array  # (n_features, 1)
    contraction: Array  # (n_features, 1)
    min_objective: Array  # rows with a lower objective do not restart; infinite for none

    @classmethod
    def from_feature_count(cls, feature_count: int) -> "Restart":
        """Return a restart that no row takes."""
        zeros = np.zeros((feature_count, 1), np.float32)
        return cls(zeros, zeros, np.float64(np.inf))

    @property
    def is_enabled(self) -> Array:
        return self.min_objective < np.inf

    def compute_displacement(self, rows: Rows) -> Array:
        return self.offset - self.contraction * rows.positions


def draw_test_rows(
    rng: np.random.Generator, objectives: np.ndarray, active: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices among `active` to try restarts on, and how many rows each stands for."""
    active = active[np.argsort(-objectives[active], kind="stable")]
    worst, others = np.split(active, [_WORST_ROW_COUNT])
    sampled = rng.permutation(others)[:_RANDOM_ROW_COUNT]
    counts = np.repeat([1.0, len(others) / max(len(sampled), 1)], [len(worst), len(sampled)])
    return np.append(worst, sampled), counts


def choose_restart(
    rng: np.random.Generator,
    solver: RowSolver,
    evaluator: HostEvaluator,
    population: Population,
    feature_mask: np.ndarray,
    tests: tuple[RowProblem, Any, Any],
    row_counts: np.ndarray,
) -> Restart:
    """Return the candidate that lowers the objective of the `tests` most, or a disabled restart.

    `tests` has the problem, the point and the solver state of a few rows. Only the features of the
    (n_features, 1) `feature_mask` move.
    """
    problem, point, _ = tests
    test_count = len(row_counts)
    offsets, contractions = _draw_candidates(rng, evaluator, population, problem, feature_mask)
    tiled_problem, tiled_point, state = take_rows(tests, np.tile(np.arange(test_count), _CANDIDATE_COUNT))
    tiled = Restart(offsets.repeat(test_count, axis=1), contractions.repeat(test_count, axis=1), 0.0)
    result, _ = solver.restart_rows(
        evaluator, tiled_problem, tiled_point, state, tiled.compute_displacement(tiled_problem.rows)
    )
    gains = np.fmax(-compute_objective_change(tiled_point, result), 0).reshape(-1, test_count)
    best = int((gains @ row_counts).argmax())
    if not gains[best] @ row_counts > _MIN_GAIN * (point.cost + abs(point.loss)) @ row_counts:
        return Restart.from_feature_count(len(offsets))
    min_objective = (point.cost + point.loss)[gains[best] > 0].min()
    return Restart(offsets[:, [best]], contractions[:, [best]], min_objective - abs(min_objective) / 2)


def _draw_candidates(
    rng: np.random.Generator,
    evaluator: HostEvaluator,
    population: Population,
    problem: RowProblem,
    feature_mask: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return (n_features, _CANDIDATE_COUNT) offsets and contractions.

    Each candidate blends the displacements, or the positions, of two rows that do well, and adds noise.
    So none is a fitted row.
    """
    point, positions = population.point, population.rows.positions
    feature_count, row_count = positions.shape
    entrants = rng.integers(row_count, size=(2, _TOURNAMENT_SIZE, _CANDIDATE_COUNT))
    contraction = rng.choice([0.0, 0.5, 0.5, 1.0], _CANDIDATE_COUNT)
    # The rows with the extreme outputs lie off any flat region.
    entrants[0, :, :2], contraction[:2] = [point.outputs.argmin(), point.outputs.argmax()], 1.0
    # A good row has a low objective for the loss that it started from.
    factual_losses = abs(take_rows(problem.loss, np.zeros(1, np.intp))(population.rows.outputs))
    scores = np.divide(
        point.cost + point.loss, factual_losses, out=np.full(row_count, np.inf), where=factual_losses > 0
    )
    parents = np.take_along_axis(entrants, scores[entrants].argmin(axis=1)[:, None], axis=1)[:, 0]

    is_ordered = evaluator.value_cost.stiffness > 0
    share = rng.uniform(0.6, 0.95, _CANDIDATE_COUNT)
    shares = np.where(is_ordered, share, rng.random((feature_count, _CANDIDATE_COUNT)) < share)
    displacement, start = (
        shares * cells[:, parents[0]] + (1 - shares) * cells[:, parents[1]]
        for cells in (point.displacement, positions)
    )
    contractions = feature_mask * np.where(is_ordered, contraction, (displacement != 0) | (contraction == 1))
    noise_length = _MAX_NOISE_LENGTH * rng.random(_CANDIDATE_COUNT) ** 3
    noise = rng.standard_normal(displacement.shape) * noise_length / np.sqrt(max(feature_mask.sum(), 1))
    offsets = feature_mask * (displacement + contractions * start + is_ordered * noise)
    return offsets.astype(np.float32), contractions.astype(np.float32)
