"""Which values each variable can hold, as read from the fitted rows or said by the user."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import numpy as np

from .codes import find_codes
from .constraints import Constraints
from .grids import Grid, find_grid, grid_of_step
from .tally import Tally
from .variables import Variable
from .wild import tame_part


@dataclass(frozen=True, eq=False)
class Domain:
    """In the matrix's terms: a level is its code."""

    codes: tuple[float, ...] = ()  # special ones, which stand for no quantity
    least: float = 0.0  # of the cells that are neither codes nor wild
    most: float = 0.0
    wild: int = 0  # the count of wild cells
    grid: Grid = field(default_factory=Grid)
    values: np.ndarray | None = None  # if there are any, the only ones that a cell may move to
    gap: float = 0.0  # no cell moves to between 0 and this

    def outside(self, cells: np.ndarray) -> np.ndarray:
        """Of the fitted rows' cells, these are the wild ones."""
        return (cells < self.least) | (cells > self.most)

    def held_as(self, dtype: np.dtype) -> "Domain":
        """What a column of this dtype can hold of it."""
        if dtype.kind == "f":
            return replace(self, codes=stored_codes(self.codes, dtype)) if self.codes else self
        values = None if self.values is None else self.values[self.values % 1 == 0]
        return replace(self, grid=self.grid.whole(), values=values)


def stored_codes(codes: tuple[float, ...], dtype: np.dtype) -> tuple[float, ...]:
    """The codes as a column of this dtype holds them."""
    with np.errstate(over="ignore"):
        return tuple(np.array(codes, dtype).tolist()) if dtype.kind == "f" else codes


def special_codes(
    variables: Sequence[Variable],
    tallies: Sequence[Tally],
    constraints: Constraints,
    markers: Mapping[int, Any],
) -> list[tuple[float, ...]]:
    """Each variable's codes: the user's, or else those that stand out and the model's own `markers`."""
    numbers = {
        j: _as_numbers(variable, tally)
        for j, (variable, tally) in enumerate(zip(variables, tallies))
        if _may_hold_codes(variable, constraints)
    }
    found = {j: find_codes(tally) for j, tally in numbers.items()}
    if known := {code for codes in found.values() for code in codes.tolist()}:
        found = {j: find_codes(tally, known) for j, tally in numbers.items()}
    # The codes below zero are a family: a column that has one may have another in the next table.
    family = {code for codes in found.values() for code in codes.tolist() if code < 0}

    def inferred(j: int) -> set[Any]:
        own = set(found[j].tolist()) if j in found else set()
        if own & family and np.setdiff1d(numbers[j].values, found[j]).min() >= 0:
            own |= family
        position = variables[j].positions[0]
        return own | {markers[position]} if position in markers else own

    def given(variable: Variable) -> Collection[Any] | None:
        return constraints.special.get(variable.positions[0], constraints.default_special)

    return [
        _in_matrix(variable, inferred(j) if (codes := given(variable)) is None else codes)
        for j, variable in enumerate(variables)
    ]


def _may_hold_codes(variable: Variable, constraints: Constraints) -> bool:
    """Numbers do, also where the model encodes them. The user's own categories are all meant."""
    meant = variable.categories or variable.positions[0] in constraints.categorical
    return variable.kind == "number" or (variable.has_numeric_levels and not meant)


def _as_numbers(variable: Variable, tally: Tally) -> Tally:
    if not variable.levels:
        return tally
    return Tally(np.array(variable.levels, dtype=float)[tally.values.astype(int)], tally.counts)


def _in_matrix(variable: Variable, values: Collection[Any]) -> tuple[float, ...]:
    """Those of the user's values that the variable can hold, as the matrix holds them."""
    if variable.kind == "number":
        return tuple(sorted(float(value) for value in values if isinstance(value, Real)))
    if variable.kind in ("ordered", "nominal") and values:
        return tuple(float(code) for code, level in enumerate(variable.levels) if level in values)
    return ()


def domain_of(
    variable: Variable, tally: Tally, codes: tuple[float, ...], constraints: Constraints
) -> tuple[Domain, Tally]:
    """The domain of a variable whose cells other than codes have this tally, and their tame part."""
    if not len(tally.values):
        return Domain(codes), tally
    tame = tame_part(tally) if variable.kind == "number" else tally
    domain = Domain(
        codes, float(tame.values[0]), float(tame.values[-1]), int(tally.counts.sum() - tame.counts.sum())
    )
    position = variable.positions[0]
    if position in constraints.step:
        return _stepped(variable, domain, tame, constraints.step[position]), tame
    if variable.kind != "number":
        return replace(domain, grid=Grid(1.0)), tame
    domain = replace(domain, grid=find_grid(tame))
    if is_quantity(position, tame, constraints):
        return domain, tame
    if tame.is_complete():
        return replace(domain, values=tame.values), tame
    # Where 0 means that there is none, as of a porch, the smallest that was seen ends the range of the rest.
    has_none = len(tame.values) > 1 and tame.values[0] == 0 and tame.spikes()[0]
    return replace(domain, gap=float(tame.values[1]) if has_none else 0.0), tame


def is_quantity(position: int, tally: Tally, constraints: Constraints) -> bool:
    """Whether the user's settings say that unseen values are real too. No general one turns a flag."""
    if position in constraints.derived:
        return True
    if position in constraints.bounds:
        return constraints.bounds[position].has_ends
    return constraints.default_bound.has_ends and not np.array_equal(tally.values, [0, 1])


def _stepped(variable: Variable, domain: Domain, tame: Tally, step: Any) -> Domain:
    if not variable.levels and not isinstance(step, tuple):
        return domain if step is None else replace(domain, grid=grid_of_step(step, tame))
    if isinstance(step, tuple):
        allowed = _in_matrix(variable, step)
        if len(allowed) < len(set(step)):
            expected = f"levels among {list(variable.levels)}" if variable.levels else "numbers"
            raise ValueError(f"`step` for column {variable.name!r} must list {expected}, got {list(step)}.")
    elif variable.has_numeric_levels:
        levels = _as_numbers(variable, tame)
        grid = Grid() if step is None else grid_of_step(step, levels)
        allowed = tuple(tame.values[np.isclose(grid.nearest(levels.values), levels.values, 1e-7, 0)])
    else:
        raise ValueError(f"Column {variable.name!r} holds levels, so its `step` must be a list of them.")
    return replace(domain, grid=Grid(float(bool(variable.levels))), values=np.unique(allowed))
