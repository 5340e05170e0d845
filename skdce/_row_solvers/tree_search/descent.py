"""The search of one row among the bins of a tree model, compiled by numba."""

from typing import NamedTuple

import numpy as np

from ..._models.trees.ensemble import LEAF
from ..._models.trees.walking import Trees, branch, inner, kernel, leaf, worth
from .inputs import (
    EPSILON,
    SearchInputs,
    ValidBins,
    compute_bin_cost,
    compute_bin_value,
    compute_row_cost,
    copy_bins,
    interpolate_loss,
)
from .step_functions import WINDOW, accumulate_steps, find_first_point, get_point_bin, set_windows

_OBJECTIVE_SLACK = 1.1  # times the best objective: a restart below this may win after its moves are shortened
_WINDOW_FACTOR = 2.0  # times the cost of the remaining gap at the last ratio: costlier bins are deferred
_MAX_RATIO_FACTOR = 1.5  # times the loss saved per unit of progress: a costlier move may enable a cheap one
_SMALL_GAIN, _MAX_BATCH_GAIN = 0.05, 0.3  # in progress: smaller gains are batched, up to a total
_MIN_RELATIVE_GAIN = 0.01  # of the objective: after a smaller gain, the trees are not traversed again
_MAX_GAIN_BIAS = 10.0  # the maximum preference of a round for one large gain over several small ones
_MAX_TRAVERSALS = 100  # in a round

# A change of one cell: the cost that it adds, its change of progress, and its destination.
MOVE = np.dtype([("extra_cost", "f8"), ("change", "f8"), ("feature", "i4"), ("bin", "i4")])


class Workspace(NamedTuple):
    current: np.ndarray  # (n_slots,) bins
    round_best: np.ndarray  # the best bins of this round
    windows: np.ndarray
    applied: np.ndarray  # (n_slots,) the move applied to each feature since the last traversal
    moves: np.ndarray
    deltas: np.ndarray  # all zero between traversals
    stack: np.ndarray
    stack_costs: np.ndarray  # the row's cost at each entry of the stack

    @classmethod
    def from_trees(cls, trees: Trees, slot_count: int, bin_count: int) -> "Workspace":
        current, round_best = np.empty((2, slot_count), dtype=np.int32)
        windows = np.zeros(slot_count, WINDOW)
        applied = np.empty(slot_count, MOVE)
        moves = np.empty(2 * bin_count, MOVE)
        depth = 3 * np.diff(trees.roots, append=len(trees.nodes)).max()  # a node pushes up to three entries
        return cls(
            current,
            round_best,
            windows,
            applied,
            moves,
            np.zeros(bin_count),
            np.empty((depth, 6), np.int32),
            np.empty(depth),
        )


@kernel
def search_rows(trees: Trees, inputs: SearchInputs, workspace: Workspace) -> None:
    """The first round continues from the current bins. Each other one restarts in a leaf of a random tree."""
    for row in range(len(inputs.cells)):
        cells = inputs.cells[row]
        best = inputs.bins[row]
        best_objective = inputs.max_objective[row]
        seed = inputs.seeds[row]
        has_moved = False
        for round_index in range(inputs.round_counts[row]):
            seed, tree_draw = _draw_uniform(seed)
            seed, bias_draw = _draw_uniform(seed)
            copy_bins(best, workspace.current)
            if round_index:  # biased towards the first trees, which matter most in boosting
                tree = int(tree_draw**2 * len(trees.roots))
                _move_to_leaf(trees, inputs, row, tree, 1 + 2 * bias_draw, best_objective, workspace)
            gain_bias = _MAX_GAIN_BIAS * bias_draw**2 if round_index else 0.0
            slack_factor = _OBJECTIVE_SLACK if round_index else 1.0
            objective = _run_descent(trees, inputs, row, gain_bias, slack_factor * best_objective, workspace)
            if objective < best_objective:
                best_objective, has_moved = objective, copy_bins(workspace.round_best, best) or has_moved
        if has_moved:
            _minimize_displacements(trees, inputs, row, workspace.windows)
        for j in range(len(cells)):
            if cells[j].first < cells[j].end:
                cells[j].value = compute_bin_value(inputs.valid_bins, cells[j], best[j])


