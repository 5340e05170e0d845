"""Who bears the change: outcomes and costs by group."""

from collections.abc import Hashable
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from ..._table.constraints import find_column
from ..._table.words import MISSING, number
from .pairs import Pairs

_FEW_VALUES = 10  # a numeric column with more distinct values is binned


def segments(pairs: Pairs, by: Any, bins: int, threshold: float | None) -> pd.DataFrame:
    name, labels, binned = _labels(pairs, by)
    codes, groups = _bins(labels, bins) if binned else _groups(labels, name)
    if (codes < 0).any():
        codes, groups = np.where(codes < 0, len(groups), codes), [*groups, MISSING]
    rows = np.bincount(codes, minlength=len(groups))

    def mean(values: np.ndarray) -> np.ndarray:
        return np.bincount(codes, values, minlength=len(groups)) / np.maximum(rows, 1)

    before, after, cost = mean(pairs.outputs_before), mean(pairs.outputs_after), mean(pairs.costs)
    columns = {"rows": rows, "output_before": before, "output_after": after, "output_change": after - before}
    if threshold is not None:
        columns["rate_before"] = mean(pairs.outputs_before > threshold)
        columns["rate_after"] = mean(pairs.outputs_after > threshold)
    columns["changed"], columns["cost"] = mean(pairs.changed.sum(axis=0) > 0), cost
    columns["cost_share"] = cost * rows / (cost @ rows or 1.0)
    if pairs.spend is not None:
        columns["spend"] = cost * rows
    table = pd.DataFrame(columns, index=pd.Index(groups, name=name, tupleize_cols=False))
    return table if rows.all() else table[rows > 0]


def _labels(pairs: Pairs, by: Any) -> tuple[Hashable, pd.Series, bool]:
    """The name of the grouping, a label for each row, and whether those are a quantity to bin."""
    if isinstance(by, tuple) and by not in pairs.schema.names:
        by = list(by)
    if isinstance(by, tuple) or not pd.api.types.is_list_like(by):
        return _column(pairs, by)
    if getattr(by, "ndim", 1) != 1 or len(by) != len(pairs):
        raise ValueError(
            f"`by` must be a column, or one label for each of the {len(pairs):,} rows; "
            f"got shape {getattr(by, 'shape', (len(by),))}."
        )
    labels = by if isinstance(by, pd.Series) else pd.Series(by.to_numpy() if hasattr(by, "to_list") else by)
    native = pairs.table.frame.native
    if isinstance(by, pd.Series) and isinstance(native, pd.DataFrame) and by.index.is_unique:
        places = by.index.get_indexer(native.index) if native.index.is_unique else np.array([-1])
        labels = labels.iloc[places] if (places >= 0).all() else labels
    name = getattr(by, "name", None)
    return (
        "segment" if name in (None, "") else name,
        labels,
        labels.dtype.kind in "fMm" and _is_varied(labels),
    )


def _column(pairs: Pairs, by: Any) -> tuple[Hashable, pd.Series, bool]:
    schema = pairs.schema
    for variable, wording, cells in zip(schema.variables, pairs.wordings, pairs.before):
        if variable.kind == "onehot" and variable.name == by and by not in schema.names:
            return by, pd.Series(np.array([*wording.labels, None])[wording.codes(cells)]), False
    position = find_column(schema.names, by, "by")
    labels = pairs.table.frame.column(position)
    has_levels = any(variable.levels and position in variable.positions for variable in schema.variables)
    for variable, cells in zip(schema.variables, pairs.before):
        if variable.kind == "number" and position in variable.positions and labels.dtype.kind in "iuf":
            labels = labels.mask(np.isnan(cells))  # a special code is in no range
    labels = labels.infer_objects() if labels.dtype == object else labels
    return (
        schema.names[position],
        labels,
        labels.dtype.kind in "iufMm" and not has_levels and _is_varied(labels),
    )


def _is_varied(labels: pd.Series) -> bool:
    return labels.iloc[:1_000].nunique() > _FEW_VALUES or labels.nunique() > _FEW_VALUES


def _groups(labels: pd.Series, name: Hashable) -> tuple[np.ndarray, list[Any]]:
    try:
        codes, groups = pd.factorize(labels, sort=True)
    except TypeError as error:
        raise TypeError(f"The values of {name!r} cannot serve as the labels of groups: {error}") from None
    return codes, groups.tolist()


def _bins(labels: pd.Series, bins: int) -> tuple[np.ndarray, list[Any]]:
    """Groups of about equal size, each named by the least and the most that it holds."""
    ranks, values = pd.factorize(labels, sort=True)
    reached = np.cumsum(np.bincount(ranks[ranks >= 0]))
    ends = np.unique(np.searchsorted(reached, np.arange(1, bins + 1) * reached[-1] / bins)).tolist()
    spans = [(values[low + 1], values[high]) for low, high in pairwise([-1, *ends])]
    names: list[Any] = []
    for digits in (3, 6, 17):
        names = [" to ".join(dict.fromkeys(_edge(end, digits) for end in span)) for span in spans]
        if len(set(names)) == len(names):
            break
    return np.where(ranks < 0, -1, np.searchsorted(ends, ranks)), names


def _edge(value: Any, digits: int) -> str:
    if isinstance(value, pd.Timestamp | pd.Timedelta):
        return str(value).removesuffix(" 00:00:00")
    return number(float(value), digits)
