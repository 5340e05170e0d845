"""Reductions and control flow that run eagerly on NumPy arrays and are traced on JAX arrays.

Rows are on the last axis of every array. A record is a pytree of such arrays. No function here lets the
result of one row depend on another row.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

from .arrays import Array, namespace

_PRODUCT_BLOCK_SIZE = 64
_SERIAL_PRODUCT_SIZE = 2**18  # multiplications, above which OpenBLAS starts its threads


def materialize_rows[Record](record: Record) -> Record:
    """Make XLA compute an array, or a tuple of them, once. Fusion would repeat that for each cell."""
    return (
        record
        if namespace(record[0] if isinstance(record, tuple) else record) is np
        else jax.lax.optimization_barrier(record)
    )


def sum_features(cells: Array) -> Array:
    """Sum (n_features, n_rows) cells over the features."""
    if isinstance(cells, np.ndarray):
        return cells.sum(axis=0)
    return jax.numpy.ones(len(cells), cells.dtype) @ cells  # twice as fast as XLA's CPU reduction


def compute_norms(cells: Array) -> Array:
    return namespace(cells).sqrt(sum_features(cells * cells))


def clip_values(values: Array, lower: Array, upper: Array) -> Array:
    """Equal to `numpy.clip`, whose argument checks take longer than a small array does."""
    xp = namespace(values, lower, upper)
    return xp.minimum(xp.maximum(values, lower), upper)


def mark_minimum(scores: Array) -> Array:
    """Return the mask of the first minimum along the first axis of (n_features, n_rows) `scores`."""
    indices = np.arange(len(scores), dtype=np.int32)[:, None]
    if isinstance(scores, np.ndarray):
        return indices == scores.argmin(axis=0)
    # XLA's CPU `argmin` is not vectorised, and its `min` is.
    return indices == jax.numpy.where(scores == scores.min(axis=0), indices, len(scores)).min(axis=0)


def multiply_rows(matrix: Array, cells: Array) -> Array:
    """Return the float32 product of a (k, n_features) `matrix` and (n_features, n_rows) `cells`.

    BLAS chooses its kernel by shape, so NumPy multiplies fixed blocks. It does so in float64, because
    the float32 kernels round the rows of one block differently.
    """
    if not isinstance(cells, np.ndarray):
        return matrix @ cells
    row_count = cells.shape[1]
    padded = np.zeros((len(cells), row_count + -row_count % _PRODUCT_BLOCK_SIZE))
    padded[:, :row_count] = cells
    product = np.empty((len(matrix), padded.shape[1]))
    blocks, product_blocks = (
        array.reshape(len(array), -1, _PRODUCT_BLOCK_SIZE).transpose(1, 0, 2) for array in (padded, product)
    )
    np.matmul(matrix.astype(float), blocks, out=product_blocks)
    return product[:, :row_count].astype(np.float32)


def multiply_serially(matrix: Array, cells: Array) -> Array:
    """Return `matrix @ cells` in pieces that BLAS computes on one thread.

    For a small `matrix` its other threads gain nothing, and then spin for a tenth of a second.
    """
    width = _SERIAL_PRODUCT_SIZE // max(matrix.size, 1)
    if not isinstance(cells, np.ndarray) or width < _PRODUCT_BLOCK_SIZE or width >= cells.shape[1]:
        return matrix @ cells
    product = np.empty((len(matrix), cells.shape[1]), np.result_type(matrix, cells))
    for start in range(0, cells.shape[1], width):
        np.matmul(matrix, cells[:, start : start + width], out=product[:, start : start + width])
    return product


def multiply_weights(inputs: Array, weights: Array) -> Array:
    """Return `inputs @ weights` for JAX arrays of shapes (n_rows, k) and (k, m).

    It is computed transposed. XLA then vectorises over the rows, which for a narrow layer on a CPU is
    three times as fast, and the barriers keep XLA from folding the transposes back.
    """
    barrier = jax.lax.optimization_barrier
    return barrier(weights.T @ barrier(inputs.T)).T


def take_features(cells: Array, feature_indices: Array) -> Array:
    """Gather along the first axis. Fused with its neighbours, XLA's gather would not be vectorised."""
    if isinstance(cells, np.ndarray) and isinstance(feature_indices, np.ndarray):
        return cells.take(feature_indices, axis=0, mode="clip")
    cells, indices = jax.lax.optimization_barrier((cells, jax.numpy.clip(feature_indices, 0, len(cells) - 1)))
    return jax.lax.optimization_barrier(
        cells.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)
    )


