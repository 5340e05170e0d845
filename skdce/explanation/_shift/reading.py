"""Read two tables through one schema, fitted over the levels of both."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..._models.introspection import model_inputs
from ..._table.constraints import Constraints, parse_constraints
from ..._table.frames import Frame
from ..._table.inference import fit_table
from ..._table.schema import Table
from ..._table.stacking import stack
from ..._table.variables import infer_variable

_OUTPUT_ROUNDING = 1e-6  # of the largest output: a few errors of float32
_MOST_NOISE = 1e-5  # of their deviation, or distinct outputs would run together


def read_both(
    model: Any, before: Frame, after: Frame, immutable: Any, categorical: Any, scale: str | None
) -> tuple[Table, Table, bool]:
    """The stacked table with all its variables, with only those that may move, and whether a
    column was cut to float32 because one of the tables holds it so.

    No cell is made up here, so a special code is a value like any other, and no relation needs keeping.
    """
    constraints = parse_constraints(
        before.names, immutable=immutable, categorical=categorical, special=[], relations=None, scale=scale
    )
    frame, inputs = stack(before, after), model_inputs(model, before.names)
    fixed = constraints.immutable | {
        j for j in range(len(before.names)) if _is_label(before, j, constraints, j in inputs.encoded)
    }
    table = fit_table(frame, replace(constraints, immutable=fixed), inputs)
    schema, narrowed = table.schema, _narrow_alike(table, len(before))
    free = np.array([v.kind != "identifier" and fixed.isdisjoint(v.positions) for v in schema.variables])
    if free.all():
        return table, table, narrowed
    if not free.any():
        raise ValueError("No column is left to move: each is `immutable` or passes through.")
    return table, Table(schema.only(free), frame, table.matrix[free]), narrowed


def with_ties(outputs: np.ndarray) -> np.ndarray:
    """Outputs that differ only by the float32 rounding of their rows made equal, so that they rank alike."""
    order = np.argsort(outputs)
    ordered = outputs[order]
    noise = min(_OUTPUT_ROUNDING * abs(ordered).max(), _MOST_NOISE * ordered.std())
    starts = np.append(True, np.diff(ordered) > noise)
    tied = np.empty_like(outputs)
    tied[order] = ordered[starts][np.cumsum(starts) - 1]
    return tied


def _narrow_alike(table: Table, n: int) -> bool:
    """Cut to float32, in place, each number of which only one table has more digits than that holds."""
    narrowed = False
    for j in np.flatnonzero(table.schema.mask("number")):
        cells = table.matrix[j]
        with np.errstate(over="ignore"):
            single = cells.astype(np.float32)
        lost = abs(single - cells) > 0
        if lost[:n].any() != lost[n:].any() and np.isfinite(single[lost]).all():
            cells[:], narrowed = single, True
    return narrowed


def _is_label(before: Frame, j: int, constraints: Constraints, encoded: bool) -> bool:
    """Whether a column names rows. Stacking hides that, where the same names occur in both tables."""
    declared = j in constraints.categorical or any(j in block for block in constraints.blocks)
    if declared or j in constraints.immutable or before.column(j).isna().all():
        return False
    variable = infer_variable(before, j, constraints, encoded)
    return variable is None or variable.kind == "identifier"
