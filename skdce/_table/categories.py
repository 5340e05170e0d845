"""Categorical columns: their order, and room in them for levels that a batch lacks."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import pandas as pd


def merged_order(own: Sequence[Any], other: Sequence[Any]) -> list[Any]:
    """`own` in its order. A level that only `other` has comes after the one that it follows there."""
    places, added, place = {level: at for at, level in enumerate(own)}, defaultdict(list), -1
    for level in other:
        if level in places:
            place = places[level]
        else:
            added[place].append(level)
    return added[-1] + [level for at, first in enumerate(own) for level in (first, *added[at])]


def as_categorical(column: pd.Series) -> pd.Series:
    """An Arrow dictionary as a pandas categorical, and any other column as it is."""
    if not hasattr(getattr(column.dtype, "pyarrow_dtype", None), "index_type"):
        return column
    return column.array.__arrow_array__().to_pandas().rename(column.name)


def from_categorical(column: pd.Series, dtype: Any) -> pd.Series:
    """The inverse of `as_categorical`, for a column whose dtype was `dtype`."""
    if isinstance(dtype, pd.CategoricalDtype):
        return column
    import pyarrow

    return pd.Series(pd.arrays.ArrowExtensionArray(pyarrow.array(column).cast(dtype.pyarrow_dtype)))


def widened(dtype: pd.CategoricalDtype, categories: Sequence[Any]) -> pd.CategoricalDtype:
    """The dtype with these categories too. It keeps its order, and the type of its own categories."""
    own = dtype.categories
    merged = pd.Index(merged_order(own.tolist(), categories), tupleize_cols=False)
    if len(merged) == len(own):
        return dtype
    if len(own) and own.dtype.kind == merged.dtype.kind and (merged.astype(own.dtype) == merged).all():
        merged = merged.astype(own.dtype)
    return pd.CategoricalDtype(merged, dtype.ordered)
