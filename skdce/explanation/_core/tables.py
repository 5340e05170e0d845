"""What changed, by column and by cell."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ..._table.describing import KINDS, PASSES
from ..._table.frames import as_frame
from ..._table.words import percent
from .changes import CUT, OTHER, RAISE, WAYS, Change
from .pairs import Pairs

_PERCENTILES = (10, 25, 50, 75, 90)
_MAIN_MOVES = 3


def summary(pairs: Pairs, changes: Sequence[Change]) -> pd.DataFrame:
    """A row for each of the user's columns, the largest effect first."""
    changed, count = column_shares(pairs), len(pairs.before)
    kinds = [KINDS.get(variable.kind, variable.kind) for variable in pairs.schema.variables]
    rows = np.zeros((count, WAYS), dtype=int)
    sizes = np.full((count, WAYS), np.nan)
    effects = np.zeros((count, WAYS))
    typical = np.where([bool(variable.levels) for variable in pairs.schema.variables], np.nan, 0.0)
    for change in reversed(changes):  # so that a column's typical change is that of its way with more effect
        cell = change.variable, change.way
        rows[cell], effects[cell] = len(change.rows), change.effect
        if pairs.schema.variables[change.variable].kind == "number" or change.way != OTHER:
            sizes[cell] = change.typical(pairs)
        if np.isfinite([sizes[cell], typical[change.variable]]).all():
            typical[change.variable] = sizes[cell]
    effect, total = shared_out(pairs, effects.sum(axis=1)), effects.sum()
    shifts = np.array([_shifts(pairs, j) for j in range(count)]).T
    names = ["mean_change", *(f"shift_{level}" for level in _PERCENTILES)]
    columns = {
        "kind": by_column(pairs, kinds, PASSES),
        "changed": changed,
        "typical_change": by_column(pairs, typical, np.nan),
        **{name: by_column(pairs, values, np.nan) for name, values in zip(names, shifts)},
        "moves": by_column(pairs, [main_moves(pairs, j) for j in range(count)], ""),
        "effect": effect,
        "effect_share": effect / total + 0.0 if total else np.zeros(len(effect)),
    }
    for way, name in ((RAISE, "raise"), (CUT, "cut")):
        columns[f"{name}_rows"] = by_column(pairs, rows[:, way], 0)
        columns[f"{name}_size"] = by_column(pairs, abs(sizes[:, way]), np.nan)
        columns[f"{name}_effect"] = by_column(pairs, effects[:, way], 0.0)
    if pairs.spend is not None:
        columns["spend"] = shared_out(pairs, pairs.spend.sum(axis=1))
    return ranked_table(pairs, columns, np.lexsort((-changed, -abs(effect))))


def ranked_table(pairs: Pairs, columns: dict[str, Any], order: np.ndarray) -> pd.DataFrame:
    index = pd.Index(list(pairs.schema.names), name="column", tupleize_cols=False)
    return pd.DataFrame(columns, index=index).iloc[order]


def by_column(pairs: Pairs, values: Sequence[Any] | np.ndarray, default: Any) -> list[Any]:
    """A value for each variable, repeated for each of the user's columns that it spans."""
    spread = [default] * len(pairs.schema.names)
    for variable, value in zip(pairs.schema.variables, values):
        for position in variable.positions:
            spread[position] = value
    return spread


def shared_out(pairs: Pairs, parts: np.ndarray) -> np.ndarray:
    """Parts by column. The columns of a one-hot block share its part by how often each changes."""
    shares, result = column_shares(pairs), np.zeros(len(pairs.schema.names))
    for variable, part in zip(pairs.schema.variables, parts):
        positions = list(variable.positions)
        total = shares[positions].sum()
        result[positions] = part * (shares[positions] / total if total else 1 / len(positions))
    return result


def column_shares(pairs: Pairs) -> np.ndarray:
    """The share of rows in which each of the user's columns changes."""
    shares = np.zeros(len(pairs.schema.names))
    for position, cells in _changed_cells(pairs).items():
        shares[position] = np.count_nonzero(cells) / len(pairs)
    return shares


