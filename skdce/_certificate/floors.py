"""Budgets that the number of rows rules out, whatever the solver does."""

import math
from collections.abc import Callable

import numpy as np

from .assessment import Baseline
from .limits import Limits

_MOST_ROWS = 10**9
_PILOT_ROWS = 5_000


def pilot(count: int) -> np.ndarray:
    """Evenly spaced rows, which stand for a table of any size."""
    return np.linspace(0, count - 1, _PILOT_ROWS).astype(int)


def rows_for(baseline: Baseline, side: str, budget: float) -> float:
    """The rows that bring the floor on the side "x" or "y" down to the budget."""
    terms, rows = baseline.terms, baseline.factual.take(pilot(len(baseline.outputs)), axis=1)
    return fewest(lambda n: getattr(Limits(terms, baseline.goal, rows, n), side).floor <= budget)


def floor_reasons(baseline: Baseline) -> dict[str, str]:
    """For each budget that is below its floor: why it cannot be certified, and what would do."""
    terms, limits, reasons = baseline.terms, baseline.limits, {}
    for side, budget, limit, trim in (
        ("x", terms.U_x, limits.x, terms.trim_x),
        ("y", terms.U_y, limits.y, terms.trim_y),
    ):
        if budget is None or limit.floor <= budget:
            continue
        if math.isfinite(rows := rows_for(baseline, side, budget)):
            remedy = f"Certify on at least about {rows:,} rows"
        else:
            remedy = "No number of rows will do: loosen it or the target"
        if math.isinf(limit.floor) and trim is not None:
            remedy = f"A trim of {trim:g} leaves unbounded tails in. Set trim='auto'"
        floor = "infinite" if math.isinf(limit.floor) else f"{limit.floor:.3g}"
        reasons[f"U_{side}"] = (
            f"U_{side}={budget:.3g} is below the floor of the limit, which is {floor} with "
            f"{baseline.n:,} rows. {remedy}{limit.tighter and f', or use {limit.tighter}'}."
        )
    return reasons


def fewest(enough: Callable[[int], bool]) -> float:
    """About the least n that is enough, rounded up to two figures; infinity if none is."""
    if not enough(_MOST_ROWS):
        return math.inf
    low, high = 1.0, float(_MOST_ROWS)
    while high > 1.02 * low:
        middle = math.sqrt(low * high)
        low, high = (low, middle) if enough(math.ceil(middle)) else (middle, high)
    unit = 10 ** max(int(np.log10(high)) - 1, 0)
    return math.ceil(high / unit) * unit
