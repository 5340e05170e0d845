"""Each way in which a column changes. Raises and cuts stay apart, since they pull the output apart."""

from typing import NamedTuple

import numpy as np

from ..._table.words import counted, number
from .pairs import Pairs

RAISE, CUT, OTHER = range(3)  # a level has no way, and nor has a cell that goes missing or is filled
WAYS = 3


def ways(pairs: Pairs) -> np.ndarray:
    """(d, n): the way of each changed cell."""
    moves, ranked = pairs.after - pairs.before, np.array([[wording.ranked] for wording in pairs.wordings])
    return np.where(ranked & (abs(moves) > 0), moves < 0, OTHER).astype(np.int8)


class Change(NamedTuple):
    """One variable's cells that go one way."""

    variable: int
    way: int
    rows: np.ndarray
    effect: float

    def moves(self, pairs: Pairs) -> np.ndarray:
        return pairs.after[self.variable, self.rows] - pairs.before[self.variable, self.rows]

    def typical(self, pairs: Pairs) -> float:
        """A move that some row makes, so that it lies on the column's grid."""
        return float(np.quantile(self.moves(pairs), 0.5, method="lower" if self.way == CUT else "higher"))

    def name(self, pairs: Pairs) -> str:
        return pairs.wordings[self.variable].name + (", raised", ", cut", "")[self.way]

    def text(self, pairs: Pairs) -> str:
        wording, rows = pairs.wordings[self.variable], counted(len(self.rows), "row")
        if self.way == OTHER:
            codes, counts = np.unique(
                wording.codes(pairs.after[self.variable, self.rows]), return_counts=True
            )
            level = wording.label(codes[counts.argmax()])
            if len(codes) == 1:
                return f"set {wording.name} to {level} in {rows}"
            return f"change {wording.name} in {rows}, most often to {level}"
        amount = number(abs(self.typical(pairs)))
        unit = f" level{'s' * (amount != '1')}" if wording.labels else ""
        return f"{('raise', 'cut')[self.way]} {wording.name} in {rows}, typically by {amount}{unit}"


def changes_of(pairs: Pairs, effects: np.ndarray) -> list[Change]:
    """With the (d, WAYS) effects, the largest first."""
    found, way_of = [], ways(pairs)
    for j in np.flatnonzero(pairs.changed.any(axis=1)).tolist():
        for way in range(WAYS):
            if len(rows := np.flatnonzero(pairs.changed[j] & (way_of[j] == way))):
                found.append(Change(j, way, rows, float(effects[j, way])))
    return sorted(found, key=lambda change: (-abs(change.effect), -len(change.rows)))
