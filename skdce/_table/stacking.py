"""Two tables as one, and rows put together from its cells."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from .categories import widened
from .frames import ArrayFrame, Frame, PandasFrame, as_frame

_FAMILIES = {
    **dict.fromkeys(("integer", "floating", "mixed-integer-float", "boolean"), "numbers"),
    **dict.fromkeys(("string", "bytes"), "text"),
    **dict.fromkeys(("datetime64", "datetime", "date"), "dates"),
}


def stack(before: Frame, after: Frame) -> Frame:
    """The rows of `before`, then those of `after`, with dtypes that hold both."""
    _check_alike(before, after)
    if isinstance(before, ArrayFrame):
        same = before.native.dtype.kind in "biuf" and after.native.dtype.kind in "biuf"
        same = same or before.native.dtype.kind == after.native.dtype.kind
        return as_frame(np.concatenate([before.native, after.native], dtype=None if same else object))
    if isinstance(before, PandasFrame):
        columns = [
            _joined(before.column(j), after.column(after.names.index(name)))
            for j, name in enumerate(before.names)
        ]
        return as_frame(_pandas(columns, before, before.native.index.append(after.native.index)))
    first, second = (nw.from_native(frame.native, eager_only=True)[before.names] for frame in (before, after))
    casts = [
        nw.col(name).cast(_common_type(dtype, second.schema[name]))
        for name, dtype in first.schema.items()
        if dtype != second.schema[name]
    ]
    return as_frame(
        nw.concat([part.with_columns(casts) if casts else part for part in (first, second)]).to_native()
    )


def take_cells(frame: Frame, picks: np.ndarray, rows: np.ndarray) -> Any:
    """A table under the index of `rows`, each of whose (columns, m) cells comes from the row it `picks`."""
    if isinstance(frame, ArrayFrame):
        return np.take_along_axis(frame.native, picks.T, axis=0)
    if isinstance(frame, PandasFrame):
        columns = [frame.column(j).array.take(part) for j, part in enumerate(picks)]
        return _pandas(columns, frame, frame.native.index.take(rows))
    whole = nw.from_native(frame.native, eager_only=True)
    columns = [whole[:, j][part] for j, part in enumerate(picks)]
    return columns[0].to_frame().with_columns(columns[1:]).to_native()


def take_rows(frame: Frame, rows: np.ndarray) -> Any:
    return frame.writer({})(rows, [])


def _pandas(columns: list[Any], like: Frame, index: pd.Index) -> pd.DataFrame:
    cells = (pd.Series(column, dtype=column.dtype, copy=False) for column in columns)
    table = pd.DataFrame(dict(enumerate(cells)), copy=False)
    table.index, table.columns = index, like.native.columns
    return table


def _joined(first: pd.Series, second: pd.Series) -> pd.Series:
    if isinstance(first.dtype, pd.CategoricalDtype) and first.dtype != second.dtype:
        dtype = widened(first.dtype, second.astype("category").cat.categories.tolist())
        first, second = first.astype(dtype), second.astype(dtype)
    return pd.concat([first, second], ignore_index=True)


def _common_type(first: Any, second: Any) -> Any:
    if first == nw.Unknown or second == nw.Unknown:  # a column of nulls only
        return second if first == nw.Unknown else first
    if first.is_integer() and second.is_integer():
        return nw.Int64
    if all(dtype.is_numeric() or dtype == nw.Boolean for dtype in (first, second)):
        return nw.Float64
    return first if first.is_temporal() else nw.String


def _check_alike(before: Frame, after: Frame) -> None:
    kinds = [type(frame.native).__module__.partition(".")[0] for frame in (before, after)]
    if type(before) is not type(after) or (
        kinds[0] != kinds[1] and not isinstance(before, ArrayFrame | PandasFrame)
    ):
        raise TypeError(
            f"`before` and `after` must be the same kind of table, got {kinds[0]} and {kinds[1]}."
        )
    places = {name: j for j, name in enumerate(after.names)}
    for side, names, others in (("after", before.names, places), ("before", after.names, set(before.names))):
        if absent := [name for name in names if name not in others]:
            raise ValueError(f"`{side}` has no column {absent[0]!r}. Both tables must have the same columns.")
    for j, name in enumerate(before.names):
        was, now = _family(before.column(j)), _family(after.column(places[name]))
        if was and now and was != now:
            raise TypeError(f"Column {name!r} holds {was} in `before` and {now} in `after`.")


def _family(column: pd.Series) -> str | None:
    """What a column holds; None if it is mixed, or all missing."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.cat.categories.to_series()
    return _FAMILIES.get(pd.api.types.infer_dtype(column, skipna=True)) if column.notna().any() else None