def main_moves(pairs: Pairs, j: int, most: int = _MAIN_MOVES) -> str:
    """The commonest moves between levels, each with its share of all rows."""
    wording = pairs.wordings[j]
    if not wording.labels:
        return ""
    rows, size = pairs.changed[j], len(wording.labels) + 1
    moves = wording.codes(pairs.before[j, rows]) * size + wording.codes(pairs.after[j, rows])
    found, counts = np.unique(moves, return_counts=True)
    return "; ".join(
        f"{wording.label(found[k] // size)} → {wording.label(found[k] % size)} "
        f"({percent(counts[k] / len(pairs))})"
        for k in np.argsort(-counts, kind="stable")[:most]
    )


def changes(pairs: Pairs) -> pd.DataFrame:
    """A row for each changed cell, in the order of the table."""
    cells, names = _changed_cells(pairs), pairs.schema.names
    rows = {position: np.flatnonzero(cells[position]) for position in sorted(cells)}
    row = np.concatenate([np.empty(0, dtype=np.intp), *rows.values()])
    position = np.repeat(np.array(list(rows), dtype=np.intp), [len(part) for part in rows.values()])
    order = np.argsort(row, kind="stable")
    before, after, change = (values[order] for values in _cell_values(pairs, rows))
    columns = {
        "row": row[order],
        "column": pd.Index(list(names), tupleize_cols=False).take(position[order]).array,
        "before": before,
        "after": after,
        "change": change,
    }
    if pairs.spend is not None:  # the cells of a one-hot block share its price
        owner = np.array(by_column(pairs, range(len(pairs.before)), 0))[position[order]]
        _, place, counts = np.unique(owner * len(pairs) + row[order], return_inverse=True, return_counts=True)
        columns["spend"] = pairs.spend[owner, row[order]] / counts[place]
    return pd.DataFrame(columns, index=row_index(pairs).take(row[order]), copy=False)


def row_index(pairs: Pairs) -> pd.Index:
    native = pairs.table.frame.native
    return native.index if isinstance(native, pd.DataFrame) else pd.RangeIndex(len(pairs))


def _cell_values(pairs: Pairs, rows: dict[int, np.ndarray]) -> list[np.ndarray]:
    """Before, after and the difference, column after column. Only levels need the user's own cells."""
    owner = by_column(pairs, range(len(pairs.before)), None)
    is_number = pairs.schema.mask("number")
    frames = None
    parts: list[tuple[np.ndarray, ...]] = [(np.empty(0),) * 3]
    for position, picks in rows.items():
        j = owner[position]
        old, new = pairs.before[j, picks], pairs.after[j, picks]
        change = new - old if is_number[j] else np.full(len(picks), np.nan)
        if not is_number[j] or pairs.table.frame.number_type(position).kind == "b":
            frames = frames or (pairs.table.frame, as_frame(pairs.counterparts()))
            old, new = (frame.column(position).iloc[picks].to_numpy(dtype=object) for frame in frames)
        parts.append((old, new, change))
    return [np.concatenate(part) for part in zip(*parts)]


def _changed_cells(pairs: Pairs) -> dict[int, np.ndarray]:
    """For each of the user's columns that changes, in which rows it does."""
    cells = {}
    for j in np.flatnonzero(pairs.changed.any(axis=1)):
        variable, changed = pairs.schema.variables[j], pairs.changed[j]
        if variable.kind != "onehot":
            cells[variable.positions[0]] = changed
            continue
        for code, position in enumerate(variable.levels):
            if position is not None:
                cells[position] = changed & ((pairs.before[j] == code) | (pairs.after[j] == code))
    return cells


def _shifts(pairs: Pairs, j: int) -> list[float]:
    """The change of the mean, and that of each percentile."""
    size = 1 + len(_PERCENTILES)
    if pairs.schema.variables[j].levels or not pairs.changed[j].any():
        return [np.nan if pairs.schema.variables[j].levels else 0.0] * size
    old, new = known_sorted(pairs.before[j]), known_sorted(pairs.after[j])
    if not len(old) or not len(new):
        return [np.nan] * size
    return [new.mean() - old.mean(), *(_percentiles(new) - _percentiles(old))]


def known_sorted(values: np.ndarray) -> np.ndarray:
    ordered = np.sort(values)
    return ordered[: np.searchsorted(ordered, np.nan)]


def _percentiles(ordered: np.ndarray) -> np.ndarray:
    """As `numpy.percentile`, which would not know that the values are sorted."""
    place = np.array(_PERCENTILES) / 100 * (len(ordered) - 1)
    low, high = ordered[np.floor(place).astype(int)], ordered[np.ceil(place).astype(int)]
    return low + place % 1 * (high - low)
