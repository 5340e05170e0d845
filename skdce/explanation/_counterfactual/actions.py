"""Apply an action to rows, within every constraint, and ask the real model about the result."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from ..._fitting.question import Question
from ..._models.response import Response, calls
from ..._table.frames import as_frame
from ..._table.grids import Grid
from ..._table.schema import Table
from ..._table.space import Space, box_for, snap, within_changes
from ..._table.validity import allowed
from ..._table.words import Wording, number
from .._core.pairs import Pairs

_LEVEL_OPTIONS = 4
_FREE = 1e-12


class Attempt(NamedTuple):
    values: np.ndarray  # (len(reach), m)
    outputs: np.ndarray
    costs: np.ndarray


@dataclass(frozen=True, eq=False)
class Actor:
    """Acts on k `variables` of a table."""

    question: Question
    table: Table
    outputs: np.ndarray  # factual
    variables: np.ndarray
    wordings: list[Wording]

    @classmethod
    def of(cls, question: Question, pairs: Pairs, most: int) -> "Actor":
        """An actor for the `most` variables that the counterfactual moves furthest."""
        moved = np.nan_to_num(pairs.geometry.squared_moves(pairs.before, pairs.after)).sum(axis=1)
        moved *= pairs.schema.movable[:, 0]
        variables = np.argsort(-moved, kind="stable")[: min(most, np.count_nonzero(moved))]
        wordings = [pairs.wordings[j] for j in variables]
        return cls(question, pairs.table, pairs.outputs_before, variables, wordings)

    def on(self, X: Any) -> "Actor":
        """The same actor for another table with the same columns."""
        frame, schema = as_frame(X), self.question.schema
        if tuple(frame.names) != schema.names:
            odd = [
                name
                for name in (*schema.names, *frame.names)
                if (name in schema.names) != (name in frame.names)
            ]
            problem = f"Column {odd[0]!r} is in only one of them" if odd else "Their order differs"
            raise ValueError(f"X must have the columns of the explained table. {problem}.")
        table = schema.read(frame)
        outputs = self.question.response.on(table, table.matrix)
        return Actor(self.question, table, outputs, self.variables, self.wordings)

    @cached_property
    def sets(self) -> np.ndarray:
        """Marks the variables that are set to a value, and not moved by an amount."""
        return np.array([not wording.ranked for wording in self.wordings], dtype=bool)

    @cached_property
    def scale(self) -> np.ndarray:
        return self.question.terms.geometry.scale[self.variables, 0]

    @cached_property
    def space(self) -> Space:
        return self.table.space.of(self.variables)

    @cached_property
    def reach(self) -> np.ndarray:
        """The variables that an action can change: the actor's own, and then those that may follow."""
        relations = self.question.schema.relations
        return np.append(self.variables, np.setdiff1d(relations.variables, self.variables))

    def factual(self, rows: np.ndarray) -> np.ndarray:
        return self.table.matrix[np.ix_(self.reach, rows)]

    def attempt(self, wanted: Callable[[np.ndarray, np.ndarray], np.ndarray], rows: np.ndarray) -> Attempt:
        """What becomes of m `rows`. `wanted` takes a part of range(m) and its cells, and gives new ones."""
        m = len(rows)
        result = Attempt(np.empty((len(self.reach), m)), np.empty(m), np.empty(m))
        for part in calls(m, len(self.table.schema.names)):
            for whole, values in zip(result, self._block(partial(wanted, part), rows[part])):
                whole[..., part] = values
        return result

    def answers(self, response: Response, values: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Another model's outputs for an attempt's values in these rows."""

        def written(part: np.ndarray) -> Any:
            matrix = self.table.matrix.take(rows[part], axis=1)
            matrix[self.reach] = values[:, part]
            return self.table.for_model(matrix, rows[part])

        return response.on_each(len(rows), len(self.table.schema.names), written)

    def write(self, values: np.ndarray, rows: np.ndarray) -> Any:
        """The whole table, with an attempt's values in these rows."""
        matrix = self.table.matrix.copy()
        matrix[np.ix_(self.reach, rows)] = values
        return self.table.frame.returned(self.table.write(matrix))

    def rounded(self, actions: np.ndarray) -> np.ndarray:
        """(..., k) actions that read as they act: amounts of two digits, in steps of the column's grid."""
        size = np.where(self.sets | ~(abs(actions) > 1e-290), 1.0, abs(actions))
        unit = 10.0 ** (np.floor(np.log10(size)) - 1)
        amounts = np.where(
            unit < 1,
            np.rint(actions / unit) / np.rint(1 / np.minimum(unit, 1)),
            np.rint(actions / unit) * unit,
        )
        if (grid := self.space.grid) is not None:
            amounts = Grid(grid.spacing[:, 0], 0.0, grid.per[:, 0]).nearest(amounts)
        return np.where(self.sets, actions, np.where(amounts == 0, np.nan, amounts))

    def _block(self, wanted: Callable[[np.ndarray], np.ndarray], rows: np.ndarray) -> Attempt:
        matrix = self.table.matrix.take(rows, axis=1)
        factual = matrix[self.reach]
        box = box_for(self.space, matrix[self.variables], None)
        values = snap(self.space, box, wanted(box.origin))
        if self.space.max_changes is not None:
            values = within_changes(
                self.space, box, values, self._squares(self.variables, values - box.origin)
            )
        matrix[self.variables] = np.where(box.missing, np.nan, values)
        matrix = self.table.with_relations(matrix, rows)
        values, outputs = matrix[self.reach], np.full(len(rows), np.nan)
        asked = np.flatnonzero((abs(values - factual) > 0).any(axis=0))
        if self.question.valid is not None and len(asked):
            asked = asked[allowed(self.question.valid, self.table.write(matrix[:, asked], rows[asked]))]
        if len(asked):
            outputs[asked] = self.question.response.on_candidates(self.table, matrix[:, asked], rows[asked])
        kept, schema = ~np.isnan(outputs), self.question.schema
        costs = schema.ranges.cost[self.reach, 0] @ self._squares(self.reach, np.nan_to_num(values - factual))
        if schema.prices is not None:  # a change that is free is still a change
            costs = schema.prices.only(self.reach).spend(factual, values) + _FREE * costs
        return Attempt(
            np.where(kept, values, factual), np.where(kept, outputs, self.outputs[rows]), kept * costs
        )

    def _squares(self, variables: np.ndarray, moves: np.ndarray) -> np.ndarray:
        geometry = self.question.terms.geometry
        unordered, scale = geometry.levels[variables] > 0, geometry.scale[variables]
        squares = (moves / scale) ** 2
        squares[unordered] = 2 * (moves[unordered] != 0) / scale[unordered] ** 2
        return squares


class Lead(NamedTuple):
    """What the counterfactual does to some rows on average. A search starts from it."""

    action: np.ndarray  # (k,): the mean amount, or the commonest new value
    strength: np.ndarray  # (k,): how far that goes, in the units of the distance
    options: list[np.ndarray]  # for each variable that is set, its commonest new values


def lead_of(actor: Actor, pairs: Pairs, rows: np.ndarray, signs: np.ndarray | float = 1.0) -> Lead:
    """Rows whose sign is -1 count with their move reversed."""
    cells = np.ix_(actor.variables, rows)
    after, changed = pairs.after[cells], pairs.changed[cells]
    action = (np.where(changed, after - pairs.before[cells], 0.0) * signs).mean(axis=1)
    strength, options = abs(action) / actor.scale, [np.empty(0)] * len(action)
    for k in np.flatnonzero(actor.sets):
        values, counts = np.unique(after[k, changed[k] & (np.asarray(signs) > 0)], return_counts=True)
        options[k] = values[np.argsort(-counts, kind="stable")[:_LEVEL_OPTIONS]]
        action[k] = options[k][0] if len(values) else np.nan
        strength[k] = 2 * counts.max(initial=0) / len(rows)
    return Lead(action, strength, options)


def strongest(actor: Actor, action: np.ndarray, strength: np.ndarray, width: int) -> np.ndarray:
    """The action cut down to its strongest variables, so that it changes at most `width` cells."""
    order = np.argsort(-strength, kind="stable")
    kept = order[(np.cumsum(actor.space.cells[order, 0]) <= width) & (strength[order] > 0)]
    return np.where(np.isin(np.arange(len(action)), kept), action, np.nan)


def amount_text(wording: Wording, value: float, moves: np.ndarray | None = None) -> str:
    """`moves` are the sizes of the changes that the amount makes, once it has stopped at the bounds."""
    made = np.empty(0) if moves is None else moves[moves > 0]
    capped = len(made) > 0 and np.median(made) < 0.9 * abs(value)
    amount = number(float(np.median(made)) if capped else abs(value))
    unit = f" level{'s' * (amount != '1')}" if wording.labels else ""
    way = f"{'raise' if value > 0 else 'cut'} {wording.name}"
    if capped:
        return f"{way} as far as allowed (typically by {amount}{unit}, at most {number(abs(value))})"
    return f"{way} by {amount}{unit}"
