"""Gather a table's relations, and decide which column of each equation follows."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..constraints import Constraints
from ..domains import Domain, is_quantity
from ..ranges import Range
from ..tally import Tally
from ..variables import Variable
from .crosstabs import find_implications, levels_of
from .equations import Equation, Equations
from .following import Relations
from .formulas import Derived, Fitted, Formula
from .identities import find_identities
from .orders import find_orders

_SAMPLE_ROWS = 6_000  # relations are proposed on this many rows, and verified on all
_TRIED_ROWS = 128  # on which a derived column's function is asked what it reads
_TRIED_CELLS = 2**21
_AGREEMENT = 1e-5  # relative; beyond this and rounding, a function disagrees with its column

Write = Callable[[np.ndarray, np.ndarray], Any]


class _Unsolved(NamedTuple):
    stated: Formula
    ranking: list[int]  # the variables that could follow, the best first
    worst: float  # of the errors in the rows that keep it
    sign: str
    exceptions: int


def find_relations(
    variables: Sequence[Variable],
    domains: Sequence[Domain],
    tallies: Sequence[Tally],
    ranges: Range,
    constraints: Constraints,
    matrix: np.ndarray,
    write: Write,
    unpriced: np.ndarray,
) -> Relations:
    """`tallies` are of the cells of the (d, n) `matrix` that are neither missing nor wild.

    The (d,) `unpriced` variables are the first to follow, but no order pushes them.
    """
    frozen = ranges.frozen[:, 0]
    steps = np.array([domain.grid.step for domain in domains])
    unsolved = [
        _derived(j, variable, constraints.derived[variable.positions[0]], steps[j], matrix, write)
        for j, variable in enumerate(variables)
        if variable.positions[0] in constraints.derived
    ]
    if not constraints.relations:
        return Relations(_solved(unsolved, frozen, unpriced, steps))

    # In a fixed random order, any prefix is a sample too, and adjacent rows are independent.
    sample_indices = np.random.default_rng(0).permutation(matrix.shape[1])[:_SAMPLE_ROWS]
    tame = matrix.copy() if any(domain.wild for domain in domains) else matrix
    for cells, domain in zip(tame, domains):
        if domain.wild:
            cells[domain.outside(cells)] = np.nan
    sample = tame.take(sample_indices, axis=1)
    sizes = np.array([len(tally.values) * (v.kind != "identifier") for v, tally in zip(variables, tallies)])
    numeric = np.flatnonzero([v.kind == "number" for v in variables] & (sizes > 1))
    given = [set(equation.stated.members) for equation in unsolved]
    unsolved += [
        _Unsolved(formula, ranking, worst, sign, exceptions)
        for formula, ranking, worst, sign, exceptions in find_identities(tame, sample, numeric, steps)
        if not any(set(ranking) <= members for members in given)
    ]
    equations = _solved(unsolved, frozen, unpriced, steps)

    still = frozen | (unpriced & ~equations.followers)
    settled = np.outer(still, still)  # pairs that need no further relation
    for equation in unsolved:
        target, sources = equation.stated.target, equation.stated.sources
        settled[target, sources] = settled[sources, target] = True
    pinned = frozen | equations.followers
    stiffness = np.where(pinned | unpriced, np.inf, (ranges.cost / ranges.spread**2)[:, 0])
    orders = find_orders(tame, sample, numeric, settled | np.outer(sizes == 2, sizes == 2), steps, stiffness)
    levels = [
        levels_of(tally, bool(variable.levels)) if size > 1 else None
        for variable, tally, size in zip(variables, tallies, sizes)
    ]
    # Two columns that the user calls quantities have no levels to imply each other.
    free = [
        variable.kind == "number" and is_quantity(variable.positions[0], tally, constraints)
        for variable, tally in zip(variables, tallies)
    ]
    implications = find_implications(matrix, sample_indices, levels, settled | np.outer(free, free), pinned)
    return Relations(equations, (orders, implications))


def _derived(
    target: int,
    variable: Variable,
    function: Callable[[Any], Any],
    step: float,
    matrix: np.ndarray,
    write: Write,
) -> _Unsolved:
    """Check the function against its column, and find what it reads by giving rows another's cell."""
    d, n = matrix.shape
    formula = Derived(target, np.empty(0, dtype=np.intp), function, variable, d)

    def computed(cells: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return formula.compute(cells, lambda values: write(values, rows))

    values, held = computed(matrix, np.arange(n)), matrix[target]
    errors = np.where(np.isfinite(values), held - values, np.nan)
    wrong = abs(errors) > step / 2 * (1 + _AGREEMENT) * (not variable.levels) + _AGREEMENT * abs(held)
    if 2 * wrong.sum() >= np.count_nonzero(~np.isnan(errors)):
        raise ValueError(
            f"`derived` for column {variable.name!r} disagrees with the column in most rows, first in row "
            f"{(wrong | np.isnan(errors)).argmax()}. It must recompute the column as X holds it."
        )
    rows, others = np.random.default_rng(0).integers(n, size=(2, _TRIED_ROWS))
    sources = []
    for part in np.array_split(np.delete(np.arange(d), target), -(-d * d * _TRIED_ROWS // _TRIED_CELLS)):
        cells = np.repeat(matrix[:, None, rows], len(part), axis=1)
        cells[part, np.arange(len(part))] = matrix[np.ix_(part, others)]
        if len(part):
            tried = computed(cells.reshape(d, -1), np.tile(rows, len(part))).reshape(len(part), -1)
            sources += part[~np.isclose(tried, values[rows], 1e-12, 0, equal_nan=True).all(axis=1)].tolist()
    formula = Derived(target, np.array(sources, dtype=np.intp), function, variable, d)
    return _Unsolved(formula, [target], float(np.nanmax(abs(errors[~wrong]))), "=", int(wrong.sum()))


def _solved(
    unsolved: list[_Unsolved], frozen: np.ndarray, unpriced: np.ndarray, steps: np.ndarray
) -> Equations:
    """Peel off, last first, an equation with a free variable that no other one left has to read."""
    derived = {equation.stated.target for equation in unsolved if isinstance(equation.stated, Derived)}
    options = [
        [j for j in equation.ranking if not frozen[j] and (j not in derived or len(equation.ranking) == 1)]
        for equation in unsolved
    ]
    options = [sorted(own, key=lambda j: not unpriced[j]) for own in options]
    uses = Counter(j for equation in unsolved for j in equation.stated.members)
    left, solved = dict.fromkeys(range(len(unsolved))), []
    while left:
        choices = [(rank, k, j) for k in left for rank, j in enumerate(options[k]) if uses[j] == 1]
        best = min(choices, default=(0,))[0]
        peeled = {k: j for rank, k, j in choices if rank == best}
        for k, target in peeled.items() or [(_hardest(unsolved, options, list(left)), None)]:
            solved.append(_equation(unsolved[k], target, steps))
            uses.subtract(unsolved[k].stated.members)
            del left[k]
    solved.reverse()
    return Equations(len(frozen), tuple(sorted(solved, key=lambda equation: not equation.follows)))


def _hardest(unsolved: list[_Unsolved], options: list[list[int]], left: list[int]) -> int:
    """The equation that will only rule moves out. One that the user gave comes last."""
    inferred = [k for k in left if not (isinstance(unsolved[k].stated, Derived) and options[k])]
    if not inferred:
        names = [unsolved[k].stated.variable.name for k in left]  # type: ignore[attr-defined]
        raise ValueError(f"The `derived` columns {names} are computed from one another, in a circle.")
    return min(inferred, key=lambda k: len(options[k]))


def _equation(unsolved: _Unsolved, target: int | None, steps: np.ndarray) -> Equation:
    stated = unsolved.stated
    formula = stated.solved_for(target) if isinstance(stated, Fitted) and target is not None else stated
    # A follower that could stray by more than its own rounding would give the search a free move.
    rounding = min(unsolved.worst, steps[target] / 2) if target == stated.target else unsolved.worst
    return Equation(stated, formula, target is not None, rounding, unsolved.sign, unsolved.exceptions)
