"""The measures by which You et al. (2025) compare counterfactual methods."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from .._support.random import generator
from ._distances import checked

BANDS = ((0, 15), (15, 30), (30, 70), (70, 85), (85, 100))

_KERNEL_CELLS = 2**20


def coverage(outputs: Any, *, threshold: float = 0.5) -> float:
    """The share of the model's outputs above `threshold`.

    >>> coverage([0.2, 0.5, 0.7, 0.9])
    0.5
    """
    if not isinstance(threshold, Real) or math.isnan(threshold):
        raise ValueError(f"`threshold` must be a number, got {threshold!r}.")
    return float(np.mean(checked(outputs, "outputs", 1) > threshold))


def mmd(
    X: Any, Z: Any, *, bandwidth: float = 1.0, max_rows: int | None = 5_000, random_state: Any = 0
) -> float:
    """The squared maximum mean discrepancy, with the kernel exp(-‖x - z‖² / (2 bandwidth²)).

    As in the paper, each row's pair with itself counts. The cost grows with the square of the rows, so
    of a larger table `max_rows` are drawn: the same ones from both, if the tables are equally long.

    >>> round(mmd([[0.0]], [[1.0]]), 3)
    0.787
    """
    _check_positive(bandwidth, "bandwidth")
    a, b = (table / bandwidth for table in _tables(X, Z))
    n, m = len(a), len(b)
    if max_rows is not None:
        _check_positive(max_rows, "max_rows")
        rng = generator(random_state)
        picks = {size: rng.permutation(size)[: max(2, math.ceil(max_rows))] for size in sorted({n, m})}
        a, b = a[picks[n]], b[picks[m]]
    across = _mean_kernel(a, b, n if n == m else None)
    return max(0.0, _mean_kernel(a, a, n) + _mean_kernel(b, b, m) - 2 * across)


def bin_width_cost(X: Any, Z: Any, *, bins: int = 10, widths: Any = None) -> float:
    """AReS's cost: the Euclidean norm of all changes from `X` to `Z`, each over its column's bin width.

    A column's width is its range in `X` over `bins`, unless `widths` gives one for each column. A
    column that is constant in `X` has width 1.

    >>> bin_width_cost([[0.0], [10.0]], [[3.0], [6.0]])
    5.0
    """
    _check_positive(bins, "bins")
    before, after = _tables(X, Z)
    if len(before) != len(after):
        raise ValueError(
            f"`X` and `Z` must pair up row by row, but have {len(before)} and {len(after)} rows."
        )
    if widths is None:
        spans = np.ptp(before, axis=0)
        widths = np.where(spans > 0, spans / bins, 1.0)
    widths = checked(widths, "widths", 1)
    if len(widths) != before.shape[1] or (widths <= 0).any():
        raise ValueError(f"`widths` must hold a number above 0 for each of the {before.shape[1]} columns.")
    return float(np.linalg.norm((after - before) / widths))


def percentile_difference(X: Any, Z: Any, *, bands: Sequence[tuple[int, int]] = BANDS) -> pd.Series:
    """For each band of percentiles, the mean of 100 |Z's percentile - X's| / |X's|.

    As in the paper, all cells are pooled, so the columns should share a scale. A band (low, high) holds
    the whole percentiles from low to high - 1. Those at which `X` is 0 are left out.

    >>> percentile_difference([[1.0], [2.0]], [[1.1], [2.2]], bands=[(0, 100)]).round(9).to_dict()
    {'0-100': 10.0}
    """
    for low, high in bands:
        if not 0 <= low < high <= 100 or low % 1 or high % 1:
            raise ValueError(f"A band must be whole numbers with 0 <= low < high <= 100, got {(low, high)}.")
    was, now = (np.percentile(table, np.arange(100)) for table in _tables(X, Z))
    differences = pd.Series(100 * abs(now - was) / np.where(was == 0, np.nan, abs(was)))
    means = {f"{low}-{high}": differences.iloc[int(low) : int(high)].mean() for low, high in bands}
    return pd.Series(means, name="percent_difference", dtype=float).rename_axis("percentiles")


def _tables(X: Any, Z: Any) -> list[np.ndarray]:
    for name, table in (("X", X), ("Z", Z)):
        for column, dtype in table.dtypes.items() if isinstance(table, pd.DataFrame) else ():
            if dtype.kind not in "biuf" and not pd.api.types.is_numeric_dtype(table[column].infer_objects()):
                raise TypeError(f"Column {column!r} of `{name}` does not hold numbers. Encode it first.")
    tables = [checked(X, "X", 2), checked(Z, "Z", 2)]
    named = hasattr(X, "columns") and hasattr(Z, "columns")
    if tables[0].shape[1] != tables[1].shape[1] or (named and list(X.columns) != list(Z.columns)):
        raise ValueError("`X` and `Z` must have the same columns in the same order.")
    return tables


def _check_positive(value: Any, name: str) -> None:
    if not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise ValueError(f"`{name}` must be a finite number above 0, got {value!r}.")


def _mean_kernel(a: np.ndarray, b: np.ndarray, paired: int | None) -> float:
    """If `a` and `b` are the same rows out of `paired`, the diagonal gets the weight that it has there."""
    size = max(1, _KERNEL_CELLS // len(b))
    blocks = (cdist(a[start : start + size], b, "sqeuclidean") for start in range(0, len(a), size))
    mean = sum(float(np.exp(-block / 2).sum()) for block in blocks) / (len(a) * len(b))
    if paired is None or paired == len(a):
        return mean
    diagonal = float(np.exp(-((a - b) ** 2).sum(axis=1) / 2).mean())
    others = (len(a) * mean - diagonal) / (len(a) - 1)
    return others + (diagonal - others) / paired
