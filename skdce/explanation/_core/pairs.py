"""Rows, what each of them becomes, and the model's answers for both."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..._models.response import Response
from ..._table.constraints import find_column
from ..._table.describing import wordings
from ..._table.geometry import Geometry
from ..._table.schema import Schema, Table
from ..._table.words import Wording


class KeptTable(Table):
    """A table over cells that no user holds. It pickles, which its writer alone would not."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.schema, self.frame, self.given)


@dataclass(frozen=True, eq=False)
class Pairs:
    """Each row of `table` beside its counterpart in the (d, n) `after`."""

    table: Table
    after: np.ndarray
    outputs_before: np.ndarray
    outputs_after: np.ndarray
    response: Response
    geometry: Geometry
    seed: int

    def __len__(self) -> int:
        return len(self.table)

    @property
    def before(self) -> np.ndarray:
        return self.table.matrix

    @property
    def schema(self) -> Schema:
        return self.table.schema

    @cached_property
    def wordings(self) -> list[Wording]:
        return wordings(self.schema, self.table)

    @cached_property
    def changed(self) -> np.ndarray:
        """Which (d, n) cells differ."""
        return (self.before != self.after) & ~(np.isnan(self.before) & np.isnan(self.after))

    @cached_property
    def gaps(self) -> list[bool]:
        """Which variables have a missing cell."""
        return [bool(np.isnan(cells).any()) for cells in self.before]

    @cached_property
    def costs(self) -> np.ndarray:
        """Each row's squared move, in the units of the distance and weighed by `costs`; or else its spend."""
        if self.spend is not None:
            return self.spend.sum(axis=0)
        return np.ravel(self.schema.ranges.cost) @ squared_moves(self.geometry, self.before, self.after)

    @cached_property
    def spend(self) -> np.ndarray | None:
        """The (d, n) price of each cell's change, if there are prices."""
        prices = self.schema.prices
        return (
            None
            if prices is None
            else prices.of_cells(np.nan_to_num(self.after), np.nan_to_num(self.before)) + 0.0
        )

    @property
    def width(self) -> int:
        """The table's columns."""
        return len(self.schema.names)

    def rng(self) -> np.random.Generator:
        """The same draws each time, so that no result depends on what was asked before it."""
        return np.random.default_rng(self.seed)

    def blend(self, switched: np.ndarray, rows: np.ndarray) -> Any:
        """The rows for the model, with the counterpart's value in the (d, m) `switched` cells.

        Other cells follow these as their relations ask, so a follower's effect goes to its sources.
        """
        values = np.where(switched, self.after.take(rows, axis=1), self.before.take(rows, axis=1))
        return self.table.for_model(self.table.with_relations(values, rows), rows)

    def counterparts(self) -> Any:
        """All the counterparts, in the user's own container."""
        return self.table.write(self.after)

    def variable(self, column: Any, parameter: str) -> int:
        """The variable that holds a column, or the one-hot block of that name."""
        names, variables = self.schema.names, self.schema.variables
        blocks = [j for j, variable in enumerate(variables) if variable.name == column]
        if blocks:
            return blocks[0]
        position = find_column(names, column, parameter)
        for j, variable in enumerate(variables):
            if position in variable.positions:
                return j
        raise ValueError(f"`{parameter}` names column {names[position]!r}, which passes through unchanged.")


def squared_moves(geometry: Geometry, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """The (d, n) squared length of each cell's move. To or from missing counts 1, or as a change of level."""
    squares = geometry.squared_moves(before, after)
    if (lost := np.isnan(after)).any() or np.isnan(before).any():
        switch = np.where(geometry.levels[:, None] > 0, 2 / geometry.scale**2, 1.0)
        squares = np.where(lost != np.isnan(before), switch, np.where(lost, 0.0, squares))
    return squares


def some(rng: np.random.Generator, rows: np.ndarray, most: int) -> np.ndarray:
    """The rows, or a random `most` of them in their own order."""
    return rows if len(rows) <= most else rows[np.sort(rng.choice(len(rows), most, replace=False))]
