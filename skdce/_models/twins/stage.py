"""The pieces that twins are made of: columns, stages, and functions that several families use."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from scipy import sparse

from ..._transport.kernels import multiply_weights


class Column(NamedTuple):
    """How one column of the matrix stands for a column of the user's table.

    Attributes
    ----------
    name
        The frame's column name, or the position for an array.
    levels
        ``None`` where the matrix holds the numbers themselves. Otherwise it holds an index into this
        tuple, or -1 for a level that is not in it. Either way NaN is a missing cell.
    readable
        False for dates and free text. A model that reads such a column has no twin.
    """

    name: Hashable
    levels: tuple | None = None
    readable: bool = True


class Stage(NamedTuple):
    """Functions to apply in turn to an (n_rows, n_in) matrix, and the columns of the result."""

    functions: tuple[Partial, ...]
    columns: Sequence[Column]


class OneHot(NamedTuple):
    """Columns that are 0 but for one in each block, which a linear layer reads by look-up."""

    on: Array  # (n_rows, n_blocks) the column that is 1 in each block, or -1
    owners: Array  # (n_columns,) the block of each column


class SideBySide(NamedTuple):
    """The columns of several matrices, some of which may be `OneHot`."""

    parts: tuple[Any, ...]


class NoTwinError(ValueError):
    """The model does something that no twin reproduces exactly."""


def number_columns(count: int) -> list[Column]:
    """Unnamed columns of plain numbers."""
    return [Column(position) for position in range(count)]


def by_position(columns: Iterable[Column]) -> list[Column]:
    """The same columns without their names, which a transformer's output need not keep."""
    return [Column(position, column.levels, column.readable) for position, column in enumerate(columns)]


def floats(values: Any) -> np.ndarray:
    """A dense float64 copy in row-major order."""
    return np.array(values.toarray() if sparse.issparse(values) else values, dtype=np.float64, order="C")


def indices(values: Any) -> np.ndarray:
    """An int32 copy, to index with."""
    return np.array(values, dtype=np.int32, order="C")


def chain(functions: tuple[Partial, ...], x: Any) -> Any:
    """Apply the functions in turn."""
    for function in functions:
        x = function(x if function.func is _affine else dense(x))
    return x


def affine(weights: Any, bias: Any) -> Partial:
    """``x @ weights + bias``, for weights of shape (n_in, n_out) and a bias that broadcasts to (n_out,)."""
    weights = floats(weights)
    return Partial(_affine, weights, floats(np.broadcast_to(np.ravel(bias), weights.shape[1])))


def _affine(weights: Array, bias: Array, x: Any) -> Array:
    if isinstance(x, SideBySide):
        blocks = jnp.split(weights, np.cumsum([_width(part) for part in x.parts])[:-1])
        return sum(
            (_affine(block, jnp.zeros((), bias.dtype), part) for block, part in zip(blocks, x.parts)), bias
        )
    if isinstance(x, OneHot):
        padded = jnp.pad(weights, ((1, 0), (0, 0)))
        return jnp.take(padded, x.on.astype(np.int32) + 1, axis=0, mode="clip").sum(axis=1) + bias
    return multiply_weights(x, weights) + bias


def dense(x: Any) -> Array:
    """The columns spelled out."""
    if isinstance(x, SideBySide):
        return jnp.concatenate([dense(part) for part in x.parts], axis=1)
    if isinstance(x, OneHot):
        return (take(x.owners, x.on) == jnp.arange(len(x.owners))).astype(x.on.dtype)
    return x


def _width(x: Any) -> int:
    if isinstance(x, SideBySide):
        return sum(map(_width, x.parts))
    return len(x.owners) if isinstance(x, OneHot) else x.shape[1]


def select(positions: Sequence[int], n_columns: int) -> tuple[Partial, ...]:
    """The functions that keep the given columns: none if that is all of them, in order."""
    return () if list(positions) == list(range(n_columns)) else (Partial(take, indices(positions)),)


def take(positions: Array, x: Array) -> Array:
    """``x[:, positions]`` for positions known to be in range, which spares XLA the checks."""
    return x.at[:, positions].get(mode="promise_in_bounds", wrap_negative_indices=False)