def take_rows[Record](record: Record, row_indices: np.ndarray) -> Record:
    return jax.tree.map(lambda array: array.take(row_indices, axis=-1), record)


def replace_rows[Record](record: Record, row_indices: np.ndarray, replacement: Record) -> Record:
    """Return a copy of `record` that has `replacement` at `row_indices`."""

    def replace_array(array: np.ndarray, new_values: np.ndarray) -> np.ndarray:
        array = array.copy()
        array[..., row_indices] = new_values
        return array

    return jax.tree.map(replace_array, record, replacement)


def repeat_single_index(row_indices: np.ndarray) -> np.ndarray:
    """NumPy sums the features of a single row in another order than those of two, so one is repeated."""
    return np.repeat(row_indices, 2) if len(row_indices) == 1 else row_indices


def select_rows[Record](mask: Array, if_true: Record, if_false: Record) -> Record:
    """Apply `where` with an (n_rows,) `mask` to two records."""
    if isinstance(mask, np.ndarray) and (count := np.count_nonzero(mask)) in (0, len(mask)):
        return if_true if count else if_false
    return jax.tree.map(partial(namespace(mask).where, materialize_rows(mask)), if_true, if_false)


def update_rows[Record](
    mask: Array, update: Callable[..., Record], record: Record, *arguments: Any
) -> Record:
    """Return `update(record, *arguments)` in the rows of `mask`, and `record` in the others."""
    if not isinstance(mask, np.ndarray):
        return jax.lax.cond(
            mask.any(), lambda: select_rows(mask, update(record, *arguments), record), lambda: record
        )
    if not len(row_indices := np.flatnonzero(mask)):
        return record
    if len(row_indices) == len(mask):
        return update(record, *arguments)
    row_indices = repeat_single_index(row_indices)
    return replace_rows(record, row_indices, update(*take_rows((record, *arguments), row_indices)))


def run_loop[Carry](xp: Any, count: Array, body: Callable[[Array, Carry], Carry], carry: Carry) -> Carry:
    """Apply `body(index, carry)` `count` times, in the array namespace `xp`."""
    if xp is not np:
        return jax.lax.fori_loop(0, count, body, carry)
    for index in range(count):
        carry = body(index, carry)
    return carry


def run_if[Result](condition: Array, if_true: Callable[[], Result], if_false: Callable[[], Result]) -> Result:
    if namespace(condition) is not np:
        return jax.lax.cond(condition, if_true, if_false)
    return if_true() if condition else if_false()


def run_while[Carry](
    xp: Any, condition: Callable[[Carry], Array], body: Callable[[Carry], Carry], carry: Carry
) -> Carry:
    if xp is not np:
        return jax.lax.while_loop(condition, body, carry)
    while condition(carry):
        carry = body(carry)
    return carry


def iterate_rows[Record](
    find_pending: Callable[[Record], Array], update: Callable[..., Record], record: Record, *arguments: Any
) -> Record:
    """Apply `update(record, *arguments)` to each row until `find_pending(record)` no longer marks it."""
    if not isinstance(is_pending := find_pending(record), np.ndarray):
        return jax.lax.while_loop(
            lambda record: find_pending(record).any(),
            lambda record: select_rows(find_pending(record), update(record, *arguments), record),
            record,
        )
    # Dropping the finished rows copies the others, so it waits until it halves the work.
    while 2 * np.count_nonzero(is_pending) >= len(is_pending):
        record = select_rows(is_pending, update(record, *arguments), record)
        is_pending = find_pending(record)
    return update_rows(is_pending, partial(iterate_rows, find_pending, update), record, *arguments)
