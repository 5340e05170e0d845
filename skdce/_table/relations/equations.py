"""Columns that are recomputed from others."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..words import Wording
from .draft import Draft
from .family import Family, Statement
from .formulas import Derived, Formula, Product, Sum

_STORAGE = 4  # errors of a dtype's last bit that a recomputed cell may carry


class Equation(NamedTuple):
    stated: Formula  # as a reader would write it
    formula: Formula  # solved for the variable that follows
    follows: bool  # False if none is free to, so that the equation only rules moves out
    rounding: float  # how far the stated target may lie from the stated formula's value
    sign: str  # "=", or "≥" or "≤" for a sum of which some rows have a part that no column holds
    exceptions: int

    @property
    def is_derived(self) -> bool:
        return isinstance(self.formula, Derived)


@dataclass(frozen=True, eq=False)
class Equations(Family):
    """In an order in which each target is computed before it is a source."""

    equations: tuple[Equation, ...]

    def members(self) -> Sequence[Sequence[int]]:
        return [equation.formula.members for equation in self.equations]

    def triggers(self) -> Sequence[Sequence[int]]:
        """Also the sources of its sources, so that a chain of equations is recomputed in one turn."""
        found: list[set[int]] = []
        upstream: dict[int, set[int]] = {}
        for equation in self.equations:
            own = {equation.formula.target, *equation.formula.reads.tolist()}
            found.append(own.union(*(upstream[j] for j in own & upstream.keys())))
            if equation.follows:
                upstream[equation.formula.target] = found[-1]
        return list(map(sorted, found))

    @property
    def followers(self) -> np.ndarray:
        """Which (d,) variables are recomputed, and so never move on their own."""
        targets = [equation.formula.target for equation in self.equations if equation.follows]
        return np.isin(np.arange(self.dimension), targets)

    def broken(self, draft: Draft, which: np.ndarray, at: np.ndarray) -> np.ndarray:
        return self._each(lambda equation, rows: _misses(draft, equation, rows), which, at)

    def mend(self, draft: Draft, which: np.ndarray, at: np.ndarray) -> np.ndarray:
        return self._each(lambda equation, rows: _mend(draft, equation, rows), which, at)

    def passed_to_sources(self, counts: np.ndarray) -> np.ndarray:
        """The (d, 1) counts with that of each follower taken from it, and added to each of its sources."""
        counts = counts.copy()
        for formula in (equation.formula for equation in reversed(self.equations) if equation.follows):
            counts[formula.sources] += counts[formula.target]
            counts[formula.target] = 0
        return counts

    def pulled_back(
        self,
        weights: np.ndarray,
        values: np.ndarray,
        grain: np.ndarray,
        write: Callable[[np.ndarray], Any],
        power: int = 1,
    ) -> np.ndarray:
        """The chain rule: each source gains its target's (d, n) weight times a `power` of its slope."""
        weights = weights.copy()
        for formula in (equation.formula for equation in reversed(self.equations) if equation.follows):
            slopes = formula.partials(values[formula.reads], grain, write)
            weights[formula.sources] += weights[formula.target] * slopes**power
        return weights

    def statements(self, wordings: Sequence[Wording]) -> Iterator[Statement]:
        names = [wording.name for wording in wordings]
        for stated, formula, follows, _, sign, exceptions in self.equations:
            kind = {Derived: "derived", Product: "product"}.get(type(stated), "sum")
            words = f"{names[stated.target]} {sign} {stated.words(names)}"
            yield Statement(
                words, kind, tuple(stated.members), formula.target if follows else None, exceptions
            )

    def _each(
        self, failures: Callable[[Equation, np.ndarray], np.ndarray], which: np.ndarray, at: np.ndarray
    ) -> np.ndarray:
        width = int(at.max()) + 1
        pairs, inverse = np.unique(which * width + at, return_inverse=True)
        numbers, starts = np.unique(pairs // width, return_index=True)
        groups = zip(numbers, np.split(pairs % width, starts[1:]))
        return np.concatenate([failures(self.equations[number], rows) for number, rows in groups])[inverse]


def _wanted(draft: Draft, formula: Formula, rounding: float, at: np.ndarray) -> np.ndarray:
    """The target's value for the sources as they are now. A factual error beyond `rounding` stays."""
    owners = draft.owners[at]
    reads, factual = formula.reads[:, None], draft.factual(formula.target, at)
    new, old = (
        formula.compute(cells, lambda values: draft.write(values, owners))
        for cells in (draft.now(reads, at), draft.factual(reads, at))
    )
    same = (new == old) | ~(np.isfinite(new) | np.isfinite(old)) | draft.missing(formula.target, at)
    if not isinstance(formula, Derived):
        error = np.where(np.isfinite(old), factual - old, 0.0)
        new = new + (error - np.clip(error, -rounding, rounding))
    return np.where(same, factual, np.where(np.isfinite(new), new, np.nan))


def _misses(draft: Draft, equation: Equation, at: np.ndarray, wanted: np.ndarray | None = None) -> np.ndarray:
    """Whether the stated equation is broken. `wanted` is the follower's value, if that is known."""
    space, target = draft.space, equation.stated.target
    if wanted is None or equation.formula is not equation.stated:
        wanted = _wanted(draft, equation.stated, equation.rounding, at)
    members = equation.stated.members
    noise = _STORAGE * max(map(space.precision, members)) * _magnitude(draft, equation.stated, wanted, at)
    return ~(abs(draft.now(target, at) - wanted) <= equation.rounding + noise)


def _magnitude(draft: Draft, formula: Formula, wanted: np.ndarray, at: np.ndarray) -> np.ndarray:
    """The size of what is added up. A small difference has the float error of its large terms."""
    if not isinstance(formula, Sum):
        return abs(wanted)
    return abs(wanted) + (abs(formula.weights[:, None] * draft.now(formula.sources[:, None], at))).sum(axis=0)


def _mend(draft: Draft, equation: Equation, at: np.ndarray) -> np.ndarray:
    """Recompute the target. Where its range stops it, its sources go only as far as it can."""
    wanted = _recompute(draft, equation, at)
    lost = _misses(draft, equation, at, wanted)
    if not (lost.any() and equation.follows):
        return lost
    target, again = equation.formula.target, at[lost]
    start = draft.before(target, again)
    with np.errstate(all="ignore"):
        share = np.clip(np.nan_to_num((draft.now(target, again) - start) / (wanted[lost] - start)), 0, 1)
    sources, rows = (index.ravel() for index in np.broadcast_arrays(equation.formula.sources[:, None], again))
    before = draft.before(sources, rows)
    moves = (draft.now(sources, rows) - before) * np.resize(share, len(rows))
    for side in (1, -1):  # rounded back towards where they were
        these = side * (before - draft.now(sources, rows)) > 0
        draft.put(sources[these], rows[these], (before + moves)[these], side)
    lost[lost] = _misses(draft, equation, again, _recompute(draft, equation, again))
    return lost


def _recompute(draft: Draft, equation: Equation, at: np.ndarray) -> np.ndarray:
    formula = equation.formula
    rounding = equation.rounding if formula is equation.stated else draft.space.step(formula.target) / 2
    wanted = _wanted(draft, formula, rounding, at)
    if equation.follows:
        known = ~np.isnan(wanted)
        draft.put(np.full(known.sum(), formula.target), at[known], wanted[known])
    return wanted
