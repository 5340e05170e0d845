"""Read columns from, and patch cells into, each kind of container."""

import sys
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from scipy import sparse

from .categories import as_categorical, from_categorical, merged_order, widened


class Coding(NamedTuple):
    """How a column of levels is written."""

    levels: Sequence[Any]  # what each code stands for
    categories: Sequence[Any]  # what a categorical dtype must hold, in order


Patch = tuple[int, np.ndarray, np.ndarray]  # a column, a mask of changed cells, their numbers or codes
Codings = dict[int, Coding]  # by column
Writer = Callable[[np.ndarray, Iterable[Patch]], Any]


class Frame:
    """A user's table, never changed. Its columns are read as pandas Series."""

    native: Any
    names: list[Hashable]

    def __len__(self) -> int:
        return int(self.native.shape[0])

    def column(self, position: int) -> pd.Series:
        raise NotImplementedError

    def number_type(self, position: int) -> np.dtype:
        """The NumPy type that limits which numbers the column can hold."""
        dtype = self.column(position).dtype
        if pd.api.types.is_object_dtype(dtype):
            content = pd.api.types.infer_dtype(self.column(position), skipna=True)
            return np.dtype({"boolean": bool, "integer": np.int64}.get(content, float))
        dtype = getattr(dtype, "numpy_dtype", getattr(dtype, "subtype", dtype))
        return dtype if isinstance(dtype, np.dtype) and dtype.kind in "biuf" else np.dtype(float)

    def returned(self, rows: Any) -> Any:
        """Written rows as the user gets them back."""
        return rows

    def writer(self, codings: Codings) -> Writer:
        """A function that copies the given rows and patches the copy."""
        raise NotImplementedError


class ArrayFrame(Frame):
    def __init__(self, data: Any) -> None:
        array = np.asarray(without_tensor(data))
        self._device = data.device if _is_tensor(data) else None
        if array.dtype.kind in "US" and not isinstance(data, np.ndarray):
            array = np.asarray(data, dtype=object)  # a list of rows that mixes numbers and strings
        if np.ma.is_masked(data):
            raise ValueError("X is a masked array. Mark missing cells with NaN: X.filled(np.nan).")
        if array.ndim != 2:
            raise ValueError(
                f"Expected a 2D table, got a {array.ndim}D array instead. Reshape your data with "
                "X.reshape(-1, 1) if it is one column, or X.reshape(1, -1) if it is one row."
            )
        self.native, self.names = array, list(range(array.shape[1]))

    def column(self, position: int) -> pd.Series:
        values = self.native[:, position]
        return pd.Series(values, dtype=object if values.dtype.kind in "OUS" else None, copy=False)

    def number_type(self, position: int) -> np.dtype:
        return self.native.dtype if self.native.dtype.kind in "biuf" else super().number_type(position)

    def returned(self, rows: Any) -> Any:
        return rows if self._device is None else sys.modules["torch"].from_numpy(rows).to(self._device)

    def writer(self, codings: Codings) -> Writer:
        pools = {j: _objects(coding.levels).to_numpy() for j, coding in codings.items()}
        dtype = self.native.dtype
        if dtype.kind in "US":  # a fixed width must not cut a level short
            dtype = np.result_type(dtype, *(np.array(coding.levels) for coding in codings.values()))

        def write(rows: np.ndarray, patches: Iterable[Patch]) -> np.ndarray:
            copy = self.native.take(rows, axis=0).astype(dtype, copy=False)
            for j, changed, values in patches:
                copy[changed, j] = pools[j][values] if j in pools else values
            return copy

        return write


class PandasFrame(Frame):
    def __init__(self, data: pd.DataFrame) -> None:
        self.native, self.names = data, list(data.columns)
        if data.columns.has_duplicates:
            raise ValueError(f"X has two columns named {data.columns[data.columns.duplicated()][0]!r}.")
        self._columns = [column for _, column in data.items()]

    def column(self, position: int) -> pd.Series:
        return as_categorical(self._columns[position])

    def writer(self, codings: Codings) -> Writer:
        n = len(self)
        pool = cache(lambda j: _cells(_with_levels(self._columns[j], codings[j])))
        # Every copy of a categorical gets the fit's categories, whether or not one of its cells changes.
        cells = [
            pool(j) if j in codings and isinstance(column.dtype, pd.CategoricalDtype) else _cells(column)
            for j, column in enumerate(self._columns)
        ]

        def write(rows: np.ndarray, patches: Iterable[Patch]) -> pd.DataFrame:
            columns = {}
            for j, changed, values in patches:
                if j in codings:
                    columns[j] = pool(j).take(_picks(rows, changed, n + values))
                else:
                    columns[j] = cells[j].take(rows)
                    columns[j][changed] = values
            return self._assemble(
                [columns[j] if j in columns else own.take(rows) for j, own in enumerate(cells)], rows
            )

        return write

    def _assemble(self, columns: list[Any], rows: np.ndarray) -> pd.DataFrame:
        index = self.native.index.take(rows)
        # The constructor would infer another dtype for a bare array of objects.
        kept = (
            pd.Series(c, index=index, dtype=object, copy=False) if c.dtype == object else c for c in columns
        )
        frame = pd.DataFrame(dict(enumerate(kept)), index=index, copy=False)
        frame.columns, frame.attrs = self.native.columns, self.native.attrs
        return frame


