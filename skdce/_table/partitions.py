"""Dask DataFrames, a partition at a time."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from .categories import widened
from .schema import Schema

TextTypes = dict[Hashable, tuple[Any, Any]]  # by column: its dtype, and what marks a missing cell


def text_types(data: Any) -> TextTypes:
    """How a pandas frame holds its text. Dask recasts text, and a model may not know its missing marker."""
    if not isinstance(data, pd.DataFrame):
        return {}
    texts = (column for _, column in data.items() if pd.api.types.is_string_dtype(column.dtype))
    return {column.name: (column.dtype, next(iter(column[column.isna()]), np.nan)) for column in texts}


def map_frames(lazy: Any, transform: Callable[[pd.DataFrame], Any], schema: Schema, types: TextTypes) -> Any:
    """For a fit on a frame. A categorical column gains the levels that it lacks, in the metadata too."""
    from dask.dataframe.utils import has_known_categories, make_meta

    levels = {v.name: v.categories or v.levels for v in schema.variables if v.kind in ("ordered", "nominal")}
    meta = make_meta(lazy)
    known = {
        name: own
        for name, own in levels.items()
        if _is_categorical(meta[name]) and has_known_categories(meta[name])
    }
    work = partial(_on_frame, transform=transform, types=types, levels=levels)
    return lazy.map_partitions(work, meta=meta.astype(_dtypes(meta, known)))


def map_arrays(lazy: Any, transform: Callable[[np.ndarray], Any]) -> Any:
    """For a fit on an array. As in an array, the columns come back with one dtype."""
    from dask.dataframe.utils import make_meta

    meta = make_meta(lazy)
    dtype = meta.to_numpy().dtype
    return lazy.map_partitions(partial(_on_array, transform=transform, dtype=dtype), meta=meta.astype(dtype))


def _on_frame(
    rows: pd.DataFrame,
    transform: Callable[[pd.DataFrame], Any],
    types: TextTypes,
    levels: dict[Hashable, Any],
) -> pd.DataFrame:
    """`transform` of the rows with their text held as at fit, in the partition's own dtypes."""
    dtypes = _dtypes(rows, levels)
    if rows.empty:
        return rows.astype(dtypes)
    restored = rows.copy(deep=False)
    for name, (dtype, missing) in types.items():
        if rows[name].dtype != dtype:
            restored[name] = pd.Series(rows[name].to_numpy(object, na_value=missing), rows.index, dtype=dtype)
    return transform(restored).astype(dtypes)


def _on_array(rows: pd.DataFrame, transform: Callable[[np.ndarray], Any], dtype: np.dtype) -> pd.DataFrame:
    values = rows.to_numpy(dtype)
    return pd.DataFrame(transform(values) if len(rows) else values, rows.index, rows.columns, dtype=dtype)


def _dtypes(rows: pd.DataFrame, levels: dict[Hashable, Any]) -> dict[Hashable, Any]:
    return {
        name: widened(column.dtype, levels[name])
        if name in levels and _is_categorical(column)
        else column.dtype
        for name, column in rows.items()
    }


def _is_categorical(column: pd.Series) -> bool:
    return isinstance(column.dtype, pd.CategoricalDtype)