@inner
def _run_descent(
    trees: Trees, inputs: SearchInputs, row: int, gain_bias: float, upper_bound: float, workspace: Workspace
) -> float:
    """Apply the moves with the lowest cost per unit of gain, then the best single move while one improves.

    Return the objective of `workspace.round_best`.
    """
    losses = inputs.losses[row]
    current = workspace.current
    objective = np.inf
    is_greedy_phase = True
    window_cost = np.inf
    max_cost, batch_gain, min_gap = inputs.max_cost[row], _MAX_BATCH_GAIN, np.inf
    for _ in range(_MAX_TRAVERSALS):
        move_cost, change_slack = compute_row_cost(inputs, row, current)
        set_windows(
            inputs.valid_bins,
            inputs.cells[row],
            current,
            min(min(objective, upper_bound, max_cost) - move_cost, window_cost),
            workspace.windows,
        )
        progress = inputs.offset[row]
        progress += accumulate_steps(
            trees,
            inputs.valid_bins,
            current,
            inputs.weights[row],
            workspace.windows,
            workspace.deltas,
            workspace.stack,
        )
        count = _list_moves(inputs, row, progress, change_slack, workspace)
        current_objective = move_cost + interpolate_loss(inputs.knots, losses, progress)
        best_move, total = -1, current_objective
        for k in range(count):
            if move_cost + workspace.moves[k].extra_cost < total:
                move_objective = (
                    move_cost
                    + workspace.moves[k].extra_cost
                    + interpolate_loss(inputs.knots, losses, progress + workspace.moves[k].change)
                )
                if move_objective < total * (1 - EPSILON):
                    best_move, total = k, move_objective
        is_improved = total < objective
        if is_improved:
            objective = total
            copy_bins(current, workspace.round_best)
            if best_move >= 0:
                workspace.round_best[workspace.moves[best_move].feature] = workspace.moves[best_move].bin
        if is_greedy_phase:
            # Batched moves may cancel each other indefinitely, so batching ends once the gap has grown.
            gap = _compute_gap(losses, progress)
            cost_slack = min(objective * (1 - EPSILON), upper_bound, max_cost) - move_cost
            batch_gain, min_gap = EPSILON if gap > min_gap else batch_gain, min(gap, min_gap)
            ratio = _apply_greedy_moves(
                inputs, row, count, progress, change_slack, cost_slack, batch_gain, gain_bias, workspace
            )
            if ratio < np.inf or (window_cost < np.inf and best_move < 0 and gap > 0):
                window_cost = _WINDOW_FACTOR * max(ratio * gap, move_cost)
                continue
            is_greedy_phase, window_cost = False, np.inf
        if (
            objective > upper_bound
            or (is_improved and current_objective - total <= _MIN_RELATIVE_GAIN * total)
            or not copy_bins(workspace.round_best, current)
        ):
            break
    return objective


@inner
def _list_moves(
    inputs: SearchInputs, row: int, progress: float, change_slack: float, workspace: Workspace
) -> int:
    """Convert `workspace.deltas` to `workspace.moves`, reset the deltas, and return the number of moves.

    The cost grows with the distance from the factual bin, so a bin is listed only if its gap is smaller
    than that of all nearer bins. With listed prices the cost is not monotonic, and all bins are listed.
    """
    cells, valid_bins, deltas, count = inputs.cells[row], inputs.valid_bins, workspace.deltas, 0
    for j in range(len(cells)):
        cell, window = cells[j], workspace.windows[j]
        if window.high - window.low <= 1:
            continue
        first = find_first_point(valid_bins, window, window.low)
        end = find_first_point(valid_bins, window, window.high)
        for point in range(first + 1, end):
            deltas[np.uint32(point)] += deltas[np.uint32(point - 1)]
        current_cost = compute_bin_cost(valid_bins, cell, workspace.current[j])
        can_change = workspace.current[j] != cell.factual_bin or cell.counted <= change_slack
        for direction in range(-1, 2 if can_change else -1, 2):
            min_gap = np.inf
            for point in range(cell.factual_bin, end if direction > 0 else first - 1, direction):
                gap = _compute_gap(inputs.losses[row], progress + deltas[np.uint32(point)])
                if gap < min_gap - EPSILON:
                    move, min_gap = workspace.moves[count], gap if cell.transition_end < 0 else min_gap
                    move.feature = j
                    move.bin = get_point_bin(valid_bins, window, point)
                    move.change = deltas[np.uint32(point)]
                    move.extra_cost = compute_bin_cost(valid_bins, cell, move.bin) - current_cost
                    count += move.bin != workspace.current[j] and move.extra_cost < np.inf
        for point in range(first, end + 1):
            deltas[np.uint32(point)] = 0.0
    return count


