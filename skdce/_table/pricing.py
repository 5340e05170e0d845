"""From the user's `prices`, by column, to those of the variables."""

import math
from collections.abc import Hashable, Mapping, Sequence
from itertools import permutations
from typing import Any

import numpy as np

from .constraints import Price
from .prices import Changes, Prices
from .ranges import Range
from .variables import Variable

Listed = dict[tuple[int, int], float]  # by the codes of two levels


def fit_prices(
    variables: Sequence[Variable], ranges: Range, given: Mapping[int, Price], names: Sequence[Hashable]
) -> tuple[Prices, Range]:
    """The prices, and the ranges without the ways that have none."""
    priced = np.array([[not given.keys().isdisjoint(variable.positions)] for variable in variables])
    (down, up, switch), listed = np.zeros((3, len(variables), 1)), dict[int, Listed]()
    for j in np.flatnonzero(priced).tolist():
        variable = variables[j]
        if variable.kind == "onehot":
            listed[j] = _of_block(variable, given, names)
        elif isinstance(price := given[variable.positions[0]], dict):
            listed[j] = {(_code(variable, a), _code(variable, b)): fee for (a, b), fee in price.items()}
        elif not variable.levels:
            down[j], up[j] = price if isinstance(price, tuple) else (price, price)
        elif isinstance(price, tuple):
            raise ValueError(
                f"Column {variable.name!r} holds levels, so its price is one number for any change, or "
                "{(from, to): price}."
            )
        else:
            switch[j] = price
    ranges = ranges._replace(
        fall=np.where(down < np.inf, ranges.fall, 0.0), rise=np.where(up < np.inf, ranges.rise, 0.0)
    )
    fees = sorted((Changes.key(j, *pair), fee) for j, own in listed.items() for pair, fee in own.items())
    owners = np.array([[j if j in listed else -1] for j in range(len(variables))])
    changes = Changes(owners, *np.array(fees, dtype=float).T.copy()) if listed else None
    down, up = np.nan_to_num([down, up], posinf=0.0)
    return Prices(priced, down, up, switch, changes), ranges


def _code(variable: Variable, level: Any) -> int:
    if level not in variable.levels:
        raise ValueError(
            f"`prices` for column {variable.name!r} names {level!r}, which no fitted row holds. Its levels "
            f"are {list(variable.levels[:20])}{' and more' * (len(variable.levels) > 20)}."
        )
    return variable.levels.index(level)


def _of_block(variable: Variable, given: Mapping[int, Price], names: Sequence[Hashable]) -> Listed:
    """A change turns one column off and another on, and pays for both."""
    ways: dict[int | None, tuple[float, ...]] = {None: (0.0, 0.0)}
    for position, (off, on) in zip(variable.positions, variable.switches):
        if isinstance(price := given.get(position, math.inf), dict):
            ways[position] = price.get((on, off), math.inf), price.get((off, on), math.inf)
        else:
            ways[position] = tuple(np.broadcast_to(price, 2) * (on - off))
    codes = [code for code, level in enumerate(variable.levels) if min(ways[level]) < math.inf]
    fees = {
        (a, b): ways[variable.levels[a]][0] + ways[variable.levels[b]][1] for a, b in permutations(codes, 2)
    }
    if not (fees := {pair: fee for pair, fee in fees.items() if fee < math.inf}):
        raise ValueError(
            f"Columns {[names[j] for j in variable.positions]} form a one-hot block, so a change turns one "
            "off and another on. `prices` must allow both, if only at 0."
        )
    return fees
