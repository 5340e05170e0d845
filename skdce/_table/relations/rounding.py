"""From a regression to the formula that made a column: its round weights, and what rounding did to it."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from ..chance import allowed_strays
from .formulas import Fitted, Product, Sum

_BEYOND_ROUNDING = 3  # times what rounding can cause
_STRAY = 100  # times the median error: such a row may have bent the fit
_SEVEN_DIGITS = 1e-6  # tables pass through float32, and through text with that many digits


def fit_sum(terms: Sum, sample: np.ndarray, steps: np.ndarray) -> Fitted | None:
    unit = Sum(terms.target, terms.sources, np.sign(terms.weights), 0.0)
    if (abs(terms.weights - unit.weights) < 0.15).all():
        errors, bounds = errors_of(unit, sample, steps)
        if len(unit.sources) > 1 and np.mean(abs(errors) > bounds, where=~np.isnan(errors)) < 0.5:
            return unit
    return _oriented(terms, _tidy_sum, sample, steps)


def _tidy_sum(formula: Fitted, sample: np.ndarray, steps: np.ndarray) -> Fitted:
    cells = sample[formula.members]
    cells = cells[:, ~np.isnan(cells).any(axis=0)]
    for _ in range(2):  # the second time without the strays
        errors = abs(cells[0] - formula.compute(cells[1:]))
        rows = cells[:, np.argsort(errors)[: len(errors) - allowed_strays(len(errors))]]
        means = rows.mean(axis=1)
        sizes = abs(rows - means[:, None]).max(axis=1) + 1e-300
        scaled = (rows - means[:, None]) / sizes[:, None]
        weights = np.linalg.lstsq(scaled[1:].T, scaled[0])[0] * sizes[0] / sizes[1:]
        formula = replace(formula, weights=weights, constant=means[0] - weights @ means[1:])

    def with_digits(digits: int) -> Iterator[Fitted]:
        for weights in (_rounded(formula.weights, digits), 1 / _rounded(1 / formula.weights, digits)):
            yield (plain := replace(formula, weights=weights, constant=0.0))
            errors = rows[0] - plain.compute(rows[1:])
            middle = np.array([errors.max() + errors.min()]) / 2
            yield from (replace(plain, constant=_rounded(middle, more)[0]) for more in (digits, digits + 3))

    return _simplest(formula, with_digits, rows, steps) if formula.weights.all() else formula


def fit_product(terms: Sum, sample: np.ndarray, steps: np.ndarray) -> Fitted | None:
    powers = np.rint(2 * terms.weights) / 2
    if not ((abs(terms.weights - powers) < 0.1) & (powers != 0) & (abs(powers) <= 3)).all():
        return None
    formula = _with_factor(Product(terms.target, terms.sources, powers, 1.0), sample)
    if not (np.isfinite(formula.constant) and formula.constant):
        return None
    return _oriented(formula, _tidy_product, sample, steps)


def _tidy_product(formula: Fitted, sample: np.ndarray, steps: np.ndarray) -> Fitted:
    formula = _with_factor(formula, sample)
    rows = sample[formula.members]
    errors = abs(rows[0] - formula.compute(rows[1:]))
    known = int(np.isfinite(errors).sum())
    rows = rows[:, np.argsort(errors)[: known - allowed_strays(known)]]
    factor = np.array([formula.constant])
    return _simplest(
        formula, lambda digits: iter([replace(formula, constant=_rounded(factor, digits)[0])]), rows, steps
    )


def _oriented(
    formula: Fitted,
    tidy: Callable[[Fitted, np.ndarray, np.ndarray], Fitted],
    sample: np.ndarray,
    steps: np.ndarray,
) -> Fitted | None:
    """Solved for the member that was computed, with round weights. Each of these sharpens the other."""
    if _is_only_near(formula, sample, steps):
        return None
    for turn in range(2):
        target = ranking_of(formula, sample, steps)[0]
        if not turn or target != formula.target:
            formula = tidy(formula.solved_for(target), sample, steps)
        if not (formula.weights.all() and np.isfinite(formula.constant)):
            return None
    return formula


def _is_only_near(formula: Fitted, sample: np.ndarray, steps: np.ndarray) -> bool:
    """Whether most rows miss by far more than rounding, and no stray row is to blame."""
    errors, bounds = errors_of(formula, sample, steps)
    known = ~np.isnan(errors)
    ordered, usual = np.sort(abs(errors[known])), np.median(bounds[known]) if known.any() else 0.0
    return bool(known.any() and _BEYOND_ROUNDING * usual < ordered[len(ordered) // 2] > ordered[-1] / _STRAY)


def _with_factor(formula: Fitted, sample: np.ndarray) -> Fitted:
    """With the median factor of the larger half of the rows, which rounding blurs least."""
    with np.errstate(all="ignore"):
        factors = sample[formula.target] / replace(formula, constant=1.0).compute(sample[formula.sources])
    usable = np.flatnonzero(np.isfinite(factors) & (factors != 0))
    larger = usable[np.argsort(abs(sample[formula.target, usable]))[len(usable) // 2 :]]
    return replace(formula, constant=float(np.median(factors[larger])) if len(larger) else np.nan)


def _simplest(
    best: Fitted, with_digits: Callable[[int], Iterator[Fitted]], rows: np.ndarray, steps: np.ndarray
) -> Fitted:
    """The formula with the fewest digits that fits the rows as well as the best, or to the target's step."""

    def worst(formula: Fitted) -> float:
        return float(abs(rows[0] - formula.compute(rows[1:])).max(initial=0))

    least = worst(best)
    allowed = max(1.1 * least, min(2 * least, steps[best.target] / 2)) + 1e-14 * abs(rows[0]).max(initial=0)
    return next((f for digits in range(1, 8) for f in with_digits(digits) if worst(f) <= allowed), best)


