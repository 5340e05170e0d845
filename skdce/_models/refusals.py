"""When the model raises on a candidate: which made-up cell it refused, and the setting that prevents it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._table.frames import as_frame
from .._table.schema import Table

_SHOWN_COLUMNS = 30


def explain_refusal(
    model: Callable[[Any], Any], table: Table, values: np.ndarray, rows: np.ndarray, error: Exception
) -> ValueError | None:
    """For (d, m) `values` of the table's `rows`. None unless the model refuses a row for its changes."""

    def refuses(cells: np.ndarray, of: np.ndarray) -> bool:
        try:
            model(table.write(cells, of))
        except Exception:
            return True
        return False

    while len(rows) > 1:
        half = len(rows) // 2
        part = slice(half) if refuses(values[:, :half], rows[:half]) else slice(half, None)
        values, rows = values[:, part], rows[part]
    factual = table.matrix[:, rows]
    if not refuses(values, rows) or refuses(factual, rows):
        return None
    needed = values.copy()
    for j in np.flatnonzero(abs(values - factual) > 0):  # take back each change that is not to blame
        fewer = np.where(np.arange(len(needed))[:, None] == j, factual, needed)
        needed = fewer if refuses(fewer, rows) else needed

    was, now = (as_frame(table.write(cells, rows)) for cells in (factual, needed))
    blamed = [table.schema.variables[j] for j in np.flatnonzero(abs(needed - factual) > 0)]
    positions = [position for variable in blamed for position in variable.positions]
    shown = sorted({*positions, *range(min(len(now.names), _SHOWN_COLUMNS))})
    before, after = ({frame.names[j]: frame.column(j).tolist()[0] for j in shown} for frame in (was, now))
    names = [now.names[j] for j in positions]
    changes = ", ".join(f"{name!r} from {before[name]!r} to {after[name]!r}" for name in names)
    remedy = f"Set `immutable={names}`, or rule such rows out with `valid` or `derived`."
    if len(blamed) == 1 and blamed[0].kind == "number":
        remedy = (
            "If the column holds codes, list it in `categorical`; if it is a quantity, limit it with "
            f"`bounds`, `step` or `special`. `immutable={names}` leaves it alone, and `valid` or `derived` "
            "tie it to other columns."
        )
    return ValueError(
        f"The model raised on a row that skdce made, from row {rows[0]} of X by changing {changes}. "
        f"{remedy}\nThe row: {after}\nThe model's error: {type(error).__name__}: {error}"
    )
