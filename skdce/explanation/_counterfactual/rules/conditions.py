"""The conditions of rules: tests on a row's cells, and on the model's output for it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...._table.words import Wording, number
from ..._core.pairs import Pairs

_OUTPUT = Wording("the output")  # it counts as one more variable, after the last
_CUTS, _OUTPUT_CUTS = 7, 31  # of a variable's values, and of the outputs
_LEVELS = 8  # the commonest levels of a variable, which a condition may name
_OTHERS = 20  # variables that are tested beside those that rules change
_ROUNDING = 0.01  # the share of rows that a rounder threshold may send the other way


@dataclass(frozen=True)
class Condition:
    """A cell lies in (low, high] and is none of `excluded`, or is missing where `missing` allows that."""

    variable: int
    low: float = -math.inf
    high: float = math.inf
    excluded: tuple[float, ...] = ()
    missing: bool = False

    def holds(self, matrix: np.ndarray) -> np.ndarray:
        cells = matrix[self.variable]
        inside = (cells > self.low) & (cells <= self.high) & ~np.isin(cells, self.excluded)
        return inside | (self.missing & np.isnan(cells))

    def both(self, other: "Condition") -> "Condition":
        low, high = max(self.low, other.low), min(self.high, other.high)
        return Condition(
            self.variable, low, high, self.excluded + other.excluded, self.missing and other.missing
        )

    def text(self, wording: Wording, gaps: bool) -> str:
        """The condition in words. `gaps` is whether the variable has missing cells."""
        name = wording.name
        if self.low >= self.high:
            return f"{name} is {wording.absence}"
        if wording.labels:
            return f"{name} {self._levels(wording, gaps)}"
        low, high = number(self.low, 15), number(self.high, 15)
        if math.isinf(self.low):
            bounds = f"{name} is known" if math.isinf(self.high) else f"{name} ≤ {high}"
        else:
            bounds = f"{name} > {low}" if math.isinf(self.high) else f"{low} < {name} ≤ {high}"
        return f"({bounds} or {wording.absence})" if self.missing else bounds

    def _levels(self, wording: Wording, gaps: bool) -> str:
        inside = replace(self, variable=0).holds(np.array([wording.values], dtype=float))
        named, others = ([label for label, f in zip(wording.labels, inside) if f == side] for side in (1, 0))
        listed = others + [wording.absence] * (not others or (gaps and not self.missing))
        if named and others and len(named) + self.missing <= max(2, len(listed)):
            return "is " + " or ".join(named + [wording.absence] * self.missing)
        return f"is not {listed[0]}" if len(listed) == 1 else "is neither " + " nor ".join(listed)


Group = tuple[Condition, ...]


def members(group: Group, matrix: np.ndarray) -> np.ndarray:
    inside = np.ones(matrix.shape[1], dtype=bool)
    for condition in group:
        inside &= condition.holds(matrix)
    return inside


def conjoined(tests: Sequence[Condition]) -> Group:
    """With one condition for each variable."""
    found: dict[int, Condition] = {}
    for test in tests:
        found[test.variable] = found[test.variable].both(test) if test.variable in found else test
    return tuple(found.values())


def group_text(pairs: Pairs, group: Group) -> str:
    wordings, gaps = [*pairs.wordings, _OUTPUT], [*pairs.gaps, False]
    return " and ".join(own.text(wordings[own.variable], gaps[own.variable]) for own in group)


def candidate_tests(
    pairs: Pairs, rows: np.ndarray, levers: np.ndarray, unseen: Sequence[int]
) -> list[Condition]:
    """On the output, the `levers` and the variables that best tell which rows move, but for the `unseen`."""
    moved, outputs = pairs.changed[:, rows].any(axis=0), pairs.outputs_before[rows]
    tested = np.setdiff1d(np.flatnonzero(~pairs.schema.mask("identifier")), unseen)
    others = {j: list(_tests_on(pairs, j, rows)) for j in tested.tolist()}
    cells, excess = pairs.before.take(rows, axis=1), moved - moved.mean()
    telling = sorted(
        others, key=lambda j: -max((abs(excess @ own.holds(cells)) for own in others[j]), default=0)
    )
    # The cuts on the output are finer among the rows that move.
    edges = [_edges(own, _OUTPUT_CUTS // 2, outputs) for own in (outputs, outputs[moved])]
    on_output = _sides(len(cells), np.union1d(*edges).tolist(), False)
    return [
        *on_output,
        *(test for j in dict.fromkeys([*levers.tolist(), *telling[:_OTHERS]]) for test in others.get(j, ())),
    ] or [Condition(len(cells))]


def _tests_on(pairs: Pairs, j: int, rows: np.ndarray) -> Iterator[Condition]:
    cells, gaps = pairs.before[j, rows], pairs.gaps[j]
    known = cells[~np.isnan(cells)]
    if 0 < len(known) < len(cells):
        yield from (Condition(j), Condition(j, high=-math.inf, missing=True))
    values, counts = np.unique(known, return_counts=True)
    if not pairs.schema.variables[j].unordered:
        if pairs.wordings[j].labels:
            edges = values[:-1].tolist()
        elif len(values) <= _CUTS + 1:
            edges = sorted({_round_threshold(edge, known) for edge in values[:-1].tolist()})
        else:
            edges = _edges(known, _CUTS, known)
        yield from _sides(j, edges, gaps)
    elif len(values) > 1:
        for level in values[np.argsort(-counts, kind="stable")[:_LEVELS]].tolist():
            yield from (Condition(j, level - 1, level), Condition(j, excluded=(level,), missing=gaps))


def _sides(j: int, edges: list[float], gaps: bool) -> Iterator[Condition]:
    for edge in edges:
        yield from (Condition(j, high=edge, missing=gaps), Condition(j, low=edge))


def _edges(some: np.ndarray, count: int, cells: np.ndarray) -> list[float]:
    """Round numbers that split the `cells` at evenly spaced quantiles of `some`."""
    edges = np.quantile(some, np.linspace(0, 1, count + 2), method="lower") if len(some) else some
    return sorted({_round_threshold(edge, cells) for edge in np.unique(edges[edges < cells.max()]).tolist()})


def _round_threshold(edge: float, cells: np.ndarray) -> float:
    """The number with the fewest digits that splits the cells nearly as `edge` does."""
    following = float(cells[cells > edge].min())
    for digits in range(15):
        for near in (edge, (edge + following) / 2):
            candidate = float(f"{near:.{digits}e}")
            if np.mean((cells <= candidate) != (cells <= edge)) <= _ROUNDING:
                return candidate
    return edge
