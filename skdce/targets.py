"""Targets in the analyst's own terms.

A number, an array or a SciPy distribution can be passed as `target` as it is. The rules here say
what those cannot.

>>> Rate(at_least=0.9, threshold=0.5)
Rate(at_least=0.9, threshold=0.5)
>>> AtLeast(Scale(1.1))
AtLeast(Scale(1.1))
"""

import copy
import copyreg
import math
from collections.abc import Hashable
from dataclasses import dataclass, fields, replace
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from scipy import stats

from ._goals.distribution import DistributionGoal, PairedGoal
from ._goals.goal import Goal
from ._goals.mean import MeanGoal
from ._goals.threshold import QuantileGoal, RateGoal
from ._table.weights import Weights

__all__ = ["AtLeast", "AtMost", "Mean", "Quantile", "Rate", "Scale", "Shift", "Target"]

_ATOMS = 2**14  # a distribution is read at this many quantiles
_MOST_RULES = 20

Support = tuple[float, float]


class Target:
    """The base of all rules. A rule turns the factual outputs into a goal."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    def _resolve(self, outputs: np.ndarray, support: Support, weights: Weights) -> Goal:
        raise NotImplementedError

    def __repr__(self) -> str:
        given = [
            (field, getattr(self, field.name))
            for field in sorted(fields(self), key=lambda f: (f.kw_only, f.name in ("margin", "weight")))
        ]
        with np.printoptions(threshold=6, precision=4):
            parts = [f"{f.name}={v!r}" if f.kw_only else _shown(v) for f, v in given if v is not None]
        return f"{type(self).__name__}({', '.join(parts)})"


@dataclass(frozen=True, repr=False, kw_only=True)
class _Inequality(Target):
    at_least: "float | Shift | Scale | None" = None
    at_most: "float | Shift | Scale | None" = None
    weight: Hashable = None

    def __post_init__(self) -> None:
        if (self.at_least is None) == (self.at_most is None):
            raise ValueError(f"{type(self).__name__} takes exactly one of `at_least` and `at_most`.")
        if not isinstance(self.weight, Hashable):
            raise TypeError(
                f"`weight` names a column of X, so that new rows bring their own. "
                f"It got {type(self.weight).__name__}."
            )
        _check_numbers(self, relative=("at_least", "at_most"))

    @property
    def _side(self) -> int:
        return 1 if self.at_most is None else -1

    @property
    def _given(self) -> Any:
        return self.at_least if self.at_most is None else self.at_most

    def _bound(self, outputs: np.ndarray, weights: Weights) -> float:
        """For rows with these factual outputs. A relative one may lie outside what is possible."""
        if not isinstance(self._given, Shift | Scale):
            return float(self._given)
        return float(self._given._of(self._factual(outputs, weights)))

    def _within(self, outputs: np.ndarray, support: Support, weights: Weights) -> float:
        """The bound. One that is relative stops at the ends of the support."""
        bound = self._bound(outputs, weights)
        if isinstance(self._given, Real):
            _check_support(bound, support)
        return float(np.clip(bound, *support))

    def _factual(self, outputs: np.ndarray, weights: Weights) -> float:
        raise NotImplementedError


@dataclass(frozen=True, repr=False, kw_only=True)
class _Crossing(_Inequality):
    margin: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.margin or 0) < 0:
            raise ValueError(f"`margin` must be 0 or more, got {self.margin!r}.")

    def _margin(self, threshold: float, support: Support) -> float:
        if self.margin and not support[0] <= threshold + self._side * self.margin <= support[1]:
            raise ValueError(
                f"A `margin` of {self.margin:g} past {threshold:.4g} is no probability any more."
            )
        return float(self.margin or 0)


@dataclass(frozen=True, repr=False, kw_only=True)
class Rate(_Crossing):
    """The share of outputs above `threshold` is `at_least` or `at_most` a number in [0, 1].

    The bound may be relative: `at_least=Shift(0.1)` asks for ten points more than the factual rate.
    With no `threshold`, a classifier's rate is that of its own decisions. Other models count at 0.5, or at
    0 for a decision function. A row that is moved lands at least `margin` past the threshold.

    `weight` names a column, such as the amount. The rate is then a share of that column's factual total.
    """

    threshold: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self._given, Real):
            _check_share(float(self._given), "A rate")

    def _factual(self, outputs: np.ndarray, weights: Weights) -> float:
        return float(np.average(outputs > self.threshold, weights=weights))

    def _resolve(self, outputs: np.ndarray, support: Support, weights: Weights) -> Goal:
        assert self.threshold is not None  # see `with_threshold`
        _check_support(self.threshold, support)
        rate, margin = self._within(outputs, (0, 1), weights), self._margin(self.threshold, support)
        return RateGoal(1 - rate, float(self.threshold), self._side, margin, rate, weight=self.weight)


@dataclass(frozen=True, repr=False)
class Quantile(_Crossing):
    """The quantile `q` of the outputs, as `numpy.quantile` gives it, is `at_least` or `at_most` a value.

    The bound may be relative, and `margin` and `weight` are as for a `Rate`. With weights, the method is
    "inverted_cdf".
    """

    q: float

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_share(self.q, "`q`")

    def _factual(self, outputs: np.ndarray, weights: Weights) -> float:
        return QuantileGoal.of(outputs, self.q, weights)

    def _resolve(self, outputs: np.ndarray, support: Support, weights: Weights) -> Goal:
        value = self._within(outputs, support, weights)
        return QuantileGoal(
            float(self.q), value, self._side, self._margin(value, support), weight=self.weight
        )


@dataclass(frozen=True, repr=False)
class Mean(_Inequality):
    """The mean output is `at_least` or `at_most` a value. `at_most=Scale(0.5)` halves the factual mean.

    `weight` is as for a `Rate`.
    """

    def _factual(self, outputs: np.ndarray, weights: Weights) -> float:
        return float(np.average(outputs, weights=weights))

    def _resolve(self, outputs: np.ndarray, support: Support, weights: Weights) -> Goal:
        return MeanGoal(self._within(outputs, support, weights), self._side, weight=self.weight)


@dataclass(frozen=True, repr=False)
class Shift(Target):
    """The factual outputs plus `by`. Probabilities stop at 0 and 1."""

    by: float

    def __post_init__(self) -> None:
        _check_numbers(self)

    def _of(self, factual: float) -> float:
        return factual + self.by

    def _resolve(self, outputs: np.ndarray, support: Support, weights: Weights) -> Goal:
        return PairedGoal.of(outputs, 1.0, self.by, support)


@dataclass(frozen=True, repr=False)
class Scale(Target):
    """The factual outputs times `factor`, which is 0 or more. Probabilities stop at 1."""

    factor: float

    def __post_init__(self) -> None:
        _check_numbers(self)
        if self.factor < 0:
            raise ValueError(f"Scale takes a factor of 0 or more, got {self.factor!r}.")

    def _of(self, factual: float) -> float:
        return factual * self.factor

    def _resolve(self, outputs: np.ndarray, support: Support, weights: Weights) -> Goal:
        return PairedGoal.of(outputs, self.factor, 0.0, support)


@dataclass(frozen=True, repr=False)
class _OneSided(Target):
    target: Any
    _side: ClassVar[int]

    def __post_init__(self) -> None:
        if rules_of(self.target)[0] is not self.target:
            raise ValueError(
                f"{type(self).__name__} takes one target. Put it in the list, and not around it."
            )

    def _resolve(self, outputs: np.ndarray, support: Support, weights: Weights) -> Goal:
        goal = resolve(self.target, outputs, support, weights)
        if goal.side == -self._side:
            raise ValueError(f"{self!r} contradicts itself: the inner rule is one-sided the other way.")
        if not isinstance(goal, DistributionGoal):
            return goal
        # Most models never give a probability of exactly 0 or 1, so `tol` decides where more are asked for.
        end = support[self._side > 0]
        return replace(
            goal, side=self._side, strict=bool(np.mean(goal.values == end) <= np.mean(outputs == end))
        )


class AtLeast(_OneSided):
    """Each quantile of the outputs is at or above that of `target`. Going higher costs nothing."""

    _side = 1


class AtMost(_OneSided):
    """Each quantile of the outputs is at or below that of `target`. Going lower costs nothing."""

    _side = -1


def resolve(target: Any, outputs: np.ndarray, support: Support, weights: Weights = None) -> Goal:
    """The goal that any kind of target sets for rows with these factual outputs."""
    if isinstance(target, Goal):
        return target
    if isinstance(target, Target):
        return target._resolve(outputs, support, weights)
    if isinstance(target, tuple) and len(target) == 2 and all(isinstance(end, Real) for end in target):
        low, high = sorted(target)
        raise ValueError(
            f"`target={target}` could be a range or a sample. To send half of the rows to each value, pass "
            f"the list {list(target)}. To spread them over the range, pass "
            f"scipy.stats.uniform({low}, {high - low:g}); AtLeast({low}) and AtMost({high}) bound one end."
        )
    inverse = getattr(target, "ppf", None) or getattr(target, "icdf", None)
    try:
        values = np.asarray(inverse((np.arange(_ATOMS) + 0.5) / _ATOMS) if inverse else target, dtype=float)
    except (TypeError, ValueError) as error:
        raise TypeError(
            "`target` must be a number, an array of numbers, a SciPy distribution with its parameters set, "
            f"or a rule from skdce.targets; got {target!r}. To choose a class, use `target_class`."
        ) from error
    if values.size == 0 or values.size != max(values.shape, default=1):
        raise ValueError(
            f"`target` must have one dimension and at least one value, got shape {values.shape}."
        )
    if not np.isfinite(values).all():
        raise ValueError("`target` contains NaN or infinity.")
    values = np.sort(values, axis=None)
    _check_support(values[0], support)
    _check_support(values[-1], support)
    return DistributionGoal(values[:1] if values[0] == values[-1] else values)


def rules_of(target: Any) -> list[Any]:
    """The rules of a list, or else the one target."""
    if not (isinstance(target, list | tuple) and any(isinstance(rule, Target) for rule in target)):
        return [target]
    if len(target) > _MOST_RULES:
        raise ValueError(f"`target` lists {len(target):,} rules, and the limit is {_MOST_RULES}.")
    for rule in target if len(target) > 1 else ():
        if not isinstance(rule, _Inequality | _OneSided):
            raise ValueError(
                "A list as `target` takes `Rate`, `Quantile`, `Mean`, `AtLeast` and `AtMost`, which leave "
                f"room for one another. Wrap {_shown(rule)} in AtLeast or AtMost."
            )
    return list(target)


def counts_decisions(target: Any) -> bool:
    """Whether it is a `Rate` that leaves its threshold to the model."""
    if isinstance(target, _OneSided):
        return counts_decisions(target.target)
    return isinstance(target, Rate) and target.threshold is None


def weight_of(target: Any) -> Hashable:
    """The column that weighs the rows, or None."""
    return weight_of(target.target) if isinstance(target, _OneSided) else getattr(target, "weight", None)


def with_threshold(target: Any, cutoff: float) -> Any:
    """The target with the model's cut-off, if it asks for that."""
    if not counts_decisions(target):
        return target
    if isinstance(target, _OneSided):
        return replace(target, target=with_threshold(target.target, cutoff))
    return replace(target, threshold=cutoff)