def _rounded(values: np.ndarray, digits: int) -> np.ndarray:
    return np.array([float(f"{value:.{digits}g}") for value in values])


def errors_of(formula: Fitted, matrix: np.ndarray, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The target less the formula, NaN where there is none, and the most that rounding could cause."""
    cells, slopes, errors = _linearised(formula, matrix)
    return errors, (slopes * (steps[formula.members, None] / 2 + _SEVEN_DIGITS * abs(cells))).sum(axis=0)


def _linearised(formula: Fitted, matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The members' cells, how much the error grows with each, and the error."""
    cells = matrix[formula.members]
    slopes = abs(formula.partials(cells[1:], np.zeros((len(matrix), 1))))
    errors = cells[0] - formula.compute(cells[1:])
    return cells, np.vstack([np.ones_like(errors), slopes]), np.where(np.isfinite(errors), errors, np.nan)


def ranking_of(formula: Fitted, sample: np.ndarray, steps: np.ndarray) -> list[int]:
    """The members, from the most likely to have been computed from the others to the least.

    First comes one whose own rounding just explains the errors, then the one with the finest grid, which
    can follow any move, then a total before its parts, and then the last in the table.
    """
    _, slopes, errors = _linearised(formula, sample)
    known = ~np.isnan(errors)
    slopes, errors = slopes[:, known], abs(errors[known])
    rounding = slopes * steps[formula.members, None] / 2
    shares = np.divide(errors, rounding, out=np.where(errors > 0, np.inf, 0 * rounding), where=rounding > 0)
    used = np.sort(shares, axis=1)[:, int(0.98 * (len(errors) - 1))]
    explains = np.where((used > 0.6) & (used < 1.2), abs(used - 1), np.inf)
    fineness = _rounded(rounding.mean(axis=1), 3)
    weights = np.append(-1, formula.weights)
    alone = np.where(weights > 0, (weights > 0).sum(), (weights < 0).sum()) == 1
    last = abs(weights) if isinstance(formula, Product) else ~alone
    order = np.lexsort((-np.array(formula.members), last, fineness, explains))
    return [formula.members[k] for k in order]
