"""Problems whose least cost is known, and the exact solvers that give it. They use nothing of skdce's.

A cost is the sum of squared moves, in standard deviations.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
from scipy import stats

from skdce.targets import AtLeast, AtMost, Mean, Quantile, Rate, Scale, Shift

ROWS = 300


def bisect(too_low: Callable, shape=()) -> np.ndarray:
    """The least positive number, or one for each cell of `shape`, that is not too low."""
    low, high = np.full(shape, -30.0), np.full(shape, 30.0)
    for _ in range(32):
        middle = (low + high) / 2
        below = too_low(np.exp(middle))
        low, high = np.where(below, middle, low), np.where(below, high, middle)
    return np.exp(high)


@dataclass
class Linear:
    """X @ weights. For each set of columns, the best move is a price times the weights, clipped."""

    X: np.ndarray
    weights: np.ndarray
    bounded: bool = True
    max_changes: int | None = None

    def __call__(self, rows):
        return rows @ self.weights

    @property
    def options(self) -> dict:
        ends = dict(enumerate(zip(self.X.min(axis=0), self.X.max(axis=0))))
        return {"bounds": ends if self.bounded else None, "max_changes": self.max_changes}

    @cached_property
    def _sets(self) -> np.ndarray:
        d = len(self.weights)
        return np.array([np.isin(range(d), some) for some in combinations(range(d), self.max_changes or d)])

    def _at(self, price: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Outputs and costs for (sets, n) prices."""
        spread = self.X.std(axis=0)
        rows = self.X + price[..., None] * (self.weights * spread**2 * self._sets)[:, None]
        rows = np.clip(rows, self.X.min(axis=0), self.X.max(axis=0)) if self.bounded else rows
        return self(rows), (((rows - self.X) / spread) ** 2).sum(axis=-1)

    def choices(self, side, price_of: Callable) -> tuple[np.ndarray, np.ndarray]:
        """(k, n) outputs and costs with each row's best. It pays `price_of(outputs)` on that `side`."""
        shape = len(self._sets), len(self.X)
        return self._at(side * bisect(lambda price: price < price_of(self._at(side * price)[0]), shape))


@dataclass
class Stepped:
    """A function that is constant between the `cuts` of each column. Every cell of that grid is tried."""

    X: np.ndarray
    function: Callable
    cuts: list[np.ndarray]
    max_changes: int | None = None
    whole: bool = False  # the columns hold whole numbers, and the cuts lie halfway between them

    def __call__(self, rows):
        return self.function(np.asarray(rows))

    @property
    def options(self) -> dict:
        return {"max_changes": self.max_changes}

    @cached_property
    def _all(self) -> tuple[np.ndarray, np.ndarray]:
        inset, places = 0.5 if self.whole else 1e-9, []
        for cells, cuts in zip(self.X.T, self.cuts):
            low, high = np.append(cells.min(), cuts + inset), np.append(cuts - inset, cells.max())
            places.append(np.clip(cells, low[:, None], high[:, None]))
        grid = np.indices([len(place) for place in places]).reshape(len(places), -1)
        rows = np.stack([place[at] for place, at in zip(places, grid)], axis=-1)
        costs = (((rows - self.X) / self.X.std(axis=0)) ** 2).sum(axis=-1)
        few = (rows != self.X).sum(axis=-1) <= (self.max_changes or np.inf)
        return self(rows.reshape(-1, len(places))).reshape(costs.shape), np.where(few, costs, np.inf)

    def choices(self, side, price_of: Callable) -> tuple[np.ndarray, np.ndarray]:
        return self._all


def crossings(model, value, side: int) -> np.ndarray:
    """Each row's least cost of an output at `value` or on the `side` of it."""
    outputs, costs = model.choices(side, lambda outputs: np.where(side * (value - outputs) > 0, np.inf, 0.0))
    return np.where(side * (outputs - value) >= 0, costs, np.inf).min(axis=0).round(14)


def lagrangian(model, side, price_of: Callable, loss: Callable, allowed: float) -> float:
    """The least cost with a summed `loss` of at most `allowed`: exact if convex, else a lower bound."""

    def solve(multiplier: float) -> tuple[float, float]:
        outputs, costs = model.choices(side, lambda outputs: multiplier * price_of(outputs))
        best = (costs + multiplier * loss(outputs)).argmin(axis=0), np.arange(costs.shape[1])
        return costs[best].sum(), loss(outputs)[best].sum()

    multiplier = bisect(lambda multiplier: solve(multiplier)[1] > allowed)
    cost, used = solve(multiplier)
    return float(cost + multiplier * (used - allowed))


