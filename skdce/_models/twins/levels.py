"""From level codes to numbers, for a whole block of columns with one table look-up."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from .stage import Column, NoTwinError, floats, indices


class Recoding(NamedTuple):
    """The numbers that stand for one column's missing cells, its code -1, and each of its levels."""

    missing: float
    unknown: float
    levels: Sequence[Any]


def recode(recodings: Sequence[Recoding | None]) -> Partial:
    """Replace the codes in each column by their numbers. A column with ``None`` is left as it is."""
    table: list[Any] = []
    starts = []
    for recoding in recodings:
        if recoding is None:
            starts.append(-1)
        else:
            starts.append(len(table) + 2)
            table += [recoding.missing, recoding.unknown, *recoding.levels]
    return Partial(_recode, floats(table), indices(starts))


def _recode(table: Array, starts: Array, x: Array) -> Array:
    """``starts`` (n_columns,) is where in ``table`` each column's code 0 is, or -1."""
    codes = jnp.where(jnp.isnan(x), -2, x).astype(starts.dtype)
    return jnp.where(starts < 0, x, jnp.take(table, starts + codes, mode="clip"))


def as_numbers(columns: Sequence[Column]) -> tuple[Partial, ...]:
    """The functions that put each level's own value in place of its code: none if there are no levels."""
    if all(column.levels is None for column in columns):
        return ()
    try:
        return (recode([None if c.levels is None else Recoding(np.nan, 0, c.levels) for c in columns]),)
    except (TypeError, ValueError) as error:
        raise NoTwinError("The model reads levels that are not numbers as numbers.") from error