def check_target(target: Any, outputs: np.ndarray, support: Support, weights: Weights) -> None:
    """Refuse a `Shift` or `Scale` that asks for the impossible, or a fickle distribution."""
    if isinstance(target, _OneSided):
        check_target(target.target, outputs, support, weights)
    elif isinstance(target, _Inequality) and not isinstance(target._given, Real):
        bound, (low, high) = target._bound(outputs, weights), (0, 1) if isinstance(target, Rate) else support
        if not low - 1e-12 <= bound <= high + 1e-12:
            factual = target._factual(outputs, weights)
            raise ValueError(f"{target!r} asks for {bound:.4g} from a factual {factual:.4g}, outside [0, 1].")
    elif isinstance(target, Shift | Scale):
        typical = np.median(outputs, keepdims=True)
        _check_support(target._resolve(typical, (-math.inf, math.inf), None).aim(typical)[0], support)
    elif hasattr(target, "ppf") or hasattr(target, "icdf"):
        copied, given = (resolve(each, outputs, support) for each in (copy.deepcopy(target), target))
        if not np.array_equal(copied.aim(outputs), given.aim(outputs)):
            raise ValueError(
                "`target` changes when it is copied, as it is by `clone` and by a search. Pass its "
                f"quantiles as an array instead of {target!r}."
            )


