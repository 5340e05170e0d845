"""Find the sums and products that hold in the fitted rows, up to rounding.

Forward selection on the correlations proposes a few sources for each column: of the values for a sum, and
of their logarithms for a product. Each proposal is then fitted on its complete rows and checked on all.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..blocks import split_rows
from ..chance import allowed_strays, least_evidence
from .formulas import Fitted, Sum
from .proposals import SPARE_ROWS, proposals, regression
from .rounding import errors_of, fit_product, fit_sum, ranking_of

_SAMPLED_ROWS = 2_000
_COARSEST = 0.08  # of the target's deviation: the most that rounding may account for


class Identity(NamedTuple):
    formula: Fitted
    ranking: list[int]  # its variables, the best to recompute first
    worst: float  # of the errors in the rows where it holds
    sign: str
    exceptions: int


def find_identities(
    matrix: np.ndarray, shuffled: np.ndarray, numeric: np.ndarray, steps: np.ndarray
) -> list[Identity]:
    """Among the `numeric` variables of a (d, n) matrix, with these (d,) grid steps.

    They are fitted on `shuffled`, a sample of the rows in random order, and verified on `matrix`.
    """
    sample = shuffled[:, : max(_SAMPLED_ROWS, 3 * len(numeric))]
    if len(numeric) < 2 or sample.shape[1] < SPARE_ROWS + 2:
        return []
    size = abs(sample)
    logarithms = np.log(np.where(size > 0, size, np.nan))
    found: list[Identity] = []
    spans = np.fmax.reduce(sample, axis=1) - np.fmin.reduce(sample, axis=1)
    for fit, values, sizes in ((fit_sum, sample, spans), (fit_product, logarithms, np.ones(len(sample)))):
        basis = _Basis(sizes)
        for identity in found:  # a proportion is a product too
            if len(identity.formula.sources) == 1 and not identity.formula.constant:
                basis.add(replace(identity.formula, weights=np.ones(1)))
        proposed = {frozenset(members): numeric[members] for members in proposals(values[numeric])}
        regressions = (regression(members, values) for members in proposed.values())
        distinct = {frozenset(terms.members): terms for terms in regressions if terms is not None}
        for terms in sorted(distinct.values(), key=lambda terms: len(terms.sources)):
            formula = None if basis.implies(terms) else fit(terms, sample, steps)
            new = None if formula is None else _checked(formula, matrix, shuffled, steps, len(numeric))
            if new is not None and not basis.implies(new.formula):
                basis.add(new.formula)
                found.append(new)
    return found


class _Basis:
    """The identities so far, as vectors of weights. One that follows from them says nothing new."""

    def __init__(self, sizes: np.ndarray) -> None:
        """Weights are compared in units of the (d,) `sizes`."""
        self._sizes, self._vectors = sizes, np.empty((0, len(sizes)))

    def implies(self, formula: Fitted) -> bool:
        # Weights that were read from rounded cells are good to a few digits only.
        return bool(np.linalg.norm(self._news(formula)) < 1e-2)

    def add(self, formula: Fitted) -> None:
        news = self._news(formula)
        self._vectors = np.vstack([self._vectors, news / np.linalg.norm(news)])

    def _news(self, formula: Fitted) -> np.ndarray:
        vector = np.zeros(self._vectors.shape[1])
        vector[formula.members] = self._sizes[formula.members] * np.append(-1, formula.weights)
        vector /= np.linalg.norm(vector)
        return vector - (self._vectors @ vector) @ self._vectors


def _checked(
    formula: Fitted, matrix: np.ndarray, shuffled: np.ndarray, steps: np.ndarray, count: int
) -> Identity | None:
    """The identity, if it holds in the rows and is too regular for chance among `count` variables."""
    sample = shuffled[:, :_SAMPLED_ROWS]
    errors, bounds = errors_of(formula, sample, steps)
    rows = sample[:, abs(errors) <= 1.1 * bounds]
    if rows.shape[1] < len(formula.members) + SPARE_ROWS:
        return None
    errors, bounds = np.empty((2, matrix.shape[1]))
    for block in split_rows(matrix.shape[1], len(formula.members)):
        errors[block], bounds[block] = errors_of(formula, matrix[:, block], steps)
    holds = abs(errors) <= 1.1 * bounds
    over, under = (int(np.count_nonzero(side * errors > 1.1 * bounds)) for side in (1, -1))
    strays = allowed_strays(int(holds.sum()))
    has_remainder = over + under > strays
    is_plain = isinstance(formula, Sum) and len(formula.sources) > 1 and (abs(formula.weights) == 1).all()
    if has_remainder and not (is_plain and min(over, under) <= strays and max(over, under) < holds.sum()):
        return None
    if errors[holds].std() > _COARSEST * matrix[formula.target][holds].std():
        return None
    worst = float(abs(errors[holds]).max())
    if _evidence(formula, rows, worst) < least_evidence(count) * len(formula.sources):
        return None
    ranking = ranking_of(formula, rows, steps)
    stated = formula.solved_for(ranking[0]) if is_plain else formula
    if not has_remainder:
        return Identity(stated, ranking, worst, "=", over + under)
    turned = stated.target != formula.target and formula.weights[formula.sources == stated.target][0] > 0
    return Identity(stated, ranking, worst, "≥" if (over > under) != turned else "≤", min(over, under))


def _evidence(formula: Fitted, rows: np.ndarray, tolerance: float) -> float:
    """Minus the log of the chance that the rows all fit, were the second most telling member shuffled."""
    cells, n = rows[formula.members], rows.shape[1]
    matches = []
    for k in range(len(cells)):
        mixed = cells.copy()
        mixed[k] = np.roll(cells[k], 1)
        matches.append(np.count_nonzero(abs(mixed[0] - formula.compute(mixed[1:])) <= tolerance))
    return float(-(n - len(cells)) * np.log((sorted(matches)[1] + 1) / (n + 1)))
