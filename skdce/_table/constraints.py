"""The user's constraints, checked and keyed by column position."""

import difflib
import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral, Real
from typing import Any

_DIRECTIONS = {"increase": 1, "up": 1, "decrease": -1, "down": -1}


# For any unit or change; for a unit down and a unit up, infinite if it may not go there; or by listed change.
Price = float | tuple[float, float] | dict[tuple[Any, Any], float]


@dataclass(frozen=True)
class Bound:
    """Absolute ends (None is the default range's), and shares of a row's own value."""

    low: Any = None
    high: Any = None
    fall: float = math.inf
    rise: float = math.inf

    @property
    def has_ends(self) -> bool:
        return self.low is not None or self.high is not None


@dataclass(frozen=True)
class Constraints:
    immutable: frozenset[int]  # also by being left out of `mutable`
    mutable: frozenset[int]  # only those that were named
    bounds: dict[int, Bound]
    default_bound: Bound
    direction: dict[int, int]
    categorical: frozenset[int]
    blocks: tuple[tuple[int, ...], ...]
    costs: dict[int, float]
    max_changes: int | None
    step: dict[int, float | tuple[Any, ...] | None]
    special: dict[int, tuple[Any, ...]]
    default_special: tuple[Any, ...] | None  # None: read them from the rows
    derived: dict[int, Callable[[Any], Any]]
    relations: bool
    prices: dict[int, Price] | None
    robust: bool  # whether wild cells are left out of a column's scale

    def moving(self, position: int) -> str | None:
        """A parameter that speaks of how the column moves, if there is one."""
        names = ("bounds", "direction", "step", "mutable", "derived", "prices")
        return next((name for name in names if position in (getattr(self, name) or ())), None)

    @cached_property
    def ranked(self) -> set[int]:
        """The columns whose values a constraint puts in order."""
        spaced = {j for j, step in self.step.items() if not isinstance(step, tuple)}
        return self.direction.keys() | self.bounds.keys() | spaced


def parse_constraints(
    names: Sequence[Hashable],
    *,
    immutable: Any = None,
    mutable: Any = None,
    bounds: Any = "observed",
    direction: Any = None,
    categorical: Any = None,
    costs: Any = None,
    max_changes: int | None = None,
    step: Any = None,
    special: Any = None,
    derived: Any = None,
    relations: str | None = "auto",
    scale: str | None = "robust",
    prices: Any = None,
) -> Constraints:
    def keyed(given: Any, parameter: str) -> dict[int, Any]:
        if not isinstance(given, Mapping) and not hasattr(given, "items"):
            if as_list(given):
                raise TypeError(f"`{parameter}` must be a dict from column to value, got {given!r}.")
            return {}
        return {find_column(names, key, parameter): value for key, value in given.items()}

    by_column = isinstance(bounds, Mapping | list) and (isinstance(bounds, Mapping) or not bounds)
    entries = as_list(categorical)
    groups = [entry for entry in entries if isinstance(entry, list | tuple) and entry not in names]
    special_by_column = hasattr(special, "items")
    constraints = Constraints(
        immutable=frozenset(find_column(names, key, "immutable") for key in as_list(immutable)),
        mutable=frozenset(find_column(names, key, "mutable") for key in as_list(mutable)),
        bounds={
            j: _bound(v, f"column {names[j]!r}")
            for j, v in keyed(bounds if by_column else None, "bounds").items()
        },
        default_bound=Bound() if by_column else _bound(bounds, "all columns"),
        direction={j: _direction(v, names[j]) for j, v in keyed(direction, "direction").items()},
        categorical=frozenset(find_column(names, key, "categorical") for key in entries if key not in groups),
        blocks=tuple(
            tuple(find_column(names, key, "categorical") for key in group) for group in groups if group
        ),
        costs={j: _cost(v, names[j]) for j, v in keyed(costs, "costs").items()},
        max_changes=max_changes,
        step={j: _step(v, names[j]) for j, v in keyed(step, "step").items()},
        special={
            j: _codes(v, f"column {names[j]!r}")
            for j, v in keyed(special if special_by_column else None, "special").items()
        },
        default_special=None if special is None or special_by_column else _codes(special, "all columns"),
        derived={j: _function(v, names[j]) for j, v in keyed(derived, "derived").items()},
        relations=relations is not None,
        prices=None
        if prices is None
        else {j: _price(v, names[j]) for j, v in keyed(prices, "prices").items()},
        robust=scale != "std",
    )
    _check_consistent(constraints, names)
    if mutable is not None:
        if not constraints.mutable:
            raise ValueError(
                "`mutable` names no column, so nothing may change. None lets every column change."
            )
        unnamed = set(range(len(names))) - constraints.mutable - constraints.derived.keys()
        constraints = replace(constraints, immutable=constraints.immutable | unnamed)
    _check_prices(constraints, names)
    return constraints


def find_column(names: Sequence[Hashable], key: Any, parameter: str) -> int:
    """The position of a column given by name or, failing that, by position."""
    if isinstance(key, bool) or getattr(key, "dtype", None) == "bool":
        raise TypeError(f"`{parameter}` takes column names or positions, not a boolean mask.")
    if key in names:
        return names.index(key)
    if isinstance(key, Integral):
        if -len(names) <= int(key) < len(names):
            return int(key) % len(names)
        raise ValueError(f"`{parameter}` names column {key}, but X has {len(names)} columns.")
    spelled = {name.casefold(): name for name in names if isinstance(name, str)}
    nearest = difflib.get_close_matches(str(key).casefold(), spelled, n=1, cutoff=0)
    hint = f"Did you mean {spelled[nearest[0]]!r}?" if nearest else "X has no names: use positions."
    raise ValueError(f"`{parameter}` names column {key!r}, which X does not have. {hint}")