def _normal_state(normal: Any) -> tuple[Any, ...]:
    return object.__new__, (type(normal),), vars(normal)


# SciPy makes a `Normal` without arguments a `StandardNormal`, and that is how Python makes a copy of one.
# Searches copy their grids before skdce sees them, so the cure has to sit with the class.
copyreg.pickle(stats.Normal, _normal_state)


def _shown(value: Any) -> str:
    if hasattr(value, "dist"):  # a frozen SciPy distribution has no repr of its own
        parts = [*map(repr, value.args), *(f"{key}={given!r}" for key, given in value.kwds.items())]
        return f"{value.dist.name}({', '.join(parts)})"
    return repr(value)


def _check_numbers(rule: Target, relative: tuple[str, ...] = ()) -> None:
    """The `relative` fields may be a `Shift` or `Scale` too."""
    for field in fields(rule):
        value = getattr(rule, field.name)
        absent = value is None and field.default is None
        if absent or field.name == "weight" or (field.name in relative and isinstance(value, Shift | Scale)):
            continue
        if not isinstance(value, Real) or not math.isfinite(value):
            wanted = "a finite number" + ", a Shift or a Scale" * (field.name in relative)
            raise ValueError(f"`{field.name}` of {type(rule).__name__} must be {wanted}, got {value!r}.")
        object.__setattr__(rule, field.name, value.item() if isinstance(value, np.generic) else value)


def _check_share(value: float, subject: str) -> None:
    if not 0 <= value <= 1:
        raise ValueError(f"{subject} must lie in [0, 1], got {value!r}.")


def _check_support(value: float, support: Support) -> None:
    if not support[0] <= value <= support[1]:
        raise ValueError(
            f"The model's output is a probability, but `target` asks for {value:.4g}, outside [0, 1]."
        )
