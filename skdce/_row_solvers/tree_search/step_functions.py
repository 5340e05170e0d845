"""With the other cells fixed, progress is a step function of one cell. One traversal finds all of them."""

import numpy as np

from ..._models.trees.ensemble import LEAF
from ..._models.trees.walking import Index, Record, Trees, branch, inner, worth
from .inputs import ValidBins, compute_bin_cost

_MAX_POINT_COUNT = 32  # on each side of the factual bin; more bins, as deep forests have, are subsampled

# The bins in [low, high) are evaluated at points. Point k > 0 is the bin of rank `up + (k << shift)`,
# point k < 0 is the bin of rank `down + (k << shift)`, and point 0 is `factual_bin`.
WINDOW = np.dtype([(name, "i4") for name in ("low", "high", "factual_bin", "up", "down", "shift")])


@inner
def set_windows(
    valid_bins: ValidBins, cells: np.ndarray, bins: np.ndarray, extra_cost: float, windows: np.ndarray
) -> None:
    """Set each window to the bins that cost at most `extra_cost` more than the current bin."""
    for j in range(len(bins)):
        window = windows[j]
        window.low, window.high = bins[j], bins[j] + 1
        if j < len(cells) and cells[j].first < cells[j].end:
            cell = cells[j]
            window.factual_bin = cell.factual_bin
            window.up = valid_bins.rank[cell.factual_bin + 1] - 1
            window.down = valid_bins.rank[cell.factual_bin]
            max_cost = compute_bin_cost(valid_bins, cell, bins[j]) + extra_cost
            first, last = valid_bins.rank[cell.first], valid_bins.rank[cell.end] - 1
            if cell.transition_end < 0:  # listed prices are not monotonic in the bin
                first = _find_last_affordable(valid_bins, cell, window.down, first - 1, max_cost)
                last = _find_last_affordable(valid_bins, cell, window.up, last + 1, max_cost)
            window.low = min(window.low, valid_bins.bins[first] if first < window.down else cell.factual_bin)
            window.high = max(
                window.high, (valid_bins.bins[last] if last > window.up else cell.factual_bin) + 1
            )
            window.shift = 0
            while (
                cell.quadratic_weight
                and cell.transition_end < 0
                and max(last - window.up, window.down - first) >> window.shift > _MAX_POINT_COUNT
            ):
                window.shift += 1


@inner
def _find_last_affordable(
    valid_bins: ValidBins, cell: Record, affordable: int, unaffordable: int, max_cost: float
) -> int:
    """Bisect for the rank nearest to `unaffordable` whose bin costs at most `max_cost`."""
    while abs(unaffordable - affordable) > 1:
        middle = (affordable + unaffordable) // 2
        affordable, unaffordable = (
            (middle, unaffordable)
            if compute_bin_cost(valid_bins, cell, valid_bins.bins[middle]) <= max_cost
            else (affordable, middle)
        )
    return affordable


@inner
def find_first_point(valid_bins: ValidBins, window: Record, bin_index: int) -> int:
    """Return the first point at or above a bin, offset by `factual_bin` so that features do not overlap."""
    offset = valid_bins.rank[np.uint32(bin_index)] - (
        window.up if bin_index > window.factual_bin else window.down
    )
    return window.factual_bin - (-offset >> window.shift)


@inner
def get_point_bin(valid_bins: ValidBins, window: Record, point: int) -> int:
    k = (point - window.factual_bin) << window.shift
    return valid_bins.bins[np.uint32(k + (window.up if k > 0 else window.down))] if k else window.factual_bin


@inner
def accumulate_steps(
    trees: Trees,
    valid_bins: ValidBins,
    bins: np.ndarray,
    weights: np.ndarray,
    windows: np.ndarray,
    deltas: np.ndarray,
    stack: np.ndarray,
) -> float:
    """Return the weighted sum of a row's leaves, and add its change between adjacent points to `deltas`.

    Each tree is traversed along the row's path. At each node the other branch is traversed too, with only
    that node's feature free.
    """
    total = 0.0
    for tree in range(len(trees.roots)):
        node, top = trees.roots[tree], 0
        while trees.nodes[node].variable != LEAF:
            j = np.uint32(trees.nodes[node].variable)
            child, begin, end = branch(trees, node, bins[j])
            low, high = windows[j].low, windows[j].high
            if begin > low or end < high:
                for k in range(top):  # narrow the window by the earlier nodes on this feature
                    if stack[k, 3] == j:
                        low, high = (stack[k, 2], high) if stack[k, 2] <= bins[j] else (low, stack[k, 1])
                if begin > low:
                    top = _push_node(stack, top, node, low, begin, j)
                if end < high:
                    top = _push_node(stack, top, node, end, high, j)
            node = child
        leaf_value = worth(trees, tree, node, weights)
        total += leaf_value
        while top:
            top -= 1
            node = np.uint32(stack[top, 0])
            low = stack[top, 1]
            high = stack[top, 2]
            j = np.uint32(stack[top, 3])
            first = find_first_point(valid_bins, windows[j], low)
            if first == find_first_point(valid_bins, windows[j], high):
                continue
            while trees.nodes[node].variable != LEAF:
                feature = np.uint32(trees.nodes[node].variable)
                child, _, end = branch(trees, node, low if feature == j else bins[feature])
                if feature == j and end < high:
                    top, high = _push_node(stack, top, node, end, high, j), end
                node = child
            change = worth(trees, tree, node, weights) - leaf_value
            deltas[np.uint32(first)] += change
            deltas[np.uint32(find_first_point(valid_bins, windows[j], high))] -= change
    return total


@inner
def _push_node(stack: np.ndarray, top: int, node: Index, low: int, high: int, feature: Index) -> int:
    """Push a node that remains to be traversed for the bins [low, high) of a feature."""
    stack[top, 0], stack[top, 1], stack[top, 2], stack[top, 3] = node, low, high, feature
    return top + 1