def as_list(given: Any) -> list[Any]:
    if given is None:
        return []
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def _bound(given: Any, subject: str) -> Bound:
    if given is None:
        return Bound(-math.inf, math.inf)
    if isinstance(given, str) and given == "observed":
        return Bound()
    if (share := _share(given)) is not None:
        return Bound(fall=abs(share), rise=abs(share))
    if len(ends := as_list(given)) != 2:
        raise ValueError(
            f"`bounds` for {subject} must be (low, high), a share such as '20%', 'observed' or None; "
            f"got {given!r}."
        )
    fall, rise = (_share(end) for end in ends)
    if (fall or 0) > 0 or (rise or 0) < 0:
        raise ValueError(f"`bounds` for {subject}, {given!r}, exclude each row's own value.")
    return Bound(
        ends[0] if fall is None else None,
        ends[1] if rise is None else None,
        math.inf if fall is None else -fall,
        math.inf if rise is None else rise,
    )


def _share(given: Any) -> float | None:
    """0.2 for '20%', '+20%' or '±20%', and None for anything that is not a percentage."""
    if isinstance(given, str) and given.endswith("%"):
        number = given.removesuffix("%").removeprefix("±").strip()
        if number.lstrip("+-").replace(".", "", 1).isdigit():
            return float(number) / 100
    return None


def _direction(given: Any, name: Hashable) -> int:
    if not isinstance(given, str) or given not in _DIRECTIONS:
        raise ValueError(f"`direction` for column {name!r} must be 'increase' or 'decrease', got {given!r}.")
    return _DIRECTIONS[given]


def _cost(given: Any, name: Hashable) -> float:
    if not isinstance(given, Real) or not 0 < float(given) < math.inf:
        raise ValueError(f"`costs` for column {name!r} must be a finite number above 0, got {given!r}.")
    return float(given)


def _price(given: Any, name: Hashable) -> Price:
    def amount(value: Any) -> float:
        if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) < math.inf:
            raise ValueError(
                f"`prices` for column {name!r} must be finite numbers of 0 or more, got {value!r}."
            )
        return float(value)

    if hasattr(given, "items"):
        changes = dict(given.items())
        if not changes or not all(
            isinstance(key, tuple) and len(key) == 2 and key[0] != key[1] for key in changes
        ):
            raise ValueError(
                f"`prices` for column {name!r} must list changes as {{(from, to): price}}, got {given!r}."
            )
        return {key: amount(value) for key, value in changes.items()}
    if len(pair := as_list(given)) != 2:
        return amount(given)
    down, up = (math.inf if value is None or value == math.inf else amount(value) for value in pair)
    if down == up == math.inf:
        raise ValueError(f"`prices` for column {name!r} lets it go neither down nor up. Leave it out.")
    return down, up


def _step(given: Any, name: Hashable) -> float | tuple[Any, ...] | None:
    if isinstance(given, Real) and not isinstance(given, bool) and 0 < float(given) < math.inf:
        return float(str(given))  # the float32 nearest to 0.1 means 0.1
    if given is None:
        return None
    if isinstance(given, Iterable) and not isinstance(given, str) and (values := tuple(given)):
        return _finite(values, f"`step` for column {name!r}")
    raise ValueError(
        f"`step` for column {name!r} must be a spacing above 0, a list of the allowed values or None; "
        f"got {given!r}."
    )


def _codes(given: Any, subject: str) -> tuple[Any, ...]:
    return _finite(tuple(as_list(given)), f"`special` for {subject}")


def _finite(values: tuple[Any, ...], subject: str) -> tuple[Any, ...]:
    for value in values:
        if not isinstance(value, Hashable) or (isinstance(value, Real) and not math.isfinite(value)):
            raise ValueError(f"{subject} must list finite numbers or levels, got {value!r}.")
    return values


def _function(given: Any, name: Hashable) -> Callable[[Any], Any]:
    if not callable(given):
        raise TypeError(f"`derived` for column {name!r} must be a function of the table, got {given!r}.")
    return given


def _check_prices(constraints: Constraints, names: Sequence[Hashable]) -> None:
    if constraints.prices is None:
        return
    if not constraints.prices:
        raise ValueError("`prices` names no column, so nothing may change. None measures distance instead.")
    if constraints.costs:
        raise ValueError("`prices` and `costs` both say what a change costs. Give one of them.")
    if both := constraints.immutable & constraints.prices.keys():
        raise ValueError(f"Column {names[min(both)]!r} has a price, but is `immutable` or not `mutable`.")


def _check_consistent(constraints: Constraints, names: Sequence[Hashable]) -> None:
    if both := constraints.immutable & constraints.mutable:
        raise ValueError(f"Column {names[min(both)]!r} is both `immutable` and `mutable`.")
    if both := constraints.immutable & constraints.direction.keys():
        raise ValueError(f"Column {names[min(both)]!r} is both `immutable` and given a `direction`.")
    seen = set(constraints.categorical)
    for position in (position for block in constraints.blocks for position in block):
        if position in seen:
            raise ValueError(f"Column {names[position]!r} appears twice in `categorical`.")
        seen.add(position)