@inner
def _apply_greedy_moves(
    inputs: SearchInputs,
    row: int,
    count: int,
    progress: float,
    change_slack: float,
    max_cost: float,
    batch_gain: float,
    gain_bias: float,
    workspace: Workspace,
) -> float:
    """Apply moves by ascending ratio until they gain `batch_gain`. Return the last ratio, or inf for none.

    The ratio of a move is `extra_cost / (gain * (1 + gain_bias * gain))`.
    """
    cells, losses, applied, last_ratio = inputs.cells[row], inputs.losses[row], workspace.applied, np.inf
    start = _compute_gap(losses, progress)
    max_ratio = _MAX_RATIO_FACTOR * _compute_max_ratio(inputs.knots, losses, progress)
    for j in range(len(cells)):
        applied[j].extra_cost, applied[j].change = 0.0, 0.0
    while start - _compute_gap(losses, progress) < batch_gain:
        gap = _compute_gap(losses, progress)
        best, ratio, best_cost, best_gain = -1, np.inf, 0.0, 0.0
        for k in range(count):
            move, j = workspace.moves[k], workspace.moves[k].feature
            gain = gap - _compute_gap(losses, progress + move.change - applied[j].change)
            extra_cost = move.extra_cost - applied[j].extra_cost
            is_allowed = gain > EPSILON and (
                workspace.current[j] != cells[j].factual_bin or cells[j].counted <= change_slack
            )
            if is_allowed and extra_cost < ratio * gain * (1 + gain_bias * gain):
                best = k
                ratio = extra_cost / (gain * (1 + gain_bias * gain))
                best_cost = extra_cost
                best_gain = gain
        if (
            best < 0
            or not best_cost < min(max_cost, max_ratio * best_gain)
            or (last_ratio < np.inf and best_gain > _SMALL_GAIN)
        ):
            break
        move, j = workspace.moves[best], workspace.moves[best].feature
        change_slack -= cells[j].counted * (workspace.current[j] == cells[j].factual_bin)
        progress = progress + move.change - applied[j].change
        max_cost = max_cost - best_cost
        last_ratio = ratio
        workspace.current[j] = move.bin
        applied[j].extra_cost = move.extra_cost
        applied[j].change = move.change
    return last_ratio


@inner
def _move_to_leaf(
    trees: Trees,
    inputs: SearchInputs,
    row: int,
    tree: int,
    power: float,
    best_objective: float,
    workspace: Workspace,
) -> None:
    """Move from the factual row to the leaf of one tree that is best if the other trees stay constant.

    This may change several cells, none of which gains alone. If no leaf has an objective below
    `best_objective`, the leaf with the lowest `cost / gain**power` is chosen.
    """
    cells, valid_bins, weights = inputs.cells[row], inputs.valid_bins, inputs.weights[row]
    current, windows, stack = workspace.current, workspace.windows, workspace.stack
    for j in range(len(cells)):
        if cells[j].first < cells[j].end:
            current[j] = cells[j].factual_bin
    set_windows(valid_bins, cells, current, min(best_objective, inputs.max_cost[row]), windows)
    copy_bins(current, workspace.round_best)
    leaf_value = worth(trees, tree, leaf(trees, tree, current), weights)
    workspace.stack_costs[0], change_slack = compute_row_cost(inputs, row, current)
    top, best, ratio = 0, best_objective, np.inf
    stack[0, 0], stack[0, 4] = trees.roots[tree], 0
    while top >= 0:  # an entry: node, saved window (2), saved bin, is_visited, next bin
        node, move_cost = np.uint32(stack[top, 0]), workspace.stack_costs[top]
        j = trees.nodes[node].variable
        if j == LEAF:
            gain, top = worth(trees, tree, node, weights) - leaf_value, top - 1
            if gain > EPSILON:
                total = move_cost + interpolate_loss(inputs.knots, inputs.losses[row], gain - 1)
                leaf_ratio = (move_cost - workspace.stack_costs[0]) / min(gain, 1.0) ** power
                is_better = total < best or (best == best_objective and leaf_ratio < ratio)
                if is_better and compute_row_cost(inputs, row, current)[1] >= min(change_slack, 0):
                    best, ratio = min(best, total), leaf_ratio
                    copy_bins(current, workspace.round_best)
            continue
        window = windows[j]
        if not stack[top, 4]:
            stack[top, 1], stack[top, 2], stack[top, 3] = window.low, window.high, current[j]
            stack[top, 4], stack[top, 5] = 1, window.low
        low, current[j] = stack[top, 5], stack[top, 3]
        if low >= stack[top, 2]:
            window.low, window.high, top = stack[top, 1], stack[top, 2], top - 1
            continue
        child, _, high = branch(trees, node, low)
        high = stack[top, 5] = min(high, stack[top, 2])
        window.low, window.high = low, high
        if not low <= current[j] < high:
            nearest_bin = _find_nearest_bin(valid_bins, current[j], low, high)
            if nearest_bin < 0:
                continue
            move_cost = (
                move_cost
                + compute_bin_cost(valid_bins, cells[j], nearest_bin)
                - compute_bin_cost(valid_bins, cells[j], current[j])
            )
            current[j] = nearest_bin
        if move_cost < min(best, inputs.max_cost[row]):
            top += 1
            stack[top, 0], stack[top, 4], workspace.stack_costs[top] = child, 0, move_cost
    copy_bins(workspace.round_best, current)