def question(model, kind: str) -> tuple[object, dict, float]:
    """A target of this kind for the model, further settings, and the least cost of reaching it."""
    outputs = model(model.X)
    low, middle, high = np.quantile(outputs, [0.2, 0.5, 0.8], method="higher")
    spread, n, tol = outputs.std(), len(outputs), 0.01
    if kind == "rate":  # just under an output, so that a whole score on the threshold counts
        cheapest = np.sort(crossings(model, high, 1))
        return (
            Rate(at_least=0.7, threshold=high - 1e-3 * spread * isinstance(model, Stepped)),
            {},
            cheapest[: int(0.7 * n)].sum(),
        )
    if kind == "quantile":
        count = int(np.ceil(0.6 * (n - 1))) + 1
        return Quantile(0.6, at_most=low), {}, np.sort(crossings(model, low, -1))[:count].sum()
    if kind == "at least":
        return AtLeast(high), {}, crossings(model, high, 1).sum()
    if kind == "at most":
        return AtMost(middle), {}, crossings(model, middle, -1).sum()
    if kind == "mean":
        wanted = outputs.mean() + 0.7 * spread
        return Mean(at_least=wanted), {}, lagrangian(model, 1, lambda _: 0.5, np.negative, -n * wanted)
    if kind == "number":
        side, allowed = np.sign(high - outputs), tol * ((high - outputs) ** 2).sum()
        return (
            high,
            {"tol": tol},
            lagrangian(model, side, lambda y: side * (high - y), lambda y: (high - y) ** 2, allowed),
        )
    # For a linear model without bounds, the best outputs lie on the straight way to the target's quantiles.
    target, wanted = {
        "shift": (Shift(spread / 2), np.sort(outputs) + spread / 2),
        "scale": (Scale(1.3), 1.3 * np.sort(outputs)),
        "distribution": (values := stats.uniform(middle, 2 * spread).ppf((np.arange(n) + 0.5) / n), values),
    }[kind]
    steepness = ((model.weights * model.X.std(axis=0)) ** 2).sum()
    least = (1 - tol**0.5) ** 2 * ((wanted - np.sort(outputs)) ** 2).sum() / steepness
    return target, {"tol": tol, "row_weight": 0 if kind == "shift" else 1}, least


def problems(seed: int) -> dict[str, tuple[Linear | Stepped, list[str]]]:
    """By name, a model with its table, and the kinds of target to ask of it."""
    rng = np.random.default_rng(seed)
    normal = rng.normal(size=(ROWS, 8)) @ (np.eye(8) + 0.1) * rng.lognormal(size=8)
    skewed = np.hstack(
        [rng.normal(size=(ROWS, 2)), rng.lognormal(0, 1, (ROWS, 2)), rng.beta(0.5, 3, (ROWS, 2))]
    )
    wide = rng.normal(size=(ROWS, 200))
    few = rng.normal(size=(ROWS, 4))
    scores = rng.integers(0, 8, (ROWS, 4)) * 1.0
    cuts, rises = np.sort(rng.uniform(-2, 2, (4, 6))), rng.exponential(size=(4, 6)) * [[1], [-1], [1], [1]]
    points = rng.integers(1, 5, 4)

    def weights(X):
        return rng.normal(size=X.shape[1]) / X.std(axis=0)

    def additive(rows):
        return sum(np.append(0, rises[j].cumsum())[np.searchsorted(cuts[j], rows[:, j])] for j in range(4))

    def conjunctions(rows):
        a, b, c, d = rows.T
        return 2.0 * ((a > 0.5) & (b > 0.2)) + 1.5 * ((c < -0.3) & (d > 0.4) & (a > -0.5)) + 0.5 * (b > -0.6)

    rules = ["rate", "quantile", "at least", "mean"]
    return {
        "linear": (
            Linear(normal, weights(normal), bounded=False),
            ["rate", "shift", "scale", "distribution", "number"],
        ),
        "linear, bounds": (Linear(normal, weights(normal)), [*rules, "at most", "number"]),
        "linear, 2 changes": (Linear(skewed, weights(skewed), max_changes=2), ["rate", "quantile", "mean"]),
        "linear, skewed": (Linear(skewed, weights(skewed)), [*rules, "number"]),
        "linear, 200 columns": (Linear(wide, weights(wide), bounded=False), ["rate", "shift"]),
        "whole scores": (
            Stepped(scores, lambda rows: rows @ points, [np.arange(7) + 0.5] * 4, whole=True),
            rules,
        ),
        "additive steps": (Stepped(few, additive, list(cuts)), [*rules, "at most", "number"]),
        "additive steps, 2 changes": (Stepped(few, additive, list(cuts), max_changes=2), ["rate", "mean"]),
        "conjunctions": (
            Stepped(few, conjunctions, [np.array(c) for c in ([-0.5, 0.5], [-0.6, 0.2], [-0.3], [0.4])]),
            [*rules, "at most"],
        ),
    }
