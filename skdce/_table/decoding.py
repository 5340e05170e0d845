"""From the matrix to the user's columns as numbers, in JAX, for models that can be traced."""

from numbers import Real
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from .._transport.arrays import Array
from .schema import Schema


def column_levels(schema: Schema) -> list[tuple[Any, ...] | None]:
    """For each of the user's columns: its levels, () for numbers, or None if it passes through."""
    levels: list[tuple[Any, ...] | None] = [None] * len(schema.names)
    for variable in schema.variables:
        for position in variable.positions:
            levels[position] = () if variable.kind == "onehot" else variable.levels
    return levels


def is_numeric(schema: Schema) -> bool:
    return all(
        levels is not None and all(isinstance(level, Real) for level in levels)
        for levels in column_levels(schema)
    )


def decoder(schema: Schema, *, level_values: bool) -> Partial:
    """A function from a (d, n) matrix to (n, columns). Levels come as their values, or as their codes."""
    if schema.mask("number", "identifier").sum() == len(schema.names):
        return Partial(jnp.transpose)
    source, start = np.zeros((2, len(schema.names)), dtype=np.int32)
    coded, present = np.zeros((2, len(schema.names), 1), dtype=bool)
    table: list[float] = [0.0]
    for index, variable in enumerate(schema.variables):
        for j in variable.positions:
            source[j], start[j], coded[j], present[j] = index, len(table), bool(variable.levels), True
            if variable.kind == "onehot":
                table += [level == j for level in variable.levels]
            else:
                table += variable.levels if level_values else range(len(variable.levels))
    return Partial(_decode, source, start, coded, present, np.array(table, dtype=float))


def _decode(source: Array, start: Array, coded: Array, present: Array, table: Array, matrix: Array) -> Array:
    values = matrix[source]
    lookup = coded & ~jnp.isnan(values)
    codes = start[:, None] + jnp.where(lookup, values, 0).astype(np.int32)
    return jnp.where(present, jnp.where(lookup, jnp.take(table, codes, mode="clip"), values), 0.0).T
