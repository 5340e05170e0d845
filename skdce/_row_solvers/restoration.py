"""After the last iteration, restore each changed cell that does not lower its row's loss."""

from typing import NamedTuple

import numpy as np

from .._transport.arrays import Array, namespace
from .._transport.kernels import iterate_rows, mark_minimum, select_rows, sum_features
from .base import Point, RowEvaluator, RowProblem

MAX_RANK = np.float32(2**16)  # `RowSolver.rank_cells` stays below it


class _Queue(NamedTuple):
    point: Point
    ranks: Array  # (n_features, n_rows): a cell that was tested goes behind all others
    next_rank: Array
    remaining_count: Array  # of tests that must fail before the row is done


def restore_cells(
    evaluator: RowEvaluator, problem: RowProblem, point: Point, ranks: Array, max_failures: Array
) -> Point:
    """Test the changed cells in a cycle, in ascending order of `ranks`.

    A row is done when all its cells, or `max_failures` of them, have failed since the last one was
    restored. A cell stays changed if a relation needs it.
    """
    xp = namespace(point.displacement)

    def count_tests(point: Point) -> Array:
        return xp.minimum(
            sum_features((point.displacement != 0).astype(np.float32)), xp.float32(max_failures)
        )

    def test_next_cell(queue: _Queue, problem: RowProblem) -> _Queue:
        point = queue.point
        is_tested = mark_minimum(xp.where(point.displacement != 0, queue.ranks, np.float32(np.inf)))
        trial = evaluator.evaluate_start(
            problem, point, point.displacement * ~(is_tested & (queue.remaining_count > 0))
        )
        is_restored = (trial.loss <= point.loss) & (trial.cost < point.cost)
        point, remaining_count = select_rows(
            is_restored, (trial, count_tests(trial)), (point, queue.remaining_count - 1)
        )
        return _Queue(
            point, xp.where(is_tested, queue.next_rank, queue.ranks), queue.next_rank + 1, remaining_count
        )

    # Measured from the factual row, the cost falls whenever a cell is restored.
    problem = problem._replace(center=0 * problem.center)
    point = problem.score_point(evaluator.cost, point.displacement, point.values, point.outputs)
    queue = _Queue(point, xp.minimum(ranks, MAX_RANK), MAX_RANK + 1 + 0 * point.cost, count_tests(point))
    return iterate_rows(lambda queue: queue.remaining_count > 0, test_next_cell, queue, problem).point
