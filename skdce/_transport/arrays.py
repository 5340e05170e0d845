"""Where arrays live. Each kernel is written once and runs on NumPy arrays, JAX arrays and tracers."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from .._support.settings import on_accelerator

Array = Any  # a NumPy array, a JAX array or a tracer

TIE = 1e-12  # nearer scores are equal but for rounding
_DEVICE_CELLS = 2**23  # NumPy sorts fewer in less time than XLA needs to compile for their shape


def namespace(*arrays: Array) -> Any:
    """`jax.numpy` if any of the arrays is JAX's, else NumPy."""
    for array in arrays:
        if type(array) is not np.ndarray and isinstance(array, jax.Array):  # the first test is far quicker
            return jax.numpy
    return np


def sortable(values: Array) -> Array:
    """The values where they sort fastest: in NumPy, unless they are many and there is an accelerator."""
    if isinstance(values, jax.core.Tracer):
        return values
    return (
        jax.numpy.asarray(values) if values.size >= _DEVICE_CELLS and on_accelerator() else np.asarray(values)
    )


def sort(values: Array, *, overwrite: bool = False) -> Array:
    """Sort along the last axis, with NumPy's sort for its arrays and XLA's for JAX's."""
    if overwrite and isinstance(values, np.ndarray):
        values.sort()
        return values
    return namespace(values).sort(values, axis=-1)


def either(mask: Array, first: Array, second: Array) -> Array:
    """`where` for finite values. NumPy's own branches on each cell, which is slow for a random mask."""
    return first * mask + second * ~mask


def only_where(
    mask: Array, function: Callable[..., Array], arguments: tuple[Array, ...], others: Array
) -> Array:
    """`function(*arguments)` cell by cell where the (..., d, n) mask holds, else `others`.

    An argument has the mask's shape, or is (d, 1). Only those cells are computed.
    """
    cells, result = np.flatnonzero(mask), others.copy()
    if not len(cells):
        return result
    rows = cells // mask.shape[-1]
    picked = (part.take(cells if part.shape == mask.shape else rows, mode="wrap") for part in arguments)
    result.put(cells, function(*picked))
    return result


def lead(scores: Array, column: Any) -> Array:
    """By how much one column of (n, k) scores leads the best other. As in `argmax`, the first wins a tie."""
    xp = namespace(scores)
    others = xp.arange(scores.shape[1])
    rivals = xp.where(others == column, -np.inf, scores - TIE * (others > column))
    return scores[:, column] - rivals.max(axis=1)