@inner
def _minimize_displacements(trees: Trees, inputs: SearchInputs, row: int, windows: np.ndarray) -> None:
    """Move each cell to the bin nearest to its factual bin that keeps every leaf. Subsampling may skip it."""
    cells, bins, valid_bins = inputs.cells[row], inputs.bins[row], inputs.valid_bins
    for j in range(len(bins)):
        windows[j].low, windows[j].high = 0, len(valid_bins.rank) - 1
    for tree in range(len(trees.roots)):
        node = trees.roots[tree]
        while trees.nodes[node].variable != LEAF:
            window = windows[np.uint32(trees.nodes[node].variable)]
            node, begin, end = branch(trees, node, bins[np.uint32(trees.nodes[node].variable)])
            window.low, window.high = max(window.low, begin), min(window.high, end)
    for j in range(len(cells)):
        if cells[j].first < cells[j].end:
            nearest_bin = _find_nearest_bin(valid_bins, cells[j].factual_bin, windows[j].low, windows[j].high)
            current_cost = compute_bin_cost(valid_bins, cells[j], bins[j])
            if nearest_bin >= 0 and compute_bin_cost(valid_bins, cells[j], nearest_bin) < current_cost:
                bins[j] = nearest_bin


@inner
def _find_nearest_bin(valid_bins: ValidBins, bin_index: int, low: int, high: int) -> int:
    """Return `bin_index` if it is in [low, high), else the nearest valid bin in that range, or -1."""
    if low <= bin_index < high:
        return bin_index
    if valid_bins.rank[low] == valid_bins.rank[high]:
        return -1
    return valid_bins.bins[valid_bins.rank[low] if bin_index < low else valid_bins.rank[high] - 1]


@inner
def _compute_gap(losses: np.ndarray, progress: float) -> float:
    """Return the distance from the target in progress. An overshoot counts only if it has a loss."""
    return abs(progress) if losses[len(losses) - 1] > 0 else max(-progress, 0.0)


@inner
def _compute_max_ratio(knots: np.ndarray, losses: np.ndarray, progress: float) -> float:
    """Return the maximum, over the knots, of the loss saved per unit of progress on the way to the knot."""
    max_ratio, loss = 0.0, interpolate_loss(knots, losses, progress)
    for k in range(len(knots) if loss > 0 else 0):
        if knots[k] != progress:
            max_ratio = max(max_ratio, (loss - losses[k]) / abs(knots[k] - progress))
    return max_ratio


@inner
def _draw_uniform(seed: int) -> tuple[int, float]:
    """Return the next state of a linear congruential generator, and a number in [0, 1)."""
    seed = (seed * 48271) % 2147483647
    return seed, seed / 2147483647
