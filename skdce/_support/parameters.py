"""Checks on the estimator's parameters, but for the constraints, which need the table."""

import math
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any

import numpy as np

METHODS = ("predict_proba", "decision_function", "predict")

Rule = tuple[Callable[[Any], bool], str]


def _number(low: float, high: float, *, closed: bool = False) -> Callable[[Any], bool]:
    return lambda v: (
        isinstance(v, Real) and not isinstance(v, bool) and (low < float(v) < high or (closed and v == low))
    )


def _count(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= 1


def _one_of(*options: str | None) -> Rule:
    return lambda v: (v is None or isinstance(v, str)) and v in options, f"one of {list(options)}"


def _optional(rule: Rule) -> Rule:
    return lambda v: v is None or rule[0](v), f"None or {rule[1]}"


def _is_trim(value: Any) -> bool:
    sides = value if isinstance(value, tuple | list) and len(value) == 2 else [value]
    return all(_one_of("auto")[0](side) or _number(0, 0.5, closed=True)(side) for side in sides)


_MOST_PROJECTIONS = 10_000
_LEAST_BOOTSTRAP_ALPHA = 0.001  # it takes 10,000 resamples
_COUNT: Rule = (_count, "a whole number of 1 or more")
_RULES: dict[str, Rule] = {
    "U_x": _optional((_number(0, math.inf), "a finite number above 0")),
    "U_y": _optional((_number(0, math.inf, closed=True), "a finite number of 0 or more")),
    "budget": _optional((_number(0, math.inf), "a finite number above 0")),
    "alpha": (_number(0, 1), "a number between 0 and 1"),
    "tol": (_number(0, 1), "a number between 0 and 1"),
    "response_method": _one_of("auto", *METHODS),
    "max_changes": _optional(_COUNT),
    "valid": _optional((callable, "a function of a table")),
    "scale": _one_of("robust", "std", None),
    "relations": _one_of("auto", None),
    "row_weight": (lambda v: _number(0, 1, closed=True)(v) or v == 1, "a number in [0, 1]"),
    "surrogate": (
        lambda v: callable(v) or _one_of("auto", "distill", None)[0](v),
        "'auto', 'distill', None or a JAX function",
    ),
    "confidence": _one_of("auto", "dkw", "paired", "bootstrap"),
    "trim": (_is_trim, "'auto', a number in [0, 0.5), or a pair of these for data and outputs"),
    "n_projections": _optional(
        (lambda v: _count(v) and v <= _MOST_PROJECTIONS, f"a whole number from 1 to {_MOST_PROJECTIONS:,}")
    ),
    "n_samples": _optional(_COUNT),
    "max_iter": _COUNT,
    "n": _COUNT,
    "n_jobs": _optional((lambda v: isinstance(v, Integral) and v != 0, "a whole number other than 0")),
    "random_state": _optional(
        (
            lambda v: (
                isinstance(v, np.random.RandomState | np.random.Generator)
                or (isinstance(v, Integral) and 0 <= int(v) < 2**32)
            ),
            "a seed or a NumPy generator",
        )
    ),
    "verbose": (lambda v: isinstance(v, Integral | np.bool_), "a boolean or a whole number"),
}


def check_parameters(settings: dict[str, Any]) -> None:
    for name, value in settings.items():
        if name in _RULES and not _RULES[name][0](value):
            raise ValueError(f"`{name}` must be {_RULES[name][1]}, got {value!r}.")
    if settings.get("budget") is not None and settings["prices"] is None:
        raise ValueError(
            "`budget` is the most to spend, so it needs `prices`. To bound the distance, set `U_x`."
        )
    if settings.get("confidence") == "bootstrap" and settings["alpha"] < _LEAST_BOOTSTRAP_ALPHA:
        raise ValueError(
            f"The bootstrap would need too many resamples for an `alpha` below {_LEAST_BOOTSTRAP_ALPHA}, got "
            f"{settings['alpha']!r}. Use confidence='auto'."
        )


def trims(trim: Any) -> tuple[float | None, float | None]:
    """The trim for the data and for the outputs, with None for "auto"."""
    x, y = (
        None if side == "auto" else float(side)
        for side in (trim if isinstance(trim, tuple | list) else (trim, trim))
    )
    return x, y
