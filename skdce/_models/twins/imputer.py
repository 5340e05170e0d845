"""SimpleImputer, on numbers and on levels."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from jax.tree_util import Partial

from .stage import (
    Column,
    Stage,
    by_position,
    floats,
    indices,
    number_columns,
    select,
    take,
)


def simple_imputer(imputer: Any, columns: Sequence[Column]) -> Stage:
    """Fill the missing cells, add the indicators, and drop the columns that were empty in the fit."""
    statistics = imputer.statistics_.tolist()
    fills, outputs = zip(*(_fill(column, value) for column, value in zip(columns, statistics)))
    absent = pd.isna(imputer.missing_values)
    markers = [np.nan if absent else _marker(column, imputer.missing_values) for column in columns]
    flagged = indices(imputer.indicator_.features_ if imputer.add_indicator else [])
    outputs += tuple(number_columns(len(flagged)))
    empty = {p for p, value in enumerate(statistics) if value != value and not imputer.keep_empty_features}
    kept = [position for position in range(len(outputs)) if position not in empty]
    functions = (Partial(_impute, floats(markers), floats(fills), flagged), *select(kept, len(outputs)))
    return Stage(functions, by_position(outputs[position] for position in kept))


def _fill(column: Column, value: Any) -> tuple[float, Column]:
    """What the matrix holds in a filled cell, and the column with that value among its levels."""
    if column.levels is None:
        # Text among numbers can only go on to an encoder, to which it is as unknown as NaN is.
        return np.nan if isinstance(value, str) else value, column
    levels = column.levels if value in column.levels else (*column.levels, value)
    return levels.index(value), column._replace(levels=levels)


def _marker(column: Column, missing_value: Any) -> float:
    """What the matrix holds where the table has ``missing_value``; infinity if it cannot occur."""
    if column.levels is None:
        return np.inf if isinstance(missing_value, str) else missing_value
    return column.levels.index(missing_value) if missing_value in column.levels else np.inf


def _impute(markers: Array, fills: Array, flagged: Array, x: Array) -> Array:
    """(n_rows, n_columns) to (n_rows, n_columns + n_flagged)."""
    missing = (x == markers) | (jnp.isnan(x) & jnp.isnan(markers))
    filled = jnp.where(missing, fills, x)
    return jnp.concatenate([filled, take(flagged, missing)], axis=1) if len(flagged) else filled
