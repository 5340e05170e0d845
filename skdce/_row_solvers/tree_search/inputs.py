"""The inputs of the compiled search, and the functions that compute a cost or a loss from them.

A row's progress is a weighted sum of its leaf values: -1 for the factual row and 0 at the target output.
The loss is tabulated as a function of the progress. A cell's cost comes from the functions of `Cost`.
"""

from typing import NamedTuple

import numpy as np

from ..._models.trees.walking import Record, inner
from ..._table.cost import cell_costs, squares
from ..._table.prices import unit_costs

EPSILON = 1e-9  # a smaller change of progress, or relative change of the objective, is rounding error

inner(squares)
inner(cell_costs)
inner(unit_costs)

# A free cell may move to the bins in [first, end). For any other cell that range is empty.
# Its allowed level changes are `transitions[transition_start:transition_end]`; an end of -1 allows all.
CELL = np.dtype(
    [
        (name, "f8")
        for name in (
            "origin",
            "prox_center",
            "low",
            "high",
            "quadratic_weight",
            "change_cost",
            "down",
            "up",
            "counted",
            "value",
        )
    ]
    + [(name, "i4") for name in ("factual_bin", "first", "end", "transition_start", "transition_end")],
    align=True,
)


class ValidBins(NamedTuple):
    """The bins that contain a valid value."""

    bins: np.ndarray  # ascending
    rank: np.ndarray  # for every bin, the number of valid bins before it
    value_ranges: np.ndarray  # (n_bins, 2) the minimum and the maximum valid value of every bin
    transitions: np.ndarray  # (k, 2) the destination level and the price of each listed level change


class SearchInputs(NamedTuple):
    """Rows are on the first axis."""

    cells: np.ndarray  # (n_rows, n_features) of CELL; the search writes their `value`
    bins: np.ndarray  # (n_rows, n_slots) the current bins
    weights: np.ndarray  # (n_rows, n_scores) of the raw scores in the progress
    offset: np.ndarray  # the constant term of the progress
    losses: np.ndarray  # (n_rows, n_knots) at the `knots`, minus their minimum
    max_objective: np.ndarray  # only a lower objective is an improvement
    max_cost: np.ndarray  # an upper bound on the cost of the free cells
    change_slack: np.ndarray  # the number of free cells that `max_changes` allows to change
    round_counts: np.ndarray
    seeds: np.ndarray
    knots: np.ndarray
    valid_bins: ValidBins


@inner
def compute_bin_value(valid_bins: ValidBins, cell: Record, bin_index: int) -> float:
    """Return the cell's cheapest value in a bin, or NaN if its bounds exclude the bin."""
    if bin_index == cell.factual_bin:
        return cell.origin
    low = valid_bins.value_ranges[np.uint32(bin_index), 0]
    high = valid_bins.value_ranges[np.uint32(bin_index), 1]
    if not (low <= cell.high and high >= cell.low):
        return np.nan
    return min(max(cell.prox_center, low, cell.low), high, cell.high)


@inner
def compute_bin_cost(valid_bins: ValidBins, cell: Record, bin_index: int) -> float:
    value = compute_bin_value(valid_bins, cell, bin_index)
    cost = cell_costs(value, cell.origin, cell.prox_center, cell.quadratic_weight, cell.change_cost)
    if cell.transition_end < 0 or bin_index == cell.factual_bin:
        return cost + unit_costs(value, cell.origin, cell.down, cell.up)
    for k in range(cell.transition_start, cell.transition_end):
        if valid_bins.transitions[k, 0] == value:
            return cost + valid_bins.transitions[k, 1]
    return np.inf


@inner
def compute_row_cost(inputs: SearchInputs, row: int, bins: np.ndarray) -> tuple[float, float]:
    """Return the cost of a row's free cells, and the number of further changes that are allowed."""
    cells, move_cost, change_slack = inputs.cells[row], 0.0, inputs.change_slack[row]
    for j in range(len(cells)):
        if cells[j].first < cells[j].end:
            move_cost += compute_bin_cost(inputs.valid_bins, cells[j], bins[j])
            change_slack -= cells[j].counted * (bins[j] != cells[j].factual_bin)
    return move_cost, change_slack


@inner
def interpolate_loss(knots: np.ndarray, losses: np.ndarray, progress: float) -> float:
    """Interpolate linearly between the knots, and extrapolate beyond them."""
    low, high = 0, len(knots) - 1
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if knots[middle] <= progress else (low, middle)
    return losses[low] + (losses[high] - losses[low]) * (progress - knots[low]) / (knots[high] - knots[low])


@inner
def copy_bins(source: np.ndarray, target: np.ndarray) -> bool:
    """Copy `source` into `target`, and return whether they differed."""
    has_changed = False
    for j in range(len(source)):
        has_changed, target[j] = has_changed | (source[j] != target[j]), source[j]
    return has_changed
