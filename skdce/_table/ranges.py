"""What each variable was seen to hold at fit, and the range that the constraints leave it."""

import math
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from .constraints import Bound, Constraints
from .domains import Domain
from .tally import Tally
from .variables import Variable


class Range(NamedTuple):
    """Numbers for one variable, or (d, 1) arrays for all."""

    centre: Any
    spread: Any  # the standard deviation; of levels, that of their one-hot coding as a whole
    low: Any
    high: Any
    fall: Any  # the share of its own size by which a cell may fall
    rise: Any
    cost: Any

    @property
    def frozen(self) -> Any:
        return (self.fall == 0) & (self.rise == 0)


def range_of(
    variable: Variable, domain: Domain, tally: Tally, constraints: Constraints, beside_blocks: bool
) -> Range:
    """`tally` holds the cells that set the centre and the spread."""
    if not len(tally.values):
        return Range(0.0, 1.0, 0.0, 0.0, 0.0, 0.0, 1.0)
    position, seen = variable.positions[0], (domain.least, domain.most)
    # A column of zeros may be a one-hot level that these rows lack.
    as_seen = variable.kind != "number" or (beside_blocks and seen == (0, 0))
    bound = constraints.bounds.get(position, Bound() if as_seen else constraints.default_bound)
    direction = constraints.direction.get(position, 0)
    _check_order(variable, constraints)
    listed = domain.values if domain.values is not None and len(domain.values) else seen
    low, high = _ends(variable, bound, float(listed[0]), float(listed[-1]))
    frozen = variable.kind == "identifier" or not constraints.immutable.isdisjoint(variable.positions)
    if position in constraints.bounds:
        _check_room(variable, domain, (low, high), direction, frozen)
    return Range(
        *_moments(variable, tally),
        low,
        high,
        fall=0.0 if frozen or direction > 0 else bound.fall,
        rise=0.0 if frozen or direction < 0 else bound.rise,
        cost=max((constraints.costs[j] for j in variable.positions if j in constraints.costs), default=1.0),
    )


def _moments(variable: Variable, tally: Tally) -> tuple[float, float]:
    if variable.unordered:
        shares = tally.counts / tally.counts.sum()
        return 0.0, math.sqrt(1 - shares @ shares) or 1.0
    if len(tally.values) == 1:
        return float(tally.values[0]), abs(float(tally.values[0])) or 1.0
    return tally.moments()


def _check_order(variable: Variable, constraints: Constraints) -> None:
    for parameter, given in (("direction", constraints.direction), ("bounds", constraints.bounds)):
        if variable.unordered and not given.keys().isdisjoint(variable.positions):
            raise ValueError(
                f"`{parameter}` needs an order, and the levels of column {variable.name!r} have none. "
                "Make it an ordered categorical."
            )


def _ends(variable: Variable, bound: Bound, least: float, most: float) -> tuple[float, float]:
    if variable.levels and min(bound.fall, bound.rise) < math.inf:
        raise ValueError(f"`bounds` for column {variable.name!r} cannot be relative: it holds levels.")
    low = least if bound.low is None else _end(variable, bound.low, upper=False)
    high = most if bound.high is None else _end(variable, bound.high, upper=True)
    if bound.low is not None and bound.high is not None and low > high:
        raise ValueError(f"`bounds` for column {variable.name!r} are empty: {bound.low!r} to {bound.high!r}.")
    # An end that the user gave prevails over the other end's default.
    return (min(low, high), high) if bound.low is None else (low, max(low, high))


def _end(variable: Variable, given: Any, upper: bool) -> float:
    if given in variable.levels:
        return float(variable.levels.index(given))
    if isinstance(given, Real) and not math.isnan(given):
        if not variable.levels:
            return float(given)
        if math.isinf(given) or all(isinstance(level, Real) for level in variable.levels):
            below = sum(float(given) > (0 if math.isinf(given) else level) for level in variable.levels)
            return float(below - upper)
    expected = f"levels among {list(variable.levels)}" if variable.levels else "numbers or percentages"
    raise ValueError(f"`bounds` for column {variable.name!r} must be {expected}, got {given!r}.")


def _check_room(
    variable: Variable, domain: Domain, ends: tuple[float, float], direction: int, frozen: bool
) -> None:
    """Refuse bounds that no row is in and that no row could enter."""
    seen, step = (domain.least, domain.most), domain.grid.step
    if domain.values is not None and not ((ends[0] <= domain.values) & (domain.values <= ends[1])).any():
        raise ValueError(
            f"The `bounds` of column {variable.name!r} contain none of the values of its `step`."
        )
    if ends[1] - ends[0] < step and not ends[0] <= domain.grid.nearest(np.mean(ends)) <= ends[1]:
        held = "whole numbers" if step == 1 else f"numbers {step:g} apart"
        raise ValueError(
            f"Column {variable.name!r} holds {held}, and its `bounds` contain none. `step` sets the spacing."
        )
    needed = (seen[1] < ends[0]) - (seen[0] > ends[1])
    if needed and (frozen or direction == -needed):
        cause = "it is `immutable`" if frozen else "its `direction` points away from them"
        raise ValueError(f"Every value of column {variable.name!r} is outside its `bounds`, and {cause}.")