def _cells(column: pd.Series) -> Any:
    if isinstance(column.dtype, pd.SparseDtype):
        raise TypeError(f"Column {column.name!r} is sparse. Pass X.sparse.to_dense().")
    return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array


def _with_levels(column: pd.Series, coding: Coding) -> pd.Series:
    """The column's cells followed by the levels, so that one `take` writes any mix of them."""
    given, column = column.dtype, as_categorical(column)
    if isinstance(column.dtype, pd.CategoricalDtype):
        dtype = widened(column.dtype, coding.categories)
        own, levels = (cells.astype(dtype) for cells in (column, _objects(coding.levels)))
        return from_categorical(pd.concat([own, levels], ignore_index=True), given)
    return pd.concat([column, pd.Series(coding.levels, dtype=given)], ignore_index=True).astype(given)


def _picks(rows: np.ndarray, changed: np.ndarray, others: np.ndarray) -> np.ndarray:
    picks = rows.copy()
    picks[changed] = others
    return picks


def _objects(levels: Sequence[Any]) -> pd.Series:
    return pd.Series(levels, dtype=object)


class NarwhalsFrame(Frame):
    """Polars, and any other eager frame that narwhals knows."""

    def __init__(self, data: Any) -> None:
        self.native, self._frame = data, nw.from_native(data, eager_only=True)
        self.names = list(self._frame.columns)
        self._dtypes = self._frame.schema.dtypes()

    def column(self, position: int) -> pd.Series:
        series, dtype = self._frame[:, position], self._dtypes[position]
        if dtype in (nw.Enum, nw.Categorical):
            ordered = nw.is_ordered_categorical(series)
            categories = series.cat.get_categories().to_list() if ordered else None
            return pd.Series(pd.Categorical(series.cast(nw.String).to_numpy(), categories, ordered))
        values = series.to_numpy()
        if zone := getattr(dtype, "time_zone", None):
            return pd.Series(values).dt.tz_localize("UTC").dt.tz_convert(zone)
        if dtype.is_nested():
            return pd.Series(list(values), dtype=object)
        return pd.Series(values, dtype=object if values.dtype.kind in "OU" else None, copy=False)

    def number_type(self, position: int) -> np.dtype:
        # With a null in it, a column of integers would read as floats.
        dtype = self._frame[:0, position].to_numpy().dtype
        return dtype if dtype.kind in "biuf" else np.dtype(float)

    def writer(self, codings: Codings) -> Writer:
        series = partial(nw.new_series, "", backend=self._frame.implementation)
        casts = [
            nw.nth(j).cast(nw.String).cast(nw.Enum(merged_order(dtype.categories, codings[j].categories)))
            for j, dtype in enumerate(self._dtypes)
            if j in codings and isinstance(dtype, nw.Enum)
        ]
        frame = self._frame.with_columns(casts) if casts else self._frame
        # Strings can be put into any categorical series, whose own dtype then stays as it is.
        types = [nw.String() if dtype in (nw.Categorical, nw.Enum) else dtype for dtype in self._dtypes]
        pool = cache(lambda j: series(list(codings[j].levels)).cast(types[j]))

        @cache
        def dictionary(j: int) -> Any:
            """Arrow cannot scatter into a dictionary, so its cells are taken as pandas' are."""
            return _with_levels(
                pd.Series(pd.arrays.ArrowExtensionArray(frame[:, j].to_native())), codings[j]
            ).array

        def patched(copy: Any, rows: np.ndarray, j: int, changed: np.ndarray, values: np.ndarray) -> Any:
            if frame.implementation.is_pyarrow() and self._dtypes[j] == nw.Categorical:
                cells = dictionary(j).take(_picks(rows, changed, len(self) + values)).__arrow_array__()
                return nw.from_native(cells, series_only=True).alias(frame.columns[j])
            new = pool(j)[values] if j in codings else series(values)
            return copy[:, j].scatter(series(np.flatnonzero(changed)), new)

        def write(rows: np.ndarray, patches: Iterable[Patch]) -> Any:
            copy = frame[rows]
            return copy.with_columns([patched(copy, rows, *patch) for patch in patches]).to_native()

        return write


def without_tensor(values: Any) -> Any:
    """A PyTorch tensor as an array, and anything else as it is."""
    return values.numpy(force=True) if _is_tensor(values) else values


def _is_tensor(values: Any) -> bool:
    return isinstance(values, getattr(sys.modules.get("torch"), "Tensor", ()))


def as_frame(data: Any) -> Frame:
    if sparse.issparse(data):
        raise TypeError("Sparse data was passed, but X must be dense. Pass X.toarray().")
    frame: Frame
    if isinstance(data, pd.DataFrame):
        frame = PandasFrame(data)
    elif isinstance(wrapped := nw.from_native(data, pass_through=True), nw.DataFrame):
        frame = NarwhalsFrame(data)
    elif isinstance(wrapped, nw.LazyFrame):
        raise TypeError("X is a lazy frame. Collect it, or a sample of it, first.")
    else:
        frame = ArrayFrame(data)
    shape = (len(frame), len(frame.names))
    for count, noun in zip(shape, ("sample", "feature")):
        if count == 0:
            raise ValueError(f"X is empty: 0 {noun}(s) (shape={shape}) while a minimum of 1 is required.")
    return frame
