"""How a table was read, for its owner: each column, and each relation in words."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from .domains import Domain
from .onehot import level_name
from .schema import Schema, Table
from .variables import Variable
from .words import Wording, counted, number, printable, title

KINDS = {"nominal": "levels", "ordered": "ordered levels", "onehot": "one-hot"}
PASSES = "passes through"

_WAYS = {(True, True): "freely", (True, False): "down", (False, True): "up", (False, False): "never"}
_NAMED = 3


def wordings(schema: Schema, table: Table | None = None) -> list[Wording]:
    """A number with two values gets labels, unless `table` has others too."""
    found = []
    for j, (variable, domain) in enumerate(zip(schema.variables, schema.domains)):
        name, absence = title(variable.name), "missing or a special code" if domain.codes else "missing"
        wording = Wording(name, absence=absence)
        if variable.levels:
            labels = tuple(map(printable, _levels(schema, variable)))
            wording = Wording(name, tuple(range(len(labels))), labels, not variable.unordered, absence)
        elif table is not None and domain.values is not None and len(domain.values) == 2:
            dtype, cells = table.frame.number_type(variable.positions[0]), table.matrix[j]
            pair = tuple(domain.values.astype(dtype if dtype.kind == "f" else float).tolist())
            if (np.isin(cells, pair) | np.isnan(cells)).all():
                labels = tuple(str(bool(v)) if dtype.kind == "b" else number(v, 6) for v in pair)
                wording = Wording(name, pair, labels, False, absence)
        found.append(wording)
    return found


def columns_frame(schema: Schema, scale: np.ndarray) -> pd.DataFrame:
    """A row for each of the user's columns. `scale` is (d,)."""
    rows = [{"kind": PASSES, "moves": "never", "special": (), "wild": 0} for _ in schema.names]
    ranges = schema.ranges
    followers = (schema.followers & ~_is_held(schema) & ~schema.ranges.frozen[:, 0]) | schema.implied
    falls, rises = ((side[:, 0] > 0) & ~schema.followers for side in (ranges.fall, ranges.rise))
    changes = schema.prices and schema.prices.changes
    listed = changes.variable[:, 0] >= 0 if changes else np.zeros(len(falls), dtype=bool)
    for j, (variable, domain) in enumerate(zip(schema.variables, schema.domains)):
        row: dict[str, Any] = {
            "kind": KINDS.get(variable.kind, variable.kind),
            "moves": "follows" if followers[j] else "as listed" if listed[j] else _WAYS[falls[j], rises[j]],
            "special": _as_held(schema, variable, domain.codes),
            "wild": domain.wild,
        }
        if variable.kind != "identifier":
            row |= _values(schema, variable, domain, ranges.low[j, 0], ranges.high[j, 0]) | {
                "scale": scale[j]
            }
        for position in variable.positions:
            rows[position] = row
    names = ["kind", "moves", "low", "high", "step", "gap", "values", "special", "wild", "scale"]
    index = pd.Index(list(schema.names), name="column", tupleize_cols=False)
    table = pd.DataFrame(rows, index=index, columns=names)
    values = pd.Series([row.get("values") for row in rows], index=index, dtype=object)
    return table.assign(values=values).astype(dict.fromkeys(("low", "high", "step", "gap", "scale"), float))


def relations_frame(schema: Schema) -> pd.DataFrame:
    names = [variable.name for variable in schema.variables]
    rows = [
        (words, kind, tuple(names[j] for j in members), None if follower is None else names[follower], count)
        for words, kind, members, follower, count in schema.relations.statements(wordings(schema))
    ]
    table = pd.DataFrame(rows, columns=["relation", "kind", "columns", "follows", "exceptions"], dtype=object)
    return table.astype({"relation": str, "kind": str, "exceptions": int})


def obstacles(table: Table) -> Iterator[str]:
    """What keeps cells from moving that the user may not expect, a sentence each."""
    schema = table.schema
    for j in np.flatnonzero(_is_held(schema))[:_NAMED]:
        yield f"Column {schema.variables[j].name!r} cannot move, since a relation ties it to frozen columns."
    if stuck := int((np.isnan(table.matrix) | schema.ranges.frozen).all(axis=0).sum()):
        yield f"In {counted(stuck, 'row')}, every cell is frozen, missing or a special code."


def _is_held(schema: Schema) -> np.ndarray:
    """Which (d,) variables follow none but frozen ones."""
    still = schema.ranges.frozen[:, 0].copy()
    for equation in schema.relations.equations.equations:
        still[equation.formula.target] |= equation.follows and still[equation.formula.sources].all()
    return still & schema.followers & (True if schema.prices is None else schema.prices.priced[:, 0])


def _values(schema: Schema, variable: Variable, domain: Domain, low: float, high: float) -> dict[str, Any]:
    if not variable.levels:
        values = None if domain.values is None else _as_held(schema, variable, domain.values.tolist())
        return {
            "low": low,
            "high": high,
            "step": domain.grid.step or math.nan,
            "gap": domain.gap or math.nan,
            "values": values,
        }
    codes = range(len(variable.levels)) if domain.values is None else domain.values.tolist()
    allowed = [code for code in codes if low <= code <= high and code not in domain.codes]
    return {"values": _as_held(schema, variable, allowed)}


def _as_held(schema: Schema, variable: Variable, values: Any) -> tuple[Any, ...]:
    """Values of the matrix as the user knows them."""
    if not variable.levels:
        return tuple(int(value) if value % 1 == 0 else value for value in values)
    levels = _levels(schema, variable)
    return tuple(levels[int(code)] for code in values)


def _levels(schema: Schema, variable: Variable) -> tuple[Any, ...]:
    if variable.kind != "onehot":
        return variable.levels
    block = title(variable.name)
    return tuple("none" if k is None else level_name(block, title(schema.names[k])) for k in variable.levels)
