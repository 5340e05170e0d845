"""Passes over a (d, n) matrix in blocks of rows, so that temporary arrays stay in the CPU cache."""

import numpy as np

_BLOCK_CELLS = 2**16
_MIN_BLOCK_ROWS = 256


def split_rows(row_count: int, column_count: int) -> list[slice]:
    """Return consecutive slices that cover `row_count` rows, each with about `_BLOCK_CELLS` cells."""
    size = max(_MIN_BLOCK_ROWS, _BLOCK_CELLS // max(column_count, 1))
    return [slice(start, min(start + size, row_count)) for start in range(0, row_count, size)]


def find_changed_cells(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Return the mask of the cells that differ. A cell that is NaN in either array is unchanged."""
    return (after < before) | (after > before)


def find_changed_rows(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Return the (n,) mask of the rows in which two (d, n) matrices have a changed cell."""
    is_changed = np.empty(before.shape[1], dtype=bool)
    for block in split_rows(before.shape[1], len(before)):
        is_changed[block] = find_changed_cells(before[:, block], after[:, block]).any(axis=0)
    return is_changed
